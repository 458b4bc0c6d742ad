"""Products as a mantissa and a power of two."""

import math

import numpy as np
import oracles
import pytest
import torch
import upsweep
from cases import LAYOUTS, PRODUCTS, SCHEDULES, cases
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal


def shifted(x, exponent):
    """In double precision. The exponent lacks a matrix's own axes."""
    wide = x.astype(np.result_type(x, np.float64))
    return wide * np.exp2(exponent.reshape(exponent.shape + (1,) * (x.ndim - exponent.ndim)))


def largest(mantissa, exponent):
    wide = np.abs(shifted(mantissa, np.zeros(())))
    return wide.max(tuple(range(exponent.ndim, wide.ndim)), initial=0)


def total_powers(case, powers):
    """What each product gains, if each factor gains its own."""
    axis = case.options["axis"] % case.inputs[0].ndim
    options = {
        name: case.options[name] for name in ("reverse", "exclusive", "offsets") if name in case.options
    }
    if case.op != "chain_matmul":
        return oracles.forward("cumsum", powers, axis=axis, **options)
    sums = np.insert(powers.cumsum(axis), 0, 0, axis)
    return (
        np.diff(sums.take(options["offsets"], axis), axis=axis) if "offsets" in options else powers.sum(axis)
    )


@given(cases(PRODUCTS, ("auto",) * 6 + SCHEDULES, most=100_000), st.sampled_from(LAYOUTS), st.data())
def test_powers_of_two_go_into_the_exponent(via, case, layout, data):
    upsweep.set_simd_level(data.draw(st.sampled_from(upsweep.simd_levels())))
    op, (x,), options = f"scaled_{case.op}", case.inputs, case.options
    plain = oracles.forward(case.op, x, **options)
    outer = x.shape[: x.ndim - 2 * (case.op != "cumprod")]
    # The mantissa of a zero is the product itself, whose gradient must fit. Half precision has no room.
    reach = data.draw(st.sampled_from([1, 3, 80])) if x.all() and x.itemsize > 2 else 0
    powers = case.rng.integers(-reach, reach + 1, outer) + data.draw(st.integers(-1, 1)) * min(reach, 1)
    factors = layout(shifted(x, powers).astype(case.dtype))

    y = via.forward(op, factors, **options)
    top = largest(*y)
    slack = 2 * np.finfo(case.dtype).eps * np.iscomplexobj(x)
    assert (y.exponent.dtype, y.mantissa.dtype) == (np.int64, case.dtype)
    assert np.where(top == 0, y.exponent == 0, (top >= 0.5 - slack) & (top < 1 + slack)).all()
    rest = np.where(top == 0, 0, y.exponent - total_powers(case, powers))
    case.assert_close(shifted(y.mantissa, rest).astype(case.dtype), plain)

    grad = layout(case.upstream(plain.shape))
    found = via.gradients(op, grad, factors, output=data.draw(st.sampled_from([y, None])), **options)
    expected = oracles.gradients(case.op, shifted(grad, -rest), x, **options)
    found[0] = shifted(found[0], powers).astype(case.dtype)
    for got, truth, leaf in zip(found, expected, case.leaves, strict=True):
        case.assert_close(got, truth, terms=max(1, plain.size / max(1, leaf.size)))


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [2, 3, 4, 7, 40])
def test_scaling_adds_no_rounding(via, rng, size, dtype):
    a = np.linalg.qr(rng.standard_normal((200, size, size)))[0].astype(dtype)
    powers = rng.integers(-30, 60, 200)
    y, model = (via.forward("scaled_cummatmul", x) for x in (shifted(a, powers).astype(dtype), a))
    assert_array_equal(y.mantissa, model.mantissa)
    assert_array_equal(y.exponent, model.exponent + powers.cumsum())


