# The hooks run the pinned tools in .venv, so they agree with `make lint`, which installs them.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: layers
        name: imports go one way
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
