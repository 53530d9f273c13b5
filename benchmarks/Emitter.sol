// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {HashLog} from "./HashLog.sol";
import {SkillRegistry} from "./SkillRegistry.sol";

/// @title The registry's events and log head, without its storage
/// @notice For benchmarks only: anyone may stamp. Anvil slows as storage grows, and this holds a
/// million records in two slots. The imports are the files in contracts/.
contract Emitter is HashLog {
    uint8 private constant STAMPED = 4;
    uint8 private constant REVOKED = 5;
    uint8 private constant SCORE = 90;

    function admit() external {
        SkillRegistry.Standing active = SkillRegistry.Standing.Active;
        uint64 seq = _append(
            abi.encodePacked(uint256(0), uint256(0), active, uint48(0), _getTimestamp(), msg.sender)
        );
        emit SkillRegistry.AuditorChanged(seq, msg.sender, active, _getTimestamp());
    }

    function stamp(bytes32[] calldata skills) external {
        for (uint256 i = 0; i < skills.length; i++) _stamp(skills[i], 0);
    }

    function revoke(bytes32 skill) external {
        SkillRegistry.Reason reason = SkillRegistry.Reason.Malicious;
        uint64 seq = _append(
            abi.encodePacked(
                skill, uint256(0), REVOKED, reason, uint8(0), uint32(2), _getTimestamp(), msg.sender
            )
        );
        emit SkillRegistry.Revoked(seq, skill, msg.sender, reason, 2, _getTimestamp());
    }

    /// @notice Stamps the skills `sha256(first)` onwards. With `reports`, each has its own digest.
    function fill(uint256 first, uint256 count, bool reports) external {
        for (uint256 i = first; i < first + count; i++) {
            bytes32 skill = sha256(abi.encode(i));
            _stamp(skill, reports ? ~skill : bytes32(0));
        }
    }

    function _stamp(bytes32 skill, bytes32 report) private {
        uint256 free;
        assembly { free := mload(0x40) }
        SkillRegistry.Verdict safe = SkillRegistry.Verdict.Safe;
        uint64 seq = _append(
            abi.encodePacked(skill, report, STAMPED, safe, SCORE, uint32(1), _getTimestamp(), msg.sender)
        );
        emit SkillRegistry.Stamped(seq, skill, msg.sender, safe, SCORE, 1, _getTimestamp(), report);
        // Memory's price is quadratic, and nothing above outlives this call.
        assembly { mstore(0x40, free) }
    }
}
