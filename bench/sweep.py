"""Looks for slow corners: times random cases beside their fastest peer, and prints the worst first.

    python bench/sweep.py [SEED [COUNT [MOST ELEMENTS]]]

Peers get the same arrays but none of our options, which could only slow them. A ratio is the peer's time,
plus what an empty call of ours costs, over our time. Cargo builds the program that times Rust and Burn.
Burn takes no upstream gradient but all ones.
"""

import math
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import peers
from cases import Case
from run import our_passes, passes
from timing import seconds

NUMBERS = ["cumprod", "cumsum", "linear_scan", "logcumsumexp", "entropy"]
MATRICES = ["cummatmul", "chain_matmul", "matrix_scan"]
REAL = ["float32"] * 4 + ["float64"] * 2 + ["float16", "bfloat16"]
LAYOUTS = {
    "by rows": np.asarray,
    "by columns": lambda x: x.copy("F"),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2] if x.ndim else x,
}
COLUMNS = ["NumPy", "PyTorch", "JAX", "Rust", "Burn"]
PASSES = ["forward", "both"]

# Seconds, by interface and pass.
Times = dict[tuple[str, str], float]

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


@cache
def rust() -> subprocess.Popen[bytes]:
    """The program that times the Rust interface and Burn's. It ends when its input does."""
    command = ["cargo", "bench", "--locked", "--quiet", "-p", "upsweep-burn", "--bench", "sweep"]
    return subprocess.Popen(command, cwd=Path(__file__).parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def rust_seconds(draw: Draw, arrays: list[Any]) -> list[float]:
    requests, answers, case = rust().stdin, rust().stdout, draw.case
    assert requests and answers
    fields = [case.op, case.dtype, str(case.axis), draw.layout, " ".join(draw.options)]
    requests.write(";".join(fields + [" ".join(map(str, x.shape)) for x in arrays]).encode() + b"\n")
    requests.writelines(x.tobytes() for x in arrays)
    requests.flush()
    answer = answers.readline()
    assert answer, f"the Rust side failed on {draw}"
    return list(map(float, answer.split()))


def our_seconds(draw: Draw, inputs: list[Any]) -> tuple[Any, Times]:
    """An upstream gradient, and our times. Burn has no complex numbers or logits."""
    grad, runs = our_passes(draw.case, inputs, np.random.default_rng(0), **dict.fromkeys(draw.options, True))
    times = {
        (name.removeprefix("upsweep "), which): min(briefly(run[which]) for _ in range(2))
        for name, run in runs.items()
        for which in PASSES
    }
    return grad, times | dict(
        zip(product(["Rust", "Burn"], PASSES), rust_seconds(draw, [*inputs, grad]), strict=False)
    )


@cache
def empty_call() -> Times:
    draw = Draw(Case("linear_scan", (1,), 0))
    return our_seconds(draw, draw.inputs())[1]


def measure(draw: Draw) -> list[tuple[dict[str, float], str]]:
    """For each pass, the ratio through each interface, and the rest of its row."""
    inputs, case = draw.inputs(), draw.case
    grad, times = our_seconds(draw, inputs)
    field = peers.for_case(case.op, case.shape, case.axis, compiled=False)
    if case.dtype == "bfloat16" and case.shape[case.axis] > 1000:  # one such loop took minutes a call
        field = {name: peer for name, peer in field.items() if not name.startswith("JAX loop")} or field
    theirs = {name: passes(framework, fn, inputs, grad) for name, (framework, fn) in field.items()}
    rows = []
    for which in PASSES:
        best, peer = min((briefly(run[which]), name) for name, run in theirs.items() if which in run)
        ratios = {key[0]: (best + empty_call()[key]) / time for key, time in times.items() if key[1] == which}
        rows.append((ratios, f"{draw} | {which} | {peer} | {best * 1e3:.3g}"))
    return rows


def main(seed: int = 0, count: int = 300, most: int = 1 << 22) -> None:
    rng = np.random.default_rng(seed)
    rows = [row for _ in range(count) for row in measure(draw(rng, most))]
    print(f"| case | passes | fastest peer | its ms | {' | '.join(COLUMNS)} |\n|---|---|---|{'--:|' * 6}")
    for ratios, description in sorted(rows, key=lambda row: min(row[0].values())):
        cells = (f"{ratios[name]:.2f}×" if name in ratios else "" for name in COLUMNS)
        print(f"| {description} | {' | '.join(cells)} |")
    for name in COLUMNS:
        if column := [ratios[name] for ratios, _ in rows if name in ratios]:
            mean, slower = statistics.geometric_mean(column), sum(ratio < 1 for ratio in column)
            print(f"{name}: geometric mean {mean:.1f}×, slower in {slower} of {len(column)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
