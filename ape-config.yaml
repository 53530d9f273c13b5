# contracts/ape-plugin supplies solc, Anvil, a free port and the `locked_npm` kind of dependency.
name: skillauditor

dependencies:
  - name: openzeppelin
    locked_npm: "@openzeppelin/contracts"
    config_override:
      contracts_folder: .

compile:
  exclude: ["*.json"]

solidity:
  version: 0.8.39 # as in contracts/package.json
  evm_version: cancun
  optimization_runs: 10000
  via_ir: false
  import_remapping:
    - "@openzeppelin/contracts=openzeppelin"

ethereum:
  local:
    default_provider: foundry
