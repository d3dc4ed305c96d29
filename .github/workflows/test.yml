# The commands of `make test` and `make lint`, spelled out because Windows has no make.
# This workflow has not yet run on GitHub.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: requirements.lock
      - run: python -m pip install --requirement requirements.lock --editable .
      - if: runner.os == 'Linux'
        run: ruff check . && ruff format --check . && mypy && lint-imports && python scripts/generate_reference.py --check
      - run: pytest -n 2
