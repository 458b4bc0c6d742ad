"""Random calls against the plain loop, on every instruction set."""

from itertools import pairwise

import numpy as np
import oracles
import pytest
import upsweep
from cases import (
    DTYPES,
    LAYOUTS,
    MODELS,
    PRODUCTS,
    RECURRENCES,
    SCHEDULES,
    TREES,
    cases,
    nonlinear_cases,
    normal,
)
from conftest import Interface
from hypothesis import given, settings
from hypothesis import strategies as st

layouts = st.sampled_from(LAYOUTS)
PREFIXES = ("cumprod", "cummatmul", *RECURRENCES)
NUMPY = Interface("numpy")


def check_both_passes(via, case, layout, with_output, **backward_options):
    before = [x.copy() for x in case.leaves]
    y = via.forward(case.op, *case.inputs, **case.options)
    case.assert_close(y, oracles.forward(case.op, *case.inputs, **case.options))

    grad, output = layout(case.upstream(y.shape)), y if with_output else None
    found = via.gradients(case.op, grad, *case.inputs, output=output, **case.options, **backward_options)
    expected = oracles.gradients(case.op, grad, *case.inputs, **case.options)
    for got, truth, leaf, original in zip(found, expected, case.leaves, before, strict=True):
        case.assert_close(got, truth, terms=max(1, y.size / max(1, leaf.size)))
        np.testing.assert_array_equal(leaf, original)


@pytest.mark.parametrize("ops", [PRODUCTS, RECURRENCES], ids=["products", "recurrences"])
@given(data=st.data(), layout=layouts, with_output=st.booleans())
def test_both_passes_match_the_plain_loop(simd_level, ops, data, layout, with_output):
    check_both_passes(NUMPY, data.draw(cases(ops)), layout, with_output)


@given(cases(schedules=SCHEDULES), layouts, st.booleans())
def test_every_schedule_matches_the_plain_loop(via, case, layout, with_output):
    check_both_passes(via, case, layout, with_output)


@given(cases(schedules=TREES), layouts)
def test_walking_back_the_layers_matches_the_plain_loop(case, layout):
    check_both_passes(NUMPY, case, layout, False, route="layers")


@given(cases(ragged=True), layouts, st.booleans())
def test_ragged_sequences_match_the_plain_loop(via, case, layout, with_output):
    check_both_passes(via, case, layout, with_output)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), layout=layouts, with_output=st.booleans())
def test_nonlinear_operations_match_their_definitions(via, name, data, layout, with_output):
    upsweep.set_simd_level(data.draw(st.sampled_from(upsweep.simd_levels())))
    check_both_passes(via, data.draw(nonlinear_cases(name)), layout, with_output)


@given(cases(schedules=("auto",) * 6 + SCHEDULES, dtypes=DTYPES[:4], most=60_000), st.booleans())
def test_small_integers_come_out_exactly(simd_level, case, with_output):
    """No order of the steps rounds them, so a term that is lost or taken twice shows at any length."""

    def integers(shape):
        return np.round(normal(case.rng, shape, case.dtype) / 2).astype(case.dtype)

    for x in case.leaves:
        x[...] = integers(x.shape)
    if case.op != "cumsum":
        factors = case.inputs[0]
        units = case.rng.choice([1, -1, 1j, -1j][: 4 if case.dtype.kind == "c" else 2], factors.shape)
        # Each row of a matrix has one entry, so no product grows.
        factors[...] = units * (case.rng.random(units.shape).argsort() == 0 if "mat" in case.op else 1)
    y = NUMPY.forward(case.op, *case.inputs, **case.options)
    np.testing.assert_array_equal(y, oracles.forward(case.op, *case.inputs, **case.options))
    grad = integers(y.shape)
    found = NUMPY.gradients(case.op, grad, *case.inputs, output=y if with_output else None, **case.options)
    for got, truth in zip(found, oracles.gradients(case.op, grad, *case.inputs, **case.options), strict=True):
        np.testing.assert_array_equal(got, truth)


