"""A call's arrays with its options spent, by their framework's own operations on any device.

Time becomes the first axis, in scan order, and every product is taken on the right.
Nothing here reads a value back from the device.
"""

from __future__ import annotations

from typing import Any

from .._native import Scan
from .axes import Axes, Point
from .schedules import Leaves


class Lanes(Axes):
    def __init__(self, xp: Any, scan: Scan, point: Point) -> None:
        super().__init__(xp, scan, point)
        x, b, initial, offsets = point
        self.like = x
        # Whether the result has the time axis.
        self.timed = self.ragged or not scan.reduces

        a, b = (x, b) if scan.has_factors else (None, x)
        a = a[..., None, :, :] if a is not None and scan.name == "matrix_powers" else a
        self.a = None if a is None else self._enter(a, self.factor_rank)
        self.b = None if b is None else self._enter(b, self.state_rank)
        own = [1, *self.state] if self.state_rank == 1 else self.state[:: -1 if self.transposes else 1]
        self.shape = (self.steps, *self.outer[: self.time], *self.outer[self.time + 1 :], *own)

        # Each step's sequence, and each sequence's bounds, in scan order.
        time = xp.arange(self.steps, x)
        self.first, self.end = (xp.full((1,), bound, time.dtype, x) for bound in (0, self.steps))
        starts = time == 0
        if self.ragged:
            cuts = xp.clip(offsets[1:-1], 0, self.steps)
            cuts = self.steps - xp.flip(cuts, (0,)) if scan.reverse else cuts
            self.first, self.end = (
                xp.concatenate(bounds)[: self.count] for bounds in ([self.first, cuts], [cuts, self.end])
            )
            self.sequence = xp.searchsorted(cuts, time, side="right")
            starts = starts | (self.sequence != xp.roll(self.sequence, 1, 0))
        self.starts = self._column(starts)

        self.initial = None
        if initial is not None:
            self.initial = self._each_sequence(self._enter(initial, self.state_rank, self.ragged))

    def shifts(self, after: Any, shown: Any) -> tuple[Any, Any]:
        """From a scaled product's exponents `after` each step and those `shown`: the power of two that goes
        with each factor, and the further one of each result that is a start itself."""
        rank, matrix = self.factor_rank, (..., *[None] * self.factor_rank)
        after = self._enter(after[matrix], rank, dtype=after.dtype)
        origins = self.xp.full((self.count, *after.shape[1:]), 0, after.dtype, after)
        implied = self._leave(self._shown(origins, after), rank, self.timed)
        return self._leave(self._before(origins, after) - after, rank), implied - shown[matrix]

    def _enter(self, x: Any, rank: int, timed: bool = True, dtype: Any = None) -> Any:
        """From an array whose last `rank` axes make a factor or a state. It stays broadcast."""
        xp, missing = self.xp, len(self.outer) + rank - (not timed) - x.ndim
        x = xp.cast(x, self.working if dtype is None else dtype)[(None,) * missing]
        x = xp.moveaxis(x, self.time, 0) if timed else x[None]
        x = x[..., None, :] if rank == 1 else x.mT if rank and self.transposes else x
        return xp.flip(x, (0,)) if self.scan.reverse else x

    def _leave(self, x: Any, rank: int, timed: bool = True) -> Any:
        x = self.xp.flip(x, (0,)) if self.scan.reverse else x
        x = x[..., 0, :] if rank == 1 else x.mT if rank and self.transposes else x
        return self.xp.moveaxis(x, 0, self.time) if timed else x[0]

    def _column(self, flags: Any) -> Any:
        return flags[(..., *[None] * (len(self.shape) - 1))]

    def _every_step(self, x: Any) -> Any:
        return self.xp.broadcast_to(x, (self.steps, *x.shape[1:]))

    def _each_sequence(self, x: Any) -> Any:
        return self.xp.broadcast_to(x, (self.count, *self.shape[1:]))

    def _of_each_step(self, x: Any) -> Any:
        """From something for each sequence."""
        return x[self.sequence] if self.ragged else self._every_step(x)

    def _last_steps(self) -> Any:
        return self.xp.clip(self.end - 1, 0, None)

    def _before(self, origins: Any, after: Any) -> Any:
        """The state before each step, from that before each sequence and that after each step."""
        return self.xp.where(self.starts, self._of_each_step(origins), self.xp.roll(after, 1, 0))

    def _shown(self, origins: Any, after: Any) -> Any:
        """The states that the result stands for."""
        if self.scan.reduces:
            return self.xp.where(self._column(self.end > self.first), after[self._last_steps()], origins)
        return self._before(origins, after) if self.scan.exclusive else after

    def _upstream(self, grad: Any) -> Any:
        """What `grad` gives the state after each step."""
        xp = self.xp
        ends = xp.roll(self.starts, -1, 0)
        if self.scan.reduces:
            return xp.where(ends, self._of_each_step(grad), 0)
        return xp.where(ends, 0, xp.roll(grad, -1, 0)) if self.scan.exclusive else grad

    def _live(self, grad: Any) -> Any:
        """Whether any of that has reached each step from the far end of its sequence."""
        xp = self.xp
        reached = xp.any(grad != 0, (-2, -1), keepdims=True) if self.factor_rank else grad != 0
        # Counts rise through the whole axis, so a sequence is reached while they are under that at its end.
        reached = xp.cast(reached, xp.integer())
        counts = xp.cumsum(reached, 0)
        return counts - reached < self._of_each_step(counts[self._last_steps()])

    def _where(self, flags: Any, then: Leaves, otherwise: Leaves) -> Leaves:
        return [self.xp.where(flags, a, b) for a, b in zip(then, otherwise, strict=True)]
