import { createConfig } from "ponder";
import { parseAbi } from "viem";

const { CHAIN_ID, RPC_URL, POLL_MS, ADDRESS } = process.env;

export default createConfig({
  chains: { local: { id: Number(CHAIN_ID), rpc: RPC_URL, pollingInterval: Number(POLL_MS) } },
  contracts: {
    Registry: {
      chain: "local",
      address: ADDRESS as `0x${string}`,
      abi: parseAbi([
        "event Stamped(uint64 seq, bytes32 indexed skillHash, address indexed auditor, uint8 verdict, uint8 score, uint32 revision, uint40 time, bytes32 reportCid)",
      ]),
    },
  },
});
