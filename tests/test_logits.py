"""Entropy and `logcumsumexp` where the plain formulas fail, against 60 digits."""

import copy
import math
import pickle

import mpmath
import numpy as np
import pytest
import torch
import upsweep
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal


def exact(z):
    """The entropy and its gradient."""
    with mpmath.workdps(60):
        gaps = [mpmath.mpf(float(max(z))) - float(v) if v > -inf else None for v in z]
        weights = [0 if gap is None else mpmath.exp(-gap) for gap in gaps]
        if not any(weights):
            return 0.0, [0.0] * len(z)
        rest = mpmath.fsum(sorted(weights)[:-1])
        mean = mpmath.fsum(w * (gap or 0) for w, gap in zip(weights, gaps, strict=True)) / (1 + rest)
        slopes = [w / (1 + rest) * ((gap or 0) - mean) for w, gap in zip(weights, gaps, strict=True)]
        return float(mpmath.log1p(rest) + mean), list(map(float, slopes))


HARD = [
    [1, -inf, 2],
    [2.0**25] * 3,
    [0, -20],
    [-80, 0],
    [-inf] * 2,
    [-inf, 3, 1000, 999],
    [5],
    [-3e38, 3e38, 3e38],
]


@pytest.mark.parametrize("z", HARD, ids=str)
@pytest.mark.parametrize("masked", [0, 200, 70_000])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_hard_logits(via, simd_level, z, masked, dtype, rtol):
    z, one = np.array(z, dtype), np.ones((), dtype)
    padded = np.r_[z[:1], np.full(masked, -inf, dtype), z[1:]]
    kept = np.r_[0, 1 + masked : len(padded)]
    assert_allclose(via.forward("entropy", padded), exact(z)[0], rtol=rtol)
    assert_allclose(
        via.forward("cumentropy", padded)[kept], [exact(z[: i + 1])[0] for i in range(len(z))], rtol=rtol
    )
    last = np.zeros_like(padded)
    last[-1] = 1
    for op, grad in [("entropy", one), ("cumentropy", last)]:
        (gradient,) = via.gradients(op, grad, padded)
        assert_allclose(gradient[kept], exact(z)[1], rtol=rtol)
        assert not gradient[padded == -inf].any()


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32), st.floats(0, 95), st.sampled_from([1, 1, 60, 60, 60, 2100]), st.booleans())
def test_float32_keeps_its_relative_accuracy_under_one_logit(via, seed, lead, count, across):
    rng = np.random.default_rng(seed)
    z = rng.permutation(np.r_[lead, rng.standard_normal(count) * rng.choice([0, 1, 3])]) + rng.uniform(
        -90, 90
    )
    z = np.float32(z)
    lanes = np.repeat(z[:, None], 17, 1) if across else z
    assert_allclose(via.forward("entropy", lanes, axis=0), exact(z)[0], rtol=1e-5, atol=2.0**-140)


@pytest.mark.parametrize("shape", [(9,), (5000,), (90, 20)])
def test_infinities_and_nan(via, rng, shape):
    z = rng.standard_normal(shape).astype(np.float32)
    z[[1, 4, -1]] = inf
    assert_allclose(via.forward("entropy", z, axis=0), math.log(3), rtol=1e-6)
    assert_array_equal(via.gradients("entropy", np.ones(shape[1:], z.dtype), z, axis=0)[0], 0)
    assert_array_equal(via.forward("logcumsumexp", z, axis=0)[1:], inf)
    for others in (z, np.full_like(z, -inf)):
        for place in (0, 2, shape[0] - 1):
            z = others.copy()
            z[place] = nan
            assert_array_equal(via.forward("entropy", z, axis=0), nan)
            for op in ("cumentropy", "logcumsumexp"):
                y = via.forward(op, z, axis=0)
                assert np.isnan(y[place:]).all()
                assert not np.isnan(y[:place]).any()


@pytest.mark.parametrize("op", ["entropy", "cumentropy"])
def test_a_shift_changes_nothing(via, rng, op):
    z = np.float32(rng.integers(-40, 40, (3, 5000)) / 4)
    assert_array_equal(via.forward(op, z + 2**20), via.forward(op, z))


