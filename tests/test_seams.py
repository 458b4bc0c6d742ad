"""Inputs that cross the seams of a pass: lines and spans of time, rows between threads, pieces of scratch."""

import numpy as np
import oracles
import pytest
import upsweep
from cases import Case, by_rows, flipped, normal, spread, steady_factors
from numpy.testing import assert_allclose, assert_array_equal


def inputs_of(rng, op, shape, steps, dtype):
    factors = [] if op == "cumsum" else [steady_factors(rng, op, shape, steps, dtype)]
    states = shape[:-1] if op == "matrix_scan" else shape
    return factors + [normal(rng, states, dtype).astype(dtype)] * (op == "cumsum" or op.endswith("scan"))


def assert_both_passes(case):
    """Against the plain loop, and with the same bits on any number of threads."""
    expected = oracles.forward(case.op, *case.inputs, **case.options)
    grad, results = case.upstream(expected.shape), set()
    for threads in (1, 2, 5):
        upsweep.set_num_threads(threads)
        y = getattr(upsweep, case.op)(*case.inputs, **case.options)
        found = getattr(upsweep.backward, case.op)(grad, *case.inputs, output=y, **case.options)
        found = [y, *found] if isinstance(found, tuple) else [y, found]
        results.add(b"".join(array.tobytes() for array in found))
    assert len(results) == 1
    gradients = oracles.gradients(case.op, grad, *case.inputs, **case.options)
    for got, wanted in zip(found, [expected, *gradients], strict=True):
        case.assert_close(got, wanted)


@pytest.mark.parametrize("op", ["cumprod", "cumsum", "linear_scan"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("reverse", [False, True])
def test_every_length_along_time_in_place(simd_level, rng, op, dtype, reverse):
    for steps in [*range(48, 83), *range(255, 275), 511, 512, 513, 600]:
        inputs, options = inputs_of(rng, op, (2, steps), steps, dtype), {"axis": 1, "reverse": reverse}
        case = Case(op, inputs, steps, options | {"exclusive": steps % 3 == 0}, rng)
        expected = oracles.forward(op, *inputs, **case.options)
        case.assert_close(getattr(upsweep, op)(*inputs, out=inputs[0], **case.options), expected)


@pytest.mark.parametrize("op", ["cumprod", "cumsum", "linear_scan"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1100, 300), "float32"), ((2500, 2, 37), "float64"), ((900, 130), "complex64")]
)
@pytest.mark.parametrize("options", [{}, {"reverse": True, "exclusive": True}])
def test_threads_share_narrow_rows(rng, op, shape, dtype, options):
    initial = normal(rng, shape[1:], dtype).astype(dtype)
    inputs = inputs_of(rng, op, shape, shape[0], dtype)
    assert_both_passes(Case(op, inputs, shape[0], options | {"axis": 0, "initial": initial}, rng))


