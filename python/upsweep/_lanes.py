"""A call's tensors with its options spent, by PyTorch's own operations on any device.

Time becomes the first axis, in scan order, and every product is taken on the right.
Nothing here reads a value back from the device.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from ._native import Outline, Scan
from ._tensors import Point, result_type


def in_own_precision(device: torch.device) -> AbstractContextManager[object]:
    """Autocast would round each product to half precision, and leave no sign of that in the result's type."""
    has_autocast = torch.amp.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if has_autocast else nullcontext()


class Lanes:
    def __init__(self, scan: Scan, outline: Outline, point: Point) -> None:
        self.scan, self.outline, self.point, self.device = scan, outline, point, point[0].device
        self.dtype = result_type(scan, point[0], point[1])
        self.working = torch.promote_types(torch.promote_types(self.dtype, point[0].dtype), torch.float32)
        self.reduces, self.ragged = scan.reduces, scan.offsets is not None
        self.transposes = scan.left or scan.name == "matrix_scan"
        self.factor_rank, self.state_rank = outline.ranks
        self.outer = len(outline.states_shape) - self.state_rank
        self.steps = outline.states_shape[outline.axis]

        a, b = point[:2] if scan.has_factors else (None, point[0])
        a = a.unsqueeze(-3) if a is not None and scan.name == "matrix_powers" else a
        self.a = None if a is None else self._enter(a, self.factor_rank)
        self.b = None if b is None else self._enter(b, self.state_rank)
        self.shape = self._enter(torch.empty(outline.states_shape, device="meta"), self.state_rank).shape

        # Each step's sequence, and each sequence's bounds, in scan order.
        self.count = scan.offsets.shape[0] - 1 if self.ragged else 1
        time = torch.arange(self.steps, device=self.device)
        self.first, self.end, starts = time.new_zeros(1), time.new_full([1], self.steps), time == 0
        if self.ragged:
            cuts = self.steps - scan.offsets[1:-1].flip(0) if outline.reverse else scan.offsets[1:-1]
            self.first, self.end = (
                torch.cat([self.first, cuts])[: self.count],
                torch.cat([cuts, self.end])[: self.count],
            )
            self.sequence = torch.searchsorted(cuts, time, right=True)
            starts |= self.sequence != self.sequence.roll(1)
        self.starts = self._column(starts)

        self.initial = None
        if point[2] is not None:
            initial = self._enter(point[2], self.state_rank, self.ragged)
            self.initial = initial.expand(self.count, *self.shape[1:])

    def shifts(self, after: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        """From a scaled product's exponents `after` each step and those `shown`: the power of two that goes
        with each factor, and the further one of each result that is a start itself."""
        rank, matrix = self.factor_rank, (..., *[None] * self.factor_rank)
        after = self._enter(after[matrix], rank)
        origins = after.new_zeros(self.count, *after.shape[1:])
        implied = self._leave(self._shown(origins, after), rank, self.ragged or not self.reduces)
        return self._leave(self._before(origins, after) - after, rank), implied - shown[matrix]

    def _enter(self, x: Tensor, rank: int, timed: bool = True) -> Tensor:
        """From an array whose last `rank` axes make a factor or a state. It stays broadcast."""
        x = (x if x.dtype is torch.int64 else x.to(self.working))[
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

    def _of_each_step(self, x: Tensor) -> Tensor:
        """From something for each sequence."""
        return x[self.sequence] if self.ragged else self._every_step(x)

    def _before(self, origins: Tensor, after: Tensor) -> Tensor:
        """The state before each step, from that before each sequence and that after each step."""
        return torch.where(self.starts, self._of_each_step(origins), after.roll(1, 0))

    def _shown(self, origins: Tensor, after: Tensor) -> Tensor:
        """The states that the result stands for."""
        if self.reduces:
            return torch.where(
                self._column(self.end > self.first), after[(self.end - 1).clamp(min=0)], origins
            )
        return self._before(origins, after) if self.outline.exclusive else after

    def _upstream(self, grad: Tensor) -> Tensor:
        """What `grad` gives the state after each step."""
        ends = self.starts.roll(-1, 0)
        if self.reduces:
            return torch.where(ends, self._of_each_step(grad), 0)
        return torch.where(ends, 0, grad.roll(-1, 0)) if self.outline.exclusive else grad

    def _live(self, grad: Tensor) -> Tensor:
        """Whether any of that has reached each step from the far end of its sequence."""
        reached = (grad != 0).any((-2, -1), keepdim=True) if self.factor_rank else grad != 0
        # Counts rise through the whole axis, so a sequence is reached while they are under that at its end.
        counts = reached.cumsum(0)
        return counts - reached.long() < self._of_each_step(counts[(self.end - 1).clamp(min=0)])