@given(cases(), layouts)
def test_out_may_have_any_layout(simd_level, case, layout):
    expected = oracles.forward(case.op, *case.inputs, **case.options)
    out = layout(np.full(expected.shape, np.nan, case.dtype))
    assert getattr(upsweep, case.op)(*case.inputs, out=out, **case.options) is out
    case.assert_close(out.astype(case.dtype), expected)


@given(cases(PREFIXES, ("auto",) * 6 + SCHEDULES, plain=True), st.sampled_from([1, 3]), st.booleans())
@pytest.mark.not_jax
def test_in_place_matches_the_plain_loop(via, case, threads, over_gates):
    upsweep.set_num_threads(threads)
    expected, inputs = (
        oracles.forward(case.op, *case.inputs, **case.options),
        list(map(via.wrap, case.inputs)),
    )
    out = inputs[0 if over_gates and inputs[0].shape == expected.shape else -1]
    options = case.options | {"initial": via.wrap(case.options.get("initial"))}
    assert getattr(upsweep, case.op)(*inputs, out=out, **options) is out
    case.assert_close(via.unwrap(out).astype(case.dtype), expected)


@given(cases(schedules=("auto",) * 6 + SCHEDULES))
def test_same_bits_for_any_thread_count(case):
    results, grad = set(), None
    for threads in (1, 2, 3, 7):
        upsweep.set_num_threads(threads)
        y = NUMPY.forward(case.op, *case.inputs, **case.options)
        grad = case.upstream(y.shape) if grad is None else grad
        found = NUMPY.gradients(case.op, grad, *case.inputs, **case.options)
        results.add(b"".join(a.tobytes() for a in [y, *found]))
    assert len(results) == 1


def along_time(case, array):
    """`array` with time first. It has the rank of an input or of the result."""
    return np.moveaxis(array, case.options["axis"] % case.inputs[-1].ndim, 0)


@given(cases(PREFIXES, plain=True), st.floats(0, 1), st.sampled_from([np.inf, np.nan]))
def test_padding_past_the_loss_adds_nothing(via, simd_level, case, fraction, padding):
    unused = np.zeros(case.steps, bool)
    for start, end in pairwise(case.options.get("offsets", [0, case.steps])):
        unused[start:end][:: -1 if case.options["reverse"] else 1][int(fraction * (end - start)) :] = True
    grad = case.upstream(case.inputs[-1].shape)
    along_time(case, grad)[unused] = 0
    expected = oracles.gradients(case.op, grad, *case.inputs, **case.options)
    for x in case.inputs:
        along_time(case, x)[unused] = padding
    found = via.gradients(case.op, grad, *case.inputs, **case.options)
    for got, truth in zip(found[: len(case.inputs)], expected, strict=False):
        case.assert_close(got, truth)
        assert not along_time(case, got)[unused].any()
    assert np.isfinite(found[-1]).all()


@given(cases(PREFIXES, ("auto",) * 6 + SCHEDULES, ragged=True, plain=True), st.sampled_from([np.inf, np.nan]))
def test_nothing_crosses_a_boundary(simd_level, case, poison):
    lengths = np.diff(case.options["offsets"])
    spoilt = np.repeat(case.rng.random(len(lengths)) < 0.3, lengths)
    grad = case.upstream(case.inputs[-1].shape)
    expected = [oracles.forward(case.op, *case.inputs, **case.options)]
    expected += oracles.gradients(case.op, grad, *case.inputs, **case.options)[: len(case.inputs)]
    for x in (*case.inputs, grad):
        along_time(case, x)[spoilt & (case.rng.random(case.steps) < 0.7)] = poison
    y = NUMPY.forward(case.op, *case.inputs, **case.options)
    found = [y, *NUMPY.gradients(case.op, grad, *case.inputs, output=y, **case.options)]
    for got, truth in zip(found, expected, strict=False):
        case.assert_close(along_time(case, got)[~spoilt], along_time(case, truth)[~spoilt])
