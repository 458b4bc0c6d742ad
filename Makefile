# Each target sets up what it needs in .venv. Only Rust, Python 3.11 or later and make must be there.

PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find crates -name '*.rs' -o -name '*.cuh' -o -name Cargo.toml) Cargo.toml Cargo.lock
GPU_CRATES := --locked -p upsweep-gpu -p upsweep-burn --features upsweep-gpu/cuda,upsweep-burn/wgpu
# Idle threads must not spin while another worker needs their core.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2
VIA := $(PYTEST) --hypothesis-profile brief --via
NVRTC = $(shell $(BIN)/python -c "import nvidia.cu13; print(nvidia.cu13.__path__[0])")/lib

.PHONY: demo test test-gpu test-cuda test-neon valgrind lint bench bench-models sweep bench-gpu clean
.PRECIOUS: .venv/group-%

demo: .venv/built .venv/group-demo
	$(BIN)/python examples/ur5.py

test: .venv/built .venv/group-test
	cargo test --locked
	cargo run --locked --example quaternions
	$(PYTEST)
	$(VIA) composed -k composed --ignore tests/test_range.py
	$(VIA) jax -k jax --ignore tests/test_jax.py

# Needs g++ and a Vulkan device, which may be a software one.
test-gpu: .venv/group-nvrtc
	LD_LIBRARY_PATH=$(NVRTC):$$LD_LIBRARY_PATH cargo test $(GPU_CRATES)
	cargo test $(GPU_CRATES),upsweep-burn/fusion --test scans

# Needs an NVIDIA GPU.
test-cuda: .venv/built .venv/group-test .venv/group-cuda
	$(BIN)/pytest --via cuda --hypothesis-profile brief -k cuda
	$(BIN)/pytest --via cuda tests/cuda/test_cuda.py tests/cuda/test_jax_cuda.py

# Needs valgrind. It fails on any error in the native module.
valgrind: .venv/built .venv/group-test
	PYTHONMALLOC=malloc valgrind -q --error-exitcode=1 --suppressions=tests/valgrind.supp $(BIN)/python tests/fuzz.py

# Needs Rust's aarch64 target, and Debian's qemu-user and gcc-aarch64-linux-gnu.
test-neon:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
	cargo test --locked --release -p upsweep --lib --tests --target aarch64-unknown-linux-gnu

lint: .venv/group-lint
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --workspace --all-features
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

bench: .venv/built .venv/group-bench
	$(BIN)/python bench/run.py $(CASES) $(if $(CASES),,| $(BIN)/python bench/chart.py)
	$(BIN)/python bench/faults.py
	$(BIN)/python bench/growth.py
	$(BIN)/python bench/long.py
	$(BIN)/python bench/ragged.py
	$(BIN)/python bench/schedules.py
	$(BIN)/python bench/across.py
	$(BIN)/python bench/order.py
	cargo bench --locked
	cargo bench --locked -p upsweep-burn

# Downloads DistilGPT2.
bench-models: .venv/built .venv/group-bench
	$(BIN)/python bench/models.py

sweep: .venv/built .venv/group-bench
	$(BIN)/python bench/sweep.py $(SEED)

# Needs an NVIDIA GPU.
bench-gpu: .venv/built .venv/group-bench
	$(BIN)/python bench/gpu.py $(CASES)
	cargo bench --locked -p upsweep-burn --features wgpu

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
