"""Scans in an algebra of `algebras`, composed of a framework's own operations on any device.

The framework differentiates them, to any order.
"""

from __future__ import annotations

import math
from typing import Any

from .._native import Scan
from . import algebras
from .axes import Point
from .lanes import Lanes
from .schedules import SCHEDULES, Leaves, Slices

# A tree may hold so many terms of its products at once. Past that, steps are taken in turn.
MOST_TERMS = 1 << 27


class Folded(Lanes):
    def __init__(self, xp: Any, scan: Scan, point: Point, rounded_to: Any = None) -> None:
        """Mantissas are scaled to suit the type that they will be `rounded_to`, if it is not the inputs'."""
        super().__init__(xp, scan, point)
        self.algebra = algebras.of(xp, scan, self.dtype if rounded_to is None else rounded_to)

    def forward(self) -> tuple[Any, Any]:
        """The output, and the exponent or None."""
        xp, algebra = self.xp, self.algebra
        shown = origins = algebra.start(self._origins())
        if self.steps and math.prod(self.shape):
            shown = list(map(self._shown, origins, self._fold(origins)))
        elif not self.scan.reduces:
            shown = algebra.start(xp.full(self.shape, 0, self.working, self.like))
        rank, (result, *exponent) = self.result_rank, algebra.show(shown)
        if self.factor_rank:
            result, exponent = result if rank else result[..., 0, 0], [e[..., 0, 0] for e in exponent]
        result = xp.cast(self._leave(result, rank, self.timed), self.dtype)
        return result, self._leave(exponent[0], 0, self.timed) if exponent else None

    def drop_unused(self, grad: Any, is_final: bool) -> None:
        """Replaces the steps that `grad` never reaches, so that whatever they hold adds nothing.

        Unless it `is_final` it may be zero only here, so then just what is not finite is replaced.
        """
        xp, rank = self.xp, self.result_rank
        grad = self._enter(xp.detach(grad), rank, self.timed)
        live = self._live(self._upstream(grad[..., None, None] if self.factor_rank and not rank else grad))
        has_masks = not self.scan.has_factors or self.scan.semiring != "real"

        def kept(x: Any) -> Any:
            if is_final:
                return live
            return live | xp.isfinite(x) | (x == -math.inf) if has_masks else live | xp.isfinite(x)

        if self.a is not None:
            self.a = xp.where(kept(self.a), self.a, xp.identity(self.a) if self.factor_rank else 1)
        if self.b is not None:
            self.b = xp.where(kept(self.b), self.b, 1)

    def _origins(self) -> Any:
        """The state before each sequence."""
        if self.initial is not None:
            return self.initial
        like = self.xp.full(self.shape[len(self.outer) :], 0, self.working, self.like)
        return self._each_sequence(self.algebra.origin(like))

    def _schedule(self) -> str:
        if self.scan.schedule != "auto":
            return self.scan.schedule
        entries = self.steps * math.prod(self.shape[1:-2]) * self.shape[-1] ** 2 if self.factor_rank else 0
        terms = entries * (self.shape[-1] if self.scan.semiring != "real" else 1)
        return "sequential" if terms > max(MOST_TERMS, 4 * entries) else "blelloch"

    def _fold(self, origins: Leaves) -> Leaves:
        """The state after each step."""
        algebra, schedule = self.algebra, self._schedule()
        steps = [self._every_step(x) for x in algebra.steps(self.a, self.b, self.starts)]
        origins = [self._of_each_step(x) for x in origins]
        if schedule == "sequential" or not algebra.associative:
            return self._loop(origins, steps)

        def combine(earlier: Leaves, later: Leaves) -> Leaves:
            both = algebra.combine(earlier[:-1], later[:-1])
            return [*self._where(later[-1], later[:-1], both), earlier[-1] | later[-1]]

        slices = Slices(self.xp, 0, combine if self.ragged else algebra.combine)
        prefixes = SCHEDULES[schedule](slices, [*steps, self.starts] if self.ragged else steps)[: len(steps)]
        return prefixes if self._starts_bare() else algebra.combine(origins, prefixes)

    def _starts_bare(self) -> bool:
        """Whether a sequence's first state is its first step, which no zero of an identity may spoil."""
        return self.initial is None and self.algebra.has_identity

    def _loop(self, origins: Leaves, steps: Leaves) -> Leaves:
        count, combine = len(steps), self.algebra.combine

        def first(items: Leaves) -> Leaves:
            step, origin = items[:count], items[count:-1]
            return step if self._starts_bare() else combine(origin, step)

        def advance(state: Leaves, items: Leaves) -> Leaves:
            step, origin, starts = items[:count], items[count:-1], items[-1]
            if not self.ragged:
                return combine(state, step)
            if self._starts_bare():
                return self._where(starts, step, combine(state, step))
            return combine(self._where(starts, origin, state), step)

        return self.xp.loop(first, advance, [*steps, *origins, self.starts], 0)  # type: ignore[no-any-return]


def backward(xp: Any, scan: Scan, point: Point, grad: Any, is_final: bool = True) -> list[Any]:
    """The gradient of each input. Unless it `is_final`, it will be differentiated in its turn."""

    def output(*inputs: Any) -> list[Any]:
        folded = Folded(xp, scan, (*inputs, point[3]))
        if math.prod(grad.shape) and folded.steps:
            folded.drop_unused(grad, is_final)
        return [folded.forward()[0]]

    with xp.own_rules(grad):
        return xp.vjp(output, point[:3], [grad])  # type: ignore[no-any-return]
