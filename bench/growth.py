"""How time and peak memory grow at ten times the size: both passes through NumPy, each in its own process.

    python bench/growth.py [ELEMENTS]

Memory is what the process gains, as a multiple of the result and the gradients. It needs Linux.
"""

import math
import multiprocessing
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import upsweep
from cases import Case
from timing import seconds

# The axis of length 0 takes up the size.
CASES = [
    Case("cumprod", (0,), 0),
    Case("cumprod", (0, 192), 1, decays=True),
    Case("cumprod", (0, 8), 1),
    Case("cumprod", (0, 3), 0),
    Case("cumsum", (512, 0), 0, "float64"),
    Case("linear_scan", (8, 0, 256), 1, decays=True),
    Case("linear_scan", (8, 0, 256), 1, decays=True, shared=True),
    Case("cummatmul", (0, 4, 4), 0),
    Case("cummatmul", (0, 6, 6), 0),
    Case("cummatmul", (0, 32, 32), 0),
    Case("chain_matmul", (0, 50, 8, 8), 1),
    Case("matrix_scan", (0, 16, 16), 0),
    Case("logcumsumexp", (0,), 0),
    Case("entropy", (0, 50_000), 1),
]


def resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measure(case: Case, elements: int) -> tuple[float, float]:
    length = elements // math.prod(filter(None, case.shape))
    inputs = replace(case, shape=tuple(n or length for n in case.shape)).inputs(np.random.default_rng(0))
    forward, backward = getattr(upsweep, case.op), getattr(upsweep.backward, case.op)
    grad = np.ones_like(forward(*inputs, axis=case.axis))

    def both() -> None:
        backward(grad, *inputs, output=forward(*inputs, axis=case.axis), axis=case.axis)

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    time = min(seconds(both, pause=0) for _ in range(3))
    return time, (resident("VmHWM") - before) / sum(x.nbytes for x in [grad, *inputs])


def main(elements: int = 40_000_000) -> None:
    print("| case | ms | time at ten times the size | memory then |\n|---|--:|--:|--:|")
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for case in CASES:
            (time, _), (later, memory) = (pool.apply(measure, (case, n * elements)) for n in (1, 10))
            name = str(case).replace(" 0×", " N×").replace("×0", "×N").replace(" 0, axis", " N, axis")
            print(f"| {name} | {time * 1e3:.0f} | {later / time:.1f}× | {memory:.2f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
