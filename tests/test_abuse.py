"""Calls that nobody should make, and processes that treat the library badly."""

import fuzz
import numpy as np
import pytest
import upsweep
from hypothesis import given
from hypothesis import strategies as st
from test_process import python


@given(st.integers(0, 2**32))
def test_any_call_is_refused_or_gives_what_plain_copies_do(seed):
    fuzz.check_some_calls(seed)


@pytest.mark.parametrize(
    "call",
    [
        lambda: upsweep.linear_scan(np.broadcast_to(1.0, (2**40, 1)), np.broadcast_to(1.0, (1, 2**40)), 0),
        lambda: upsweep.matrix_powers(np.eye(4), 2**60),
        lambda: upsweep.matrix_powers(np.eye(4), 2**64 - 1),
        lambda: upsweep.chain_matmul(np.broadcast_to(1.0, (0, 2**29, 2**29))),
        lambda: upsweep.cummatmul(np.ones((2**20, 1, 1)), initial=np.broadcast_to(1.0, (2**50, 1))),
        lambda: upsweep.scaled_cumprod(np.broadcast_to(np.float16(1), 2**61)),
        lambda: upsweep.backward.entropy(1.0, np.broadcast_to(1.0, 2**59)),
    ],
)
def test_sizes_whose_product_overflows_are_a_memory_error(call):
    with pytest.raises(MemoryError):
        call()


@pytest.mark.parametrize(
    "call",
    [
        "upsweep.cumprod(ones(2**28))",
        "upsweep.cumsum(x, schedule='blelloch', out=x)",
        "upsweep.cumprod(x, schedule='hillis_steele', out=x)",
        "upsweep.cumsum(x[1:], out=x[:-1])",
        "upsweep.backward.cumentropy(x[: 2**24 + 2**23], x[: 2**24 + 2**23])",
        "upsweep.chain_matmul(ones((3, 6000, 6000)), semiring='log', initial=ones((1, 6000)))",
    ],
)
def test_a_memory_cap_is_an_error_and_not_an_abort(call):
    script = f"""
import resource, numpy as np, upsweep
ones = lambda shape: np.broadcast_to(1.0, shape)
x = np.ones(2**26)
upsweep.cumsum(x[: 2**20])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
try:
    {call}
except MemoryError:
    print(x.min(), x.max(), upsweep.cumsum([1.0, 2.0])[-1])
"""
    assert python(script) == "1.0 1.0 3.0"


def test_fork_while_other_threads_are_in_calls():
    script = """
import os, signal, threading, numpy as np, upsweep
x, children = np.ones((16, 50_000)), []
def keep_busy():
    while len(children) < 40:
        upsweep.cumsum(x, 1)
for _ in range(3):
    threading.Thread(target=keep_busy).start()
while len(children) < 40:
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(int(upsweep.cumsum(x, 1)[-1, -1] != 50_000))
    children.append(child)
print({os.waitpid(child, 0)[1] for child in children})
"""
    assert python(script, OMP_NUM_THREADS="4") == "{0}"


@pytest.mark.parametrize(
    ("setup", "count"),
    [
        ("x = np.ones(8); call = lambda: upsweep.cumprod(x)", 1_000_000),
        (
            "x = np.ones(40_000); call = lambda: upsweep.backward.cumprod(x, x, offsets=[0, 3, 40_000])",
            20_000,
        ),
        ("import torch; x = torch.ones(8, requires_grad=True); call = lambda: upsweep.cumprod(x)", 100_000),
        ("import jax; x = jax.numpy.ones(8); call = lambda: upsweep.cumprod(x).block_until_ready()", 100_000),
    ],
)
def test_calls_leak_nothing(setup, count):
    script = f"""
import numpy as np, upsweep
{setup}
def resident_after(count):
    for _ in range(count):
        call()
    return 4096 * int(open("/proc/self/statm").read().split()[1])
before = resident_after(10_000)
print(resident_after({count}) - before)
"""
    assert int(python(script)) < 2**20