@pytest.mark.parametrize("op", ["cumprod", "linear_scan", "logcumsumexp", "entropy"])
@pytest.mark.parametrize("shape", [(301, 2, 16), (2, 107, 5, 28), (37, 30, 64), (90, 3, 50)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_few_steps_of_many_short_rows(rng, op, shape, dtype):
    is_logits, axis = op in ("logcumsumexp", "entropy"), len(shape) - 2
    inputs = inputs_of(rng, "cumsum" if is_logits else op, shape, shape[axis], dtype)
    initial = {} if is_logits else {"initial": normal(rng, (*shape[:axis], shape[-1]), dtype).astype(dtype)}
    assert_both_passes(Case(op, inputs, shape[axis], {"axis": axis} | initial, rng))


@pytest.mark.parametrize("op", ["cummatmul", "chain_matmul", "matrix_scan"])
@pytest.mark.parametrize(("shape", "axis"), [((75, 40, 40), 0), ((19, 9, 33, 33), 1)])
def test_matrices_that_share_cache_lines(rng, op, shape, axis):
    inputs = [x.copy("F") for x in inputs_of(rng, op, shape, shape[axis], "float32")]
    assert_both_passes(Case(op, inputs, shape[axis], {"axis": axis}, rng))


@pytest.mark.parametrize("op", ["cummatmul", "chain_matmul", "matrix_scan"])
@pytest.mark.parametrize(("dtype", "order"), [("float32", "C"), ("float64", "F"), ("complex64", "C")])
def test_threads_share_the_rows_of_a_few_large_matrices(rng, op, dtype, order):
    inputs = [steady_factors(rng, op, (3, 131, 131), 3, dtype).copy(order)]
    options = {"axis": 0, "reverse": order == "F"}
    if op == "matrix_scan":
        inputs, options["state"] = [*inputs, normal(rng, (3, 131, 101), dtype).astype(dtype)], "matrix"
    assert_both_passes(Case(op, inputs, 3, options, rng))


@pytest.mark.parametrize("gates", [(7, 500, 400), (400,), (7, 1, 1)])
def test_half_precision_with_more_lanes_than_scratch(rng, gates):
    a, b = rng.uniform(0.5, 0.9, gates).astype("float16"), (rng.random((7, 500, 400)) / 64).astype("float16")
    options = {"axis": 1, "initial": (rng.random(400) / 64).astype("float16")}
    grad = (rng.random(b.shape) / 64).astype("float16")
    found = upsweep.backward.linear_scan(grad, a, b, **options)
    for got, expected in zip(found, oracles.gradients("linear_scan", grad, a, b, **options), strict=True):
        assert_allclose(got, expected, rtol=2**-10, atol=2**-24)


@pytest.mark.parametrize("op", ["cumprod", "cumsum", "linear_scan"])
@pytest.mark.parametrize(("shape", "axis"), [((9, 700), 1), ((9001,), 0), ((300, 3), 0), ((5, 2, 13), 1)])
@pytest.mark.parametrize("options", [{}, {"reverse": True, "exclusive": True}])
def test_complex_lanes_that_lie_apart(simd_level, rng, op, shape, axis, options):
    inputs = inputs_of(rng, op, shape, shape[axis], "complex128")
    case = Case(op, inputs, shape[axis], options | {"axis": axis}, rng)
    assert_both_passes(case)
    expected = oracles.forward(op, *inputs, **case.options)
    case.assert_close(getattr(upsweep, op)(*inputs, out=inputs[0], **case.options), expected)


@pytest.mark.parametrize("op", ["cumprod", "cumsum", "linear_scan"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_lanes_in_fours_write_nothing_beside_their_result(simd_level, rng, op, dtype):
    """Lanes a page apart start one after another."""
    page = 4096 // np.dtype(dtype).itemsize
    lengths = [(steps, steps + 2) for steps in (3, 7, 8, 9, 17, 30)] + [(page - 5, page), (page - 16, page)]
    for number, (steps, room) in enumerate(lengths * 2):
        lanes, options = 8 + number % 4, {"axis": 1, "reverse": number >= 8, "exclusive": number % 3 == 0}
        inputs = inputs_of(rng, op, (lanes, steps), steps, dtype)
        if number % 5 < 2:
            options["initial"] = normal(rng, (lanes,), dtype).astype(dtype)
        expected, padded = oracles.forward(op, *inputs, **options), np.full((lanes + 1, room), 7, dtype)
        inside = padded[:-1, 1 : steps + 1]
        inside[:] = inputs[-1]
        got = getattr(upsweep, op)(*inputs[:-1], inside, out=inside, **options)
        Case(op, inputs, steps, options, rng).assert_close(got, expected)
        inside[:] = 7
        assert (padded == 7).all()


@pytest.mark.parametrize("op", ["cumprod", "cumsum", "linear_scan"])
@pytest.mark.parametrize(("dtype", "steps"), [("float32", 1024), ("complex64", 512), ("complex128", 256)])
@pytest.mark.parametrize("layout", [by_rows, spread, flipped, np.asfortranarray])
def test_both_passes_on_lanes_a_page_apart(rng, op, dtype, steps, layout):
    inputs = list(map(layout, inputs_of(rng, op, (18, steps), steps, dtype)))
    options = {"axis": 1, "reverse": layout is flipped, "initial": normal(rng, (18,), dtype).astype(dtype)}
    assert_both_passes(Case(op, inputs, steps, options, rng))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("steps", [21, 1024])
def test_inputs_that_stand_still_in_time(simd_level, rng, dtype, steps):
    a, b = inputs_of(rng, "linear_scan", (9, steps), steps, dtype)
    a, grad = np.broadcast_to(a[:, :1] / abs(a[:, :1]), a.shape), np.broadcast_to(b[:, :1], b.shape)
    case = Case("linear_scan", [a, b], steps, {}, rng)
    case.assert_close(y := upsweep.linear_scan(a, b, axis=1), oracles.forward(case.op, a, b, axis=1))
    found = upsweep.backward.linear_scan(grad, a, b, output=y, axis=1)
    assert_array_equal(found, upsweep.backward.linear_scan(grad.copy(), a.copy(), b, output=y, axis=1))


@pytest.mark.parametrize("op", ["cumprod", "cumsum", "linear_scan"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_few_lanes_side_by_side_write_nothing_beside_their_result(simd_level, rng, op, dtype):
    choices = [{}, {"reverse": True, "exclusive": True}, {"offsets": [0, 1, 5, 5, 66]}]
    for lanes in [*range(1, 20), 23, 31]:
        inputs, options = inputs_of(rng, op, (66, lanes), 66, dtype), choices[lanes % 3] | {"axis": 0}
        if lanes % 2 and "offsets" not in options:
            options["initial"] = normal(rng, (lanes,), dtype).astype(dtype)
        case = Case(op, inputs, 66, options, rng)
        assert_both_passes(case)
        expected, padded = oracles.forward(op, *inputs, **options), np.full((66, lanes + 2), 7, dtype)
        inside = padded[:, 1:-1]
        inside[:] = inputs[-1]
        case.assert_close(getattr(upsweep, op)(*inputs[:-1], inside, out=inside, **options), expected)
        assert (padded[:, [0, -1]] == 7).all()


@pytest.mark.parametrize("op", ["cumsum", "linear_scan"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((23000, 3), "float32"), ((2, 3100, 11), "float64"), ((5600, 3), "complex128"), ((9500, 23), "float32")],
)
@pytest.mark.parametrize("options", [{}, {"reverse": True, "exclusive": True}])
def test_threads_share_the_time_of_few_lanes(rng, op, shape, dtype, options):
    initial = normal(rng, shape[-1:], dtype).astype(dtype)
    inputs = inputs_of(rng, op, shape, shape[-2], dtype)
    assert_both_passes(Case(op, inputs, shape[-2], options | {"axis": -2, "initial": initial}, rng))


@pytest.mark.parametrize("wild", [np.inf, np.nan, 1e300])
def test_one_wild_lane_leaves_its_neighbours_alone(simd_level, rng, wild):
    a, b = rng.uniform(0.9, 1, (12000, 5)), rng.random((12000, 5))
    a[7000, 2] = wild
    expected = b.copy()
    for step in range(1, len(b)):
        expected[step] += a[step] * expected[step - 1]
    assert_allclose(upsweep.linear_scan(a, b, axis=0), expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("power", [-149, -140, -127, -60, -13, -5, -4, 4, 5, 13, 60, 127])
@pytest.mark.parametrize("lanes", [1, 9])
def test_products_that_come_back_within_a_span(simd_level, dtype, power, lanes):
    """Far enough to leave the range of float64, or only nearly."""
    for reach in range(700, 1300, 37):
        count = reach // abs(power)
        powers = [power] * count + [-power // 2, -power - -power // 2] * count + [0] * 48
        with np.errstate(over="ignore"):
            expected = np.ldexp(1.0, np.cumsum(powers)).astype(dtype)
        x = np.ldexp(1.0, powers).astype(dtype)
        # Each lane starts a step later.
        y = upsweep.cumprod([np.r_[np.ones(lane, dtype), x[: len(x) - lane]] for lane in range(lanes)], 1)
        for lane in range(lanes):
            assert_array_equal(y[lane, lane:], expected[: len(x) - lane])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("factor", [0.5, 0.9, 1, 2])
@pytest.mark.parametrize("wild", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("lanes", [(), (5,)])
def test_infinity_after_any_decay_or_growth(simd_level, dtype, factor, wild, lanes):
    x = np.full((2500, *lanes), factor, dtype)
    x[2101] = wild
    y = upsweep.cumprod(x, 0)
    assert_array_equal(y[2101:], wild)
    assert not np.isnan(y[:2101]).any()


# Their rows fill part of one vector, whose loads and stores overlap the next row.
SHORT_ROWS = pytest.mark.parametrize(
    ("size", "dtype"),
    [(size, dtype) for size in range(2, 9) for dtype in ("float32", "float64")]
    + [(size, dtype) for size in (2, 3, 4) for dtype in ("complex64", "complex128")],
)
ORIENTED = pytest.mark.parametrize(
    ("op", "by_columns"), [(op, flag) for op in ("cummatmul", "matrix_scan") for flag in (False, True)]
)


def short_rows(rng, op, size, dtype, by_columns):
    inputs = inputs_of(rng, op, (3, 11, size, size), 11, dtype)
    return [inputs[0].swapaxes(2, 3) if by_columns else inputs[0], *inputs[1:]]


@SHORT_ROWS
@ORIENTED
def test_short_rows_write_nothing_beside_their_result(simd_level, rng, op, size, dtype, by_columns):
    inputs = short_rows(rng, op, size, dtype, by_columns)
    for options in ({}, {"reverse": True, "exclusive": True}, {"offsets": [0, 1, 5, 5, 11]}):
        case = Case(op, inputs, 11, options | {"axis": 1}, rng)
        assert_both_passes(case)
        padded = np.full((3, 23, *inputs[-1].shape[2:]), 7, dtype)
        getattr(upsweep, op)(*inputs, out=padded[:, 1::2], **case.options)
        case.assert_close(padded[:, 1::2], oracles.forward(op, *inputs, **case.options))
        assert (padded[:, ::2] == 7).all()


@SHORT_ROWS
@ORIENTED
@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_short_rows_that_nothing_uses_may_hold_anything(
    simd_level, rng, op, size, dtype, by_columns, garbage
):
    inputs = short_rows(rng, op, size, dtype, by_columns)
    case = Case(op, inputs, 11, {"axis": 1}, rng)
    grad = case.upstream(inputs[-1].shape)
    grad[:, 6:] = 0
    expected = oracles.gradients(op, grad, *inputs, axis=1)
    inputs[0][:, 6:, size - 1, 0] = garbage
    for output in (None, getattr(upsweep, op)(*inputs, axis=1)):
        found = getattr(upsweep.backward, op)(grad, *inputs, output=output, axis=1)
        for got, wanted in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
            case.assert_close(got, wanted)


@pytest.mark.parametrize("op", ["cumprod", "cumsum", "cummatmul", "chain_matmul"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("lanes", [5, 9001])
def test_one_step_is_its_own_result(rng, op, dtype, order, lanes):
    upsweep.set_num_threads(3)
    x = normal(rng, (lanes, 1, 3, 3, 3), dtype).astype(dtype, order=order)
    x[2, 0, 1, 0, 2] = np.inf
    options = {"axis": 1, "reverse": True} | ({"side": "left"} if "mat" in op else {})
    y = getattr(upsweep, op)(x, **options)
    assert_array_equal(y, x[:, 0] if op == "chain_matmul" else x)
    grad = normal(rng, y.shape, dtype).astype(dtype)
    assert_array_equal(getattr(upsweep.backward, op)(grad, x, **options), grad.reshape(x.shape))
    assert_array_equal(getattr(upsweep, op)(x, out=x.reshape(y.shape), **options), y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("steps", [2, 9, 33, 111, 112, 700])
@pytest.mark.parametrize("order", ["C", "F"])
def test_entropy_of_many_lanes_whose_maximum_moves_between_tiles(simd_level, rng, dtype, steps, order):
    z = 3 * rng.standard_normal((40, steps))
    z[0], z[1], z[2] = 1.5, np.linspace(-120, 0, steps), np.linspace(0, -120, steps)
    z[3:9] = z[3:9].round()  # ties
    z[9, :-1] = z[10, 1:] = z[11, ::2] = -1e4  # no weight, and unlike -inf no NaN in the oracle
    z[12, :-1] -= 40
    assert_both_passes(Case("entropy", [z.astype(dtype, order=order)], steps, {"axis": 1}, rng))
    expected = upsweep.entropy(z.astype(dtype, order=order))
    z[z == -1e4], z[13, steps // 2] = -np.inf, np.nan
    expected[13] = np.nan
    assert_array_equal(upsweep.entropy(z.astype(dtype, order=order)), expected)
