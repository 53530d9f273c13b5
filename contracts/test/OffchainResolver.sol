// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @dev An ordinary resolver, with no wildcards, that asks its gateway twice for a text record.
contract OffchainResolver {
    error OffchainLookup(
        address sender, string[] urls, bytes callData, bytes4 callbackFunction, bytes extraData
    );

    function text(bytes32, string calldata key) external view returns (string memory) {
        revert OffchainLookup(address(this), new string[](0), bytes(key), this.first.selector, "");
    }

    function first(bytes calldata response, bytes calldata) external view {
        revert OffchainLookup(address(this), new string[](0), "more", this.second.selector, response);
    }

    function second(bytes calldata response, bytes calldata start) external pure returns (string memory) {
        return string(bytes.concat(start, response));
    }

    /// @dev As if the lookup had bubbled up from another contract.
    function name(bytes32) external pure {
        revert OffchainLookup(address(1), new string[](0), "", this.first.selector, "");
    }
}
