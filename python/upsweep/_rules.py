"""Derivative rules, in terms of the operations themselves, so that they hold to every order."""

from collections.abc import Callable, Sequence
from typing import Any

from ._native import Scan

Run = Callable[[Scan, Any, Any, Any], Any]


def tangent(run: Run, xp: Any, scan: Scan, point: Sequence[Any], direction: Sequence[Any]) -> Any:
    """The derivative of `run(scan, *point)` along `direction`, in the array namespace `xp`.

    Each is a first input, a second and `initial`. Wherever the point has one, so has the direction.
    """
    (x, _, initial), (dx, _, dinitial) = point, direction
    if scan.name == "cumsum":
        return run(scan, dx, None, dinitial)
    if scan.name in ("linear_scan", "matrix_scan"):
        return _of_recurrence(run, scan, point, direction)
    if scan.name == "matrix_powers":
        size = x.shape[-1]
        return run(scan, _dual(xp, x, dx, -1, -2), None, None)[..., :size, size:]
    return _of_product(run, xp, scan, x, initial, dx, dinitial)


def _of_recurrence(run: Run, scan: Scan, point: Sequence[Any], direction: Sequence[Any]) -> Any:
    """It is the same recurrence: `dh[i] = a[i] dh[i-1] + (da[i] h[i-1] + db[i])`."""
    (a, b, initial), (da, db, dinitial) = point, direction
    before = run(scan.exclusive(), a, b, initial)
    if scan.name == "linear_scan":
        return run(scan, a, da * before + db, dinitial)
    push = (da @ before[..., None])[..., 0] if scan.has_vectors else da @ before
    return run(scan.anchored(b.ndim), a, push + db, dinitial)


def _dual(xp: Any, x: Any, dx: Any, along: int, across: int) -> Any:
    """The dual number `x + ε dx` as the block matrix `[[x, dx], [0, x]]`, or its transpose."""
    return xp.concatenate([xp.concatenate(pair, along) for pair in ([x, dx], [xp.zeros_like(x), x])], across)


def _of_product(run: Run, xp: Any, scan: Scan, x: Any, initial: Any, dx: Any, dinitial: Any) -> Any:
    """It is a product of dual numbers: `[Y, dY] @ [[A, dA], [0, A]] = [Y @ A, Y @ dA + dY @ A]`."""
    numbers, ndim = scan.name == "cumprod", x.ndim
    if numbers:
        x, dx, initial, dinitial = (
            v[..., None, None] if getattr(v, "ndim", 0) else v for v in (x, dx, initial, dinitial)
        )
    size = x.shape[-1]
    if initial is None:
        initial = xp.eye(size, dtype=x.dtype, device=x.device)
    if dinitial is None:
        dinitial = xp.zeros_like(initial)
    along, across = (-2, -1) if scan.left else (-1, -2)
    shape = [1, 1][initial.ndim :] + list(initial.shape)
    shape[along] = size
    if initial.ndim < 2:
        shape[across] = size
    start = xp.concatenate(
        [v + xp.zeros(shape, dtype=x.dtype, device=x.device) for v in (initial, dinitial)], along
    )
    duals = run(scan.on_matrices(ndim), _dual(xp, x, dx, along, across), None, start)
    result = duals[..., size:, :] if scan.left else duals[..., size:]
    return result[..., 0, 0] if numbers else result
