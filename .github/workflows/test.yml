name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: "Python 3.11, scvi-tools 1.4", python: "3.11", pins: "scvi-tools==1.4.2 pandas==2.3.*" }
          - { name: "Python 3.13, newest dependencies", python: "3.13", pins: "" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ".[dev]" ${{ matrix.pins }}
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: pytest
      - run: sphinx-build -W docs "$RUNNER_TEMP/html"
