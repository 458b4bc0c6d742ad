"""Times packed sequences, forward and backward, as multiples of the same data in a rectangular array."""

import math
from functools import partial

import numpy as np
import upsweep
from cases import Case
from timing import best_of_three

CASES = [  # operation, mean length, one step, type, whether each sequence has an `initial`
    ("cumprod", 16, (), "float32", False),
    ("cumprod", 16, (), "float32", True),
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
    print("| mean sequence | equal lengths | random lengths |\n|---|--:|--:|")
    for op, mean, step, dtype, seeded in CASES:
        rng, pairs = np.random.default_rng(0), 500_000 // (mean * math.prod(step))
        inputs = Case(op, (2 * pairs, mean, *step), 1, dtype).inputs(rng)
        spread = rng.integers(mean // 2 + 1, size=pairs)
        lengths = rng.permutation(np.r_[mean - spread, mean + spread])
        packed = [x.reshape(-1, *x.shape[2:]) for x in inputs]
        forms = [(inputs, {"axis": 1})]
        forms += [
            (packed, {"axis": 0, "offsets": np.r_[0, np.cumsum(each)]})
            for each in (0 * lengths + mean, lengths)
        ]

        calls = []
        for arrays, options in forms:
            options |= {"initial": inputs[-1][:, 0].copy()} if seeded else {}
            calls.append(partial(getattr(upsweep, op), *arrays, **options))
            y = calls[-1]()
            calls.append(
                partial(getattr(upsweep.backward, op), np.ones_like(y), *arrays, output=y, **options)
            )
        times = np.reshape(best_of_three(calls), (3, 2))
        name = f"{op}, {'×'.join(map(str, (mean, *step)))}, {dtype}" + ", `initial`" * seeded
        ratios = [f"{forward:.1f}, {backward:.1f}" for forward, backward in times[1:] / times[0]]
        print(f"| {name} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
