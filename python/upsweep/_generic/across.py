"""A scan whose axis is split over ranks.

Each rank reduces its slice, all exchange those summaries, and each finishes from its carry.
That is composed of the differentiable scans and one collective, so its framework finds the derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

from .._native import Scan
from . import algebras
from .axes import INPUTS, Axes, Point, Run
from .powers import largest_exponent, ldexp, thirds

# A product's carry enters its slice as so many more factors, each a power of two.
CARRY_STEPS = 32


class Group(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def rank(self) -> Any: ...

    def gather(self, message: Any, is_final: bool) -> Any:
        """Each rank's message, along axis 0. If all make one result of it, its gradient counts once."""


def scan_across(xp: Any, run: Run, group: Group, scan: Scan, point: Point) -> Any:
    if point[3] is not None:
        raise ValueError(
            "across and offsets were both given, but packed sequences cannot be split over ranks"
        )
    with xp.own_rules(point[0]):
        piece = _Slice(xp, run, group, scan, point)
        return xp.cast(piece.entropy() if scan.name == "entropy" else piece.finish(), piece.dtype)


class _Slice(Axes):
    def __init__(self, xp: Any, run: Run, group: Group, scan: Scan, point: Point) -> None:
        super().__init__(xp, scan, point)
        self.run, self.group, self.scan = run, group, scan.replace(axis=self.time)
        self.is_exact = self.dtype == xp.integer()
        self.scales = scan.is_linear and not self.is_exact
        # Summaries are exchanged in double precision where there is any.
        self.wide = self.dtype if self.is_exact else xp.widest(self.working, point[0])
        # The carry of these two would lose range or digits in a narrower type.
        self.local = self.wide if scan.name in ("cumprod", "logcumsumexp") else self.working
        self.x, self.b, self.initial = map(self._aligned, INPUTS, point)

    def finish(self) -> Any:
        """This rank's part of the result."""
        xp, scan = self.xp, self.scan
        *summary, initials = self._exchange()
        own = self.group.size - 1 - self.group.rank if scan.reverse else self.group.rank
        ranks = scan.replace(axis=0, reverse=False, exclusive=not scan.reduces, schedule="auto")
        if scan.name == "cumprod" and self.scales:
            mantissas, exponents = self._run(
                ranks.replace(name="scaled_cumprod"), summary[0], None, initials[0]
            )
            earlier = xp.cast(summary[1].real, xp.integer())
            return self._multiply_from(mantissas[own], (exponents + xp.cumsum(earlier, 0) - earlier)[own])
        x, b = self._as_steps(summary)
        states = self._run(ranks, x, b, initials[0])[0]
        if scan.reduces:
            return states
        carry = states[own * (len(x) // self.group.size)]
        return self._run(scan, self.x, self.b, xp.cast(carry, self.local))[0]

    def entropy(self) -> Any:
        """That of the choice of a rank, plus the mean of the ranks' own."""
        xp, z = self.xp, self._or_one_step(self.x, -math.inf)
        most = xp.amax(xp.detach(z), self.time, keepdims=True)
        lowered = xp.where(z == -math.inf, z, -algebras.gap(xp, most, z))
        mass = self._last(self._run(self.scan.replace(name="logcumsumexp"), lowered)[0])
        most, mass, entropies = self._gather([self._last(most), mass, self._run(self.scan, z)[0]])
        most = xp.detach(most)
        logits = mass - algebras.gap(xp, xp.amax(most, 0), most)
        # The first term shows any NaN, and gives it no gradient where the result is not used.
        is_void = xp.isnan(logits)
        weights = xp.exp(xp.where(is_void, -math.inf, logits))
        total, within = xp.sum(weights, 0), xp.sum(weights * xp.where(is_void, 0, entropies), 0)
        return self._run(self.scan.replace(axis=0), logits)[0] + within / xp.where(total == 0, 1, total)

    def _exchange(self) -> list[Any]:
        """Every rank's summary and `initial`, in scan order. Their size does not depend on the slices."""
        xp, shape = self.xp, (*self.outer[: self.time], *self.outer[self.time + 1 :], *self.state)
        initial = xp.broadcast_to(self._origin() if self.initial is None else self.initial, shape)
        if not self.is_exact:
            return self._gather([*self._summary(self.steps), initial])
        try:
            summary, failed = self._summary(self.steps), 0
        except OverflowError:  # the others must hear of it, or they would wait
            summary, failed = self._summary(0), 1
        *gathered, failures = self._gather([*summary, initial, xp.full((), failed, self.wide, self.x)])
        if failures.any():
            raise OverflowError(
                "the result of a slice does not fit int64; convert it to a floating-point type"
            )
        return gathered

    def _summary(self, steps: Any) -> list[Any]:
        """What so many steps do to a state: the product of their factors, and where they take zero."""
        xp, scan = self.xp, self.scan.replace(exclusive=False, last=self.scan.is_linear)
        a, b = (self.x, self.b) if scan.has_factors else (None, self.x)
        if steps == 0:
            # A step that changes nothing. It depends on the inputs, or autograd would skip the collective.
            nothing = 0 if scan.is_linear else -math.inf
            a = None if a is None else self._or_one_step(self._cut(a, 0, 0), self._unit(a))
            b = None if b is None else self._or_one_step(self._cut(b, 0, 0), nothing)
        summary = [] if a is None else self._product(a, max(steps, 1))
        if b is not None:
            states = self._run(scan, *([b] if a is None else [a, b]))[0]
            summary.append(states if scan.reduces else self._last(states))
        return [xp.cast(part, self.wide) for part in summary]

    def _product(self, a: Any, steps: Any) -> list[Any]:
        """The mantissa and the exponent. A matrix that all steps share is just squared."""
        xp, time, name = self.xp, self.time, "chain_matmul" if self.factor_rank else "cumprod"
        # A matrix has one exponent, so its small entries need the range of a wider type.
        a = xp.cast(a, self.wide) if self.factor_rank else a
        if self.factor_rank and a.shape[time] != steps:
            half, doubled = self._product(a, steps // 2)
            factors = [half[(slice(None),) * time + (None,)]] * 2 + [a] * (steps % 2)
            mantissa, exponent = self._product(xp.concatenate(factors, time), len(factors))
            return [mantissa, exponent + 2 * doubled]
        name, side = "scaled_" * self.scales + name, "left" if self.transposes else "right"
        whole = self.scan.replace(name=name, last=not self.factor_rank, side=side, exclusive=False)
        every_step = xp.broadcast_to(a, (*a.shape[:time], steps, *a.shape[time + 1 :]))
        if self.scales and self.scan.name == "linear_scan" and not xp.is_complex(a):
            return self._gates_product(whole, every_step)
        mantissa, exponent = self._run(whole, every_step)
        lanes = mantissa.shape[: mantissa.ndim - self.factor_rank]
        return [mantissa, xp.full(lanes, 0, xp.integer(), a) if exponent is None else exponent]

    def _gates_product(self, scaled: Scan, gates: Any) -> list[Any]:
        """A plain product has a far quicker gradient, and reaches as far as can matter to a finite state."""
        xp, most = self.xp, largest_exponent(gates.dtype)
        mantissa, exponent = self._run(scaled, xp.detach(gates))
        matters, is_huge = (abs(exponent) > most // 2) & (exponent > -3 * most), exponent > 2 * most
        apart = xp.where(matters, xp.clip(exponent, -most, most), 0)
        start, shift = xp.power_of_two(-apart, gates.dtype), xp.where(is_huge, 0, apart - exponent)
        product = self._run(scaled.replace(name="cumprod"), gates, None, start)[0]
        return [ldexp(xp, xp.cast(xp.where(is_huge, mantissa, product), self.wide), shift), exponent]

    def _as_steps(self, summary: Sequence[Any]) -> tuple[Any, Any]:
        """The inputs of a scan over the ranks. A product that need not fit its type takes three steps."""
        xp = self.xp
        if not self.scan.has_factors:
            return summary[0], None
        a, exponent, b = *summary[:2], None if self.b is None else summary[2]
        if not self.scales:
            return a, b

        def joined(parts: list[Any]) -> Any:
            return xp.stack(parts, 1).reshape((3 * len(a), *parts[0].shape[1:]))

        exponent = xp.cast(exponent.real, xp.integer())[(..., *[None] * self.factor_rank)]
        first, *others = thirds(xp, exponent, xp.real_type(self.wide))
        factors = [a * first, *(xp.broadcast_to(self._unit(a) * power, a.shape) for power in others)]
        return joined(factors), None if b is None else joined([xp.zeros_like(b), xp.zeros_like(b), b])

    def _multiply_from(self, mantissa: Any, exponent: Any) -> Any:
        """The slice's products after a carry that need not fit its type, though they do."""
        xp, time, real = self.xp, self.time, self.xp.real_type(self.wide)
        bounds = (xp.arange(CARRY_STEPS + 1, self.x) * largest_exponent(real))[(..., *[None] * exponent.ndim)]
        reached = xp.clip(exponent, -bounds, bounds)
        powers = xp.cast(xp.moveaxis(xp.power_of_two(reached[1:] - reached[:-1], real), 0, time), self.wide)
        factors = xp.concatenate([self.x, powers] if self.scan.reverse else [powers, self.x], time)
        products, start = (
            self._run(self.scan, factors, None, mantissa)[0],
            0 if self.scan.reverse else CARRY_STEPS,
        )
        return self._cut(products, start, start + self.steps)

    def _gather(self, parts: Sequence[Any]) -> list[Any]:
        """Each part from every rank in scan order, by one collective."""
        xp, sizes = self.xp, [math.prod(part.shape) for part in parts]
        message = xp.concatenate(
            [xp.cast(part, self.wide).reshape(n) for part, n in zip(parts, sizes, strict=True)]
        )
        messages = self.group.gather(message, self.scan.reduces)
        messages = xp.flip(messages, (0,)) if self.scan.reverse else messages
        ends = [sum(sizes[: index + 1]) for index in range(len(sizes))]
        pieces = zip(parts, sizes, ends, strict=True)
        return [messages[:, end - n : end].reshape((self.group.size, *part.shape)) for part, n, end in pieces]

    def _run(self, scan: Scan, x: Any, b: Any = None, initial: Any = None) -> Sequence[Any]:
        return self.run(scan, (x, b, initial, None))

    def _aligned(self, slot: str, array: Any) -> Any:
        if array is None:
            return None
        return self.xp.broadcast_to(self.xp.cast(array, self.local), self.padded(slot, array.shape))

    def _unit(self, like: Any) -> Any:
        """One factor or logit that changes nothing."""
        one = self.xp.full(like.shape[like.ndim - self.factor_rank :], 0, like.dtype, like)
        return algebras.of(self.xp, self.scan, like.dtype).origin(one)

    def _origin(self) -> Any:
        """What stands for an `initial` that is not given."""
        is_sum = self.b is not None or self.scan.name == "cumsum"
        return self.xp.full((), 0, self.local, self.x) if is_sum else self._unit(self.x)

    def _or_one_step(self, x: Any, value: Any) -> Any:
        """`x`, or one step of `value` if it has none."""
        if x.shape[self.time]:
            return x
        step = self.xp.full((*x.shape[: self.time], 1, *x.shape[self.time + 1 :]), 0, x.dtype, x)
        return self.xp.concatenate([x, step + value], self.time)

    def _cut(self, x: Any, start: Any, stop: Any) -> Any:
        return x[(slice(None),) * self.time + (slice(start, stop),)]

    def _last(self, states: Any) -> Any:
        return states[(slice(None),) * self.time + (0 if self.scan.reverse else -1,)]
