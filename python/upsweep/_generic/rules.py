"""Derivative rules, in terms of the operations themselves, so that they hold to every order.

A direction is a change of the first input, the second and `initial`. None stands for zero.
"""

from collections.abc import Sequence
from typing import Any

from .._native import Scan
from . import folds
from .axes import Axes, Point, Run


def keeps_output(scan: Scan) -> bool:
    """Whether the output saves the backward kernel some work on the gradient of the first input."""
    return scan.has_factors and (scan.is_linear or scan.scaled) and not scan.reduces


def tangent(xp: Any, run: Run, scan: Scan, point: Point, direction: Sequence[Any]) -> Any:
    """The derivative of the output along `direction`. The backward kernel is its transpose."""
    axes = Axes(xp, scan, point)
    with xp.own_rules(point[0]):
        point = _widened(axes, point)
        direction = _filled(axes, point, direction)
        if not scan.is_linear:
            rule = _of_fold
        elif scan.name == "cumsum":
            rule = _of_sum
        else:
            rule = _of_product if axes.factor_rank and point[1] is None else _of_recurrence
        return xp.cast(rule(axes, run, point, direction), axes.dtype)


def curvature(xp: Any, run: Run, scan: Scan, point: Point, grad: Any, direction: Sequence[Any]) -> list[Any]:
    """The derivative of the gradients along `direction`, for a fixed `grad`. It is its own transpose."""
    *inputs, offsets = point
    if scan.name == "cumsum":
        return [v if v is None else xp.zeros_like(v) for v in inputs]

    def slope(*moved: Any) -> list[Any]:
        return [tangent(xp, run, scan, (*moved, offsets), direction)]

    def gradients(*moved: Any) -> list[Any]:
        return [g for g in folds.backward(xp, scan, (*moved, offsets), grad, is_final=False) if g is not None]

    pairs = zip(inputs, direction, strict=True)
    along = [xp.zeros_like(v) if d is None else d for v, d in pairs if v is not None and not scan.is_linear]
    with xp.own_rules(grad):
        return list(xp.vjp(slope, inputs, [grad]) if scan.is_linear else xp.vjp(gradients, inputs, along))


def _widened(axes: Axes, point: Point) -> Point:
    return [*(v if v is None else axes.xp.cast(v, axes.working) for v in point[:3]), point[3]]


def _filled(axes: Axes, point: Point, direction: Sequence[Any]) -> Sequence[Any]:
    xp, pairs = axes.xp, zip(point[:3], direction, strict=True)
    return [v if v is None else xp.zeros_like(v) if d is None else xp.cast(d, v.dtype) for v, d in pairs]


def _of_sum(axes: Axes, run: Run, point: Point, direction: Sequence[Any]) -> Any:
    return run(axes.scan, (*direction, point[3]))[0]


def _of_recurrence(axes: Axes, run: Run, point: Point, direction: Sequence[Any]) -> Any:
    """It is the same recurrence: `dh[i] = a[i] dh[i-1] + (da[i] h[i-1] + db[i])`. A product has no `b`."""
    scan, (da, db, dinitial) = axes.scan.replace(axis=axes.axis), direction
    before = run(scan.replace(exclusive=True, last=False), point)[0]
    if axes.state_rank:
        push = (
            da @ before
            if axes.state_rank == 2
            else (before[..., None, :] @ axes.xp.swapaxes(da, -1, -2))[..., 0, :]
        )
    else:
        push, scan = da * before, scan.replace(name="linear_scan")
    return run(scan, (point[0], push if db is None else push + db, dinitial, point[3]))[0]


def _of_product(axes: Axes, run: Run, point: Point, direction: Sequence[Any]) -> Any:
    """It is a product of dual numbers: `[Y, dY] @ [[A, dA], [0, A]] = [Y @ A, Y @ dA + dY @ A]`."""
    xp, scan, (a, _, initial, offsets), (da, _, dinitial) = axes.xp, axes.scan, point, direction
    along, across = (-2, -1) if scan.left else (-1, -2)
    duals = xp.concatenate([xp.concatenate(pair, along) for pair in ([a, da], [xp.zeros_like(a), a])], across)
    if initial is None:
        initial = xp.identity(a)
        dinitial = xp.zeros_like(initial)
    shape = (*initial.shape[:-2], *axes.state)
    start = xp.concatenate([xp.broadcast_to(v, shape) for v in (initial, dinitial)], along)
    products, size = run(scan, (duals, None, start, offsets))[0], a.shape[-1]
    return products[..., size:, :] if scan.left else products[..., size:]


def _of_fold(axes: Axes, run: Run, point: Point, direction: Sequence[Any]) -> Any:
    """The other operations have no such rule, so the framework differentiates their algebra."""

    def output(*inputs: Any) -> Any:
        return folds.Folded(axes.xp, axes.scan, (*inputs, point[3]), axes.dtype).forward()[0]

    return axes.xp.jvp(output, point[:3], direction)
