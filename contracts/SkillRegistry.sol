// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Ownable, Ownable2Step} from "@openzeppelin/contracts/access/Ownable2Step.sol";
import {EIP712} from "@openzeppelin/contracts/utils/cryptography/EIP712.sol";
import {SignatureChecker} from "@openzeppelin/contracts/utils/cryptography/SignatureChecker.sol";

import {HashLog} from "./HashLog.sol";

/// @title Auditors' stamps and revocations, by skill hash
/// @notice Each auditor has one entry for each skill: a stamp or a revocation. The owner chooses
/// the auditors and is trusted for that; it cannot stamp or revoke in anyone's name.
contract SkillRegistry is HashLog, Ownable2Step, EIP712 {
    enum Standing { None, Active, Retired, Burned }
    enum Verdict { Unsafe, ReviewRequired, Safe }
    enum Reason { Withdrawn, Compromised, Malicious }

    struct Entry {
        bytes32 reportCid;
        uint8 kind; // 0 (nothing yet), STAMPED or REVOKED
        uint8 code; // a Verdict when stamped, a Reason when revoked
        uint8 score;
        uint32 revision;
        uint40 time;
        uint32 blockedAt; // the revision of the latest block, which outlives later stamps
    }

    struct StampRequest {
        bytes32 skillHash;
        Verdict verdict;
        uint8 score;
        bytes32 reportCid;
        uint32 replaces;
    }

    struct RevokeRequest {
        bytes32 skillHash;
        Reason reason;
    }

    /// @dev The reference registry's return type. All fields are static, so it decodes as a tuple
    /// and as seven values alike.
    struct AuditStamp {
        address auditor;
        uint8 verdict;
        uint8 score;
        uint64 timestamp;
        bytes32 reportCid;
        bytes32 ensNode;
        bytes32 metadata;
    }

    /// @notice Bounds the cost of `getStamp`. Retired auditors count toward it; burned ones do not.
    uint256 public constant MAX_AUDITORS = 64;
    uint8 public constant MIN_VERIFIED_SCORE = 70;

    // Record kinds. 1 to 3 are an auditor's new Standing.
    uint8 private constant STAMPED = 4;
    uint8 private constant REVOKED = 5;

    // Verdicts and reasons are signed as strings, because a hardware wallet shows the raw message.
    bytes32 private constant STAMP_TYPE = keccak256(
        "Stamp(bytes32 skillHash,string verdict,uint8 score,bytes32 reportCid,address auditor,uint32 replaces,uint64 deadline)"
    );
    bytes32 private constant REVOCATION_TYPE = keccak256(
        "Revocation(bytes32 skillHash,string reason,address auditor,uint32 replaces,uint64 deadline)"
    );

    bool public paused;
    mapping(address auditor => Standing) public standingOf;
    mapping(bytes32 skillHash => mapping(address auditor => Entry)) private _entries;
    address[] private _auditors;

    event AuditorChanged(uint64 seq, address indexed auditor, Standing standing, uint40 time);
    event Stamped(
        uint64 seq,
        bytes32 indexed skillHash,
        address indexed auditor,
        Verdict verdict,
        uint8 score,
        uint32 revision,
        uint40 time,
        bytes32 reportCid
    );
    event Revoked(
        uint64 seq,
        bytes32 indexed skillHash,
        address indexed auditor,
        Reason reason,
        uint32 revision,
        uint40 time
    );
    event PauseChanged(bool paused);

    error ZeroAddress();
    error ZeroSkillHash();
    error TooManyAuditors();
    error WrongStanding(address auditor, Standing standing);
    error NotAuditor(address account);
    error StampsPaused();
    error ScoreOutOfRange(uint8 score);
    error StaleRevision(uint32 current);
    error BlockNotWithdrawable();
    error SignatureExpired(uint64 deadline);
    error InvalidSignature();
    error OwnerRequired();

    constructor(address initialOwner) Ownable(initialOwner) EIP712("SkillRegistry", "1") {}

    /// @notice Admits a new auditor, or a retired one again. A burned key cannot be admitted.
    function admitAuditor(address auditor) external onlyOwner {
        if (auditor == address(0)) revert ZeroAddress();
        Standing standing = standingOf[auditor];
        if (standing == Standing.None) {
            if (_auditors.length == MAX_AUDITORS) revert TooManyAuditors();
            _auditors.push(auditor);
        } else if (standing != Standing.Retired) {
            revert WrongStanding(auditor, standing);
        }
        _setStanding(auditor, Standing.Active);
    }

    /// @notice The auditor's stamps remain valid. It can still block a skill that it has an entry for.
    function retireAuditor(address auditor) external onlyOwner {
        Standing standing = standingOf[auditor];
        if (standing != Standing.Active) revert WrongStanding(auditor, standing);
        _setStanding(auditor, Standing.Retired);
    }

    /// @notice For a stolen or dishonest key: its stamps and its revocations are void at once.
    /// Verifiers still retain its objections.
    function burnAuditor(address auditor) external onlyOwner {
        Standing standing = standingOf[auditor];
        if (standing == Standing.None || standing == Standing.Burned) {
            revert WrongStanding(auditor, standing);
        }
        uint256 index = 0;
        while (_auditors[index] != auditor) index++;
        _auditors[index] = _auditors[_auditors.length - 1];
        _auditors.pop();
        _setStanding(auditor, Standing.Burned);
    }

    /// @notice Stops or resumes new stamps. Revocations are never paused.
    function setPaused(bool pause) external onlyOwner {
        paused = pause;
        emit PauseChanged(pause);
    }

    /// @dev Without an owner, a stolen auditor key could never be burned.
    function renounceOwnership() public pure override {
        revert OwnerRequired();
    }

    /// @param replaces The caller's current revision for this skill, 0 at first. A transaction
    /// fails if another entry, such as a revocation, was written since that revision.
    function stamp(
        bytes32 skillHash,
        Verdict verdict,
        uint8 score,
        bytes32 reportCid,
        uint32 replaces
    ) external {
        _stamp(msg.sender, StampRequest(skillHash, verdict, score, reportCid, replaces));
    }

    function stampBatch(StampRequest[] calldata stamps) external {
        for (uint256 i = 0; i < stamps.length; i++) _stamp(msg.sender, stamps[i]);
    }

    /// @notice Anyone may relay an auditor's EIP-712 signature, from a key or an ERC-1271 wallet.
    function stampBySig(
        StampRequest calldata request,
        address auditor,
        uint64 deadline,
        bytes calldata signature
    ) external {
        bytes32 message = keccak256(
            abi.encode(
                STAMP_TYPE,
                request.skillHash,
                _hashName(request.verdict),
                request.score,
                request.reportCid,
                auditor,
                request.replaces,
                deadline
            )
        );
        _requireValidSignature(message, auditor, deadline, signature);
        _stamp(auditor, request);
    }

    /// @notice `Withdrawn` removes the caller's stamp. The other reasons block the skill, whoever
    /// stamped it, until the caller stamps it again.
    function revoke(bytes32 skillHash, Reason reason) external {
        _revoke(msg.sender, skillHash, reason);
    }

    function revokeBatch(RevokeRequest[] calldata revocations) external {
        for (uint256 i = 0; i < revocations.length; i++) {
            _revoke(msg.sender, revocations[i].skillHash, revocations[i].reason);
        }
    }

    function revokeBySig(
        bytes32 skillHash,
        Reason reason,
        address auditor,
        uint32 replaces,
        uint64 deadline,
        bytes calldata signature
    ) external {
        bytes32 message = keccak256(
            abi.encode(REVOCATION_TYPE, skillHash, _hashName(reason), auditor, replaces, deadline)
        );
        _requireValidSignature(message, auditor, deadline, signature);
        Entry storage entry = _entries[skillHash][auditor];
        // A signed block stays valid after later stamps, or relaying an older "safe" stamp first
        // would invalidate it. A later block does invalidate it, so it cannot be replayed.
        uint32 minRevision = reason == Reason.Withdrawn ? entry.revision : entry.blockedAt;
        if (replaces < minRevision || replaces > entry.revision) revert StaleRevision(entry.revision);
        _revoke(auditor, skillHash, reason);
    }

    /// @notice The reference registry's call: `stamp`, over whichever revision is current.
    function recordStamp(bytes32 skillHash, Verdict verdict, uint8 score, bytes32 reportCid)
        external
    {
        uint32 current = _entries[skillHash][msg.sender].revision;
        _stamp(msg.sender, StampRequest(skillHash, verdict, score, reportCid, current));
    }

    /// @notice The reference registry's call: `revoke`, as compromised.
    function revokeStamp(bytes32 skillHash) external {
        _revoke(msg.sender, skillHash, Reason.Compromised);
    }

    /// @notice Active and retired auditors, in no particular order.
    function auditors() external view returns (address[] memory) {
        return _auditors;
    }

    /// @notice An auditor's latest entry for a skill, whether or not it still counts.
    function entryOf(bytes32 skillHash, address auditor)
        external
        view
        returns (bytes32 reportCid, uint8 kind, uint8 code, uint8 score, uint32 revision, uint40 time)
    {
        Entry storage entry = _entries[skillHash][auditor];
        return (entry.reportCid, entry.kind, entry.code, entry.score, entry.revision, entry.time);
    }

    function hasStamp(bytes32 skillHash) external view returns (bool) {
        return getStamp(skillHash).auditor != address(0);
    }

    function isVerified(bytes32 skillHash) external view returns (bool) {
        AuditStamp memory worst = getStamp(skillHash);
        return worst.verdict == uint8(Verdict.Safe) && worst.score >= MIN_VERIFIED_SCORE;
    }

    /// @notice The worst standing entry, or zeros if there is none. A block reads as unsafe with
    /// score 0. Worst is: malicious, compromised, then the lowest verdict, the lowest score and
    /// the lowest auditor address.
    function getStamp(bytes32 skillHash) public view returns (AuditStamp memory worst) {
        uint256 lowestRank = type(uint256).max;
        uint256 count = _auditors.length;
        for (uint256 i = 0; i < count; i++) {
            address auditor = _auditors[i];
            Entry storage entry = _entries[skillHash][auditor];
            bool isBlock = _isBlock(entry);
            if (!isBlock && entry.kind != STAMPED) continue;
            uint256 severity = isBlock ? uint8(Reason.Malicious) - entry.code : 2 + entry.code;
            uint256 rank = (severity << 168) | (uint256(entry.score) << 160) | uint160(auditor);
            if (rank < lowestRank) {
                lowestRank = rank;
                uint8 verdict = isBlock ? uint8(Verdict.Unsafe) : entry.code;
                worst = AuditStamp(auditor, verdict, entry.score, entry.time, entry.reportCid, 0, 0);
            }
        }
    }

    function _setStanding(address auditor, Standing standing) private {
        standingOf[auditor] = standing;
        uint64 seq = _appendRecord(0, auditor, Entry(0, uint8(standing), 0, 0, 0, _getTimestamp(), 0));
        emit AuditorChanged(seq, auditor, standing, _getTimestamp());
    }

    function _stamp(address auditor, StampRequest memory request) private {
        if (paused) revert StampsPaused();
        if (standingOf[auditor] != Standing.Active) revert NotAuditor(auditor);
        if (request.score > 100) revert ScoreOutOfRange(request.score);
        Entry storage previous = _entries[request.skillHash][auditor];
        if (previous.revision != request.replaces) revert StaleRevision(previous.revision);

        uint32 revision = request.replaces + 1;
        uint8 code = uint8(request.verdict);
        uint64 seq = _writeEntry(
            request.skillHash,
            auditor,
            Entry(
                request.reportCid,
                STAMPED,
                code,
                request.score,
                revision,
                _getTimestamp(),
                previous.blockedAt
            )
        );
        emit Stamped(
            seq,
            request.skillHash,
            auditor,
            request.verdict,
            request.score,
            revision,
            _getTimestamp(),
            request.reportCid
        );
    }

    function _revoke(address auditor, bytes32 skillHash, Reason reason) private {
        Entry storage entry = _entries[skillHash][auditor];
        Standing standing = standingOf[auditor];
        bool isWithdrawal = reason == Reason.Withdrawn;
        // A retired auditor may only block: withdrawing an unsafe stamp could verify the skill.
        bool isRetiredBlock = standing == Standing.Retired && entry.kind != 0 && !isWithdrawal;
        if (standing != Standing.Active && !isRetiredBlock) revert NotAuditor(auditor);
        // Only a stamp removes or downgrades a block, so every block persists during a pause.
        if (_isBlock(entry) && uint8(reason) < entry.code) revert BlockNotWithdrawable();

        uint32 revision = entry.revision + 1;
        uint32 blockedAt = isWithdrawal ? entry.blockedAt : revision;
        uint64 seq = _writeEntry(
            skillHash,
            auditor,
            Entry(0, REVOKED, uint8(reason), 0, revision, _getTimestamp(), blockedAt)
        );
        emit Revoked(seq, skillHash, auditor, reason, revision, _getTimestamp());
    }

    function _writeEntry(bytes32 skillHash, address auditor, Entry memory entry)
        private
        returns (uint64)
    {
        // In the log, the zero hash marks a record about an auditor.
        if (skillHash == 0) revert ZeroSkillHash();
        _entries[skillHash][auditor] = entry;
        return _appendRecord(skillHash, auditor, entry);
    }

    /// @dev 96 bytes.
    function _appendRecord(bytes32 skillHash, address auditor, Entry memory entry)
        private
        returns (uint64)
    {
        return _append(
            abi.encodePacked(
                skillHash,
                entry.reportCid,
                entry.kind,
                entry.code,
                entry.score,
                entry.revision,
                entry.time,
                auditor
            )
        );
    }

    function _requireValidSignature(
        bytes32 message,
        address auditor,
        uint64 deadline,
        bytes calldata signature
    ) private view {
        if (block.timestamp > deadline) revert SignatureExpired(deadline);
        if (!SignatureChecker.isValidSignatureNow(auditor, _hashTypedDataV4(message), signature)) {
            revert InvalidSignature();
        }
    }

    function _isBlock(Entry storage entry) private view returns (bool) {
        return entry.kind == REVOKED && entry.code != uint8(Reason.Withdrawn);
    }

    function _hashName(Verdict verdict) private pure returns (bytes32) {
        if (verdict == Verdict.Safe) return keccak256("safe");
        return verdict == Verdict.Unsafe ? keccak256("unsafe") : keccak256("review_required");
    }

    function _hashName(Reason reason) private pure returns (bytes32) {
        if (reason == Reason.Withdrawn) return keccak256("withdrawn");
        return reason == Reason.Malicious ? keccak256("malicious") : keccak256("compromised");
    }
}
