"""Threads, `fork` and imports."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import upsweep


def python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=60).strip()


def test_import_is_light():
    assert python("import sys, upsweep; print({'torch', 'jax'} & set(sys.modules))") == "set()"


def test_omp_num_threads_is_obeyed():
    script = """
import os, numpy as np, upsweep
before = len(os.listdir("/proc/self/task"))
upsweep.cumprod(np.ones((64, 100_000)), 1)
print(upsweep.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
"""
    assert python(script, OMP_NUM_THREADS="1") == "1 0"
    assert python(script, OMP_NUM_THREADS="3") == "3 2"


def test_fork_after_use():  # what a DataLoader worker does
    script = """
import multiprocessing, numpy as np, upsweep
def last_of_many_ones(n):
    return upsweep.cumprod(np.ones((64, n)), 1)[-1, -1]
last_of_many_ones(100_000)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(sum(pool.map(last_of_many_ones, [100_000] * 4)))
"""
    assert python(script, OMP_NUM_THREADS="4") == "4.0"


def test_many_threads_may_call_at_once(rng):
    upsweep.set_num_threads(4)
    inputs = [np.linalg.qr(rng.standard_normal((9000 // size, size, size)))[0] for size in (2, 3, 6, 24)] * 8
    expected = [upsweep.cummatmul(a).tobytes() for a in inputs]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda a: upsweep.cummatmul(a).tobytes(), inputs)) == expected


def test_the_gil_is_released():
    """Only a thread that runs during the call can see the start of `out` written, and not its end."""
    upsweep.set_num_threads(1)
    a, out, seen = np.broadcast_to(np.eye(200), (500, 200, 200)), np.zeros((500, 200, 200)), False
    worker = threading.Thread(target=upsweep.cummatmul, args=[a], kwargs={"out": out})
    worker.start()
    while worker.is_alive():
        seen |= bool(out[0, 0, 0] and not out[-1, 0, 0])
    assert seen
