# Each target sets up what it needs in .venv. Only Rust, Python 3.11 or later and make must be there.

PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find crates -name '*.rs' -o -name Cargo.toml) Cargo.toml Cargo.lock

.PHONY: demo test lint bench clean
.PRECIOUS: .venv/group-%

demo: .venv/built .venv/group-demo
	$(BIN)/python examples/ur5.py

test: .venv/built .venv/group-test
	cargo test --locked
	cargo run --locked --example quaternions
	$(BIN)/pytest

lint: .venv/group-lint
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

bench: .venv/built .venv/group-bench
	$(BIN)/python bench/run.py $(CASES)
	$(BIN)/python bench/ragged.py
	$(BIN)/python bench/schedules.py
	$(BIN)/python bench/order.py
	cargo bench --locked

clean:
	rm -rf .venv target python/upsweep/*.so

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	touch $@

.venv/group-%: pyproject.toml | .venv/created
	$(BIN)/pip install --quiet --group $*
	touch $@

.venv/built: pyproject.toml $(SOURCES) | .venv/created
	@echo "Compiling upsweep. The first time takes a few minutes."
	$(BIN)/pip install --quiet --editable .
	touch $@
