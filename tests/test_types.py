"""Integers, half precision, promotion, and inputs that are not arrays."""

import itertools

import ml_dtypes
import numpy as np
import oracles
import pytest
import torch
import upsweep
from cases import LAYOUTS, PRODUCTS, RECURRENCES, SCHEDULES, cases
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.cpu
@pytest.mark.not_jax
def test_integers_never_wrap(via):
    assert via.forward("cumprod", np.int8([100, 100, 100])).tolist() == [100, 10_000, 1_000_000]
    assert via.forward("cumprod", [True, True, False]).tolist() == [1, 1, 0]
    assert via.forward("cumprod", [0, 2**40, 2**40]).tolist() == [0, 0, 0]
    assert via.forward("cumprod", [2**40, 2**40], exclusive=True).tolist() == [1, 2**40]
    assert via.forward("chain_matmul", [[[1, 1], [1, 0]]] * 90)[0, 1] == 2880067194370816120
    for x in (np.arange(1, 22), np.uint64([2**63]), [-(2**63), -1]):
        with pytest.raises(OverflowError):
            via.forward("cumprod", x)


@pytest.mark.cpu
@pytest.mark.not_jax
def test_an_overflow_in_place_leaves_the_input_intact(via):
    x = via.wrap(np.arange(1, 30))
    with pytest.raises(OverflowError):
        upsweep.cumprod(x, out=x)
    assert x.tolist() == list(range(1, 30))


@given(
    st.integers(0, 2**32), st.sampled_from(LAYOUTS), st.sampled_from(["cumprod", "cummatmul", "chain_matmul"])
)
@pytest.mark.cpu
@pytest.mark.not_jax
def test_integers_match_the_plain_loop(via, seed, layout, op):
    rng = np.random.default_rng(seed)
    matrix = () if op == "cumprod" else (rng.integers(1, 5),) * 2
    x = layout(rng.integers(-2, 3, (rng.integers(9), rng.integers(3), rng.integers(20), *matrix)))
    initial = rng.integers(-5, 5, matrix) if rng.random() < 0.5 else None
    options = {"axis": 0 if matrix else int(rng.integers(3)), "reverse": bool(rng.integers(2))}
    options |= {"side": str(rng.choice(["left", "right"]))} if matrix else {}
    options |= {"exclusive": bool(rng.integers(2))} if op != "chain_matmul" else {}
    y = via.forward(op, x, initial=initial, **options)
    assert y.dtype == np.int64
    assert_array_equal(y, oracles.forward(op, x, initial=initial, **options))


@given(cases(RECURRENCES + PRODUCTS[:1], SCHEDULES))
def test_integer_recurrences_match_the_plain_loop(case):
    """Gates of -1, 0 and 1, at most one in a row, keep the oracle exact."""
    inputs = [case.rng.integers(-9, 9, x.shape) for x in case.inputs]
    if case.op == "matrix_scan":
        inputs[0] = np.sign(inputs[0]) * np.roll(np.eye(inputs[0].shape[-1], dtype=int), 1, 0)
    elif case.op != "cumsum":
        inputs[0] = np.sign(inputs[0])
    options = case.options | {"initial": case.rng.integers(5, size=np.shape(case.options.get("initial")))}
    y = getattr(upsweep, case.op)(*inputs, **options)
    assert y.dtype == np.int64
    assert_array_equal(y, oracles.forward(case.op, *inputs, **options))


@pytest.mark.cpu
@pytest.mark.not_jax
def test_integer_sums_never_wrap(via):
    assert via.forward("cumsum", [True, True, False]).tolist() == [1, 2, 2]
    assert via.forward("linear_scan", [0, 2], [2**62, -1]).tolist() == [2**62, 2**63 - 1]
    for offsets in (None, [0, 1, 4]):
        x = via.wrap([1, 2, 2**62, 2**62])
        with pytest.raises(OverflowError):
            upsweep.cumsum(x, offsets=offsets, out=x)
        assert x.tolist() == [1, 2, 2**62, 2**62]


