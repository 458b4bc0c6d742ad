"""What each schedule and route costs, and how much each changes rounding."""

import math
from functools import partial
from itertools import accumulate

import numpy as np
import torch
import upsweep
from cases import Case
from timing import best_of_three

SCHEDULES = ("auto", "sequential", "hillis_steele", "blelloch")
HEAD = "| " + " | ".join(f"`{name}`" for name in SCHEDULES) + " |\n|---" + "|--:" * 4 + "|"


def report(name: str, values: list[float]) -> None:
    print(f"| {name} | " + " | ".join(f"{value:.3g}" for value in values) + " |", flush=True)


def times() -> None:
    print("| milliseconds " + HEAD)
    rng = np.random.default_rng(0)
    for case in [
        Case("linear_scan", (1 << 17,), 0, decays=True),
        Case("cummatmul", (512, 32, 32), 0, "float64"),
    ]:
        inputs, forward, backward = (
            case.inputs(rng),
            getattr(upsweep, case.op),
            getattr(upsweep.backward, case.op),
        )
        passes = {"forward": partial(forward, *inputs)}
        for route in ("recurrence", "layers"):
            passes[f"backward, `{route}`"] = partial(backward, inputs[-1], *inputs, route=route)
        for name, call in passes.items():
            calls = [partial(call, schedule=schedule) for schedule in SCHEDULES]
            report(f"{case}: {name}", [1e3 * time for time in best_of_three(calls)])
    for shape in [(4096,), (4096, 64), (32, 65_536)]:
        calls = [
            partial(upsweep.associative_scan, torch.maximum, torch.rand(shape), schedule=s) for s in SCHEDULES
        ]
        name = f"associative_scan of `torch.maximum`, {'×'.join(map(str, shape))}"
        report(name, [1e3 * time for time in best_of_three(calls)])


def rounding() -> None:
    """Against exact integer arithmetic, and 200-bit products."""
    print("\n| worst error, in units of ε " + HEAD)
    rng, eps = np.random.default_rng(0), 2.0**-52
    for length in (1000, 1_000_000):
        terms = rng.integers(2**52, 2**53, length)
        exact = np.array(list(accumulate(terms.tolist())), float)
        errors = [upsweep.cumsum(terms.astype(float), schedule=s) / exact - 1 for s in SCHEDULES]
        report(f"cumsum of {length:,} positive terms", [np.abs(error).max() / eps for error in errors])

        random = np.exp(rng.standard_normal(length) / math.sqrt(length))
        for kind, x in [("random", random), ("equal", np.full(length, 1 - 1 / length))]:
            products = accumulate((int(v * 2.0**200) for v in x.tolist()), lambda y, v: y * v >> 200)
            exact = np.array(list(products), float) / 2.0**200
            errors = [upsweep.cumprod(x, schedule=s) / exact - 1 for s in SCHEDULES]
            report(f"cumprod of {length:,} {kind} factors", [np.abs(error).max() / eps for error in errors])


if __name__ == "__main__":
    times()
    rounding()
