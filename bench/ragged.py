"""Times sequences of random lengths beside as many of their mean length, in a rectangular array."""

import math
from functools import partial

import numpy as np
import upsweep
from cases import Case
from timing import best_of_three

CASES = [  # operation, mean length, one step, type, whether each sequence has an `initial`
    ("cumprod", 16, (), "float32", False),
    ("cumprod", 200, (), "float32", False),
    ("cumsum", 16, (), "float32", False),
    ("cumsum", 16, (3,), "float32", False),
    ("linear_scan", 16, (), "float32", False),
    ("linear_scan", 16, (), "float32", True),
    ("linear_scan", 16, (), "complex64", False),
    ("linear_scan", 16, (64,), "float32", False),
    ("linear_scan", 16, (64,), "float32", True),
    ("matrix_scan", 16, (4, 4), "float32", False),
    ("cummatmul", 8, (4, 4), "float32", False),
    ("cummatmul", 16, (6, 6), "float32", False),
    ("cummatmul", 16, (16, 16), "float32", False),
    ("chain_matmul", 16, (4, 4), "float32", False),
]


def main() -> None:
    print("| sequences | forward | backward |\n|---|--:|--:|")
    for op, mean, step, dtype, seeded in CASES:
        rng, pairs = np.random.default_rng(0), 500_000 // (mean * math.prod(step))
        inputs = Case(op, (2 * pairs, mean, *step), 1, dtype).inputs(rng)
        spread = rng.integers(mean // 2 + 1, size=pairs)
        offsets = np.r_[0, np.cumsum(rng.permutation(np.r_[mean - spread, mean + spread]))]
        packed = [x.reshape(-1, *x.shape[2:]) for x in inputs]

        calls = []
        for arrays, options in [(inputs, {"axis": 1}), (packed, {"axis": 0, "offsets": offsets})]:
            options |= {"initial": inputs[-1][:, 0].copy()} if seeded else {}
            calls.append(partial(getattr(upsweep, op), *arrays, **options))
            y = calls[-1]()
            calls.append(
                partial(getattr(upsweep.backward, op), np.ones_like(y), *arrays, output=y, **options)
            )
        times = best_of_three(calls)
        name = f"{op}, about {'×'.join(map(str, (mean, *step)))}, {dtype}" + ", `initial`" * seeded
        print(f"| {name} | {times[2] / times[0]:.1f} | {times[3] / times[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
