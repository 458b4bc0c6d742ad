"""Both passes of `X[i] = X[i-1] @ A[i] + B[i]`, composed of PyTorch's own operations on any device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._lanes import Lanes
from ._schedules import SCHEDULES, Leaves, Slices


class Composed(Lanes):
    """Its result is not empty."""

    def forward(self) -> Tensor:
        if not self.steps:
            result = self._origins()
        elif self.reduces and not self.ragged and self._schedule() == "blelloch":
            result = self._seeded(self.initial, self._whole_product()).expand(1, *self.shape[1:])
        else:
            result = self._shown(self._origins(), self._after())
        result = self._leave(result, self.state_rank, self.ragged or not self.reduces)
        return result.to(self.dtype, copy=True, memory_format=torch.contiguous_format)

    def backward(self, grad: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        if not self.steps:
            x, _, initial = self.point
            of_initial = (
                None if initial is None else grad.sum_to_size(initial.shape).to(initial.dtype, copy=True)
            )
            return [x.new_zeros(x.shape), None, of_initial]
        grad = self._enter(grad, self.state_rank, self.ragged or not self.reduces)
        adjoints, live = self._adjoints(grad)
        found: list[Tensor | None] = [None, None, None]
        if self.a is not None and wanted[0]:
            before = torch.where(live, self._before(self._origins(), self._after()), 0)
            total = self._leave(self._outer_products(before, adjoints), self.factor_rank)
            found[0] = total.squeeze(-3) if self.scan.name == "matrix_powers" else total
        if self.b is not None and wanted[self.scan.has_factors]:
            found[self.scan.has_factors] = self._leave(adjoints, self.state_rank)
        if self.initial is not None and wanted[2]:
            found[2] = self._leave(self._initial_gradient(grad, adjoints, live), self.state_rank, self.ragged)
        pairs = zip(found, self.point, strict=True)
        return [None if g is None else g.sum_to_size(x.shape).to(x.dtype).contiguous() for g, x in pairs]

    def _multiply(self, x: Tensor, y: Tensor) -> Tensor:
        """Unlike `matmul`, this does not copy a factor that is broadcast."""
        return torch.einsum("...ij,...jk->...ik", x, y) if self.factor_rank else x * y

    def _origins(self) -> Tensor:
        """The state before each sequence."""
        if self.initial is not None:
            return self.initial
        like: Any = self.b if self.a is None else self.a
        neutral = like.new_full((), self.b is None)
        if self.factor_rank and self.b is None:
            neutral = torch.eye(like.shape[-1], dtype=like.dtype, device=self.device)
        return neutral.expand(self.count, *self.shape[1:])  # type: ignore[no-any-return]

    def _after(self) -> Tensor:
        """The state after each step."""
        restarts = self.starts if self.ragged else None
        if self.b is None:
            return self._products(restarts)
        # The first step of each sequence takes in its start, so that all of them begin from nothing.
        b, origins = self.b.expand(self.shape), self._origins()
        if self.ragged:
            b = torch.where(self.starts, self._step(origins[self.sequence], self.a, b), b)
        elif self.a is not None or self.initial is not None:
            b = torch.cat([self._step(origins, _part(self.a, 0, 1), b[:1]), b[1:]])
        return self._solve(self.a, b, restarts)

    def _adjoints(self, grad: Tensor) -> tuple[Tensor, Any]:
        """The gradient of the state after each step, and whether any upstream gradient has reached it."""
        grad, restarts = self._upstream(grad), self.starts.roll(-1, 0).flip(0)
        if self.a is None:
            return self._solve(None, grad.flip(0), restarts if self.ragged else None).flip(0), None
        live, a = self._live(grad), self._dual(self.a).roll(-1, 0).flip(0)
        return self._solve(a, grad.flip(0), restarts | ~live.flip(0).roll(1, 0)).flip(0), live

    def _dual(self, x: Tensor) -> Tensor:
        return x.mH if self.factor_rank else x.conj()

    def _outer_products(self, states: Tensor, adjoints: Tensor) -> Tensor:
        """Those of a matrix that is broadcast are summed as they are taken."""
        if self.a is None or not self.factor_rank:
            return states.conj() * adjoints
        outer, (row, i, j) = list(range(self.outer)), range(self.outer, self.outer + 3)
        kept = [axis for axis in outer if self.a.shape[axis] != 1]
        total = torch.einsum(states.conj(), [*outer, row, i], adjoints, [*outer, row, j], [*kept, i, j])
        return total.reshape(self.a.shape)

    def _initial_gradient(self, grad: Tensor, adjoints: Tensor, live: Tensor) -> Tensor:
        first = self.first.clamp(max=self.steps - 1)
        found = adjoints[first]
        if self.a is not None:
            factors = self.a if len(self.a) == 1 else self.a[first]
            found = torch.where(live[first], self._multiply(found, self._dual(factors)), 0)
        found = found + grad[first] if self.outline.exclusive else found
        return torch.where(self._column(self.end > self.first), found, grad if self.reduces else 0)

    def _schedule(self) -> str:
        """A tree multiplies whole factors, which does not pay for a thin state unless they are shared."""
        if self.outline.schedule != "auto":
            return self.outline.schedule
        is_thin = self.factor_rank and 64 * self.shape[-2] < self.shape[-1]
        return "sequential" if is_thin and self.a is not None and len(self.a) > 1 else "blelloch"

    def _is_native(self, x: Tensor, restarts: Tensor | None) -> bool:
        """Whether PyTorch's own scan serves. On one lane, that may round differently from run to run."""
        is_plain = restarts is None and self.outline.schedule == "auto" and not self.factor_rank
        return is_plain and x.is_floating_point() and x.numel() > len(x)

    def _seeded(self, start: Tensor | None, product: Tensor) -> Tensor:
        return product if start is None else self._multiply(start, product)

    def _whole_product(self) -> Tensor:
        a: Any = self.a
        while len(a) > 1:
            pairs = self._multiply(a[:-1:2], a[1::2])
            a = torch.cat([pairs, a[-1:]]) if len(a) % 2 else pairs
        return a  # type: ignore[no-any-return]

    def _products(self, restarts: Tensor | None) -> Tensor:
        a = self._every_step(self.a)  # type: ignore[arg-type]
        start = None if self.initial is None else self._of_each_step(self.initial)
        if self._schedule() == "sequential":
            states: list[Tensor] = []
            for i in range(self.steps):
                fresh = (
                    self._seeded(None if start is None else start[i], a[i]) if self.ragged or not i else None
                )
                states.append(_chosen(self.starts[i], fresh, self._multiply(states[-1], a[i]) if i else None))
            return torch.stack(states)

        def combine(earlier: Leaves, later: Leaves) -> Leaves:
            both = self._multiply(earlier[0], later[0])
            return [torch.where(later[1], later[0], both), earlier[1] | later[1]] if self.ragged else [both]

        if self._is_native(a, restarts):
            return self._seeded(start, a.cumprod(0))
        leaves = [a] if restarts is None else [a, restarts]
        return self._seeded(start, SCHEDULES[self._schedule()](Slices(torch, 0, combine), leaves)[0])

    def _solve(self, a: Any, b: Tensor, restarts: Any) -> Tensor:
        """The states of a recurrence from nothing. A factor that all steps share is just squared."""
        steps, schedule = len(b), self._schedule()

        def cross(states: Tensor, *part: Any) -> Tensor:
            after = self._step(states, _part(a, *part), b[slice(*part)])
            return after if restarts is None else torch.where(restarts[slice(*part)], b[slice(*part)], after)

        def paired(earlier: Any, later: Any) -> tuple[Any, Any]:
            factors = None if a is None else self._multiply(_part(a, *earlier), _part(a, *later))
            return factors, None if restarts is None else restarts[slice(*earlier)] | restarts[slice(*later)]

        if steps == 1:
            return b
        if a is None and self._is_native(b, restarts):
            return b.cumsum(0)
        if schedule == "sequential":
            states = [b[:1]]
            for i in range(1, steps):
                states.append(cross(states[-1], i, i + 1))
            return torch.cat(states)
        if schedule == "hillis_steele":
            for distance in (1 << power for power in range((steps - 1).bit_length())):
                b = torch.cat([b[:distance], cross(b[:-distance], distance, None)])
                factors, flags = paired((0, -distance), (distance, None))
                a = factors if a is None or len(a) == 1 else torch.cat([a[:distance], factors])
                restarts = None if flags is None else torch.cat([restarts[:distance], flags])
            return b
        factors, flags = paired((0, -1, 2), (1, None, 2))
        result = torch.empty_like(b, memory_format=torch.contiguous_format)
        result[0], result[1::2] = b[0], self._solve(factors, cross(b[:-1:2], 1, None, 2), flags)
        result[2::2] = cross(result[1:-1:2], 2, None, 2)
        return result

    def _step(self, state: Tensor, a: Tensor | None, b: Tensor) -> Tensor:
        return (state if a is None else self._multiply(state, a)) + b


def _part(a: Any, *part: Any) -> Any:
    """Some steps of the factors, if they have steps of their own."""
    return a if a is None or len(a) == 1 else a[slice(*part)]


def _chosen(flag: Tensor, then: Any, otherwise: Any) -> Any:
    """Either may be missing, if the other is certain."""
    return otherwise if then is None else then if otherwise is None else torch.where(flag, then, otherwise)
