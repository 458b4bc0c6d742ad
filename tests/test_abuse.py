"""Calls that nobody should make, and processes that treat the library badly."""

import numpy as np
import pytest
import upsweep
from cases import SCHEDULES
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose
from test_process import python

# The options of each operation beyond `axis`, after the number of its inputs.
ORDER = ["reverse", "offsets", "schedule"]
PREFIXES = [*ORDER, "exclusive", "initial"]
SIGNATURES = {
    "cumprod": [1, *PREFIXES],
    "cumsum": [1, *PREFIXES],
    "logcumsumexp": [1, *PREFIXES],
    "scaled_cumprod": [1, *PREFIXES],
    "linear_scan": [2, *PREFIXES],
    "matrix_scan": [2, *PREFIXES, "state"],
    "cummatmul": [1, *PREFIXES, "side", "semiring"],
    "scaled_cummatmul": [1, *PREFIXES, "side"],
    "chain_matmul": [1, *ORDER, "initial", "side", "semiring"],
    "scaled_chain_matmul": [1, *ORDER, "initial", "side"],
    "cumentropy": [1, *ORDER],
    "entropy": [1],
    "log_growth": [1, "side"],
    "hmm_log_likelihood": [2, "initial", "offsets"],
}


def any_view(rng, shape, dtype):
    """With strides that may overlap. Its memory ends with it, so `make valgrind` sees a stray access."""
    strides = rng.choice([0, 1, -1, 2, -3, 5, 17, 40], len(shape))
    reaches = strides * (np.maximum(shape, 1).astype(int) - 1)
    memory = rng.uniform(0.5, 1, np.abs(reaches).sum() + 1).astype(dtype)
    return as_strided(memory[-reaches[reaches < 0].sum() :], shape, (strides * memory.itemsize).tolist())


def any_call(rng):
    """Its shapes and options are often right, and otherwise nearly so."""
    op = str(rng.choice(list(SIGNATURES)))
    count, *names = SIGNATURES[op]
    steps, size = int(rng.choice([0, 1, 2, 7, 70])), int(rng.choice([0, 1, 2, 3, 4, 9, 17]))
    dtype = rng.choice(["float32", "float64", "float64", "complex64", "float16", "int64"])
    outer = [*rng.choice([0, 1, 2, 19], rng.integers(2)).tolist(), steps]

    def nearly(shape):
        shape = [n if rng.random() < 0.93 else int(rng.integers(4)) for n in shape]
        return any_view(rng, shape[int(rng.random() < 0.1) :], dtype)

    has_matrices = "mat" in op or op in ("log_growth", "hmm_log_likelihood")
    state = [size] * (3 - count) * has_matrices
    inputs = [nearly([*outer, *[size] * 2 * has_matrices]), nearly([*outer, *state])][:count]
    offsets = np.r_[0, np.sort(rng.integers(steps + 1, size=rng.integers(4))), steps]
    offsets[rng.integers(len(offsets))] += rng.choice([0, 0, 0, 0, 1, -1, 2**62, -(2**63)])
    choices = {
        "offsets": offsets,
        "initial": nearly(state),
        "schedule": str(rng.choice(SCHEDULES)),
        "side": "left",
        "state": "matrix",
        "semiring": str(rng.choice(["log", "max"])),
    }
    options = {name: choices.get(name, True) for name in names if rng.random() < 0.3}
    return op, inputs, options | {"axis": len(outer) - 1 if rng.random() < 0.9 else int(rng.integers(-5, 5))}


@given(st.integers(0, 2**32))
def test_any_call_is_refused_or_gives_what_plain_copies_do(seed):
    def both_passes(op, inputs, options):
        y = getattr(upsweep, op)(*inputs, **options)
        y = y.mantissa if "scaled" in op else y
        gradients = getattr(upsweep.backward, op)(
            np.broadcast_to(y.dtype.type(1), y.shape), *inputs, **options
        )
        return [y, *gradients] if isinstance(gradients, tuple) else [y, gradients]

    rng = np.random.default_rng(seed)
    for op, inputs, options in (any_call(rng) for _ in range(20)):
        copies = [x.copy() for x in inputs]
        try:
            expected = both_passes(op, copies, options)
        except (ValueError, TypeError, OverflowError) as refusal:
            with pytest.raises(type(refusal)):
                both_passes(op, inputs, options)
            continue
        for got, truth in zip(both_passes(op, inputs, options), expected, strict=True):
            assert (got.shape, got.dtype) == (truth.shape, truth.dtype)
            # Overlapping views make singular matrices, whose growth is all rounding.
            if got.dtype == np.float64 and op != "log_growth":
                assert_allclose(got, truth, rtol=1e-9, atol=1e-9, err_msg=f"{op} {options}")


