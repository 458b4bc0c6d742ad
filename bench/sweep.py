"""Looks for slow corners: times random cases beside their fastest peer, and prints the worst first.

    python bench/sweep.py [SEED [COUNT [MOST ELEMENTS]]]

Peers get the same arrays but none of our options, which could only slow them. A ratio is the peer's time,
plus what an empty call of ours costs, over our time.
"""

import math
import statistics
import sys
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import peers
from cases import Case
from run import INTERFACES, our_passes, passes
from timing import seconds

NUMBERS = ["cumprod", "cumsum", "linear_scan", "logcumsumexp", "entropy"]
MATRICES = ["cummatmul", "chain_matmul", "matrix_scan"]
REAL = ["float32"] * 4 + ["float64"] * 2 + ["float16", "bfloat16"]
LAYOUTS = {
    "by rows": np.asarray,
    "by columns": lambda x: x.copy("F"),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2] if x.ndim else x,
}

briefly = partial(seconds, pause=0.02, budget=0.015)


@dataclass(frozen=True)
class Draw:
    case: Case
    layout: str = "by rows"
    subnormal: bool = False
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        notes = [self.layout] * (self.layout != "by rows") + ["subnormal"] * self.subnormal
        return ", ".join([str(self.case), *notes, *self.options])

    def inputs(self) -> list[Any]:
        inputs = self.case.inputs(np.random.default_rng(0))
        if self.subnormal:
            inputs[-1].reshape(-1)[::97] = jnp.finfo(inputs[-1].dtype).smallest_subnormal
        return list(map(LAYOUTS[self.layout], inputs))


def draw(rng: np.random.Generator, most: int) -> Draw:
    def up_to(limit: float) -> int:
        return int(math.exp(rng.uniform(0, math.log(limit + 1))))

    op = str(rng.choice(NUMBERS + MATRICES))
    is_logits = op in ("logcumsumexp", "entropy")
    dtype = str(rng.choice(REAL + ["complex64", "complex128"] * (not is_logits)))
    matrix = [up_to(300)] * 2 if op in MATRICES else []
    # Small calls are all alike, so large ones are drawn more often.
    room, outer = max(up_to(most), up_to(most), up_to(most)) / math.prod(matrix), []
    for left in range(int(rng.integers(1, 4)), 0, -1):
        outer.append(max(1, int(room) if left == 1 else up_to(room)))
        room /= outer[-1]
    shape, axis = (*rng.permutation(outer).tolist(), *matrix), int(rng.integers(len(outer)))
    decays = op in ("cumprod", "linear_scan") and rng.random() < 0.5
    case = Case(op, shape, axis, dtype, decays, shared=op.endswith("scan") and rng.random() < 0.2)
    if case.shared and op == "matrix_scan" and axis < len(outer) - 1:
        case = replace(case, shared=False)
    allowed = [] if op == "entropy" else ["reverse"] if op == "chain_matmul" else ["reverse", "exclusive"]
    options = tuple(name for name in allowed if rng.random() < 0.25)
    return Draw(case, str(rng.choice(list(LAYOUTS), p=[0.7, 0.2, 0.1])), rng.random() < 0.1, options)


def ours(draw: Draw) -> tuple[list[Any], Any, dict[str, Any]]:
    inputs, options = draw.inputs(), dict.fromkeys(draw.options, True)
    return inputs, *our_passes(draw.case, inputs, np.random.default_rng(0), **options)


@cache
def empty_call(interface: str, which: str) -> float:
    return briefly(ours(Draw(Case("linear_scan", (1,), 0)))[2][interface][which])


def measure(draw: Draw) -> list[tuple[list[float], str]]:
    """For each pass, the ratio through each interface, and the rest of its row."""
    (inputs, grad, runs), case = ours(draw), draw.case
    field = peers.for_case(case.op, case.shape, case.axis, compiled=False)
    theirs = {name: passes(framework, fn, inputs, grad) for name, (framework, fn) in field.items()}
    rows = []
    for which in ("forward", "both"):
        best, peer = min((briefly(run[which]), name) for name, run in theirs.items() if which in run)
        times = [min(briefly(runs[name][which]) for _ in range(2)) for name in INTERFACES]
        ratios = [
            (best + empty_call(name, which)) / time for name, time in zip(INTERFACES, times, strict=True)
        ]
        rows.append((ratios, f"{draw} | {which} | {peer} | {best * 1e3:.3g}"))
    return rows


def main(seed: int = 0, count: int = 300, most: int = 1 << 22) -> None:
    rng = np.random.default_rng(seed)
    rows = sorted(
        (row for _ in range(count) for row in measure(draw(rng, most))), key=lambda row: min(row[0])
    )
    print("| case | passes | fastest peer | its ms | NumPy | PyTorch | JAX |\n|---|---|---|--:|--:|--:|--:|")
    for ratios, description in rows:
        print(f"| {description} | {' | '.join(f'{ratio:.2f}×' for ratio in ratios)} |")
    for name, column in zip(INTERFACES, zip(*(row[0] for row in rows), strict=True), strict=True):
        mean, slower = statistics.geometric_mean(column), sum(ratio < 1 for ratio in column)
        print(f"{name}: geometric mean {mean:.1f}×, slower in {slower} of {len(rows)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
