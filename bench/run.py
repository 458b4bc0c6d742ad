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
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import peers
import torch
import upsweep
from cases import CASES, Case
from timing import seconds

jax.config.update("jax_enable_x64", True)
Passes = dict[str, Callable[[], Any]]
INTERFACES = {"upsweep NumPy": "numpy", "upsweep PyTorch": "torch", "upsweep JAX": "jax"}


def as_tensor(array: Any) -> torch.Tensor:
    is_bfloat16 = array.dtype == jax.numpy.bfloat16
    return (
        torch.from_numpy(array.view("int16")).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)
    )


def passes(framework: str, fn: Callable[..., Any], inputs: list[Any], grad: Any) -> Passes:
    """`forward` returns the output, and `both` goes on to find every gradient and return the first."""
    if framework == "numpy":
        return {"forward": lambda: fn(*inputs)}
    if framework == "torch":
        *plain, upstream = map(as_tensor, [*inputs, grad])
        leaves = [x.detach().requires_grad_() for x in plain]
        return {
            "forward": lambda: fn(*plain),
            "both": lambda: torch.autograd.grad(fn(*leaves), leaves, upstream, allow_unused=True)[0],
        }

    @jax.jit
    def both(grad: Any, *inputs: Any) -> tuple[Any, Any]:
        y, pull_back = jax.vjp(fn, *inputs)
        return y, [gradient.conj() for gradient in pull_back(grad.conj())]  # PyTorch's convention

    forward, inputs, grad = jax.jit(fn), jax.device_put(inputs), jax.device_put(grad)
    return {
        "forward": lambda: jax.block_until_ready(forward(*inputs)),
        "both": lambda: jax.block_until_ready(both(grad, *inputs))[1][0],
    }


def our_passes(
    case: Case, inputs: list[Any], rng: np.random.Generator, **options: Any
) -> tuple[Any, dict[str, Passes]]:
    """An upstream gradient, and the passes through each interface."""
    ours = functools.partial(getattr(upsweep, case.op), axis=case.axis, **options)
    grad = np.asarray(rng.standard_normal(ours(*inputs).shape), case.dtype)

    def through_numpy() -> Any:
        found = getattr(upsweep.backward, case.op)(grad, *inputs, output=ours(*inputs), **ours.keywords)
        return found[0] if len(inputs) > 1 else found

    runs = {name: passes(framework, ours, inputs, grad) for name, framework in INTERFACES.items()}
    runs["upsweep NumPy"]["both"] = through_numpy
    return grad, runs


def measure(case: Case) -> dict[str, dict[str, float]]:
    """For each pass and contestant, the best of three bursts."""
    rng = np.random.default_rng(0)
    inputs = case.inputs(rng)
    grad, runs = our_passes(case, inputs, rng)
    field = peers.for_case(case.op, case.shape, case.axis)
    wide = np.result_type(grad, np.float64)
    truth = passes(*next(iter(field.values())), [x.astype(wide) for x in inputs], grad.astype(wide))
    runs |= {name: passes(framework, fn, inputs, grad) for name, (framework, fn) in field.items()}

    table = {}
    for which, reference in truth.items():
        expected = np.asarray(reference())
        allowed = (2e-3 if grad.real.dtype == np.float32 else 1e-9) * np.linalg.norm(expected)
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
    print("| case | passes | fastest peer | its ms | NumPy | PyTorch | JAX |\n|---|---|---|--:|--:|--:|--:|")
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
