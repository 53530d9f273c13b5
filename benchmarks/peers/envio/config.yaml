name: peer
field_selection:
  transaction_fields: [hash]
chains:
  - id: ${ENVIO_CHAIN_ID}
    start_block: 0
    rpc:
      - url: ${ENVIO_RPC_URL}
        for: sync
        polling_interval: ${ENVIO_POLL_MS}
        initial_block_interval: ${ENVIO_SPAN}
        interval_ceiling: ${ENVIO_SPAN}
    contracts:
      - name: Registry
        address: "${ENVIO_ADDRESS}"
        events:
          - event: Stamped(uint64 seq, bytes32 indexed skillHash, address indexed auditor, uint8 verdict, uint8 score, uint32 revision, uint40 time, bytes32 reportCid)
