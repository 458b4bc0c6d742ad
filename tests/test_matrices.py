"""Matrix products: their order, singular factors, and the paths that only long or large inputs take."""

import numpy as np
import oracles
import pytest
import upsweep
from cases import Case, normal, steady_factors
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("size", [*range(1, 20), 24, 31, 33, 48, 70, 97, 130])
def test_every_size(simd_level, rng, size, side, dtype):
    lanes = 19 if size < 10 else 2
    a = steady_factors(rng, "cummatmul", (lanes, 5, size, size), 5, dtype)
    case = Case("cummatmul", [a], 5, {"axis": 1, "side": side}, rng)
    expected, grad = oracles.forward(case.op, a, **case.options), case.upstream(a.shape)
    case.assert_close(upsweep.cummatmul(a, side=side), expected)
    case.assert_close(upsweep.chain_matmul(a, side=side), expected[:, -1])
    (expected,) = oracles.gradients(case.op, grad, a, **case.options)
    case.assert_close(upsweep.backward.cummatmul(grad, a, side=side), expected)


@pytest.mark.parametrize("op", ["cummatmul", "chain_matmul"])
@pytest.mark.parametrize("size", [3, 6, 17])
def test_gradient_at_singular_matrices(via, rng, op, size):
    a = rng.standard_normal((6, size, size))
    a[1], a[4, 0] = 0, 0
    upstream = rng.standard_normal(a.shape if op == "cummatmul" else a.shape[1:])
    assert_allclose(via.gradients(op, upstream, a), oracles.gradients(op, upstream, a, axis=0), atol=1e-10)


@pytest.mark.parametrize("op", ["cummatmul", "chain_matmul"])
@pytest.mark.parametrize(
    ("dtype", "size", "rows"), [("float64", 3, 200), ("float16", 24, 24), ("complex64", 9, 40)]
)
def test_gradient_from_checkpoints(rng, op, dtype, size, rows):
    """These prefixes do not fit in the gradient's memory, nor in the scratch budget."""
    a = steady_factors(rng, op, (2, 2100, size, size), 2100, dtype)
    case, initial = Case(op, [a], 2100, {}, rng), normal(rng, (2, rows, size), dtype).astype(dtype)
    grad = case.upstream(getattr(upsweep, op)(a, initial=initial).shape)
    found = getattr(upsweep.backward, op)(grad, a, initial=initial)
    for got, expected in zip(found, oracles.gradients(op, grad, a, initial=initial, axis=1), strict=True):
        case.assert_close(got, expected)


@pytest.mark.parametrize(
    ("steps", "size"), [(50_001, 2), (20_001, 3), (9001, 7), (2001, 16), (301, 70), (5, 190)]
)
def test_one_long_chain_on_many_threads(rng, steps, size):
    a, results = steady_factors(rng, "cummatmul", (steps, size, size), steps, "float64"), set()
    for threads in (1, 2, 5):
        upsweep.set_num_threads(threads)
        y, in_place = upsweep.cummatmul(a), a.copy()
        gradient = upsweep.backward.cummatmul(a, a)
        results.add(y.tobytes() + gradient.tobytes())
        assert_array_equal(upsweep.cummatmul(in_place, out=in_place), y)
    assert len(results) == 1
    assert_allclose(y[1:], y[:-1] @ a[1:], atol=1e-13)
    adjoints = y[:-1] @ gradient[1:]  # the prefixes are rotations
    assert_allclose(adjoints[:-1], a[1:-1] + adjoints[1:] @ a[2:].mT, atol=1e-8)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("steps", "size"), [(2, 200), (90, 64)])
def test_zeros_beside_infinity_have_one_sign_on_any_threads(dtype, steps, size):
    a, results = np.tile(np.eye(size, dtype=dtype), (steps, 1, 1)), set()
    grad = -np.zeros_like(a)
    grad[-1, 0, 0] = np.inf
    for threads in (1, 2, 7):
        upsweep.set_num_threads(threads)
        found = upsweep.backward.matrix_scan(grad, a, a, state="matrix")
        results.add(b"".join(gradient.tobytes() for gradient in found))
    assert len(results) == 1


def test_empty_and_single(via):
    assert via.forward("cumprod", np.ones((3, 0)), axis=1).shape == (3, 0)
    assert via.forward("cummatmul", np.ones((3, 0, 0))).shape == (3, 0, 0)
    assert via.gradients("cummatmul", np.ones((0, 2, 2)), np.ones((0, 2, 2)))[0].shape == (0, 2, 2)
    assert_array_equal(via.forward("chain_matmul", np.ones((0, 2, 2))), np.eye(2))
    assert_array_equal(via.forward("chain_matmul", np.ones((0, 2, 2)), initial=[[3.0, 4.0]]), [[3, 4]])
    assert_array_equal(via.gradients("cumprod", [7.0], [0.0])[0], [7])
