"""Zeros, infinities and products that leave the range. A comment names a public report of the same fault."""

import math
from itertools import pairwise, product

import numpy as np
import oracles
import pytest
import torch
import upsweep
from cases import random_offsets
from conftest import Interface
from hypothesis import given
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

GRADIENTS = [  # x, upstream, gradient
    ([2, 0, 3, 4], [1, 1, 1, 1], [1, 32, 0, 0]),  # burn#3864
    ([2, 0, 3, 0, 5], [1, 1, 1, 1, 1], [1, 8, 0, 0, 0]),
    ([2.0**-80, 2.0**-80], [0, 1], [2.0**-80, 2.0**-80]),
    ([3, 2.0**-80, 2.0**-80, 5], [0, 0, 1, 1], [0, 18 * 2.0**-80, 18 * 2.0**-80, 0]),
    ([2.0**70, 2.0**70, 1], [1, 0, 0], [1, 0, 0]),
    ([0, 2.0**100, 2.0**100, 2.0**-100, 2.0**-100], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]),
    ([2, inf, 3], [1, 1, 1], [inf, 8, inf]),
    ([2, 3, inf, nan], [1, 1, 0, 0], [4, 2, 0, 0]),
]
OUTPUTS = [
    ([2.0**100, 2.0**100, 2.0**-100, 2.0**-100], [2.0**100, inf, 2.0**100, 1]),
    ([2.0**-100, 1, 2.0**100, 2.0**100], [2.0**-100, 2.0**-100, 1, 2.0**100]),
    ([0, 1, 1e30, 1e30, 1, 1], [0, 0, 0, 0, 0, 0]),
    ([2, 0, inf, 1], [2, 0, nan, nan]),
    ([2, nan, 0, 1], [2, nan, nan, nan]),
]


def after_ones(count, values, fill=1):
    return np.float32([fill] * count + values)


@pytest.mark.parametrize("ones", [0, 29, 200])
@pytest.mark.parametrize(("x", "upstream", "expected"), GRADIENTS)
def test_known_gradients(via, simd_level, ones, x, upstream, expected):
    (got,) = via.gradients("cumprod", after_ones(ones, upstream, 0), after_ones(ones, x))
    assert_allclose(got[ones:], np.float32(expected), rtol=1e-6, atol=1e-38)


@pytest.mark.parametrize("ones", range(12, 21))
def test_known_gradients_in_neighbouring_lanes(simd_level, ones):
    x, upstream, expected = (
        np.stack([np.pad(np.float32(row), (ones, 5 - len(row)), constant_values=fill) for row in rows])
        for rows, fill in zip(zip(*GRADIENTS, strict=True), (1, 0, 0), strict=True)
    )
    assert_allclose(upsweep.backward.cumprod(upstream, x, 1)[:, ones:], expected[:, ones:], 1e-6, 1e-38)


@pytest.mark.parametrize("ones", [0, 29, 190])
@pytest.mark.parametrize(("x", "expected"), OUTPUTS)
def test_known_outputs(via, simd_level, ones, x, expected):
    assert_array_equal(via.forward("cumprod", after_ones(ones, x)), after_ones(ones, expected))


