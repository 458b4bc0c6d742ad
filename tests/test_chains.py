"""The semirings, hidden Markov models and `log_growth`, where the plain product fails."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import upsweep
from cases import nonlinear_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("semiring", ["log", "max"])
@pytest.mark.parametrize("spread", [1, 4000])
def test_marginals_are_those_of_all_paths(via, simd_level, rng, semiring, spread):
    a = rng.standard_normal((5, 3, 3)) * spread
    a[:, 1, 0] = a[:, 2, :2] = -inf
    paths = [(0, *middle, 2) for middle in itertools.product(range(3), repeat=4)]
    scores = np.array([a[range(5), path[:-1], path[1:]].sum() for path in paths])
    total = np.logaddexp.reduce(scores) if semiring == "log" else scores.max()
    expected = np.zeros_like(a)
    for path, score in zip(paths, scores, strict=True):
        expected[range(5), path[:-1], path[1:]] += (
            math.exp(score - total) if semiring == "log" else score == total
        )

    y = via.forward("chain_matmul", a, semiring=semiring)
    assert (y[0, 2], y[2, 0]) == (pytest.approx(total, rel=1e-13), -inf)
    upstream = np.float64([[0, 0, 1], [0, 0, 0], [1, 0, 0]])  # no path leads to the second
    assert_allclose(via.gradients("chain_matmul", upstream, a, semiring=semiring)[0], expected, atol=1e-11)


def test_a_tie_gives_one_path(via):
    a, start = np.zeros((50, 11, 11), np.float32), np.zeros((1, 11), np.float32)
    path, first = via.gradients(
        "chain_matmul", np.eye(1, 11, 9, np.float32), a, initial=start, semiring="max"
    )
    steps, sources, targets = path.nonzero()
    assert (steps.tolist(), path.sum(), first.sum()) == (list(range(50)), 50, 1)
    assert_array_equal(np.r_[first.argmax(), targets], np.r_[sources, 9])


@pytest.mark.parametrize("semiring", ["log", "max"])
def test_infinities_and_nan_follow_the_paths(via, semiring):
    a = np.array([[[inf, -inf], [-inf, 0]], [[1, -inf], [-inf, nan]]])
    assert_array_equal(via.forward("cummatmul", a, semiring=semiring), [a[0], [[inf, -inf], [-inf, nan]]])


def test_hmm_zeros_and_extreme_emissions(via, rng):
    a, start = np.triu(rng.random((5, 5))), np.float64([0.5, 0.5, 0, 0, 0])
    b = rng.random((400, 5)) * 10.0 ** rng.choice([-300, 0, 300], (400, 1))
    b[7, 1] = 0
    with np.errstate(divide="ignore"):
        scores, initial = np.log(a) + np.log(b[1:, None]), np.log(start * b[:1])
    ends = upsweep.chain_matmul(scores, initial=initial, semiring="log")
    total = np.logaddexp.reduce(ends[0])
    marginals = upsweep.backward.chain_matmul(np.exp(ends - total), scores, initial=initial, semiring="log")[
        0
    ]
    assert via.forward("hmm_log_likelihood", a, b, initial=start) == pytest.approx(total, rel=1e-12)
    of_a, of_b, _ = via.gradients("hmm_log_likelihood", 1.0, a, b, initial=start)
    assert_allclose(of_a * a, marginals.sum(0), atol=1e-8)
    assert_allclose((of_b * b)[1:], marginals.sum(1), atol=1e-10)


def test_an_impossible_sequence_spoils_no_other(via):
    a, b, offsets = np.eye(2), np.float64([[1, 0], [0, 1], [1, 1], [0.5, 0.5]]), [0, 2, 2, 4]
    assert_allclose(
        via.forward("hmm_log_likelihood", a, b, offsets=offsets), [-inf, 0, math.log(0.5)], atol=1e-15
    )
    found = via.gradients("hmm_log_likelihood", np.float64([0, 1, 1]), a, b, offsets=offsets)
    assert_allclose(found[1], [[0, 0], [0, 0], [0.5, 0.5], [1, 1]])
    assert_allclose(found[0], 0.5)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_small_directions_survive(via, rng, scale):
    a = rng.standard_normal((60, 3, 3)) * [1, 1e-2, 1e-4] * scale
    with mpmath.workdps(700):
        r = mpmath.qr(math.prod(mpmath.matrix(factor.tolist()) / scale for factor in a[::-1]))[1]
        expected = [float(mpmath.log(abs(r[i, i]))) + 60 * math.log(scale) for i in range(3)]
    assert_allclose(via.forward("log_growth", a, side="left")[-1], expected, rtol=1e-9)


@pytest.mark.cpu
def test_a_collapsed_direction_leaves_the_others_alone(via):
    a = np.array([np.diag([2.0, 0.0]), [[3.0, 0.0], [1.0, 1.0]]])
    assert_allclose(via.forward("log_growth", a), [[math.log(2), -inf], [math.log(6), -inf]])
    (gradient,) = via.gradients("log_growth", np.float64([[0, 0], [1, 0]]), a)
    assert_allclose(gradient, [[[1 / 2, 1 / 6], [0, 0]], [[1 / 3, 0], [0, 0]]])


@pytest.mark.parametrize(
    "name", ["logcumsumexp", "cumentropy", "log cummatmul", "max cummatmul", "log_growth"]
)
@settings(max_examples=settings().max_examples // 10)
@given(data=st.data(), padding=st.sampled_from([inf, nan]))
def test_padding_past_the_loss_adds_nothing(via, name, data, padding):
    case = data.draw(nonlinear_cases(name))
    options = {key: value for key, value in case.options.items() if key not in ("offsets", "initial")}
    x, axis = case.inputs[0].copy(), options["axis"] % case.inputs[0].ndim
    cut = data.draw(st.integers(0, case.steps))
    unused = (slice(None),) * axis + (slice(cut) if options.get("reverse") else slice(cut, None),)
    grad = case.upstream(via.forward(case.op, x, **options).shape)
    grad[unused] = 0
    (expected,) = via.gradients(case.op, grad, x, **options)
    x[unused] = padding
    assert_array_equal(via.gradients(case.op, grad, x, **options)[0], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: upsweep.entropy([1j]), "z has dtype complex128, but must be real"),
        (lambda: upsweep.entropy(3.0), "has no axis to scan"),
        (lambda: upsweep.logcumsumexp(np.ones((2, 2))), "axis is required"),
        (lambda: upsweep.cummatmul([[[1j]]], semiring="max"), "A has dtype complex128, but must be real"),
        (lambda: upsweep.cummatmul([[[1]]], semiring="min"), "semiring is 'min', but must be 'real' or"),
        (lambda: upsweep.log_growth(np.ones((4, 2, 3))), "square"),
        (lambda: upsweep.hmm_log_likelihood(np.eye(2), np.ones((4, 3))), "b has shape"),
        (lambda: upsweep.backward.scaled_cumprod([1], [1], output=np.ones(1)), "must be the pair"),
        (lambda: upsweep.backward.scaled_cumprod([1], [1], output=([1.0], [1, 2])), "exponent has shape"),
    ],
)
def test_wrong_calls_say_what_is_wrong(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.cpu
def test_a_state_that_cannot_be_reached_may_fit_far_better(via):
    a, b = np.array([[0.9, 0.1], [0, 1]]), np.tile([0.9, 0.1], (1000, 1))
    b[0] = 0, 1
    of_a, of_b = via.gradients("hmm_log_likelihood", 1.0, a, b)
    assert_allclose(of_a, [[0, 0], [inf, 999]])
    assert_allclose((of_b * b.clip(1e-300))[1:], [[0, 1]] * 999)


def test_a_model_may_have_no_states():
    assert (
        upsweep.hmm_log_likelihood(np.ones((0, 0)), np.ones((1, 0)), offsets=[0, 1, 1]).tolist() == [-inf] * 2
    )


@pytest.mark.parametrize("op", [upsweep.chain_matmul, upsweep.scaled_chain_matmul])
def test_a_factor_that_is_too_large_to_copy_is_a_memory_error(op):
    with pytest.raises(MemoryError):
        op(np.broadcast_to(0.5, (1, 10**7, 10**7)), initial=np.ones((1, 10**7)))