def test_the_inputs_of_a_recurrence_promote():
    for xp in (np, torch):
        half, double, integers = (xp.ones(3, dtype=dtype) for dtype in (xp.float16, xp.float64, xp.int8))
        assert upsweep.linear_scan(0.5, half).dtype == upsweep.linear_scan(half, 2).dtype == xp.float16
        assert upsweep.linear_scan(half, double).dtype == xp.float64
        assert upsweep.linear_scan(1j, double).dtype == xp.complex128
        assert upsweep.linear_scan(2, integers).tolist() == [1, 3, 7]
        assert upsweep.linear_scan(0.5, integers).tolist() == [1, 1.5, 1.75]
    assert upsweep.linear_scan(np.ones(3), torch.ones(3)).dtype == torch.float64


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 3000), 1), ((3000, 40), 0), ((40, 40_000), 1), ((1_100_000,), 0)]
)
def test_half_precision_is_rounded_once(rng, dtype, shape, axis):
    powers = np.exp2(rng.integers(-1, 2, shape))
    x = torch.from_numpy(powers / np.roll(powers, 1, axis)).to(dtype)
    x.movedim(axis, 0)[:: shape[axis] // 20] *= 1.03
    x, exact = x.requires_grad_(), x.detach().double().requires_grad_()
    grad = torch.from_numpy(rng.random(shape) / 64).to(dtype)
    y, exact_y = upsweep.cumprod(x, axis), exact.cumprod(axis)
    rounding = 0.51 * torch.finfo(dtype).eps
    assert y.dtype == dtype
    assert_allclose(y.detach().double(), exact_y.detach(), rtol=rounding)
    (got,), (expected,) = torch.autograd.grad(y, x, grad), torch.autograd.grad(exact_y, exact, grad.double())
    fits = expected < torch.finfo(dtype).max
    assert_allclose(got.double()[fits], expected[fits], rtol=rounding, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(2503, 2), (700, 3, 3), (5, 333, 7), (3, 2, 1100), (1, 5)])
def test_half_precision_in_small_planes_of_any_order(rng, dtype, shape):
    """Sums of a few small integers are exact."""
    x = rng.integers(-9, 10, shape)
    axis = int(np.argmin(shape))
    for order in itertools.permutations(range(x.ndim)):
        laid_out = x.transpose(order).astype(dtype, order="C").transpose(np.argsort(order))
        for view, exact in ((laid_out, x), (laid_out[::-1], x[::-1]), (laid_out[..., ::2], x[..., ::2])):
            assert (upsweep.cumsum(view, axis) == exact.cumsum(axis)).all()
            backwards = np.flip(np.flip(exact, axis).cumsum(axis), axis)
            assert (upsweep.backward.cumsum(view, view, axis) == backwards).all()


def test_bfloat16_in_numpy():
    x = np.array([1.5, 2, 3], ml_dtypes.bfloat16)
    assert upsweep.cumprod(x).dtype == x.dtype
    assert upsweep.cumprod(x).tolist() == [1.5, 3, 9]
    assert upsweep.backward.cumprod(np.ones_like(x), x).tolist() == [9, 6, 3]


@pytest.mark.parametrize(
    ("dtype", "initial", "expected"),
    [
        ("float32", 2, "float32"),
        ("float16", 2.5, "float16"),
        ("float32", 2j, "complex64"),
        ("int8", 2, "int64"),
        ("int8", 2.5, "float64"),
        ("float32", np.float64(2), "float64"),
        ("float32", np.ones((), "complex128"), "complex128"),
    ],
)
def test_types_promote_as_in_numpy(dtype, initial, expected):
    y = upsweep.cumprod(np.array([1, 2], dtype), initial=initial)
    assert y.dtype == expected
    assert y.tolist() == [initial, 2 * initial]


