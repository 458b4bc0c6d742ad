"""Under JAX's transforms, each operation behaves as a built-in one does."""

import dataclasses
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import upsweep
from calls import CALLS, COMPLEX_CALLS, FEW_CALLS, LINEAR_CALLS, each
from conftest import routed
from numpy.testing import assert_allclose, assert_array_equal

ARRAY = jnp.arange(1.0, 6.0)


def assert_trees_close(got, expected, tolerance=1e-11):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def both_passes(fn):
    def run(*leaves):
        y, pull_back = jax.vjp(fn, *leaves)
        return y, *pull_back(y.conj())

    return run


@each(CALLS + COMPLEX_CALLS[1::3])
def test_first_and_second_derivatives_match_pytorch(call):
    """PyTorch's are checked against finite differences."""
    arrays = tuple(call.arrays())

    def loss(*leaves):
        y = call(*leaves)
        return (y * y.conj()).real.sum()  # `abs` has no second derivative at zero

    def gradient(*leaves):
        return [g.conj() for g in jax.grad(loss, range(len(leaves)))(*leaves)]

    def slope(*leaves):
        return jax.jvp(loss, leaves, arrays)[1]

    @jax.jit
    def derivatives(*leaves):
        pulled = jax.vjp(gradient, *leaves)[1]([x.conj() for x in arrays])
        over_forward = jax.grad(slope, range(len(leaves)))(*leaves)
        return *jax.jvp(gradient, leaves, arrays), [g.conj() for g in (*pulled, *over_forward)]

    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    first = torch.autograd.grad(loss(*leaves), leaves, create_graph=True)
    second = torch.autograd.grad(first, leaves, [x.detach() for x in leaves])
    assert_trees_close(derivatives(*arrays), [g.numpy(force=True) for g in first + 3 * second], 1e-9)


@pytest.mark.parametrize("modes", list(itertools.product([jax.jacfwd, jax.jacrev], repeat=3)))
def test_third_derivatives_at_a_zero_in_any_mix_of_modes(modes):
    def third(fn):
        return jax.jit(modes[0](modes[1](modes[2](lambda x: jnp.sin(fn(x)).sum()))))(jnp.array([0.0, 2, 3]))

    assert_trees_close(third(upsweep.cumprod), third(jnp.cumprod))


@each(CALLS)
def test_vmap_over_any_inputs_matches_a_loop(call):
    batch, single = call.arrays(3), jax.jit(both_passes(call))
    for mapped in range(len(batch)):
        dims = [-1 if index == mapped else None for index in range(len(batch))]
        rows = [
            single(*(x[0 if dim is None else i] for x, dim in zip(batch, dims, strict=True)))
            for i in range(3)
        ]
        leaves = [x[0] if dim is None else np.moveaxis(x, 0, -1) for x, dim in zip(batch, dims, strict=True)]
        expected = [np.stack(parts) for parts in zip(*rows, strict=True)]
        assert_trees_close(jax.jit(jax.vmap(both_passes(call), dims))(*leaves), expected)


@each(CALLS + COMPLEX_CALLS[-5:])
def test_other_devices_give_what_the_kernels_do(call):
    expected = jax.jit(both_passes(call))(*call.arrays())
    with routed("jax_composed"):
        program = jax.jit(both_passes(call)).lower(*call.arrays())
        assert "upsweep_scan" not in program.as_text()
        assert_trees_close(program.compile()(*call.arrays()), expected)


@each(FEW_CALLS)
def test_single_precision_needs_no_wider_type(call):
    with jax.enable_x64(False), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = jax.jit(both_passes(call))(*call.arrays())
    assert_trees_close(
        found, [np.float32(x) for x in both_passes(call)(*map(jnp.asarray, call.arrays()))], 1e-4
    )


def test_exponents_have_the_default_integer_type():
    with jax.enable_x64(False):
        exponent = upsweep.scaled_cumprod(jnp.full(3, 2.0**-100)).exponent
    assert_array_equal(exponent, np.int32([-99, -199, -299]), strict=True)


def test_cuda_takes_the_handler_until_it_is_turned_off():
    def handlers():
        jax.clear_caches()
        lowered = jax.jit(both_passes(upsweep.cumprod)).trace(ARRAY).lower(lowering_platforms=("cuda",))
        return lowered.as_text().count("@upsweep_scan")

    assert handlers() == 2
    upsweep.set_cuda_kernels(False)
    assert handlers() == 0


def test_a_gradient_is_two_calls_of_the_handler_and_no_python():
    text = jax.jit(both_passes(upsweep.cumprod)).lower(ARRAY).compile().as_text()
    assert text.count("custom_call_target=") == text.count('custom_call_target="upsweep_scan"') == 2


@pytest.mark.parametrize("offsets", [[0, 2, 5], [-7, 2, 99], [3, 2, 4]])
def test_traced_offsets_are_clamped(offsets):
    scan = jax.jit(lambda offsets: upsweep.cumsum(np.arange(1.0, 6.0), offsets=offsets))
    assert scan(jnp.array(offsets)).tolist() == scan(offsets).tolist() == [1, 3, 3, 7, 12]


