"""The schedules on a framework's own operations.

Each combines elements in the same brackets as its namesake in Rust, a whole round in one call.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

Leaves = list[Any]


class Slices:
    """Lists of arrays, cut and joined along one axis."""

    def __init__(self, xp: Any, axis: int, combine: Callable[[Leaves, Leaves], Leaves]) -> None:
        self.xp, self.axis, self.combine = xp, axis, combine

    def length(self, x: Leaves) -> int:
        return int(x[0].shape[self.axis])

    def cut(self, x: Leaves, start: int, stop: int | None, step: int = 1) -> Leaves:
        return [leaf[(slice(None),) * (self.axis % leaf.ndim) + (slice(start, stop, step),)] for leaf in x]

    def join(self, *parts: Leaves) -> Leaves:
        return [self.xp.concatenate(leaves, self.axis) for leaves in zip(*parts, strict=True)]

    def weave(self, even: Leaves, odd: Leaves) -> Leaves:
        """`even[0], odd[0], even[1], …`, for two of one length."""
        woven = []
        for pair in zip(even, odd, strict=True):
            shape, axis = list(pair[0].shape), self.axis % pair[0].ndim
            shape[axis] *= 2
            woven.append(self.xp.stack(pair, axis + 1).reshape(shape))
        return woven


def unrolled(
    first: Callable[[Leaves], Leaves], advance: Callable[[Leaves, Leaves], Leaves], pieces: Iterable[Any]
) -> list[Any]:
    """A loop in Python. `pieces` has the steps of each array, and the result the states of each."""
    states: list[Leaves] = []
    for items in zip(*pieces, strict=True):
        states.append(advance(states[-1], list(items)) if states else first(list(items)))
    return list(zip(*states, strict=True))


def _sequential(slices: Slices, x: Leaves) -> Leaves:
    return slices.xp.loop(lambda first: first, slices.combine, x, slices.axis)  # type: ignore[no-any-return]


def _hillis_steele(slices: Slices, x: Leaves) -> Leaves:
    distance = 1
    while distance < slices.length(x):
        combined = slices.combine(slices.cut(x, 0, -distance), slices.cut(x, distance, None))
        x = slices.join(slices.cut(x, 0, distance), combined)
        distance *= 2
    return x


def _blelloch(slices: Slices, x: Leaves) -> Leaves:
    """The way into the recursion is the up-sweep, and the way out is the down-sweep."""
    length = slices.length(x)
    if length == 1:
        return x
    odd = _blelloch(slices, slices.combine(slices.cut(x, 0, -1, 2), slices.cut(x, 1, None, 2)))
    if length == 2:
        return slices.join(slices.cut(x, 0, 1), odd)
    before = slices.cut(odd, 0, (length - 1) // 2)
    middle = slices.weave(before, slices.combine(before, slices.cut(x, 2, None, 2)))
    return slices.join(slices.cut(x, 0, 1), middle, slices.cut(odd, (length - 1) // 2, None))


def _auto(slices: Slices, x: Leaves) -> Leaves:
    """A call of the operator costs about as much as combining ten thousand numbers."""
    size = sum(math.prod(leaf.shape) for leaf in x)
    if size >= 16_384 * slices.length(x):
        return _sequential(slices, x)
    return _hillis_steele(slices, x) if size <= 8192 else _blelloch(slices, x)


SCHEDULES = {"auto": _auto, "sequential": _sequential, "hillis_steele": _hillis_steele, "blelloch": _blelloch}
