"""The schedules on a framework's own operations, for an operator that is written in Python.

Each combines elements in the same brackets as its namesake in Rust, a whole round in one call.
"""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from . import _nest
from ._dispatch import has_tensors
from ._numpy import holds

if TYPE_CHECKING:
    from ._options import Schedule

Nest = TypeVar("Nest")
Leaves = list[Any]


def associative_scan(
    fn: Callable[[Nest, Nest], Nest],
    xs: Nest,
    axis: int = 0,
    *,
    reverse: bool = False,
    schedule: Schedule = "auto",
) -> Nest:
    """Every prefix of an associative operator of your own: `y[i] = fn(y[i-1], x[i])`.

    It runs on the arrays' own framework and device, which also differentiates it.

    Args:
        fn: `fn(earlier, later)`. It gets nests like `xs` of whole slices that keep the axis, and
            returns one of the same shapes. It must not write to them.
        xs: An array, or tuples, lists and dictionaries of arrays of one length along `axis`.
        axis: The axis to scan, in each array.
        reverse: Scan from the far end, which is then the earlier one.
        schedule: The order in which elements are combined. `"auto"` picks one of the others by shape.

    Examples:
        >>> upsweep.associative_scan(np.maximum, np.array([2, 1, 4, 3]))
        array([2, 2, 4, 4])
    """
    if not isinstance(schedule, str) or schedule not in SCHEDULES:
        raise ValueError(f"schedule is {schedule!r}, but must be {' or '.join(map(repr, SCHEDULES))}")
    if not isinstance(reverse, (bool, np.bool_)):
        raise TypeError(f"reverse is {reverse!r}, but must be True or False")
    if not callable(fn):
        raise TypeError(f"fn is {fn!r}, but must be a function of two arguments")
    leaves, build = _nest.flatten(xs)
    if holds(leaves, np.ma.MaskedArray):
        raise TypeError("xs holds a masked array, but must have no mask; use its filled() method")
    xp: Any = sys.modules["torch"] if has_tensors(leaves) else np
    if xp is np:
        leaves = list(map(np.asarray, leaves))
    else:
        leaves = [importlib.import_module("._tensors", __package__).stack("xs", leaf) for leaf in leaves]
    shapes = [tuple(leaf.shape) for leaf in leaves]
    fits = isinstance(axis, (int, np.integer)) and all(-len(shape) <= axis < len(shape) for shape in shapes)
    if not fits or len({shape[axis] for shape in shapes}) != 1:
        raise ValueError(f"xs has shapes {shapes}, but must have arrays of one length along axis {axis!r}")

    def combine(earlier: Leaves, later: Leaves) -> Leaves:
        found = _nest.leaves_like(xs, fn(build(iter(earlier)), build(iter(later))))
        expected = [tuple(leaf.shape) for leaf in later]
        if found is None or [tuple(np.shape(leaf)) for leaf in found] != expected:
            raise ValueError(f"fn must return a nest like xs, with the shapes {expected} that it was given")
        return found

    def oriented(leaves: Leaves) -> Leaves:
        return [xp.flip(leaf, (axis,)) for leaf in leaves] if reverse else leaves

    slices = _Slices(xp, int(axis), combine)
    scanned = oriented(leaves)
    scanned = SCHEDULES[schedule](slices, scanned) if slices.length(scanned) > 1 else slices.join(scanned)
    return build(iter(oriented(scanned)))  # type: ignore[no-any-return]


class _Slices:
    """Lists of arrays, cut and joined along one axis."""

    def __init__(self, xp: Any, axis: int, combine: Callable[[Leaves, Leaves], Leaves]) -> None:
        self.xp, self.axis, self.combine = xp, axis, combine

    def length(self, x: Leaves) -> int:
        return int(x[0].shape[self.axis])

    def cut(self, x: Leaves, start: int, stop: int | None, step: int = 1) -> Leaves:
        return [leaf[(slice(None),) * (self.axis % leaf.ndim) + (slice(start, stop, step),)] for leaf in x]

    def split(self, x: Leaves) -> list[Leaves]:
        """Each position. PyTorch differentiates a split in linear time, but not so many cuts."""
        sections = self.length(x) if self.xp is np else 1
        pieces = [self.xp.split(leaf, sections, self.axis) for leaf in x]
        return [list(position) for position in zip(*pieces, strict=True)]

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


def _sequential(slices: _Slices, x: Leaves) -> Leaves:
    prefixes = slices.split(x)
    for i in range(1, len(prefixes)):
        prefixes[i] = slices.combine(prefixes[i - 1], prefixes[i])
    return slices.join(*prefixes)


def _hillis_steele(slices: _Slices, x: Leaves) -> Leaves:
    distance = 1
    while distance < slices.length(x):
        combined = slices.combine(slices.cut(x, 0, -distance), slices.cut(x, distance, None))
        x = slices.join(slices.cut(x, 0, distance), combined)
        distance *= 2
    return x


def _blelloch(slices: _Slices, x: Leaves) -> Leaves:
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


def _auto(slices: _Slices, x: Leaves) -> Leaves:
    """A call of the operator costs about as much as combining ten thousand numbers."""
    size = sum(math.prod(leaf.shape) for leaf in x)
    if size >= 16_384 * slices.length(x):
        return _sequential(slices, x)
    return _hillis_steele(slices, x) if size <= 8192 else _blelloch(slices, x)


SCHEDULES = {"auto": _auto, "sequential": _sequential, "hillis_steele": _hillis_steele, "blelloch": _blelloch}
