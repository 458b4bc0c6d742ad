"""Both passes of `X[i] = X[i-1] @ A[i] + B[i]`, composed of a framework's own operations on any device."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

from .algebras import Products
from .axes import sum_to
from .folds import Folded
from .schedules import Leaves


class Composed(Folded):
    """Its result is not empty."""

    algebra: Products

    def forward(self) -> tuple[Any, None]:
        if not self.steps:
            result = self._origins()
        elif self.b is None and not self.timed and self._schedule() == "blelloch":
            result = self._each_sequence(self._seeded(self._whole_product()))
        else:
            result = self._shown(self._origins(), self._after())
        return self.xp.cast(self._leave(result, self.state_rank, self.timed), self.dtype), None

    def backward(self, grad: Any, wanted: Sequence[bool]) -> list[Any]:
        xp, found = self.xp, [None, None, None]
        if self.steps:
            found = self._gradients(self._enter(grad, self.state_rank, self.timed), wanted)
        else:
            found = [xp.zeros_like(self.like), None, None if self.initial is None else grad]
        pairs = zip(found, self.point[:3], strict=True)
        return [None if g is None else xp.cast(sum_to(xp, g, x.shape), x.dtype) for g, x in pairs]

    def _gradients(self, grad: Any, wanted: Sequence[bool]) -> list[Any]:
        adjoints, live = self._adjoints(grad)
        found: list[Any] = [None, None, None]
        if self.a is not None and wanted[0]:
            before = self.xp.where(live, self._before(self._origins(), self._after()), 0)
            total = self._leave(self._outer_products(before, adjoints), self.factor_rank)
            found[0] = total[..., 0, :, :] if self.scan.name == "matrix_powers" else total
        if self.b is not None and wanted[self.scan.has_factors]:
            found[self.scan.has_factors] = self._leave(adjoints, self.state_rank)
        if self.initial is not None and wanted[2]:
            found[2] = self._leave(self._initial_gradient(grad, adjoints, live), self.state_rank, self.ragged)
        return found

    def _origins(self) -> Any:
        if self.initial is None and self.b is not None:
            return self._each_sequence(self.xp.full((), 0, self.working, self.like))
        return super()._origins()

    def _after(self) -> Any:
        """The state after each step."""
        xp, origins, restarts = self.xp, self._origins(), self.starts if self.ragged else None
        if self.b is None:
            factors = self._every_step(self.a)
            if self._is_native(factors, restarts):
                return self._seeded(xp.cumprod(factors, 0))
            return self._fold([origins])[0]
        # The first step of each sequence takes in its start, so that all of them begin from nothing.
        b = xp.broadcast_to(self.b, self.shape)
        if self.ragged:
            b = xp.where(self.starts, self._step(origins[self.sequence], self.a, b), b)
        elif self.a is not None or self.initial is not None:
            b = xp.concatenate([self._step(origins, _part(self.a, 0, 1), b[:1]), b[1:]])
        return self._solve(self.a, b, restarts)

    def _adjoints(self, grad: Any) -> tuple[Any, Any]:
        """The gradient of the state after each step, and whether any upstream gradient has reached it."""
        xp, grad = self.xp, self._upstream(grad)

        def back(x: Any, shift: int = 0) -> Any:
            return xp.flip(xp.roll(x, shift, 0) if shift else x, (0,))

        restarts = back(self.starts, -1)
        if self.a is None:
            return back(self._solve(None, back(grad), restarts if self.ragged else None)), None
        live = self._live(grad)
        return back(self._solve(back(self._dual(self.a), -1), back(grad), restarts | ~back(live, -1))), live

    def _dual(self, x: Any) -> Any:
        return self.xp.conj(x.mT if self.factor_rank else x)

    def _outer_products(self, states: Any, adjoints: Any) -> Any:
        """Those of a matrix that is broadcast are summed as they are taken."""
        if self.a is None or not self.factor_rank:
            return self.xp.conj(states) * adjoints
        outer = string.ascii_letters[3 : 3 + len(self.outer)]
        kept = "".join(letter for letter, n in zip(outer, self.a.shape, strict=False) if n != 1)
        rule = f"{outer}ab,{outer}ac->{kept}bc"
        return self.xp.einsum(rule, self.xp.conj(states), adjoints).reshape(self.a.shape)

    def _initial_gradient(self, grad: Any, adjoints: Any, live: Any) -> Any:
        xp, first = self.xp, self.xp.clip(self.first, None, self.steps - 1)
        found = adjoints[first]
        if self.a is not None:
            factors = self.a if len(self.a) == 1 else self.a[first]
            found = xp.where(live[first], self.algebra.multiply(found, self._dual(factors)), 0)
        found = found + grad[first] if self.scan.exclusive else found
        return xp.where(self._column(self.end > self.first), found, grad if self.scan.reduces else 0)

    def _schedule(self) -> str:
        """A tree multiplies whole factors, which does not pay for a thin state unless they are shared."""
        if self.scan.schedule != "auto":
            return self.scan.schedule
        is_thin = self.factor_rank and 64 * self.shape[-2] < self.shape[-1]
        return "sequential" if is_thin and self.a is not None and len(self.a) > 1 else "blelloch"

    def _is_native(self, x: Any, restarts: Any) -> bool:
        """Whether the framework's own scan serves. On one lane, PyTorch's rounding may vary by run."""
        is_plain = restarts is None and self.scan.schedule == "auto" and not self.factor_rank
        return is_plain and not self.xp.is_complex(x) and math.prod(x.shape) > len(x)

    def _seeded(self, product: Any) -> Any:
        return product if self.initial is None else self.algebra.multiply(self.initial, product)

    def _whole_product(self) -> Any:
        a: Any = self.a
        while len(a) > 1:
            pairs = self.algebra.multiply(a[:-1:2], a[1::2])
            a = self.xp.concatenate([pairs, a[-1:]]) if len(a) % 2 else pairs
        return a

    def _solve(self, a: Any, b: Any, restarts: Any) -> Any:
        """The states of a recurrence from nothing. A factor that all steps share is just squared."""
        xp, steps, schedule = self.xp, len(b), self._schedule()

        def cross(states: Any, *part: Any) -> Any:
            return self._step(states, _part(a, *part), b[slice(*part)], _part(restarts, *part))

        def paired(earlier: Any, later: Any) -> tuple[Any, Any]:
            factors = None if a is None else self.algebra.multiply(_part(a, *earlier), _part(a, *later))
            return factors, None if restarts is None else restarts[slice(*earlier)] | restarts[slice(*later)]

        if steps == 1:
            return b
        if a is None and self._is_native(b, restarts):
            return xp.cumsum(b, 0)
        if schedule == "sequential":
            return self._solve_in_turn(a, b, restarts)
        if schedule == "hillis_steele":
            for distance in (1 << power for power in range((steps - 1).bit_length())):
                b = xp.concatenate([b[:distance], cross(b[:-distance], distance, None)])
                factors, flags = paired((0, -distance), (distance, None))
                a = factors if a is None or len(a) == 1 else xp.concatenate([a[:distance], factors])
                restarts = None if flags is None else xp.concatenate([restarts[:distance], flags])
            return b
        factors, flags = paired((0, -1, 2), (1, None, 2))
        odd = self._solve(factors, cross(b[:-1:2], 1, None, 2), flags)
        return xp.interleave(b[:1], odd, cross(odd[: (steps - 1) // 2], 2, None, 2))

    def _solve_in_turn(self, a: Any, b: Any, restarts: Any) -> Any:
        given = {"b": b, "a": None if a is None else self._every_step(a), "restarts": restarts}
        given = {name: x for name, x in given.items() if x is not None}

        def advance(state: Leaves, items: Leaves) -> Leaves:
            return [self._step(state[0], **dict(zip(given, items, strict=True)))]

        return self.xp.loop(lambda items: items[:1], advance, list(given.values()), 0)[0]

    def _step(self, state: Any, a: Any = None, b: Any = 0, restarts: Any = None) -> Any:
        after = (state if a is None else self.algebra.multiply(state, a)) + b
        return after if restarts is None else self.xp.where(restarts, b, after)


def _part(a: Any, *part: Any) -> Any:
    """Some steps of an array, if it has steps of its own."""
    return a if a is None or len(a) == 1 else a[slice(*part)]
