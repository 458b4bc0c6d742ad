"""Both passes off the CPU. A call takes our CUDA kernels if it may, or else its framework's operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._native import Outline, Scan
from . import folds
from .axes import DIRECTION, Arrays, Axes, Point, named, outline_of, results_of
from .composed import Composed
from .lanes import Lanes
from .powers import ldexp

# Runs a pass on the kernels, and gives the arrays in the named slots. It gives none if they decline.
Launch = Callable[[Scan, Arrays, Sequence[str]], Sequence[Any]]

# With more multiplications in a step of a lane, a batched matmul should be faster than our kernel.
LARGEST_STEP = 64**3


def has_kernel(scan: Scan, outline: Outline, is_backward: bool) -> bool:
    size, state = outline.matrix
    is_small = state * size <= LARGEST_STEP
    has_pass = outline.has_kernels and not (is_backward and (scan.scaled or scan.name == "cumentropy"))
    return has_pass and scan.schedule in ("auto", "sequential") and is_small and all(outline.shape)


def forward(xp: Any, launch: Launch, scan: Scan, point: Point) -> Sequence[Any]:
    """The output, and the exponent or None."""
    found = launch(scan, named(point), results_of(scan))
    if not found:
        found = xp.owned(_composed_forward(xp, scan, point), point)
    return (*found, None)[:2]


def _composed_forward(xp: Any, scan: Scan, point: Point) -> Sequence[Any]:
    if not all(outline_of(scan, point).shape):
        forms = map(Axes(xp, scan, point).form, results_of(scan))
        return [xp.full(shape, 0, dtype, point[0]) for shape, dtype in forms]
    with xp.own_rules(point[0]):
        return (Composed if scan.is_linear else folds.Folded)(xp, scan, point).forward()


def backward(
    xp: Any, launch: Launch, scan: Scan, point: Point, grad: Any, output: Any, wanted: Sequence[bool]
) -> Sequence[Any]:
    """The gradient of each input that is `wanted`, in PyTorch's convention. Any other is None."""
    # A product's pass always finds the gradient of its factors.
    needed = [wanted[0] or point[1] is None, wanted[1], wanted[2]]
    slots = [slot for slot, x, n in zip(DIRECTION, point, needed, strict=False) if n and x is not None]
    if launched := launch(scan, named(point, grad=grad, output=output), slots):
        found = dict(zip(slots, launched, strict=True))
        return [found.get(slot) if w else None for slot, w in zip(DIRECTION, wanted, strict=True)]
    composed = _composed_backward(xp, launch, scan, point, grad, needed)
    return list(xp.owned([g if w else None for g, w in zip(composed, wanted, strict=True)], [*point, grad]))


def _composed_backward(
    xp: Any, launch: Launch, scan: Scan, point: Point, grad: Any, wanted: Sequence[bool]
) -> Sequence[Any]:
    outline = outline_of(scan, point)
    if not math.prod(grad.shape):
        return [None if x is None else xp.zeros_like(x) for x in point[:3]]
    if scan.scaled and outline.states_shape[outline.axis]:
        return _rescaled_backward(xp, launch, scan, point, grad, wanted)
    if not scan.is_linear:
        return folds.backward(xp, scan, point, grad)
    with xp.own_rules(grad):
        return Composed(xp, scan, point).backward(grad, wanted)


def _rescaled_backward(
    xp: Any, launch: Launch, scan: Scan, point: Point, grad: Any, wanted: Sequence[bool]
) -> Sequence[Any]:
    """Mantissas are the plain products of the factors, each times the power of two that its step took out."""
    (x, _, initial, offsets), lanes = point, Lanes(xp, scan, point)
    inclusive = scan.replace(name=scan.name.replace("chain_", "cum"), exclusive=False, last=False)
    after = forward(xp, launch, inclusive, point)[1]
    shown = after if inclusive == scan else forward(xp, launch, scan, point)[1]
    of_steps, of_results = lanes.shifts(after, shown)
    factors, grad = (ldexp(xp, xp.cast(v, lanes.working), e) for v, e in ((x, of_steps), (grad, of_results)))
    start = None if initial is None else xp.cast(initial, lanes.working)
    plain = scan.replace(name=scan.name.removeprefix("scaled_"))
    dx, _, dinitial = backward(xp, launch, plain, (factors, None, start, offsets), grad, None, wanted)
    return (
        xp.cast(ldexp(xp, dx, of_steps), x.dtype),
        None,
        None if dinitial is None else xp.cast(dinitial, initial.dtype),
    )
