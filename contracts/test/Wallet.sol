// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {ECDSA} from "@openzeppelin/contracts/utils/cryptography/ECDSA.sol";

/// @dev An ERC-1271 wallet that needs two keys, so its signatures are not 65 bytes long.
contract Wallet {
    address private immutable _first;
    address private immutable _second;

    constructor(address first, address second) {
        (_first, _second) = (first, second);
    }

    function isValidSignature(bytes32 digest, bytes calldata signatures) external view returns (bytes4) {
        bool valid = ECDSA.recover(digest, signatures[:65]) == _first
            && ECDSA.recover(digest, signatures[65:]) == _second;
        return valid ? this.isValidSignature.selector : bytes4(0);
    }
}
