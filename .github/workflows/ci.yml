name: CI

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
  check:
    name: make ${{ matrix.target }} (Python ${{ matrix.python }})
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: lint, python: "3.11"}
          - {target: test, python: "3.11"}
          - {target: test, python: "3.13"}
          - {target: test-stores, python: "3.13"}
          - {target: test-sdks, python: "3.13"}
          - {target: test-packaging, python: "3.13"}
          - {target: test-monitoring, python: "3.13"}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # test-packaging installs the last release from the history
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # The tests fetch the servers that Ubuntu lacks from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.target != 'lint'
        with:
          init-shell: none
      - run: make ${{ matrix.target }}

  e2e:
    name: make e2e (kind)
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # one test upgrades from the last release
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: azure/setup-helm@v4
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: make e2e