def test_a_million_fibonacci_steps(via):
    a = np.broadcast_to([[1.0, 1.0], [1.0, 0.0]], (10**6, 2, 2)).copy()
    y, golden = via.forward("scaled_chain_matmul", a), (1 + math.sqrt(5)) / 2
    assert y.log()[0, 1] == pytest.approx(10**6 * math.log(golden) - math.log(5) / 2, abs=1e-8)
    (gradient,) = via.gradients("scaled_chain_matmul", [[1, 0], [0, 0]] / y.mantissa, a)
    assert_allclose((gradient * a).sum((1, 2)), 1, rtol=1e-8)  # the product is linear in each factor


@pytest.mark.parametrize("op", ["scaled_cumprod", "scaled_cummatmul"])
@pytest.mark.parametrize("factor", [2.0**-149, 2.0**-100, 2.0**127])
@pytest.mark.parametrize("lanes", [1, 37])
def test_every_factor_may_be_extreme(via, op, factor, lanes):
    x = np.full((3000, lanes), factor, np.float32)
    x = x if op == "scaled_cumprod" else x[..., None, None] * np.eye(2, dtype=np.float32)
    mantissa, exponent = via.forward(op, x, axis=0)
    assert_array_equal(largest(mantissa, exponent), 0.5)
    assert_array_equal(exponent.T, [1 + math.log2(factor) * np.arange(1, 3001)] * lanes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(), (1, 1), (40,)])
def test_a_mantissa_never_rounds_to_one(via, dtype, shape):
    eps = np.finfo(dtype).eps
    x = np.multiply.outer(np.array([1 + eps, 1 - eps, *[1] * 70], dtype), np.ones(shape, dtype))
    y = via.forward("scaled_cummatmul" if len(shape) == 2 else "scaled_cumprod", x, axis=0)
    assert (y.mantissa[1:] == 0.5).all()
    assert (y.exponent[1:] == 1).all()


@pytest.mark.parametrize("op", ["scaled_cumprod", "scaled_cummatmul"])
@pytest.mark.parametrize("special", [0, np.inf, np.nan])
def test_what_is_zero_or_not_finite_has_no_exponent(via, op, special):
    x = np.r_[[2.0**900] * 70, special, [2.0**900] * 70].reshape(-1, *[1, 1] * (op != "scaled_cumprod"))
    mantissa, exponent = via.forward(op, x, axis=0)
    assert_array_equal(mantissa[70:], special)
    assert_array_equal(exponent[69:], [63_001] + [0] * 71)


def test_value_and_log():
    x = torch.tensor([[[3.0, 0.0], [0.0, -(2.0**-20)]]] * 200, requires_grad=True)
    y = upsweep.scaled_cummatmul(x)
    assert y.value[1].tolist() == [[9, 0], [0, 2.0**-40]]
    assert y.value[-1].tolist() == [[math.inf, 0], [0, 0]]
    y.log()[-1, 0, 0].backward()
    assert_allclose(x.grad[:, 0, 0], 1 / 3, rtol=1e-5)
    assert x.grad.isfinite().all()
    assert upsweep.scaled_cumprod([1, -4, 0]).log().tolist() == [0, math.log(4), -math.inf]
    assert upsweep.scaled_cumprod(np.float16([300, 300])).log().dtype == np.float16
    assert upsweep.scaled_cumprod([2j, 2j]).value.tolist() == [2j, -4]
    assert upsweep.scaled_cumprod(np.complex64([1e30, 1e30])).value[1] == math.inf


@pytest.mark.cpu
@pytest.mark.parametrize("power", [-1000, 1000])
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_zero_has_the_gradient_of_the_other_factors(via, power, exclusive):
    x = np.array([2.0**power] * 2 + [0] + [2.0**-power] * 2 + [1])
    (gradient,) = via.gradients("scaled_cumprod", np.eye(6)[-1], x, exclusive=exclusive)
    assert gradient.tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("op", ["scaled_cumprod", "scaled_cummatmul"])
def test_an_empty_sequence_gives_its_start_no_gradient(via, op):
    matrix = (1, 1) * (op != "scaled_cumprod")
    x, options = np.ones((2, *matrix)), {"offsets": [0, 0, 2], "initial": np.ones((2, *matrix))}
    found = via.gradients(op, x, x, output=via.forward(op, x, **options), **options)
    assert found[1].ravel().tolist() == [0, 1]
