"""Prints the README's table of answers that other libraries get wrong. All are in float32."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import upsweep

BIG, INF, NAN = 2.0**100, float("inf"), float("nan")


def gradient(loss: Callable[[Any], Any], x: Any) -> Any:
    return (torch.func.grad if isinstance(x, torch.Tensor) else jax.grad)(loss)(x)


def entropy(z: Any) -> Any:
    """As each framework's users write it."""
    logs = z.log_softmax(0) if isinstance(z, torch.Tensor) else jax.nn.log_softmax(z)
    return -(np.e**logs * logs).sum()


THEIRS = {
    "cumprod": lambda x: x.cumprod(0),
    "logcumsumexp": lambda x: x.logcumsumexp(0) if isinstance(x, torch.Tensor) else jax.lax.cumlogsumexp(x),
    "entropy": entropy,
}

# The question, its operation and input, whether it asks for ∂y[-1]/∂x[0] or else y[-1], and the true answer.
CASES = [
    ("the last of `cumprod([2¹⁰⁰] * 11 + [2⁻¹⁰⁰] * 11)`", "cumprod", [BIG] * 11 + [1 / BIG] * 11, False, 1),
    ("∂/∂x₀ of the second of `cumprod([2, 3, nan])`", "padded", [2, 3, NAN], True, 3),
    ("∂/∂x₀ of the last of `logcumsumexp([-inf, -inf, 0])`", "logcumsumexp", [-INF, -INF, 0], True, 0),
    ("the entropy of the logits `[0, 0, -inf]`", "entropy", [0, 0, -INF], False, np.log(2)),
    ("the entropy of the logits `[0, -20]`", "entropy", [0, -20], False, 21 * np.exp(-20)),
]


def answer(library: Any, op: str, x: Any, is_gradient: bool) -> float:
    def last(x: Any) -> Any:
        y = library("cumprod")(x)[:-1] if op == "padded" else library(op)(x)
        return y.reshape(-1)[-1]

    return float(gradient(last, x)[0] if is_gradient else last(x))


def main() -> None:
    print("| in `float32` | true, and upsweep | PyTorch | JAX |\n|---|--:|--:|--:|")
    for question, op, values, is_gradient, truth in CASES:
        arrays, cells = [torch.tensor(values, dtype=torch.float32), jnp.array(values, "float32")], []
        for x in arrays:
            np.testing.assert_allclose(answer(vars(upsweep).get, op, x, is_gradient), truth, rtol=1e-5)
            cells.append(f"{answer(THEIRS.get, op, x, is_gradient):.3g}")
        print(f"| {question} | {truth:.3g} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
