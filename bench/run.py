"""Times upsweep beside its peers in one run, and prints a Markdown table of ratios.

Arguments select the cases whose names contain one of them. Each result is first compared with a
float64 loop. A wrong peer is left out, and a wrong result of ours stops the run.
"""

import os

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # these hold NumPy to a slower kernel
    os.environ.pop(name, None)

import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import peers
import torch
import upsweep
from cases import CASES, Case

jax.config.update("jax_enable_x64", True)
Passes = dict[str, Callable[[], Any]]
INTERFACES = ("upsweep NumPy", "upsweep PyTorch")


def passes(framework: str, fn: Callable[[Any], Any], x: Any, grad: Any) -> Passes:
    """`forward` returns the output, and `both` goes on to return the gradient."""
    if framework == "numpy":
        return {"forward": lambda: fn(x)}
    if framework == "torch":
        plain, leaf, upstream = (
            torch.from_numpy(x),
            torch.tensor(x, requires_grad=True),
            torch.from_numpy(grad),
        )
        return {
            "forward": lambda: fn(plain),
            "both": lambda: torch.autograd.grad(fn(leaf), leaf, upstream)[0],
        }

    @jax.jit
    def both(x: Any, grad: Any) -> tuple[Any, Any]:
        y, pull_back = jax.vjp(fn, x)
        return y, pull_back(grad.conj())[0].conj()  # PyTorch's convention

    forward, x, grad = jax.jit(fn), jax.device_put(x), jax.device_put(grad)
    return {
        "forward": lambda: jax.block_until_ready(forward(x)),
        "both": lambda: jax.block_until_ready(both(x, grad))[1],
    }


def seconds(call: Callable[[], Any]) -> float:
    """The median of a burst of calls, once other contestants' threads have stopped spinning."""
    time.sleep(0.1)
    call()
    samples, deadline = [], time.perf_counter() + 0.06
    while (start := time.perf_counter()) < deadline:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def measure(case: Case) -> dict[str, dict[str, float]]:
    """For each pass and contestant, the best of three bursts."""
    rng = np.random.default_rng(0)
    x, ours = case.factors(rng), functools.partial(getattr(upsweep, case.op), axis=case.axis)
    grad = rng.standard_normal(ours(x).shape).astype(x.dtype)
    field = peers.for_case(case.op, case.shape, case.axis)
    wide = np.result_type(x, np.float64)
    truth = passes(*next(iter(field.values())), x.astype(wide), grad.astype(wide))

    field |= {"upsweep NumPy": ("numpy", ours), "upsweep PyTorch": ("torch", ours)}
    runs = {name: passes(framework, fn, x, grad) for name, (framework, fn) in field.items()}
    backward = getattr(upsweep.backward, case.op)
    runs["upsweep NumPy"]["both"] = lambda: backward(grad, x, axis=case.axis, output=ours(x))

    table = {}
    for which, reference in truth.items():
        expected = np.asarray(reference())
        allowed = (2e-3 if x.real.dtype == np.float32 else 1e-9) * np.linalg.norm(expected)
        calls = {name: run[which] for name, run in runs.items() if which in run}
        calls = {
            name: call
            for name, call in calls.items()
            if np.linalg.norm(np.asarray(call()) - expected) < allowed
        }
        assert calls.keys() >= set(INTERFACES), f"upsweep is wrong on {case}"
        best = {name: seconds(call) for name, call in calls.items()}
        fastest_peer = min(time for name, time in best.items() if name not in INTERFACES)
        for name in [name for name in best if name in INTERFACES or best[name] < 3 * fastest_peer] * 2:
            best[name] = min(best[name], seconds(calls[name]))
        table[which] = best
    return table


def main() -> None:
    print(f"{upsweep.simd_levels()[0]}, {upsweep.get_num_threads()} threads\n")
    print("| case | passes | fastest peer | its ms | NumPy | PyTorch |\n|---|---|---|--:|--:|--:|")
    rows = []
    for case in CASES:
        if any(pattern in str(case) for pattern in sys.argv[1:] or [""]):
            for which, times in measure(case).items():
                peer = min(times.keys() - set(INTERFACES), key=times.__getitem__)
                rows.append([times[peer] / times[name] for name in INTERFACES])
                ratios = " | ".join(f"{ratio:.1f}×" for ratio in rows[-1])
                print(f"| {case} | {which} | {peer} | {times[peer] * 1e3:.3g} | {ratios} |", flush=True)
    means = " | ".join(f"{statistics.geometric_mean(column):.1f}×" for column in zip(*rows, strict=True))
    print(f"| geometric mean | | | | {means} |")


if __name__ == "__main__":
    main()