@given(st.integers(0, 2**32), st.sampled_from([np.float32, np.float64]), st.integers(0, 1), st.booleans())
def test_products_that_leave_the_range_and_come_back(simd_level, seed, dtype, axis, reverse):
    rng = np.random.default_rng(seed)
    lanes, half = rng.choice([(1, 140), (3, 35), (19, 9), (17, 20), (3, 130)])
    reach = rng.choice([4, 30, 60, 110, np.finfo(dtype).maxexp - 2])
    out = rng.integers(0, reach, (lanes, half)) * rng.choice([-1, 1], (lanes, 1))
    x = np.ldexp(rng.integers(16, 18, (lanes, 2 * half)) / 16, np.hstack([out, -out[:, ::-1]])).astype(dtype)
    x.flat[rng.integers(x.size, size=rng.integers(3))] = 0
    upstream = (rng.random(x.shape) < rng.choice([0, 0.1, 1])).astype(dtype)
    upstream[:, -1] = 1

    def laid_out(a):
        return np.ascontiguousarray(a[:, ::-1] if reverse else a).copy("C" if axis else "F")

    y = upsweep.cumprod(laid_out(x), 1, reverse=reverse)
    gradient = upsweep.backward.cumprod(laid_out(upstream), laid_out(x), 1, output=y, reverse=reverse)
    ulps = 2 if dtype is np.float32 else 2 * half
    for lane in range(lanes):
        oracles.assert_rounds_to(laid_out(y)[lane], oracles.exact_cumprod(x[lane]), ulps)
        expected = oracles.exact_cumprod_gradient(x[lane], upstream[lane])
        oracles.assert_rounds_to(laid_out(gradient)[lane], expected, 4 * ulps)


@given(st.integers(0, 2**32), st.sampled_from([np.float32, np.float64]))
def test_a_few_extreme_factors_under_any_options(simd_level, seed, dtype):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    lanes, steps = rng.choice([(1, 200), (2, 70), (17, 11), (9, 30), (40, 1)])
    order, (reverse, exclusive, seeded, ragged) = rng.choice(["C", "F"]), (rng.random(4) < 0.4).tolist()
    bounds = random_offsets(rng, steps) if ragged else [0, steps]

    def factors(count):
        extreme = rng.integers(info.minexp - info.nmant, info.maxexp - 1, (lanes, count))
        exponents = extreme * (rng.random((lanes, count)) < rng.choice([0.02, 0.2]))
        x = np.ldexp(rng.integers(16, 24, exponents.shape) / 16, exponents)
        return (x * (rng.random(x.shape) > 0.005)).astype(dtype, order)

    x, starts = factors(steps), factors(len(bounds) - 1) ** seeded
    upstream = (rng.random(x.shape) < 0.3).astype(dtype, order)
    options = {"reverse": reverse, "exclusive": exclusive, "offsets": bounds if ragged else None}
    options |= {"initial": starts if ragged else starts[:, 0]} if seeded else {}
    y = upsweep.cumprod(x, 1, **options)
    (gradient, *_) = Interface("numpy").gradients("cumprod", upstream, x, axis=1, output=y, **options)

    ulps = 2 if dtype is np.float32 else steps + 1
    for lane, (index, (first, end)) in product(range(lanes), enumerate(pairwise(bounds))):
        own = lane, np.arange(first, end)[:: -1 if reverse else 1]
        # The start is one more factor, and either its prefix or the last is not shown.
        chain, shown = [starts[lane, index], *x[own]], slice(-1) if exclusive else slice(1, None)
        weights = np.zeros(len(chain))
        weights[shown] = upstream[own]
        oracles.assert_rounds_to(y[own], oracles.exact_cumprod(chain)[shown], ulps)
        oracles.assert_rounds_to(gradient[own], oracles.exact_cumprod_gradient(chain, weights)[1:], 4 * ulps)


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_long_lane_leaves_the_range_and_comes_back(via, simd_level, sign, lanes):
    exponents = np.repeat([sign, -sign], 150_000)[:, None].repeat(lanes, 1)
    x, upstream = np.ldexp(1.0, exponents), np.zeros(exponents.shape)
    upstream[-1] = 1
    with np.errstate(over="ignore"):
        assert_array_equal(via.forward("cumprod", x, axis=0), np.ldexp(1.0, exponents.cumsum(0)))
    assert_array_equal(via.gradients("cumprod", upstream, x, axis=0)[0], 1 / x)


@pytest.mark.cpu
def test_float32_does_not_drift(via, rng):
    x = np.exp(rng.standard_normal(3_000_001) * 1e-3).astype(np.float32)
    assert_allclose(via.forward("cumprod", x), np.cumprod(x, dtype=np.float64), rtol=2.4e-7)


