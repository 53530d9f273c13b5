// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {ERC165Checker} from "@openzeppelin/contracts/utils/introspection/ERC165Checker.sol";
import {Bytes} from "@openzeppelin/contracts/utils/Bytes.sol";

interface IEnsRegistry {
    function resolver(bytes32 node) external view returns (address);
}

interface IWildcardResolver {
    function resolve(bytes calldata name, bytes calldata data) external view returns (bytes memory);
}

/// @title Forward ENS resolution (ENSIP-23) for local chains
/// @notice ENS clients resolve through one well-known address, where a local chain has no code.
/// This contract has no storage, so a copy of its runtime code works there.
contract UniversalResolver {
    IEnsRegistry public immutable registry;

    error DNSDecodingFailed(bytes dns);
    error ResolverNotFound(bytes name);
    error ResolverNotContract(bytes name, address resolver);
    error UnsupportedResolverProfile(bytes4 selector);
    error ResolverError(bytes errorData);
    error OffchainLookup(
        address sender, string[] urls, bytes callData, bytes4 callbackFunction, bytes extraData
    );

    constructor(IEnsRegistry ensRegistry) {
        registry = ensRegistry;
    }

    /// @param name In DNS wire format.
    /// @param data A call to an ordinary resolver, such as `text(node, key)`.
    /// @return result What that call returns, ABI-encoded.
    function resolve(bytes calldata name, bytes calldata data)
        public
        view
        returns (bytes memory result, address resolver)
    {
        uint256 offset;
        (resolver,, offset) = findResolver(name);
        if (resolver == address(0)) revert ResolverNotFound(name);
        if (resolver.code.length == 0) revert ResolverNotContract(name, resolver);
        bool isWildcard =
            ERC165Checker.supportsERC165InterfaceUnchecked(resolver, type(IWildcardResolver).interfaceId);
        if (!isWildcard && offset != 0) revert ResolverNotFound(name);
        bytes memory request = data;
        if (isWildcard) request = abi.encodeCall(IWildcardResolver.resolve, (name, data));
        result = _callResolver(resolver, request, isWildcard);
    }

    /// @dev Batch gateways are not needed: the client is sent to the resolver's own.
    function resolveWithGateways(bytes calldata name, bytes calldata data, string[] calldata)
        external
        view
        returns (bytes memory result, address resolver)
    {
        return resolve(name, data);
    }

    /// @notice The ERC-3668 callback: forwards a gateway's response to the requesting resolver.
    function resolveCallback(bytes calldata response, bytes calldata extraData)
        external
        view
        returns (bytes memory, address)
    {
        (address resolver, bool isWildcard, bytes4 callback, bytes memory context) =
            abi.decode(extraData, (address, bool, bytes4, bytes));
        bytes memory request = abi.encodeWithSelector(callback, response, context);
        return (_callResolver(resolver, request, isWildcard), resolver);
    }

    /// @return resolver The resolver of `name` or of its nearest ancestor that has one, or zero.
    /// @return node The namehash of the whole name.
    /// @return offset Where that ancestor starts in `name`.
    function findResolver(bytes calldata name)
        public
        view
        returns (address resolver, bytes32 node, uint256 offset)
    {
        return _findResolverFrom(name, 0);
    }

    function _findResolverFrom(bytes calldata name, uint256 start)
        private
        view
        returns (address resolver, bytes32 node, uint256 offset)
    {
        if (start >= name.length) revert DNSDecodingFailed(name);
        uint256 next = start + 1 + uint8(name[start]);
        if (name[start] != 0) {
            (resolver, node, offset) = _findResolverFrom(name, next);
            node = keccak256(abi.encode(node, keccak256(name[start + 1:next])));
        } else if (next != name.length) {
            revert DNSDecodingFailed(name);
        }
        address nodeResolver = registry.resolver(node);
        if (nodeResolver != address(0)) (resolver, offset) = (nodeResolver, start);
    }

    function _callResolver(address resolver, bytes memory request, bool isWildcard)
        private
        view
        returns (bytes memory)
    {
        (bool success, bytes memory returnData) = resolver.staticcall(request);
        if (returnData.length == 0) revert UnsupportedResolverProfile(bytes4(request));
        if (success) return isWildcard ? abi.decode(returnData, (bytes)) : returnData;

        if (bytes4(returnData) == UnsupportedResolverProfile.selector) {
            revert UnsupportedResolverProfile(abi.decode(Bytes.slice(returnData, 4), (bytes4)));
        }
        if (bytes4(returnData) == OffchainLookup.selector) {
            _forwardLookup(resolver, returnData, isWildcard);
        }
        revert ResolverError(returnData);
    }

    /// @dev A client follows a lookup only from the contract it called, so this contract
    /// reverts with its own. Returns if the resolver only propagated another contract's lookup.
    function _forwardLookup(address resolver, bytes memory returnData, bool isWildcard) private view {
        (address sender, string[] memory urls, bytes memory query, bytes4 callback, bytes memory context)
        = abi.decode(Bytes.slice(returnData, 4), (address, string[], bytes, bytes4, bytes));
        if (sender != resolver) return;
        context = abi.encode(resolver, isWildcard, callback, context);
        revert OffchainLookup(address(this), urls, query, this.resolveCallback.selector, context);
    }
}