def test_vmap_over_offsets():
    def gradient(offsets):
        return jax.grad(lambda x: upsweep.cumsum(x, offsets=offsets).sum())(ARRAY)

    assert jax.vmap(gradient)(jnp.array([[0, 2, 5], [0, 5, 5]])).tolist() == [
        [2, 1, 3, 2, 1],
        [5, 4, 3, 2, 1],
    ]


@each([call for call in LINEAR_CALLS if call.op in ("cumsum", "linear_scan") and call.initial is None])
def test_a_scan_that_is_linear_can_be_transposed(call):
    *gates, x = map(jnp.asarray, call.arrays())
    scan = partial(call, *gates)
    assert_trees_close(jax.linear_transpose(scan, x)(x), jax.vjp(scan, x)[1](x))


def test_inside_a_checkpointed_loop_and_without_jit():
    def loss(cumprod, x):
        return jax.lax.scan(jax.checkpoint(lambda x, _: (jnp.sin(cumprod(x)), None)), x, length=3)[0].sum()

    expected = jax.grad(loss, 1)(jnp.cumprod, ARRAY)
    assert_trees_close(jax.grad(loss, 1)(upsweep.cumprod, ARRAY), expected)
    with jax.disable_jit():
        assert_trees_close(jax.grad(loss, 1)(upsweep.cumprod, ARRAY), expected)


@pytest.mark.parametrize("batch", ["2", "b"])
@pytest.mark.parametrize(("size", "handlers"), [(64, 1), (2048, 0)])
def test_an_export_for_cuda_leaves_large_matrices_to_jax(batch, size, handlers):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{batch}, 4, {size}, {size}"), "float32")
    allowed = [jax.export.DisabledSafetyCheck.custom_call("upsweep_scan")]
    exported = jax.export.export(jax.jit(upsweep.cummatmul), platforms=["cuda"], disabled_checks=allowed)(
        spec
    )
    assert exported.mlir_module().count("@upsweep_scan") == handlers


def test_exported_for_any_length():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), ARRAY.dtype)
    allowed = [jax.export.DisabledSafetyCheck.custom_call("upsweep_scan")]
    exported = jax.export.export(jax.jit(partial(upsweep.linear_scan, 2.0)), disabled_checks=allowed)(spec)
    assert exported.call(ARRAY).tolist() == [1, 4, 11, 26, 57]


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        (lambda: upsweep.linear_scan(0.5, ARRAY.astype("bfloat16")), "bfloat16"),
        (lambda: upsweep.linear_scan(ARRAY.astype("float32"), np.ones(5, ">f8")), "float64"),
        (lambda: upsweep.cumsum(ARRAY.astype("float32"), initial=1j), "complex64"),
        (lambda: upsweep.cumsum([ARRAY, ARRAY], 0), "float64"),
        (lambda: upsweep.logcumsumexp(jnp.arange(3)), "float64"),
    ],
)
def test_types_promote_as_in_jax(call, dtype):
    assert (isinstance(call(), jax.Array), call().dtype) == (True, jnp.dtype(dtype))


def test_a_discount_keeps_its_digits_beside_half_precision():
    def total(discount):
        return upsweep.linear_scan(discount, jnp.ones(2000, "bfloat16"))[-1].astype("float32")

    value, slope = jax.jit(jax.value_and_grad(total))(0.999)
    assert (value, slope) == pytest.approx((864.8, 594_130), rel=2**-8)


@pytest.mark.parametrize("schedule", ["auto", "sequential", "hillis_steele", "blelloch"])
def test_a_users_own_operator(schedule):
    def scan(scanner, x):
        return scanner(lambda p, q: {"m": p["m"] @ q["m"]}, {"m": x}, axis=1, reverse=True)["m"]

    x = np.random.default_rng(0).random((2, 11, 2, 2))
    ours, theirs = (
        partial(scan, s)
        for s in (partial(upsweep.associative_scan, schedule=schedule), jax.lax.associative_scan)
    )
    assert_trees_close(jax.jit(both_passes(ours))(x), jax.jit(both_passes(theirs))(x))


def test_a_users_own_pytree():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Total:
        value: jax.Array

    found = upsweep.associative_scan(lambda p, q: Total(p.value + q.value), Total(ARRAY))
    assert found.value.tolist() == [1, 3, 6, 10, 15]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: upsweep.cumsum(ARRAY, out=ARRAY), "out was given"),
        (lambda: upsweep.cumsum(jnp.arange(3)), "x has dtype int64"),
        (lambda: upsweep.cumsum(ARRAY, 1), "axis is 1"),
        (lambda: upsweep.cumsum(ARRAY, offsets=jnp.array([0, 9])), "offsets ends at 9"),
        (lambda: jax.jit(lambda x: upsweep.cumsum(x, offsets=x))(ARRAY), "offsets has .* dtype float64"),
        (lambda: upsweep.cumsum(ARRAY, initial=ARRAY), "initial has shape"),
        (lambda: upsweep.cumsum(ARRAY, across="time"), "across is 'time'"),
        (lambda: upsweep.cumsum(np.ones(3), across="time"), "across was given"),
        (lambda: upsweep.entropy(ARRAY * 1j), "must be real"),
        (lambda: upsweep.cumsum(ARRAY.astype(jnp.float8_e5m2)), "x has dtype float8"),
        (lambda: jax.linear_transpose(upsweep.cumprod, ARRAY)(ARRAY), "not linear in x"),
    ],
)
def test_wrong_calls_say_what_is_wrong(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
