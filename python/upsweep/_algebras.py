"""The algebras of the operations that are not linear, on PyTorch's own operations.

An element is a list of tensors. An exponent, which only keeps a number in range, is a constant to autograd.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._native import Scan
from ._scaled import ldexp
from ._schedules import Leaves


class Algebra(ABC):
    associative = True
    # Whether `origin` changes nothing that it is combined with.
    has_identity = True

    @abstractmethod
    def origin(self, like: Tensor) -> Tensor:
        """What stands for an `initial` that is not given, in the shape of a state."""

    def start(self, initial: Tensor) -> Leaves:
        return [initial]

    def steps(self, a: Any, b: Any, starts: Tensor) -> Leaves:
        return self.start(b if a is None else a)

    @abstractmethod
    def combine(self, earlier: Leaves, later: Leaves) -> Leaves: ...

    def show(self, state: Leaves) -> Leaves:
        """The result, and any exponent, with as many axes as a state."""
        return state


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _finite(x: Tensor) -> Tensor:
    return torch.where(x.isinf(), 0, x)


def _gap(high: Tensor, low: Tensor) -> Tensor:
    """Equal infinities have none, and any other infinity one that leaves no weight."""
    is_far = (low == -math.inf) | ((high == math.inf) & (low < high))
    return torch.where(is_far, 1e4, (_finite(high) - _finite(low)).clamp(max=1e4))


def _masked(x: Tensor) -> Tensor:
    """The same, with no gradient through `-inf`."""
    return torch.where(x == -math.inf, -math.inf, x)


@dataclass
class Masses(Algebra):
    """The largest logit `m`, `Σ exp(z - m) - 1` and `Σ (m - z) exp(z - m)`."""

    entropy: bool

    def origin(self, like: Tensor) -> Tensor:
        return torch.full_like(like, -math.inf)

    def start(self, initial: Tensor) -> Leaves:
        nothing = torch.where(initial.isnan(), initial, 0)
        return [initial, nothing, nothing]

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        rises = later[0] > earlier[0]
        high = [torch.where(rises, b, a) for a, b in zip(earlier, later, strict=True)]
        low = [torch.where(rises, a, b) for a, b in zip(earlier, later, strict=True)]
        gap, total = _gap(high[0], low[0]), 1 + low[1]
        weight = (-gap).exp()
        return [high[0], high[1] + weight * total, high[2] + weight * (low[2] + gap * total)]

    def show(self, state: Leaves) -> Leaves:
        most, rest, spread = state
        return [rest.log1p() + (spread / (1 + rest) if self.entropy else _masked(most))]


@dataclass
class Paths(Algebra):
    """Matrices of scores, under log-sum-exp or else the maximum."""

    best: bool

    def origin(self, like: Tensor) -> Tensor:
        return identity(like).log()

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        x, y = earlier[0][..., None], later[0][..., None, :, :]
        terms = torch.where((x == -math.inf) | (y == -math.inf), -math.inf, x + y)
        if self.best:
            return [terms.max(-2).values]
        most = terms.detach().amax(-2, keepdim=True)
        total = (-_gap(most, terms)).exp().sum(-2)
        return [most[..., 0, :] + torch.where(total == 0, 1, total).log()]

    def show(self, state: Leaves) -> Leaves:
        return [_masked(state[0])]


@dataclass
class Scaled(Algebra):
    """A mantissa and its exponent. A zero keeps the sum of its factors' exponents until it is shown."""

    matrices: bool
    dtype: torch.dtype

    def origin(self, like: Tensor) -> Tensor:
        return identity(like) if self.matrices else torch.ones_like(like)

    def start(self, initial: Tensor) -> Leaves:
        exponent = self._exponent(initial)[0]
        return [ldexp(torch, initial, -exponent), exponent]

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        mantissa, exponent = self.start(earlier[0] @ later[0] if self.matrices else earlier[0] * later[0])
        return [mantissa, exponent + earlier[1] + later[1]]

    def show(self, state: Leaves) -> Leaves:
        mantissa, exponent = state
        # Rounding to half precision may carry.
        carry, is_ordinary = self._exponent(mantissa.to(self.dtype).to(mantissa.dtype))
        shown = torch.where(is_ordinary, exponent + carry, 0)
        return [ldexp(torch, mantissa, exponent - shown), shown]

    def _exponent(self, x: Tensor) -> tuple[Tensor, Tensor]:
        top = x.detach().abs()
        if self.matrices:
            top = top.amax((-2, -1), keepdim=True) if top.numel() else top.sum((-2, -1), keepdim=True)
        is_ordinary = top.isfinite() & (top != 0)
        return torch.where(is_ordinary, top.frexp().exponent, 0).long(), is_ordinary


class Markov(Scaled):
    """Each step is its transition times its emission, but the first of a sequence has no transition."""

    has_identity = False

    def origin(self, like: Tensor) -> Tensor:
        return torch.ones_like(like) / like.shape[-1]

    def steps(self, a: Any, b: Any, starts: Tensor) -> Leaves:
        return self.start(torch.where(starts, identity(a), a) * b)

    def show(self, state: Leaves) -> Leaves:
        return [state[0].sum(-1, keepdim=True).log() + state[1].to(state[0].dtype) * math.log(2)]


class Growth(Algebra):
    """An orthonormal basis, and the logarithm of how far each of its rows has been stretched."""

    associative = False

    def origin(self, like: Tensor) -> Tensor:
        return identity(like)

    def start(self, initial: Tensor) -> Leaves:
        return [initial, torch.zeros_like(initial.real[..., :1, :])]

    def steps(self, a: Any, b: Any, starts: Tensor) -> Leaves:
        return [a]

    def combine(self, earlier: Leaves, later: Leaves) -> Leaves:
        q, r = torch.linalg.qr((earlier[0] @ later[0]).mT)
        return [q.mT, earlier[1] + r.diagonal(0, -2, -1).abs().log()[..., None, :]]

    def show(self, state: Leaves) -> Leaves:
        return [state[1]]


def of(scan: Scan, dtype: torch.dtype) -> Algebra:
    if scan.scaled:
        return Scaled(scan.name != "scaled_cumprod", dtype)
    if not scan.has_factors:
        return Masses(scan.name != "logcumsumexp")
    if scan.semiring != "real":
        return Paths(scan.semiring == "max")
    return Growth() if scan.name == "log_growth" else Markov(True, dtype)
