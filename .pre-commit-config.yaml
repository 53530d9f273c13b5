# The hooks use the tools that `make lint` installs, so they agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        types: [python]
        pass_filenames: false
      - id: artifacts
        name: contract artifacts match their source
        entry: .venv/bin/python contracts/build.py --check
        language: system
        files: ^(contracts/|ape-config\.yaml)
        pass_filenames: false