@pytest.mark.parametrize("size", [1, 2, 3, 6, 20])
@pytest.mark.parametrize("sign", [-1, 1])
def test_regrouping_matrices_stays_in_range_where_the_loop_does(via, simd_level, size, sign):
    exponents = np.tile(np.repeat([1, -1], 20), 100) * 12 * sign
    a = np.ldexp(np.roll(np.eye(size, dtype=np.float32), 1, 0), exponents[:, None, None])
    initial = np.ldexp(np.eye(size, dtype=np.float32), -120 * sign)
    expected = oracles.forward("cummatmul", a, initial=initial, axis=0)
    assert_array_equal(via.forward("cummatmul", a, initial=initial), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("late", [-0.5, -0.0, 2.0**100, inf, nan])
@pytest.mark.parametrize("first", [-1, 0, 1])
@pytest.mark.parametrize(("lanes", "steps"), [(1, 600), (8, 450)])
def test_a_product_that_has_vanished_still_follows_its_factors(simd_level, dtype, first, late, lanes, steps):
    x = np.full(steps, 2.0**-4, dtype)
    x[0], x[400:420] = first, late
    mantissa, exponent, expected = 1.0, 0, []
    for factor in x.tolist():
        mantissa, taken = math.frexp(mantissa * factor)
        exponent += taken
        expected.append((mantissa, exponent))
    with np.errstate(over="ignore"):
        expected = np.ldexp(*zip(*expected, strict=True)).astype(dtype)
    y = upsweep.cumprod(np.tile(x, (lanes, 1)), 1)[-1]
    assert_array_equal(y, expected)
    assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


@pytest.mark.parametrize("shape", [(1, 100), (9, 33), (33, 2)])
@pytest.mark.parametrize("schedule", ["auto", "sequential"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_product_keeps_the_sign_of_zero(simd_level, shape, schedule, order):
    x = np.ones(shape, order=order)
    x[:, 0] = -0.0
    assert np.signbit(upsweep.cumprod(x, 1, schedule=schedule)).all()


def test_regrouped_rounding_does_not_overflow_a_steady_state(simd_level):
    gates = np.full(64, 100, np.float32)
    assert_array_equal(upsweep.linear_scan(gates, 1 - gates, initial=1.0), 1)


@pytest.mark.parametrize("size", range(1, 10))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_infinite_state_stays_infinite(simd_level, dtype, size):
    a, b = np.ones((4, size, size), dtype), np.full((4, size), inf, dtype)
    assert_array_equal(upsweep.matrix_scan(a, b), inf)


@pytest.mark.parametrize("size", [1, 2, 3, 6, 20])
@pytest.mark.parametrize("steps", [2, 1000])
def test_the_first_product_is_the_first_factor(via, size, steps):
    a = np.zeros((steps, size, size))
    a[0, 0, 0] = inf
    assert_array_equal(via.forward("cummatmul", a)[0], a[0])
    assert_array_equal(via.forward("cummatmul", a, exclusive=True)[:2], [np.eye(size), a[0]])


@pytest.mark.parametrize("size", [2, 5, 20])
def test_matrices_past_the_loss_may_overflow(via, size):
    eye, huge = np.eye(size), np.full((size, size), 1e30)
    a = np.float32([eye, 2 * eye, huge, huge, eye])
    upstream = np.zeros_like(a)
    upstream[1] = 1
    assert_array_equal(via.gradients("cummatmul", upstream, a)[0][:, 0, 0], [2, 1, 0, 0, 0])


def test_subnormals_survive_a_framework_that_flushes_them():
    x = np.tile([5e-324, 2.0**1000, 2.0**74], (64, 2000))
    assert torch.set_flush_denormal(True)
    try:
        y = upsweep.cumprod(x, 1)
    finally:
        torch.set_flush_denormal(False)
    assert_array_equal(y[:, 2::3], 1)
