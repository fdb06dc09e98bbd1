PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
CARGO := cd rust_ext && PYO3_PYTHON=$(BIN)/python cargo
RUST := $(shell find rust_ext configs -name target -prune -o \( -name '*.rs' -o -name Cargo.toml \) -print)

.PHONY: run test

run: .venv/installed
	$(BIN)/orchestrate quick

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(CARGO) fmt --check
	$(CARGO) clippy --all-targets -- -D warnings
	$(CARGO) test --package stridebench-kernels --package stridebench-expressions --package stridebench
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# An editable install, made again when the extension or the dependencies change.
.venv/installed: pyproject.toml $(RUST)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@
