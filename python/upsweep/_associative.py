"""The scan of an operator that is written in Python."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from . import _nest
from ._dispatch import is_compiling, namespace
from ._generic.schedules import SCHEDULES, Leaves, Slices
from ._numpy import holds

if TYPE_CHECKING:
    from ._options import Schedule

Nest = TypeVar("Nest")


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
            With JAX it may be any pytree.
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
    if not is_compiling() and (tree := _pytree(xs, leaves)):

        def on_leaves(*both: Any) -> Any:
            return tuple(tree.flatten_up_to(fn(*map(tree.unflatten, both))))

        flat = tuple(tree.flatten_up_to(xs))
        return tree.unflatten(associative_scan(on_leaves, flat, axis, reverse=reverse, schedule=schedule))  # type: ignore[no-any-return]
    xp = namespace(leaves)
    if not is_compiling():
        if holds(leaves, np.ma.MaskedArray):
            raise TypeError("xs holds a masked array, but must have no mask; use its filled() method")
        leaves = list(map(xp.asarray, leaves))
    shapes = [tuple(leaf.shape) for leaf in leaves]
    fits = isinstance(axis, (int, np.integer)) and all(-len(shape) <= axis < len(shape) for shape in shapes)
    if not fits or len({shape[axis] for shape in shapes}) != 1:
        raise ValueError(f"xs has shapes {shapes}, but must have arrays of one length along axis {axis!r}")

    def combine(earlier: Leaves, later: Leaves) -> Leaves:
        found = _nest.leaves_like(xs, fn(build(iter(earlier)), build(iter(later))))
        expected = [tuple(leaf.shape) for leaf in later]
        if found is None or [tuple(getattr(leaf, "shape", ())) for leaf in found] != expected:
            raise ValueError(f"fn must return a nest like xs, with the shapes {expected} that it was given")
        return found

    def oriented(leaves: Leaves) -> Leaves:
        return [xp.flip(leaf, (axis,)) for leaf in leaves] if reverse else leaves

    slices = Slices(xp, int(axis), combine)
    scanned = oriented(leaves)
    scanned = SCHEDULES[schedule](slices, scanned) if slices.length(scanned) > 1 else slices.join(scanned)
    return build(iter(oriented(scanned)))  # type: ignore[no-any-return]


def _pytree(xs: Any, leaves: Leaves) -> Any:
    """The structure of `xs`, if what we take for a leaf is a node that JAX knows, with its arrays inside."""
    if jax := sys.modules.get("jax"):
        hidden = jax.tree.leaves([leaf for leaf in leaves if not isinstance(leaf, (list, jax.Array))])
        return jax.tree.structure(xs) if any(isinstance(leaf, jax.Array) for leaf in hidden) else None
    return None
