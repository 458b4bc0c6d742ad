"""Random calls against the plain loop, on every instruction set."""

import numpy as np
import oracles
import upsweep
from cases import LAYOUTS, cases
from hypothesis import given
from hypothesis import strategies as st

layouts = st.sampled_from(LAYOUTS)


@given(cases(), layouts, st.booleans())
def test_both_passes_match_the_plain_loop(via, simd_level, case, layout, with_output):
    before = case.x.copy()
    y = via.forward(case.op, case.x, case.initial, **case.options)
    case.assert_close(y, oracles.forward(case.op, case.x, case.initial, **case.options))

    grad = layout(case.upstream(y.shape))
    found = via.gradients(case.op, grad, case.x, case.initial, y if with_output else None, **case.options)
    expected = oracles.gradients(case.op, grad, case.x, case.initial, **case.options)
    case.assert_close(found[0], expected[0])
    if case.initial is not None:
        assert found[1].shape == case.initial.shape
        # Each lane's share is rounded before the sum over those that `initial` was broadcast to.
        lanes = y.size / max(1, case.initial.size) + 1
        bound = 64 * float(np.finfo(y.dtype).eps) * lanes * np.abs(expected[1]).max(initial=1)
        assert np.abs(found[1] - expected[1]).max(initial=0) <= bound
    np.testing.assert_array_equal(case.x, before)


@given(cases(), layouts)
def test_out_may_have_any_layout(simd_level, case, layout):
    expected = oracles.forward(case.op, case.x, case.initial, **case.options)
    out = layout(np.full(expected.shape, np.nan, case.x.dtype.newbyteorder("=")))
    assert getattr(upsweep, case.op)(case.x, initial=case.initial, out=out, **case.options) is out
    case.assert_close(out.astype(out.dtype.newbyteorder("=")), expected)


@given(cases(ops=("cumprod", "cummatmul"), square=True), st.sampled_from([1, 3]))
def test_in_place_matches_the_plain_loop(via, case, threads):
    upsweep.set_num_threads(threads)
    expected, x = oracles.forward(case.op, case.x, case.initial, **case.options), via.wrap(case.x)
    assert getattr(upsweep, case.op)(x, initial=via.wrap(case.initial), out=x, **case.options) is x
    case.assert_close(np.asarray(x).astype(case.x.dtype.newbyteorder("=")), expected)


@given(cases())
def test_same_bits_for_any_thread_count(case):
    results, grad = set(), None
    for threads in (1, 2, 3, 7):
        upsweep.set_num_threads(threads)
        y = getattr(upsweep, case.op)(case.x, initial=case.initial, **case.options)
        grad = case.upstream(y.shape) if grad is None else grad
        found = getattr(upsweep.backward, case.op)(grad, case.x, initial=case.initial, **case.options)
        results.add(b"".join(a.tobytes() for a in [y, *([found] if case.initial is None else found)]))
    assert len(results) == 1


@given(cases(ops=("cumprod", "cummatmul")), st.floats(0, 1), st.sampled_from([np.inf, np.nan]))
def test_padding_past_the_loss_adds_nothing(via, simd_level, case, fraction, padding):
    axis, steps = case.options["axis"], case.x.shape[case.options["axis"]]

    def from_step(array, step):
        return np.moveaxis(array, axis, 0)[:: -1 if case.options["reverse"] else 1][step:]

    used = int(fraction * steps)
    grad = case.upstream(via.forward(case.op, case.x, case.initial, **case.options).shape)
    from_step(grad, used)[...] = 0
    expected = oracles.gradients(case.op, grad, case.x, case.initial, **case.options)
    from_step(case.x, used)[...] = padding
    found = via.gradients(case.op, grad, case.x, case.initial, **case.options)
    case.assert_close(found[0], expected[0])
    assert not from_step(found[0], used).any()
    assert np.isfinite(found[-1]).all()
