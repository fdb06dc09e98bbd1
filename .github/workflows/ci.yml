name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # Debian, and root, because the tests install its Chromium and its Slurm.
    container:
      image: rust:1-bookworm
      options: --init --hostname localhost
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq python3-dev python3-venv
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  wheel:
    strategy:
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # One abi3 wheel serves every Python from 3.11. PyTorch's own wheels need glibc 2.28.
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
      - name: Run the smoke suite from the wheel, outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          python -m venv venv
          venv/bin/pip install --no-cache-dir "$GITHUB_WORKSPACE"/dist/*.whl
          venv/bin/orchestrate smoke
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ runner.arch }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Check that the sdist builds on its own
        run: python3 -m pip wheel --no-deps --wheel-dir "$RUNNER_TEMP" dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
