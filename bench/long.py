"""Times the scaled products beside the plain ones, and a hidden Markov model beside `hmmlearn`."""

import functools
from typing import Any

import numpy as np
import upsweep
from cases import Case
from hmmlearn import _hmmc
from timing import best_of_three

PRODUCTS = [
    Case("cumprod", (10**6,), 0),
    Case("cumprod", (10**6,), 0, "float64"),
    Case("cummatmul", (10**6, 2, 2), 0, "float64"),
    Case("cummatmul", (10**6, 3, 3), 0, "float64"),
    Case("cummatmul", (10**6, 4, 4), 0),
    Case("cummatmul", (10**5, 7, 7), 0),
    Case("cummatmul", (10**4, 32, 32), 0),
    Case("cummatmul", (4096, 32, 4, 4), 1),
    Case("chain_matmul", (10**6, 2, 2), 0),
    Case("chain_matmul", (10**6, 3, 3), 0, "float64"),
    Case("chain_matmul", (10**6, 2, 2), 0, "complex128"),
    Case("chain_matmul", (10**5, 16, 16), 0),
]


def passes(op: str, x: Any, axis: int) -> list[Any]:
    forward = functools.partial(getattr(upsweep, op), x, axis)
    grad = np.ones_like(forward()[0] if "scaled" in op else forward())
    return [forward, lambda: getattr(upsweep.backward, op)(grad, x, axis, output=forward())]


def products() -> None:
    """The scaled operation's factors are 1.5 times as large, so its products keep leaving the range."""
    print("| case | plain, ms | scaled over plain | both passes: plain, ms | scaled over plain |")
    print("|---|--:|--:|--:|--:|")
    for case in PRODUCTS:
        (x,) = case.inputs(np.random.default_rng(0))
        pairs = zip(
            passes(case.op, x, case.axis), passes(f"scaled_{case.op}", 1.5 * x, case.axis), strict=True
        )
        cells = [f"{plain * 1e3:.3g} | {scaled / plain:.1f}×" for plain, scaled in map(best_of_three, pairs)]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


def likelihoods(steps: int = 100_000) -> None:
    """`hmmlearn`'s two inner loops are called directly, which spares it the checks of `score`."""
    print("\n| states | our ms | `hmmlearn`, scaling | `hmmlearn`, log |\n|--:|--:|--:|--:|")
    for size in (4, 64):
        rng = np.random.default_rng(0)
        start, a, b = (
            rng.dirichlet([1] * size),
            rng.dirichlet([1] * size, size),
            rng.random((steps, size)) / 9,
        )
        calls = [
            functools.partial(upsweep.hmm_log_likelihood, a, b, initial=start),
            functools.partial(_hmmc.forward_scaling, start, a, b),
            functools.partial(_hmmc.forward_log, start, a, np.log(b)),
        ]
        assert np.isclose(calls[0](), calls[1]()[0], rtol=1e-12)
        ours, *theirs = best_of_three(calls)
        print(f"| {size} | {ours * 1e3:.3g} | {' | '.join(f'{time / ours:.1f}×' for time in theirs)} |")


if __name__ == "__main__":
    products()
    likelihoods()
