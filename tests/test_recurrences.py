"""Sums and affine recurrences: their range, their broadcast inputs, and the paths of large inputs."""

import numpy as np
import oracles
import pytest
import scipy.signal
import upsweep
from cases import Case, normal, steady_factors
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal


def as_matrices(op, a, b):
    """The same recurrence of numbers, as one of two equal entries."""
    return (
        (a, b)
        if op == "linear_scan"
        else (a[..., None, None] * np.eye(2, dtype=a.dtype), np.stack([b, b], -1))
    )


@pytest.mark.parametrize("op", ["linear_scan", "matrix_scan"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("lanes", [(), (3,)])
@pytest.mark.parametrize("start", [0, 13, 4090, 100_001])
def test_no_worse_than_the_loop(simd_level, op, dtype, lanes, start):
    """Composed gates leave the range, though the state never does."""
    top = np.finfo(dtype).maxexp - 8
    a, b = np.ones((start + 600, *lanes), dtype), np.zeros((start + 600, *lanes), dtype)
    a[start + 2 : start + 14], b[start + 13] = 2.0**top, 1
    assert (getattr(upsweep, op)(*as_matrices(op, a, b), axis=0)[-1] == 1).all()
    a[start + 2 : start + 14], b[start + 13] = 1, 0
    a[start + 2 : start + 4], b[start] = 2.0 ** -(top * 2 // 3), 2.0**top
    assert (getattr(upsweep, op)(*as_matrices(op, a, b), axis=0)[-1] == 2.0 ** (top - top * 2 // 3 * 2)).all()


@pytest.mark.parametrize("start", [0, 61, 100_000])
def test_partial_sums_do_not_overflow_where_the_loop_does_not(simd_level, start):
    x = np.zeros(start + 200)
    x[start + 1 : start + 4] = -1.5e308, 1.5e308, 1.5e308
    assert_array_equal(upsweep.cumsum(x), np.cumsum(x))


@pytest.mark.parametrize(("shape", "axis"), [((2**24 + 1000,), 0), ((300_000, 3), 0), ((50_000, 16), 0)])
@pytest.mark.cpu
def test_float32_is_summed_in_float64(via, shape, axis):
    x = np.full(shape, 1.1, np.float32)
    assert_allclose(via.forward("cumsum", x, axis=axis), np.cumsum(x, axis, np.float64), rtol=1.2e-7)


@pytest.mark.parametrize("ones", [0, 100])
def test_infinities_spread_as_in_the_loop(via, simd_level, ones):
    x = np.r_[np.zeros(ones), 1, inf, 2, -inf, 3]
    assert_array_equal(via.forward("cumsum", x)[ones:], [1, inf, inf, nan, nan])
    assert_array_equal(via.forward("linear_scan", np.full(x.shape, 0.5), x)[ones:], [1, inf, inf, nan, nan])


def test_a_filter_matches_scipy(rng):
    pole, x = 0.999 * np.exp(0.3j), normal(rng, (3, 200_000), "complex128")
    assert_allclose(upsweep.linear_scan(pole, x, 1), scipy.signal.lfilter([1], [1, -pole], x), rtol=1e-9)
    assert_allclose(
        upsweep.linear_scan(0.9, x.real, 1), scipy.signal.lfilter([1], [1, -0.9], x.real), atol=1e-12
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("size", [*range(1, 19), 31, 33, 70])
def test_every_size_of_vector(simd_level, rng, size, by_columns, dtype):
    a = steady_factors(rng, "matrix_scan", (6, 5, size, size), 5, dtype)
    inputs = [a.mT if by_columns else a, normal(rng, (6, 5, size), dtype).astype(dtype)]
    case = Case("matrix_scan", inputs, 5, {"axis": 1}, rng)
    grad = case.upstream(inputs[1].shape)
    case.assert_close(upsweep.matrix_scan(*inputs), oracles.forward(case.op, *inputs, axis=1))
    found = upsweep.backward.matrix_scan(grad, *inputs)
    for got, expected in zip(found, oracles.gradients(case.op, grad, *inputs, axis=1), strict=True):
        case.assert_close(got, expected)


@pytest.mark.parametrize("with_output", [False, True])
@pytest.mark.parametrize("offsets", [None, [0, 1, 40, 40, 77, 1100, 1500]])
@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        ("linear_scan", (200,), (3, 1500, 200)),
        ("linear_scan", (3, 1500, 1), (3, 1500, 200)),
        ("linear_scan", (3, 1500, 200), (1, 1)),
        ("linear_scan", (3, 1, 1), (1500, 200)),
        ("matrix_scan", (30, 30), (1500, 30)),
        ("matrix_scan", (20, 20), (6, 1500, 20)),
        ("matrix_scan", (1500, 7, 7), (9, 1500, 7)),
    ],
)
def test_sums_larger_than_the_scratch(rng, op, a, b, offsets, with_output):
    inputs = [steady_factors(rng, op, a, 1500**2, "float64"), rng.standard_normal(b)]
    options = {"axis": -2, "offsets": offsets, "initial": np.array(0.5)}
    y, results = getattr(upsweep, op)(*inputs, **options), set()
    grad = rng.standard_normal(y.shape)
    for threads in (1, 3):
        upsweep.set_num_threads(threads)
        found = getattr(upsweep.backward, op)(grad, *inputs, output=y if with_output else None, **options)
        results.add(b"".join(gradient.tobytes() for gradient in found))
    assert len(results) == 1
    for got, expected in zip(found, oracles.gradients(op, grad, *inputs, **options), strict=True):
        assert_allclose(got, expected, atol=1e-12 * np.abs(expected).max())


def test_a_sum_of_many_terms_keeps_its_precision():
    b = np.full(3_000_000, 0.1, np.float32)
    gate_grad, _ = upsweep.backward.linear_scan(np.ones_like(b), np.float32(0), b)
    assert_allclose(gate_grad, b[1:].sum(dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("n", [0, 1, 2, 9, 3000])
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 3, 4, 4), (19, 19)])
def test_matrix_powers(via, rng, shape, n, dtype):
    a = steady_factors(rng, "cummatmul", shape, n, dtype)
    repeated = np.repeat(a[..., None, :, :], n, -3)
    assert_allclose(
        via.forward("matrix_powers", a, n=n), oracles.forward("cummatmul", repeated, axis=-3), atol=1e-11
    )
    grad = normal(rng, repeated.shape, dtype)
    expected = oracles.gradients("cummatmul", grad, repeated, axis=-3)[0].sum(-3)
    assert_allclose(
        via.gradients("matrix_powers", grad, a, n=n)[0], expected, atol=1e-10 * (n + 1) ** 2 / 100
    )


def test_a_matrix_may_be_overwritten_by_the_vectors_that_it_serves(rng):
    a, b = rng.standard_normal((2, 5, 5))
    expected = upsweep.matrix_scan(a, b)
    assert_array_equal(upsweep.matrix_scan(a, b, out=a), expected)


def test_empty_sequences_and_empty_input(via):
    a, initial = np.full((3, 1, 1), 2.0), np.array([5.0, 7.0, 9.0])[:, None, None]
    assert via.forward("chain_matmul", a, offsets=[0, 0, 3, 3]).ravel().tolist() == [1, 8, 1]
    assert via.forward("chain_matmul", a, offsets=[0, 0, 3, 3], initial=initial).ravel().tolist() == [
        5,
        56,
        9,
    ]
    assert via.forward("chain_matmul", a[:0], offsets=[0]).shape == (0, 1, 1)
    assert via.forward("cumsum", np.ones(0), offsets=[0, 0]).shape == (0,)
    assert via.gradients("linear_scan", np.ones(0), np.ones(1), np.ones(0))[0].tolist() == [0]


@pytest.mark.parametrize("size", [3, 8, 70])
@pytest.mark.parametrize("per_step", [False, True])
def test_padding_adds_nothing_where_lanes_share_their_gates(via, rng, size, per_step):
    a, (b, grad) = (
        rng.standard_normal((*[40] * per_step, size, size)) / size,
        rng.standard_normal((2, 5, 40, size)),
    )
    grad[0, 3:], grad[:, 38:] = 0, 0
    expected = oracles.gradients("matrix_scan", grad, a, b, axis=1)
    b[0, 3:], b[:, 38:] = nan, inf
    if per_step:
        a[38:] = nan
    for got, truth in zip(via.gradients("matrix_scan", grad, a, b), expected, strict=True):
        assert_allclose(got, truth, atol=1e-12)
