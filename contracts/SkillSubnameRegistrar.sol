// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Ownable, Ownable2Step} from "@openzeppelin/contracts/access/Ownable2Step.sol";
import {Strings} from "@openzeppelin/contracts/utils/Strings.sol";
import {EIP712} from "@openzeppelin/contracts/utils/cryptography/EIP712.sol";
import {SignatureChecker} from "@openzeppelin/contracts/utils/cryptography/SignatureChecker.sol";

import {HashLog} from "./HashLog.sol";

interface IGateway {
    /// @notice Served over HTTP by a node (ERC-3668), never called on chain.
    function liveText(bytes32 skillHash, string calldata key)
        external
        view
        returns (string memory value, uint64 expires, bytes memory signature);
}

/// @title Permanent ENS names for skill hashes
/// @notice The ENSIP-10 wildcard resolver of one parent name, which it never owns. It stores only
/// immutable records. A gateway serves the mutable records, such as the verdict, and the gateway's
/// key is trusted only for those records.
contract SkillSubnameRegistrar is HashLog, Ownable2Step, EIP712 {
    struct Name {
        bytes32 skillHash;
        bytes32[2] skillName; // zero-padded; a short name leaves the second slot unwritten
    }

    struct NameRequest {
        bytes32 skillHash;
        string skillName;
    }

    uint256 public constant MAX_NAME_BYTES = 64;
    uint256 public constant MAX_ANSWER_LIFE = 10 minutes;

    // A label is 8, 12, ... 60 hex digits. DNS allows 63.
    uint8 private constant MIN_DIGITS = 8;
    uint8 private constant MAX_DIGITS = 60;

    // Record kinds.
    uint8 private constant PUBLISHER_ADMITTED = 1;
    uint8 private constant PUBLISHER_REMOVED = 2;
    uint8 private constant NAMED = 3;
    uint8 private constant GATEWAY_SET = 4;

    bytes4 private constant TEXT = bytes4(keccak256("text(bytes32,string)"));
    bytes4 private constant ADDR = bytes4(keccak256("addr(bytes32)"));
    bytes4 private constant COIN_ADDR = bytes4(keccak256("addr(bytes32,uint256)"));
    bytes4 private constant CONTENTHASH = bytes4(keccak256("contenthash(bytes32)"));
    bytes32 private constant ANSWER_TYPE =
        keccak256("Answer(bytes32 skillHash,string key,string value,uint64 expires)");

    uint256 public immutable registryChainId;
    address public immutable registry;
    bytes32 private immutable _parentHash;

    /// @notice The parent name in DNS wire format.
    bytes public parent;
    string public gatewayUrl;
    address public gatewaySigner;
    mapping(address account => bool) public isPublisher;
    mapping(bytes32 labelKey => Name) private _names;

    event PublisherChanged(uint64 seq, address indexed publisher, bool admitted, uint40 time);
    event NameRegistered(
        uint64 seq,
        bytes32 indexed skillHash,
        address indexed publisher,
        uint8 digits,
        uint40 time,
        string skillName
    );
    event GatewayChanged(uint64 seq, address indexed signer, uint40 time, string url);

    error ZeroAddress();
    error ZeroSkillHash();
    error NotPublisher(address account);
    error InvalidSkillName();
    error AlreadyRegistered(bytes32 skillHash);
    error NoFreeLabel(bytes32 skillHash);
    error UnsupportedResolverProfile(bytes4 selector);
    error AnswerExpired(uint64 expires);
    error AnswerLivesTooLong(uint64 expires);
    error InvalidSignature();
    error OwnerRequired();
    error OffchainLookup(
        address sender, string[] urls, bytes callData, bytes4 callbackFunction, bytes extraData
    );

    constructor(
        address initialOwner,
        bytes memory parentName,
        uint256 registryChain,
        address registryAddress
    ) Ownable(initialOwner) EIP712("SkillSubnameRegistrar", "1") {
        if (registryAddress == address(0)) revert ZeroAddress();
        parent = parentName;
        _parentHash = keccak256(parentName);
        registryChainId = registryChain;
        registry = registryAddress;
    }

    function setPublisher(address publisher, bool admitted) external onlyOwner {
        if (publisher == address(0)) revert ZeroAddress();
        isPublisher[publisher] = admitted;
        uint8 kind = admitted ? PUBLISHER_ADMITTED : PUBLISHER_REMOVED;
        emit PublisherChanged(
            _appendRecord(0, 0, 0, kind, 0, publisher), publisher, admitted, _getTimestamp()
        );
    }

    /// @notice The zero signer turns the live records off; they then read as empty.
    function setGateway(string calldata url, address signer) external onlyOwner {
        gatewayUrl = url;
        gatewaySigner = signer;
        uint64 seq = _appendRecord(0, sha256(bytes(url)), 0, GATEWAY_SET, 0, signer);
        emit GatewayChanged(seq, signer, _getTimestamp(), url);
    }

    /// @dev Without an owner, a stolen gateway or publisher key could never be replaced.
    function renounceOwnership() public pure override {
        revert OwnerRequired();
    }

    /// @notice Permanently assigns the shortest unused prefix of the skill's hash as its label.
    function register(bytes32 skillHash, string calldata skillName) public {
        if (!isPublisher[msg.sender]) revert NotPublisher(msg.sender);
        if (skillHash == 0) revert ZeroSkillHash();
        (uint8 digits, bool isRegistered) = _findLabelLength(skillHash);
        if (isRegistered) revert AlreadyRegistered(skillHash);
        if (digits > MAX_DIGITS) revert NoFreeLabel(skillHash);

        (bytes32 first, bytes32 second) = _pad(bytes(skillName));
        Name storage name = _names[_computeLabelKey(skillHash, digits)];
        name.skillHash = skillHash;
        name.skillName[0] = first;
        if (second != 0) name.skillName[1] = second;
        uint64 seq = _appendRecord(skillHash, first, second, NAMED, digits, msg.sender);
        emit NameRegistered(seq, skillHash, msg.sender, digits, _getTimestamp(), skillName);
    }

    function registerBatch(NameRequest[] calldata names) external {
        for (uint256 i = 0; i < names.length; i++) register(names[i].skillHash, names[i].skillName);
    }

    /// @return label Empty if the skill has no name.
    function labelOf(bytes32 skillHash) external view returns (string memory label) {
        (uint8 digits, bool isRegistered) = _findLabelLength(skillHash);
        if (!isRegistered) return "";
        bytes memory hexHash = bytes(Strings.toHexString(uint256(skillHash), 32));
        bytes memory prefix = new bytes(digits);
        for (uint256 i = 0; i < digits; i++) prefix[i] = hexHash[i + 2];
        return string(prefix);
    }

    /// @notice ENSIP-10. Skills have text records only; addresses and content read as unset.
    function resolve(bytes calldata name, bytes calldata data) external view returns (bytes memory) {
        bytes4 selector = bytes4(data);
        if (selector == ADDR) return abi.encode(address(0));
        if (selector == COIN_ADDR || selector == CONTENTHASH) return abi.encode("");
        if (selector != TEXT) revert UnsupportedResolverProfile(selector);
        (, string memory key) = abi.decode(data[4:], (bytes32, string));
        return abi.encode(_resolveText(name, key));
    }

    /// @notice The ERC-3668 callback: returns a gateway's value if it is signed and unexpired.
    function resolveWithProof(bytes calldata response, bytes calldata extraData)
        external
        view
        returns (bytes memory)
    {
        (bytes32 skillHash, string memory key) = abi.decode(extraData, (bytes32, string));
        (string memory value, uint64 expires, bytes memory signature) =
            abi.decode(response, (string, uint64, bytes));
        if (block.timestamp > expires) revert AnswerExpired(expires);
        if (expires > block.timestamp + MAX_ANSWER_LIFE) revert AnswerLivesTooLong(expires);
        bytes32 message = keccak256(
            abi.encode(ANSWER_TYPE, skillHash, keccak256(bytes(key)), keccak256(bytes(value)), expires)
        );
        if (!SignatureChecker.isValidSignatureNow(gatewaySigner, _hashTypedDataV4(message), signature)) {
            revert InvalidSignature();
        }
        return abi.encode(value);
    }

    function supportsInterface(bytes4 interfaceId) external pure returns (bool) {
        return interfaceId == this.supportsInterface.selector || interfaceId == this.resolve.selector;
    }

    function _resolveText(bytes calldata dnsName, string memory key)
        private
        view
        returns (string memory)
    {
        Name storage name = _names[_parseLabelKey(dnsName)];
        bytes32 skillHash = name.skillHash;
        bytes32 keyHash = keccak256(bytes(key));
        if (keyHash == keccak256("registry")
            && (skillHash != 0 || keccak256(dnsName) == _parentHash)) {
            string memory chain = Strings.toString(registryChainId);
            return string.concat("eip155:", chain, ":", Strings.toChecksumHexString(registry));
        }
        if (skillHash == 0) return "";
        if (keyHash == keccak256("skill_hash")) return Strings.toHexString(uint256(skillHash), 32);
        if (keyHash == keccak256("skill_name")) return _unpad(name.skillName);
        if (!_isLiveKey(keyHash) || gatewaySigner == address(0)) return "";

        string[] memory urls = new string[](1);
        urls[0] = gatewayUrl;
        revert OffchainLookup(
            address(this),
            urls,
            abi.encodeCall(IGateway.liveText, (skillHash, key)),
            this.resolveWithProof.selector,
            abi.encode(skillHash, key)
        );
    }

    /// @dev The skill's label length if it is registered, else the shortest free one.
    function _findLabelLength(bytes32 skillHash)
        private
        view
        returns (uint8 digits, bool isRegistered)
    {
        for (digits = MIN_DIGITS; digits <= MAX_DIGITS; digits += 4) {
            bytes32 storedHash = _names[_computeLabelKey(skillHash, digits)].skillHash;
            if (storedHash == 0) break;
            if (storedHash == skillHash) return (digits, true);
        }
    }

    /// @dev The key of `<label>.<parent>`, or the unused key 0 for any other name.
    function _parseLabelKey(bytes calldata dnsName) private view returns (bytes32) {
        uint8 digits = uint8(bytes1(dnsName));
        if (digits < MIN_DIGITS || digits > MAX_DIGITS || dnsName.length <= digits) return 0;
        if (keccak256(dnsName[1 + digits:]) != _parentHash) return 0;
        uint256 prefix = 0;
        for (uint256 i = 1; i <= digits; i++) {
            bytes1 char = dnsName[i];
            if (char >= "0" && char <= "9") prefix = (prefix << 4) | (uint8(char) - 48);
            else if (char >= "a" && char <= "f") prefix = (prefix << 4) | (uint8(char) - 87);
            else return 0;
        }
        return _computeLabelKey(bytes32(prefix << (256 - 4 * uint256(digits))), digits);
    }

    /// @dev 128 bytes.
    function _appendRecord(
        bytes32 skillHash,
        bytes32 first,
        bytes32 second,
        uint8 kind,
        uint8 digits,
        address account
    ) private returns (uint64) {
        return _append(
            abi.encodePacked(
                skillHash, first, second, kind, digits, uint40(0), _getTimestamp(), account
            )
        );
    }

    function _computeLabelKey(bytes32 skillHash, uint8 digits) private pure returns (bytes32) {
        return bytes32(((uint256(skillHash) >> (256 - 4 * uint256(digits))) << 8) | digits);
    }

    function _pad(bytes calldata text) private pure returns (bytes32 first, bytes32 second) {
        // A final zero byte would be lost in the padding.
        if (text.length > MAX_NAME_BYTES || (text.length > 0 && text[text.length - 1] == 0)) {
            revert InvalidSkillName();
        }
        first = bytes32(text);
        if (text.length > 32) second = bytes32(text[32:]);
    }

    function _unpad(bytes32[2] memory words) private pure returns (string memory) {
        bytes memory padded = bytes.concat(words[0], words[1]);
        uint256 length = MAX_NAME_BYTES;
        while (length > 0 && padded[length - 1] == 0) length--;
        bytes memory text = new bytes(length);
        for (uint256 i = 0; i < length; i++) text[i] = padded[i];
        return string(text);
    }

    function _isLiveKey(bytes32 keyHash) private pure returns (bool) {
        return keyHash == keccak256("verdict") || keyHash == keccak256("score")
            || keyHash == keccak256("report_cid") || keyHash == keccak256("audited_at")
            || keyHash == keccak256("auditor") || keyHash == keccak256("audit_id")
            || keyHash == keccak256("base_tx_hash");
    }
}
