"""The operations that are not linear, composed of PyTorch's own operations on any device.

Each is a scan in an algebra of `_algebras`, and PyTorch's autograd differentiates that to any order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _algebras
from ._lanes import Lanes, in_own_precision
from ._native import Outline, Scan
from ._schedules import SCHEDULES, Leaves, Slices
from ._tensors import Point, fresh_views, outline_of, result_type

# A tree may hold so many terms of its products at once. Past that, steps are taken in turn.
MOST_TERMS = 1 << 27


class Folded(Lanes):
    def __init__(self, scan: Scan, outline: Outline, point: Point) -> None:
        super().__init__(scan, outline, point)
        self.algebra = _algebras.of(scan, self.dtype)

    def forward(self) -> Any:
        algebra, like = self.algebra, self.point[0].new_zeros(self.shape[self.outer :], dtype=self.working)
        origin = algebra.origin(like) if self.initial is None else self.initial
        shown = origins = algebra.start(origin.expand(self.count, *self.shape[1:]))
        if self.steps and math.prod(self.shape):
            shown = list(map(self._shown, origins, self._after(origins)))
        elif not self.reduces:
            shown = algebra.start(like.expand(self.shape))
        timed, rank = self.ragged or not self.reduces, self.outline.result_rank
        result, *exponent = algebra.show(shown)
        if self.factor_rank:
            result, exponent = result if rank else result[..., 0, 0], [e[..., 0, 0] for e in exponent]
        result = self._leave(result, rank, timed).to(
            self.dtype, copy=True, memory_format=torch.contiguous_format
        )
        return (result, self._leave(exponent[0], 0, timed).contiguous()) if exponent else result

    def drop_unused(self, grad: Tensor) -> None:
        """Replaces the steps that `grad` never reaches, so that whatever they hold adds nothing.

        A gradient that is differentiated may be zero only here, so then just what is not finite is replaced.
        """
        rank = self.outline.result_rank
        grad = self._enter(grad, rank, self.ragged or not self.reduces)
        live = self._live(self._upstream(grad[..., None, None] if self.factor_rank and not rank else grad))
        has_masks = not self.scan.has_factors or self.scan.semiring != "real"

        def kept(x: Tensor) -> Tensor:
            if not grad.requires_grad:
                return live
            return live | x.isfinite() | (x == -math.inf) if has_masks else live | x.isfinite()

        if self.a is not None:
            self.a = torch.where(kept(self.a), self.a, _algebras.identity(self.a) if self.factor_rank else 1)
        if self.b is not None:
            self.b = torch.where(kept(self.b), self.b, 1)

    def _after(self, origins: Leaves) -> Leaves:
        algebra, schedule = self.algebra, self.outline.schedule
        steps = [self._every_step(x) for x in algebra.steps(self.a, self.b, self.starts)]
        origins = [self._of_each_step(x) for x in origins]
        terms = math.prod(steps[0].shape) * (self.shape[-1] if self.scan.semiring != "real" else 1)
        if schedule == "auto":
            schedule = (
                "sequential"
                if self.factor_rank and terms > max(MOST_TERMS, 4 * steps[0].numel())
                else "blelloch"
            )
        if schedule == "sequential" or not algebra.associative:
            return self._loop(origins, steps)

        def combine(earlier: Leaves, later: Leaves) -> Leaves:
            both = algebra.combine(earlier[:-1], later[:-1])
            return [*_where(later[-1], later[:-1], both), earlier[-1] | later[-1]]

        slices = Slices(torch, 0, combine if self.ragged else algebra.combine)
        prefixes = SCHEDULES[schedule](slices, [*steps, self.starts] if self.ragged else steps)[: len(steps)]
        return (
            prefixes if self.initial is None and algebra.has_identity else algebra.combine(origins, prefixes)
        )

    def _loop(self, origins: Leaves, steps: Leaves) -> Leaves:
        states: list[Leaves] = []
        for i, step in enumerate(zip(*(x.unbind() for x in steps), strict=True)):
            origin = [x[i] for x in origins]
            before = (
                origin if not i else _where(self.starts[i], origin, states[-1]) if self.ragged else states[-1]
            )
            states.append(self.algebra.combine(before, list(step)))
        return [torch.stack(leaves) for leaves in zip(*states, strict=True)]


def _where(flags: Tensor, then: Leaves, otherwise: Leaves) -> Leaves:
    return [torch.where(flags, a, b) for a, b in zip(then, otherwise, strict=True)]


def backward(scan: Scan, grad: Tensor, point: Point, drops_unused: bool = True) -> list[Any]:
    """The gradient of each input. It is recorded if gradients are."""
    recording = torch.is_grad_enabled()
    with torch.enable_grad(), in_own_precision(point[0].device):
        point = fresh_views(point)
        folded = Folded(scan, outline_of(scan, point), point)
        if drops_unused and grad.numel() and folded.steps:
            folded.drop_unused(grad if recording else grad.detach())
        result = folded.forward()
        return _pull(result[0] if scan.scaled else result, point, grad, recording)


def tangent(scan: Scan, point: Point, direction: Point) -> Tensor:
    """The transpose of `backward`, which is linear in the upstream gradient."""
    with torch.enable_grad(), in_own_precision(point[0].device):
        dtype = result_type(scan, point[0], point[1])
        grad = point[0].new_zeros(outline_of(scan, point).shape, dtype=dtype).requires_grad_()
        pairs = [
            (g, d)
            for g, d in zip(backward(scan, grad, point, False), direction, strict=True)
            if g is not None
        ]
        product = sum((g.conj() * d).real.sum() for g, d in pairs)
        return _pull(product, [grad], None, True)[0]  # type: ignore[no-any-return]


def _pull(result: Any, inputs: Sequence[Any], grad: Tensor | None, recording: bool) -> list[Any]:
    given = [x for x in inputs if x is not None]
    if not result.requires_grad:
        return [None if x is None else torch.zeros_like(x) for x in inputs]
    found = iter(torch.autograd.grad(result, given, grad, create_graph=recording, materialize_grads=True))
    return [None if x is None else next(found) for x in inputs]