def test_large_logits_share_their_gradient(via):
    x = np.float32([-inf, -inf, 2**30, 2**30])
    assert_array_equal(via.forward("logcumsumexp", x), x)
    assert_allclose(via.gradients("logcumsumexp", np.ones_like(x), x)[0], [0, 0, 1.5, 0.5], rtol=1e-6)
    assert via.gradients("logcumsumexp", np.ones_like(x), x, initial=x[0])[1] == 0


@pytest.mark.cpu
@pytest.mark.parametrize("rise", [0, 1e-5, 250])
@pytest.mark.parametrize("schedule", ["auto", "sequential"])
def test_float32_does_not_drift(via, rise, schedule):
    x = np.float32(np.arange(10**6) * rise)
    expected = np.logaddexp.accumulate(np.float64(x))
    assert_allclose(via.forward("logcumsumexp", x, schedule=schedule), expected, rtol=5e-7)


def test_long_lanes_have_the_same_bits_on_any_number_of_threads(rng):
    z = rng.standard_normal((2, 300_000), np.float32)

    def everything(threads):
        upsweep.set_num_threads(threads)
        results = {op: getattr(upsweep, op)(z, 1) for op in ("entropy", "cumentropy", "logcumsumexp")}
        return [*results.values(), *(getattr(upsweep.backward, op)(y, z, 1) for op, y in results.items())]

    assert all(map(np.array_equal, everything(1), everything(5)))
    leaf = torch.from_numpy(z).double().requires_grad_()
    entropy = torch.distributions.Categorical(logits=leaf).entropy()
    assert_allclose(everything(2)[3], torch.autograd.grad(entropy, leaf, entropy)[0], rtol=1e-4, atol=1e-10)


@given(
    st.lists(st.floats(-700, 700) | st.just(-inf), max_size=20), st.integers(0, 20), st.sampled_from([0, 1e9])
)
def test_a_stream_may_be_cut_anywhere(z, cut, shift):
    z, (single, head, tail) = np.array(z) + shift, (upsweep.StreamingEntropy() for _ in range(3))
    for i, logit in enumerate(z):
        single.push(logit)
        assert single.value == pytest.approx(exact(z[: i + 1])[0], rel=1e-12, abs=1e-300)
    head.extend(z[:cut])
    tail.extend(iter(z[cut:]))
    tail.merge(pickle.loads(pickle.dumps(head)))
    assert tail.value == pytest.approx(single.value, rel=1e-12, abs=1e-300)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(4))


@pytest.mark.parametrize(
    "zs",
    [
        range(4),
        {0, 1, 2, 3},
        Stream(),
        np.arange(8, dtype=">f4").reshape(2, 4)[:, :2] - [[0], [2]],
        np.float16([3, 2, 1, 0])[::-1],
        np.array([0, 1, 2, 3], ">f8"),
        torch.arange(4.0, dtype=torch.bfloat16, requires_grad=True),
        list(torch.arange(4)),
    ],
)
def test_a_stream_takes_logits_as_they_are_held(zs):
    stream = upsweep.StreamingEntropy()
    stream.extend(zs)
    assert stream.value == pytest.approx(exact(range(4))[0], rel=1e-6)


def test_a_stream_loses_nothing_to_a_wrong_call():
    stream = upsweep.StreamingEntropy()
    stream.extend([1, 1])
    twin = copy.copy(stream)
    twin.push(1)
    for call, value in [(stream.push, [1]), (stream.push, "1"), (stream.push, 1j), (stream.merge, 3)]:
        with pytest.raises(TypeError, match="must"):
            call(value)
    with pytest.raises(TypeError, match="zs has dtype"):
        stream.extend(iter([0.0] * 50_000 + [None]))
    assert (stream.value, twin.value) == pytest.approx((math.log(2), math.log(3)))


def test_a_pickle_of_format_1_opens():
    stored = b"cupsweep\nStreamingEntropy\n)\x81(I1\nF7.0\nF2.0\nF0.0\ntb."
    stream = pickle.loads(stored)
    stream.push(7)
    assert stream.value == pytest.approx(math.log(4))
    with pytest.raises(ValueError, match="format 2"):
        pickle.loads(stored.replace(b"I1", b"I2"))
