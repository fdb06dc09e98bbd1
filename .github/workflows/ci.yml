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

# Pinned, because each release brings lints that `clippy -D warnings` may fail on.
env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # Debian, and root, because the tests install its Chromium and its Slurm.
    container:
      # The same version as RUSTUP_TOOLCHAIN, which this key cannot read.
      image: rust:1.95.0-bookworm
      options: --init --hostname localhost
    steps:
      - uses: actions/checkout@v6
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
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # One abi3 wheel serves every Python from 3.11. PyTorch's own wheels need glibc 2.28.
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
      - name: Run the smoke suite from the wheel, outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          python -m venv venv
          venv/bin/pip install --no-cache-dir "$GITHUB_WORKSPACE"/dist/*.whl
          venv/bin/orchestrate smoke
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ runner.arch }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
      - name: Check that the sdist builds on its own
        run: python3 -m pip wheel --no-deps --wheel-dir "$RUNNER_TEMP" dist/*.tar.gz
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist
