"""Calls with any shapes, strides and offsets. It needs only NumPy, so `make valgrind` can run it."""

import numpy as np
import upsweep
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_raises

SCHEDULES = ["auto", "sequential", "hillis_steele", "blelloch"]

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


def check_some_calls(seed):
    """Each is refused, or gives what plain copies of its inputs do."""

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
            with assert_raises(type(refusal)):
                both_passes(op, inputs, options)
            continue
        for got, truth in zip(both_passes(op, inputs, options), expected, strict=True):
            assert (got.shape, got.dtype) == (truth.shape, truth.dtype)
            # Overlapping views make singular matrices, whose growth is all rounding.
            if got.dtype == np.float64 and op != "log_growth":
                assert_allclose(got, truth, rtol=1e-9, atol=1e-9, err_msg=f"{op} {options}")


if __name__ == "__main__":
    for seed in range(150):
        upsweep.set_simd_level(upsweep.simd_levels()[seed % len(upsweep.simd_levels())])
        check_some_calls(seed)
