"""Derivative rules, in terms of the operations themselves, so that they hold to every order."""

from collections.abc import Callable
from typing import Any

from ._native import Scan


def tangent(
    run: Callable[..., Any], xp: Any, scan: Scan, x: Any, initial: Any, dx: Any, dinitial: Any
) -> Any:
    """The derivative of `run(scan, x, initial)` along `(dx, dinitial)`, in the array namespace `xp`.

    It is a product of dual numbers, written as block matrices:
    `[Y, dY] @ [[A, dA], [0, A]] = [Y @ A, Y @ dA + dY @ A]`. On the left side, transposed.
    """
    numbers, ndim = scan.operation == "cumprod", x.ndim
    if numbers:
        x, dx, initial, dinitial = (
            v if v is None else v[..., None, None] for v in (x, dx, initial, dinitial)
        )
    size = x.shape[-1]
    if initial is None:
        initial = xp.eye(size, dtype=x.dtype)
    if dinitial is None:
        dinitial = xp.zeros_like(initial)
    along, across = (-2, -1) if scan.left else (-1, -2)
    shape = [1, 1][initial.ndim :] + list(initial.shape)
    shape[along] = size
    if initial.ndim < 2:
        shape[across] = size
    start = xp.concatenate([xp.broadcast_to(v, shape) for v in (initial, dinitial)], along)
    blocks = [xp.concatenate(pair, along) for pair in ([x, dx], [xp.zeros_like(x), x])]
    duals = run(scan.on_matrices(ndim), xp.concatenate(blocks, across), start)
    result = duals[..., size:, :] if scan.left else duals[..., size:]
    return result[..., 0, 0] if numbers else result