def test_types_promote_as_in_torch():
    x = torch.ones(2, 3)
    assert upsweep.cumprod(x, 0, initial=2.5).dtype == torch.float32
    assert upsweep.cumprod(x, 0, initial=1j).dtype == torch.complex64
    assert upsweep.cumprod(x, 0, initial=torch.ones(3, dtype=torch.float64)).dtype == torch.float64
    assert upsweep.cumprod(x.int(), 0, initial=2.5).dtype == torch.float32
    assert upsweep.cumprod(x.double(), 0, initial=0.1)[0, 0].item() == 0.1


def test_each_gradient_has_the_type_of_its_input():
    x, initial = np.float32([2, 3]), np.complex128(1j)
    x_grad, initial_grad = upsweep.backward.cumprod(np.array([1j, 1j]), x, initial=initial)
    assert (x_grad.dtype, x_grad.tolist()) == (np.float32, [4, 2])
    assert (initial_grad.dtype, initial_grad) == (np.complex128, 8j)


@pytest.mark.parametrize(
    "view",
    [np.ndarray.tolist, memoryview, lambda x: x[::2, 1::3], lambda x: np.broadcast_to(x[:1], x.shape)],
)
@pytest.mark.parametrize("axis", [0, -1])
def test_anything_array_like(rng, view, axis):
    x = view(rng.uniform(0.5, 1.5, (35, 67)))
    assert_allclose(upsweep.cumprod(x, axis), np.cumprod(x, axis), rtol=1e-13)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("schedule", ["auto", "blelloch"])
def test_scalars_are_not_rounded_to_half_precision(dtype, schedule):
    gate, ones = torch.tensor(0.9999, requires_grad=True), torch.ones(300, dtype=dtype)
    half, full = (upsweep.linear_scan(gate, b, initial=0.5, schedule=schedule) for b in (ones, ones.float()))
    assert torch.equal(half, full.to(dtype))
    torch.testing.assert_close(*(torch.autograd.grad(h[-1], gate) for h in (half, full)))
    assert torch.equal(upsweep.linear_scan(0.9999, ones, initial=0.5, schedule=schedule, out=ones), half)


@pytest.mark.parametrize("framework", [np, torch])
@pytest.mark.parametrize("gate", [0.9999, 1e-60, 1e60])
def test_a_scalar_gate_has_the_precision_of_the_result(framework, gate):
    b, initial = framework.zeros((1, 2), dtype=framework.float32), framework.ones(1, dtype=framework.float64)
    assert upsweep.linear_scan(gate, b, 1, initial=initial).tolist() == [[gate, gate * gate]]


def test_scalars_beside_half_precision_arrays():
    x = np.full(2, 2.0**-10, np.float16)
    assert upsweep.cumprod(x, initial=2.0**20).tolist() == [1024, 1]
    assert upsweep.backward.cumprod(x, x, initial=2.0**20)[0].tolist() == [1025, 1]
    assert upsweep.linear_scan(0.5, x.astype(ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16


def test_a_failure_leaves_no_stale_bytes_or_versions():
    x = np.array([3, 2**62, 5], ">i8")
    with pytest.raises(OverflowError):
        upsweep.cumprod(x, out=x)
    assert x.tolist() == [3, 2**62, 5]
    out = torch.full((3,), 7)
    loss = (torch.ones(3, requires_grad=True) * out).sum()
    with pytest.raises(OverflowError):
        upsweep.cumprod(torch.tensor(x.tolist()), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_any_container_of_tensors_is_stacked():
    weights = torch.nn.ParameterList([torch.eye(2), torch.eye(2)])
    assert upsweep.cummatmul(weights).requires_grad
    assert upsweep.cummatmul([weights[0], [[1.0, 0], [0, 1.0]]]).dtype == torch.float32
    assert upsweep.associative_scan(torch.add, list(weights[0][0])).requires_grad
