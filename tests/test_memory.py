"""Overlap, workspace, and the memory of results."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import upsweep
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("target", [slice(1, None), slice(None, -1), slice(None, 0, -1)])
def test_overlapping_out(rng, target):  # cupy#4460
    buffer = rng.uniform(0.99, 1.01, 5001)
    expected = np.cumprod(buffer[:-1])
    upsweep.cumprod(buffer[:-1], out=buffer[target])
    assert_allclose(buffer[target], expected, rtol=1e-12)


def test_out_may_overlap_initial_or_one_factor(rng):
    a = rng.standard_normal((9, 20, 20))
    expected = upsweep.cummatmul(a, initial=a[4].copy())
    assert_array_equal(upsweep.cummatmul(a, initial=a[4], out=a), expected)
    expected = upsweep.chain_matmul(a[:3])
    assert_array_equal(upsweep.chain_matmul(a[:3], out=a[1]), expected)


def test_out_may_overlap_the_offsets(rng):
    offsets = np.r_[0, np.sort(rng.integers(3000, size=2998)), 3000]
    expected = upsweep.cumsum(offsets, offsets=offsets)
    assert_array_equal(upsweep.cumsum(offsets, offsets=offsets, out=offsets), expected)


PEAK = """
import numpy as np, upsweep
def peak():
    return 1024 * int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
op, size = "{op}", {size}
a = np.empty((20_000_000 // size**2, size, size))
a[:] = np.roll(np.eye(size), 1, 0)
forward, backward = getattr(upsweep, op), getattr(upsweep.backward, op)
grad = np.broadcast_to(1.0, a.shape[1:] if op == "chain_matmul" else a.shape)
forward(a[:50], 0)
before = peak()
{call}
assert peak() - before < ({results} + 0.05) * a.nbytes, (peak() - before) / a.nbytes
"""


@pytest.mark.parametrize(
    ("op", "call", "results"),
    [
        ("cumprod", "forward(a, 0, out=a)", 0),
        ("cummatmul", "forward(a, out=a)", 0),
        ("chain_matmul", "forward(a)", 0),
        ("cumprod", "backward(grad, a, 0)", 1),
        ("cummatmul", "backward(grad, a)", 1),
        ("chain_matmul", "backward(grad, a)", 1),
    ],
)
@pytest.mark.parametrize("size", [1, 6, 40])
def test_workspace_does_not_grow(op, call, results, size):
    script = PEAK.format(op=op, call=call, results=results, size=size)
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("call", "results"),
    [
        ("upsweep.cumsum(a, 0, out=a, offsets=[0, 5, 9, len(a)])", 0),
        ("upsweep.cummatmul(a, out=a, offsets=np.r_[0, 3 : len(a) : 50, len(a)])", 0),
        ("upsweep.linear_scan(0.5, a, 0, out=a)", 0),
        ("upsweep.entropy(a.reshape(4, -1))", 0),
        ("upsweep.backward.entropy(np.ones(4), a.reshape(4, -1))", 1),
        ("upsweep.logcumsumexp(a, 0, out=a)", 0),
        ("upsweep.scaled_chain_matmul(a)", 0),
        ("upsweep.backward.chain_matmul(a[:1, 0], a, semiring='max', initial=a[:1, 0])", 1),
        ("upsweep.matrix_scan(a[0].copy(), a, state='matrix', out=a)", 0),
        ("upsweep.linear_scan(np.broadcast_to(np.float32(1), a.shape), a, 0, out=a)", 0),
        ("upsweep.backward.linear_scan(grad, 0.5, a, 0)", 1),
        ("upsweep.backward.matrix_scan(grad.reshape(-1, 40), a[0], a.reshape(-1, 40))", 1),
        # A gradient for each step would take 10.
        ("n = 10 * len(a); upsweep.backward.matrix_powers(np.broadcast_to(1.0, (n, 40, 40)), a[0], n)", 0.45),
    ],
)
def test_broadcast_and_ragged_inputs_are_not_expanded(call, results):
    script = PEAK.format(op="cummatmul", call=call, results=results, size=40)
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("hold", [lambda y: y, lambda y: y[5:], memoryview, torch.from_numpy, np.from_dlpack])
def test_memory_is_not_reused_while_anything_refers_to_it(hold):
    held = hold(upsweep.cumprod(np.ones(100_000)))
    for _ in range(40):
        upsweep.cumprod(np.zeros(100_000))
    assert_array_equal(held, 1)


def test_memory_that_is_kept_for_reuse_is_bounded():
    tracemalloc.start()
    try:
        results = [upsweep.cumprod(np.broadcast_to(1.0, 5_000_000)) for _ in range(10)]
        results.append(upsweep.cumprod(np.broadcast_to(1.0, 40_000_000)))
        assert tracemalloc.get_traced_memory()[0] > 700e6
        del results
        assert tracemalloc.get_traced_memory()[0] < 257 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("length", [2**45, 2**59])
def test_too_large_a_result_is_a_memory_error(length):
    with pytest.raises(MemoryError):
        upsweep.cumprod(np.broadcast_to(1.0, length))


def test_more_than_two_billion_elements():
    x = np.ones(2**31 + 70, np.float16)
    x[[5, -3]] = 2, 3
    upsweep.cumprod(x, out=x)
    assert x[[4, 5, 2**31, -4, -3, -1]].tolist() == [1, 2, 2, 2, 6, 6]