@pytest.mark.parametrize(
    "call",
    [
        lambda: upsweep.linear_scan(np.broadcast_to(1.0, (2**40, 1)), np.broadcast_to(1.0, (1, 2**40)), 0),
        lambda: upsweep.matrix_powers(np.eye(4), 2**60),
        lambda: upsweep.matrix_powers(np.eye(4), 2**64 - 1),
        lambda: upsweep.chain_matmul(np.broadcast_to(1.0, (0, 2**29, 2**29))),
        lambda: upsweep.cummatmul(np.ones((2**20, 1, 1)), initial=np.broadcast_to(1.0, (2**50, 1))),
        lambda: upsweep.scaled_cumprod(np.broadcast_to(np.float16(1), 2**61)),
        lambda: upsweep.backward.entropy(1.0, np.broadcast_to(1.0, 2**59)),
    ],
)
def test_sizes_whose_product_overflows_are_a_memory_error(call):
    with pytest.raises(MemoryError):
        call()


@pytest.mark.parametrize(
    "call",
    [
        "upsweep.cumprod(ones(2**28))",
        "upsweep.cumsum(x, schedule='blelloch', out=x)",
        "upsweep.cumprod(x, schedule='hillis_steele', out=x)",
        "upsweep.cumsum(x[1:], out=x[:-1])",
        "upsweep.backward.cumentropy(x[: 2**24 + 2**23], x[: 2**24 + 2**23])",
        "upsweep.chain_matmul(ones((3, 6000, 6000)), semiring='log', initial=ones((1, 6000)))",
    ],
)
def test_a_memory_cap_is_an_error_and_not_an_abort(call):
    script = f"""
import resource, numpy as np, upsweep
ones = lambda shape: np.broadcast_to(1.0, shape)
x = np.ones(2**26)
upsweep.cumsum(x[: 2**20])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
try:
    {call}
except MemoryError:
    print(x.min(), x.max(), upsweep.cumsum([1.0, 2.0])[-1])
"""
    assert python(script) == "1.0 1.0 3.0"


def test_fork_while_other_threads_are_in_calls():
    script = """
import os, signal, threading, numpy as np, upsweep
x, children = np.ones((16, 50_000)), []
def keep_busy():
    while len(children) < 40:
        upsweep.cumsum(x, 1)
for _ in range(3):
    threading.Thread(target=keep_busy).start()
while len(children) < 40:
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(int(upsweep.cumsum(x, 1)[-1, -1] != 50_000))
    children.append(child)
print({os.waitpid(child, 0)[1] for child in children})
"""
    assert python(script, OMP_NUM_THREADS="4") == "{0}"


@pytest.mark.parametrize(
    ("setup", "count"),
    [
        ("x = np.ones(8); call = lambda: upsweep.cumprod(x)", 1_000_000),
        (
            "x = np.ones(40_000); call = lambda: upsweep.backward.cumprod(x, x, offsets=[0, 3, 40_000])",
            20_000,
        ),
        ("import torch; x = torch.ones(8, requires_grad=True); call = lambda: upsweep.cumprod(x)", 100_000),
        ("import jax; x = jax.numpy.ones(8); call = lambda: upsweep.cumprod(x).block_until_ready()", 100_000),
    ],
)
def test_calls_leak_nothing(setup, count):
    script = f"""
import numpy as np, upsweep
{setup}
def resident_after(count):
    for _ in range(count):
        call()
    return 4096 * int(open("/proc/self/statm").read().split()[1])
before = resident_after(10_000)
print(resident_after({count}) - before)
"""
    assert int(python(script)) < 2**20
