"""Which axis of each array of a call is which, and the shapes of its results. Lengths may be symbolic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._native import Outline, Scan

# The arrays that a pass may have. `x` is the first input, and `b` the second of a recurrence.
# `grad` is any array like the output, and `dx` any like `x`: a gradient or a tangent.
INPUTS = ("x", "b", "initial")
POINT = (*INPUTS, "offsets")
DIRECTION = ("dx", "db", "dinitial")
SLOTS = (*POINT, "grad", "output", "exponent", *DIRECTION)

# The arrays in the slots `POINT`, or None.
Point = Sequence[Any]
Arrays = Mapping[str, Any]
# The forward pass as its framework differentiates it. It gives the output, and the exponent or None.
Run = Callable[[Scan, Point], Sequence[Any]]


class Form(NamedTuple):
    shape: tuple[Any, ...]
    dtype: Any


def named(point: Point, **others: Any) -> dict[str, Any]:
    """The arrays that are there, by their slots."""
    return {slot: v for slot, v in (*zip(POINT, point, strict=True), *others.items()) if v is not None}


def point_of(arrays: Arrays) -> Point:
    """The inverse of `named`."""
    return [arrays.get(slot) for slot in POINT]


def results_of(scan: Scan) -> tuple[str, ...]:
    """The slots that its forward pass fills."""
    return ("output", "exponent") if scan.scaled else ("output",)


def is_known(point: Point) -> bool:
    """Whether no length is symbolic."""
    return all(type(n) is int for v in point if v is not None for n in v.shape)


def outline_of(scan: Scan, point: Point, known_offsets: Any = None) -> Outline:
    """Checks a call. If a length is symbolic, only its ranks and types: the kernels check the rest."""
    *inputs, offsets = point
    known = is_known(point)

    def layout(v: Any) -> Any:
        rank = len(v.shape)
        return str(v.dtype).removeprefix("torch."), v.shape if known else [1] * rank, [0] * rank

    sequences = None if offsets is None else offsets.shape[0] - 1 if known else 1
    layouts = [None if v is None else layout(v) for v in inputs]
    return Outline(scan, layouts, known_offsets if known and known_offsets is not None else sequences)


class Axes:
    """The *outer* axes are time and the batch axes, as the inputs broadcast. A state's own come last."""

    def __init__(self, xp: Any, scan: Scan, point: Point) -> None:
        self.xp, self.scan, self.point = xp, scan, point
        self.factor_rank, self.state_rank, self.result_rank = scan.ranks
        # Whether each factor multiplies from the left.
        self.transposes = scan.left or scan.name == "matrix_scan"
        outline, (x, b, initial, offsets) = outline_of(scan, point), point
        self.time, self.ragged = outline.axis, offsets is not None
        self.count = offsets.shape[0] - 1 if self.ragged else 1

        lead = x if b is None else b
        cut = len(lead.shape) - self.state_rank
        self.outer, self.state = list(lead.shape[:cut]), list(lead.shape[cut:])
        if b is not None:
            gates = tuple(x.shape[: len(x.shape) - self.factor_rank])
            self.outer = list(xp.broadcast_shapes(gates, tuple(self.outer)))
        elif self.factor_rank and initial is not None and len(initial.shape) >= 2:
            self.state[scan.left] = initial.shape[scan.left - 2]
        if scan.name == "matrix_powers":
            self.outer.append(outline.states_shape[self.time])
        self.steps = self.outer[self.time]
        # Counted from the end, it holds however many axes are put in front.
        self.axis = self.time - len(self.outer) - self.state_rank

        # Beside half precision, a number without axes is wider than the result.
        self.dtype = x.dtype if len(x.shape) else lead.dtype
        self.working = xp.working(self.dtype)
        if scan.name == "log_growth":
            self.dtype = xp.real_type(self.dtype)

    def frame(self, slot: str) -> tuple[list[int], int]:
        """The outer axes that the array in `slot` may have, and how many axes of its own follow them."""
        slot, everything = slot.removeprefix("d"), list(range(len(self.outer)))
        lanes = [axis for axis in everything if axis != self.time]
        ends = everything if self.ragged else lanes
        if slot == "offsets":
            return [], 1
        if slot == "initial":
            return ends, self.state_rank
        if slot == "x" and self.scan.has_factors:
            return lanes if self.scan.name == "matrix_powers" else everything, self.factor_rank
        if slot in INPUTS:
            return everything, self.state_rank
        return ends if self.scan.reduces else everything, 0 if slot == "exponent" else self.result_rank

    def form(self, slot: str) -> Form:
        """That of a result."""
        if slot in DIRECTION:
            like = self.point[DIRECTION.index(slot)]
            return Form(tuple(like.shape), like.dtype)
        outer, rank = self.frame(slot)
        lengths = [
            self.count if axis == self.time and self.scan.reduces else self.outer[axis] for axis in outer
        ]
        return Form((*lengths, *self.state[:rank]), self.xp.integer() if slot == "exponent" else self.dtype)

    def batch_axes(self, slot: str, shape: Sequence[Any]) -> list[int | None]:
        """The batch axis that each axis of an array spans, or None. One that is broadcast spans none."""
        outer, rank = self.frame(slot)
        every: list[int | None] = [*outer, *[None] * rank]
        pairs = zip(every[len(every) - len(shape) :], shape, strict=True)
        return [
            None if axis in (None, self.time) or n != self.outer[axis or 0] else axis for axis, n in pairs
        ]

    def padded(self, slot: str, shape: Sequence[Any]) -> tuple[Any, ...]:
        """`shape` with every axis that the slot may have."""
        outer, rank = self.frame(slot)
        if slot.endswith("initial") and self.point[1] is None and len(shape) < rank:
            shape = self.state  # or it would pass for a matrix of one row
        return (*[1] * (len(outer) + rank - len(shape)), *shape)


def sum_to(xp: Any, x: Any, shape: Sequence[Any]) -> Any:
    """Undoes the broadcast of an array of `shape`, in a gradient."""
    padded = (*[1] * (x.ndim - len(shape)), *shape)
    summed = tuple(axis for axis, n in enumerate(padded) if n != x.shape[axis])
    return (xp.sum(x, summed) if summed else x).reshape(tuple(shape))
