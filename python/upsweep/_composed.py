"""Both passes of the built-in operations, composed of PyTorch's own operations on any device.

Every operation becomes `X[i] = X[i-1] @ A[i] + B[i]`, with time as the first axis and in scan order.
Nothing here reads a value back from the device.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._native import Outline, Scan
from ._schedules import SCHEDULES, Leaves, Slices


class Composed:
    def __init__(self, scan: Scan, outline: Outline, point: Sequence[Any], dtype: torch.dtype) -> None:
        self.outline, self.point, self.dtype, self.device = outline, point, dtype, point[0].device
        self.is_sum, self.reduces = scan.name == "cumsum", scan.name == "chain_matmul"
        self.repeats, self.ragged = scan.name == "matrix_powers", scan.offsets is not None
        self.transposes = scan.left or scan.name == "matrix_scan"
        self.factor_rank, self.state_rank = outline.ranks
        self.outer = len(outline.states_shape) - self.state_rank
        self.steps = outline.states_shape[outline.axis]
        self.multiply = torch.matmul if self.factor_rank else torch.mul

        a, b = (None, point[0]) if self.is_sum else point[:2]
        a = a.unsqueeze(-3) if a is not None and self.repeats else a
        self.a = None if a is None else self._enter(a, self.factor_rank)
        self.b = None if b is None else self._enter(b, self.state_rank)
        self.shape = self._enter(torch.empty(outline.states_shape, device="meta"), self.state_rank).shape

        # Each step's sequence, and each sequence's bounds, in scan order.
        time = torch.arange(self.steps, device=self.device)
        cuts = scan.offsets[1:-1] if self.ragged else time[:0]
        cuts = self.steps - cuts.flip(0) if outline.reverse else cuts
        bounds = torch.cat([time.new_zeros(1), cuts, time.new_full([1], self.steps)])
        self.count = scan.offsets.shape[0] - 1 if self.ragged else 1
        self.first, self.end = bounds[: self.count], bounds[1:][: self.count]
        self.sequence = torch.searchsorted(cuts, time, right=True)
        self.starts = self._column((self.sequence != self.sequence.roll(1)) | (time == 0))

        self.initial = None
        if point[2] is not None:
            initial = self._enter(point[2], self.state_rank, self.ragged)
            self.initial = initial.expand(self.count, *self.shape[1:])

    def forward(self) -> Tensor:
        if not math.prod(self.outline.shape):
            return self.point[0].new_empty(self.outline.shape, dtype=self.dtype)  # type: ignore[no-any-return]
        if not self.steps:
            result = self._origins()
        elif self.reduces:
            last = self._after()[(self.end - 1).clamp(min=0)]
            result = torch.where(self._column(self.end > self.first), last, self._origins())
        else:
            result = self._before() if self.outline.exclusive else self._after()
        result = self._leave(result, self.state_rank, self.ragged or not self.reduces)
        return result.to(self.dtype, copy=True, memory_format=torch.contiguous_format)

    def backward(self, grad: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        if not grad.numel() or not self.steps:
            zeros = [None if x is None else x.new_zeros(x.shape) for x in self.point]
            initial = self.point[2]
            return (
                [*zeros[:2], grad.sum_to_size(initial.shape).to(initial.dtype, copy=True)]
                if grad.numel() and initial is not None
                else zeros
            )
        grad = self._enter(grad, self.state_rank, self.ragged or not self.reduces)
        adjoints, live = self._adjoints(grad)
        found: list[Tensor | None] = [None, None, None]
        if self.a is not None and wanted[0]:
            total = self._leave(
                self._outer_products(torch.where(live, self._before(), 0), adjoints), self.factor_rank
            )
            found[0] = total.squeeze(-3) if self.repeats else total
        if self.b is not None and wanted[not self.is_sum]:
            found[not self.is_sum] = self._leave(adjoints, self.state_rank)
        if self.initial is not None and wanted[2]:
            found[2] = self._leave(self._initial_gradient(grad, adjoints, live), self.state_rank, self.ragged)
        pairs = zip(found, self.point, strict=True)
        return [None if g is None else g.sum_to_size(x.shape).to(x.dtype).contiguous() for g, x in pairs]

    def _enter(self, x: Tensor, rank: int, timed: bool = True) -> Tensor:
        """From an array whose last `rank` axes make a factor or a state. It stays broadcast."""
        x = x.to(torch.promote_types(self.dtype, torch.float32))[
            (None,) * (self.outer + rank - (not timed) - x.ndim)
        ]
        x = x.movedim(self.outline.axis, 0) if timed else x[None]
        x = x.unsqueeze(-2) if rank == 1 else x.mT if rank and self.transposes else x
        return x.flip(0) if self.outline.reverse else x

    def _leave(self, x: Tensor, rank: int, timed: bool = True) -> Tensor:
        x = x.flip(0) if self.outline.reverse else x
        x = x.squeeze(-2) if rank == 1 else x.mT if rank and self.transposes else x
        return x.movedim(0, self.outline.axis) if timed else x[0]

    def _column(self, flags: Tensor) -> Tensor:
        return flags.reshape(-1, *[1] * (len(self.shape) - 1))

    def _every_step(self, x: Tensor) -> Tensor:
        return x.expand(self.steps, *x.shape[1:])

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
        start = self.initial if self.initial is None or not self.ragged else self.initial[self.sequence]
        return self._scan(self.a, self.b, start, self.starts if self.ragged else None)

    def _before(self) -> Tensor:
        origins = self._origins()
        return torch.where(
            self.starts, origins[self.sequence] if self.ragged else origins, self._after().roll(1, 0)
        )

    def _adjoints(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of the state after each step, and whether any upstream gradient has reached it."""
        ends = self.starts.roll(-1, 0)
        if self.reduces:
            grad = torch.where(ends, grad[self.sequence], 0)
        elif self.outline.exclusive:
            grad = torch.where(ends, 0, grad.roll(-1, 0))
        grad, ends = grad.flip(0), ends.flip(0)
        reached = (grad != 0).any((-2, -1), keepdim=True) if self.factor_rank else grad != 0
        # Counts rise through the whole axis, so a sequence is reached once they pass that at its far end.
        counts = reached.cumsum(0)
        live = counts > (counts - reached.long())[self.steps - self.end[self.sequence].flip(0).clamp(min=1)]
        a = None if self.a is None else self._dual(self.a).roll(-1, 0).flip(0)
        return self._scan(a, grad, None, ends | ~live.roll(1, 0)).flip(0), live.flip(0)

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
            found = torch.where(
                live[first], self.multiply(found, self._dual(self._every_step(self.a)[first])), 0
            )
        found = found + grad[first] if self.outline.exclusive else found
        return torch.where(self._column(self.end > self.first), found, grad if self.reduces else 0)

    def _scan(
        self, a: Tensor | None, b: Tensor | None, start: Tensor | None, restarts: Tensor | None
    ) -> Tensor:
        """The state after each step. The first step, and each that `restarts`, is applied to its `start`."""
        a, start = (None if x is None else self._every_step(x) for x in (a, start))
        b = None if b is None else b.expand(self.shape)
        schedule = self.outline.schedule
        if schedule == "auto":
            # A tree multiplies whole factors, which does not pay for a thin state.
            schedule = (
                "sequential" if self.factor_rank and 64 * self.shape[-2] < self.shape[-1] else "blelloch"
            )
        if schedule == "sequential":
            return self._loop(a, b, start, restarts)
        given = {name: x for name, x in zip("abr", (a, b, restarts), strict=True) if x is not None}

        def combine(earlier: Leaves, later: Leaves) -> Leaves:
            x, y = (dict(zip(given, leaves, strict=True)) for leaves in (earlier, later))
            both = {"a": self.multiply(x["a"], y["a"])} if a is not None else {}
            both |= {"b": self._step(x["b"], y.get("a"), y["b"])} if b is not None else {}
            if restarts is not None:
                # Factors that nothing will be multiplied by stay broadcast.
                cut = [name for name in both if name == "b" or b is None or start is not None]
                both |= {name: torch.where(y["r"], y[name], both[name]) for name in cut} | {
                    "r": x["r"] | y["r"]
                }
            return list(both.values())

        maps = dict(
            zip(given, SCHEDULES[schedule](Slices(torch, 0, combine), list(given.values())), strict=True)
        )
        return self._step(start, maps.get("a"), maps.get("b")).expand(self.shape)

    def _loop(
        self, a: Tensor | None, b: Tensor | None, start: Tensor | None, restarts: Tensor | None
    ) -> Tensor:
        states: list[Tensor] = []
        for i in range(self.steps):
            factor, addend, origin = (None if x is None else x[i] for x in (a, b, start))
            state = self._step(states[-1] if i else origin, factor, addend)
            if restarts is not None and i:
                state = torch.where(restarts[i], self._step(origin, factor, addend), state)
            states.append(state.expand(self.shape[1:]))
        return torch.stack(states)

    def _step(self, state: Any, a: Any, b: Any) -> Tensor:
        """Without a state, that is the step's own addend, or else its factor."""
        if state is None:
            return a if b is None else b  # type: ignore[no-any-return]
        state = state if a is None else self.multiply(state, a)
        return state if b is None else state + b  # type: ignore[no-any-return]
