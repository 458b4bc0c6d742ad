"""The algebra of each operation, on a framework's own operations.

An element is a list of arrays. An exponent, which only keeps a number in range, is a constant to derivatives.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from .._native import Scan
from .powers import ldexp
from .schedules import Leaves


@dataclass
class Algebra(ABC):
    xp: Any
    associative: ClassVar[bool] = True
    # Whether `origin` changes nothing that it is combined with.
    has_identity: ClassVar[bool] = True

    @abstractmethod
    def origin(self, like: Any) -> Any:
        """What stands for an `initial` that is not given, in the shape of a state."""

    def start(self, initial: Any) -> Leaves:
        return [initial]

    def steps(self, a: Any, b: Any, starts: Any) -> Leaves:
        return self.start(b if a is None else a)

    @abstractmethod
    def combine(self, earlier: Leaves, later: Leaves) -> Leaves: ...

    def show(self, state: Leaves) -> Leaves:
        """The result, and any exponent, with as many axes as a state."""
        return state


def gap(xp: Any, high: Any, low: Any) -> Any:
    """`high - low`. Equal infinities have none, and any other infinity one that leaves no weight."""
    is_far = (low == -math.inf) | ((high == math.inf) & (low < high))
    difference = xp.where(xp.isinf(high), 0, high) - xp.where(xp.isinf(low), 0, low)
    return xp.where(is_far | (difference > 1e4), 1e4, difference)


def _masked(xp: Any, x: Any) -> Any:
    """The same, with no gradient through `-inf`."""
    return xp.where(x == -math.inf, -math.inf, x)


@dataclass
class Products(Algebra):
    matrices: bool

    def origin(self, like: Any) -> Any:
        return self.xp.identity(like) if self.matrices else self.xp.ones_like(like)

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        return [self.multiply(earlier[0], later[0])]

    def multiply(self, x: Any, y: Any) -> Any:
        """Unlike `matmul`, this does not copy a factor that is broadcast."""
        return self.xp.einsum("...ij,...jk->...ik", x, y) if self.matrices else x * y


@dataclass
class Masses(Algebra):
    """The largest logit `m`, `Σ exp(z - m) - 1` and `Σ (m - z) exp(z - m)`."""

    entropy: bool

    def origin(self, like: Any) -> Any:
        return self.xp.full_like(like, -math.inf)

    def start(self, initial: Any) -> Leaves:
        nothing = self.xp.where(self.xp.isnan(initial), initial, 0)
        return [initial, nothing, nothing]

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        xp, rises = self.xp, later[0] > earlier[0]
        high = [xp.where(rises, b, a) for a, b in zip(earlier, later, strict=True)]
        low = [xp.where(rises, a, b) for a, b in zip(earlier, later, strict=True)]
        distance, total = gap(xp, high[0], low[0]), 1 + low[1]
        weight = xp.exp(-distance)
        return [high[0], high[1] + weight * total, high[2] + weight * (low[2] + distance * total)]

    def show(self, state: Leaves) -> Leaves:
        most, rest, spread = state
        return [self.xp.log1p(rest) + (spread / (1 + rest) if self.entropy else _masked(self.xp, most))]


@dataclass
class Paths(Algebra):
    """Matrices of scores, under log-sum-exp or else the maximum."""

    best: bool

    def origin(self, like: Any) -> Any:
        return self.xp.log(self.xp.identity(like))

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        xp, x, y = self.xp, earlier[0][..., None], later[0][..., None, :, :]
        terms = xp.where((x == -math.inf) | (y == -math.inf), -math.inf, x + y)
        if self.best:
            return [xp.first_max(terms, -2)]
        most = xp.amax(xp.detach(terms), -2, keepdims=True)
        total = xp.sum(xp.exp(-gap(xp, most, terms)), -2)
        return [most[..., 0, :] + xp.log(xp.where(total == 0, 1, total))]

    def show(self, state: Leaves) -> Leaves:
        return [_masked(self.xp, state[0])]


@dataclass
class Scaled(Products):
    """A mantissa and its exponent. A zero keeps the sum of its factors' exponents until it is shown."""

    dtype: Any

    def start(self, initial: Any) -> Leaves:
        exponent = self._exponent(initial)[0]
        return [ldexp(self.xp, initial, -exponent), exponent]

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        mantissa, exponent = self.start(self.multiply(earlier[0], later[0]))
        return [mantissa, exponent + earlier[1] + later[1]]

    def show(self, state: Leaves) -> Leaves:
        xp, (mantissa, exponent) = self.xp, state
        # Rounding to half precision may carry.
        carry, is_ordinary = self._exponent(xp.cast(xp.cast(mantissa, self.dtype), mantissa.dtype))
        shown = xp.where(is_ordinary, exponent + carry, 0)
        return [ldexp(xp, mantissa, exponent - shown), shown]

    def _exponent(self, x: Any) -> tuple[Any, Any]:
        xp, top = self.xp, abs(self.xp.detach(x))
        if self.matrices:
            top = (xp.amax if math.prod(top.shape) else xp.sum)(top, (-2, -1), keepdims=True)
        is_ordinary = xp.isfinite(top) & (top != 0)
        return xp.cast(xp.where(is_ordinary, xp.frexp(top)[1], 0), xp.integer()), is_ordinary


class Markov(Scaled):
    """Each step is its transition times its emission, but the first of a sequence has no transition."""

    has_identity = False

    def origin(self, like: Any) -> Any:
        return self.xp.ones_like(like) / like.shape[-1]

    def steps(self, a: Any, b: Any, starts: Any) -> Leaves:
        return self.start(self.xp.where(starts, self.xp.identity(a), a) * b)

    def show(self, state: Leaves) -> Leaves:
        xp, (mantissa, exponent) = self.xp, state
        return [xp.log(xp.sum(mantissa, -1, keepdims=True)) + xp.cast(exponent, mantissa.dtype) * math.log(2)]


class Growth(Products):
    """An orthonormal basis, and the logarithm of how far each of its rows has been stretched."""

    associative = has_identity = False

    def start(self, initial: Any) -> Leaves:
        return [initial, self.xp.zeros_like(initial.real[..., :1, :])]

    def steps(self, a: Any, b: Any, starts: Any) -> Leaves:
        return [a]

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        q, r = self.xp.linalg.qr(self.multiply(earlier[0], later[0]).mT)
        return [q.mT, earlier[1] + self.xp.log(abs(r.diagonal(0, -2, -1)))[..., None, :]]

    def show(self, state: Leaves) -> Leaves:
        return [state[1]]


def of(xp: Any, scan: Scan, dtype: Any) -> Algebra:
    """A recurrence has that of its factors."""
    matrices = scan.ranks[0] > 0
    if scan.is_linear:
        return Products(xp, matrices)
    if scan.scaled:
        return Scaled(xp, matrices, dtype)
    if not scan.has_factors:
        return Masses(xp, scan.name != "logcumsumexp")
    if scan.semiring != "real":
        return Paths(xp, scan.semiring == "max")
    return Growth(xp, True) if scan.name == "log_growth" else Markov(xp, True, dtype)
