// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @dev AgentBook's look-up. The real one registers an agent only with a World ID proof.
contract AgentBookStandIn {
    mapping(address agent => uint256 human) public lookupHuman;

    function register(address agent, uint256 human) external {
        lookupHuman[agent] = human;
    }
}
