// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @title A hash-chained log whose completeness one call can verify
/// @notice Records are emitted as events. Only their running SHA-256 is stored, so anyone who holds a
/// copy of the log can check it against `logHead()`, whoever supplied the copy.
abstract contract HashLog {
    uint64 private immutable _firstBlock = uint64(block.number);

    bytes32 private _head;
    uint64 private _size;
    uint64 private _lastBlock;

    constructor() {
        // Bound to this deployment, so no other contract's log has the same head.
        _head = sha256(abi.encodePacked("skillauditor-log-v1", block.chainid, address(this)));
        _lastBlock = uint64(block.number);
    }

    /// @return size The record count.
    /// @return head `sha256(head ‖ record)`, folded over all of them.
    /// @return firstBlock No record lies before this block.
    /// @return lastBlock No record lies after this block.
    function logHead()
        external
        view
        returns (uint64 size, bytes32 head, uint64 firstBlock, uint64 lastBlock)
    {
        return (_size, _head, _firstBlock, _lastBlock);
    }

    /// @return seq The record's index, counted from 0.
    function _append(bytes memory record) internal returns (uint64 seq) {
        seq = _size;
        _head = sha256(bytes.concat(_head, record));
        _size = seq + 1;
        _lastBlock = uint64(block.number);
    }

    function _getTimestamp() internal view returns (uint40) {
        return uint40(block.timestamp);
    }
}
