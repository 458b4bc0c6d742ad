"""The two passes as PyTorch differentiates them.

Plain tensors that nothing is watching skip the dispatcher, which would cost more than a small scan.
Any others go by the operators, whose autograd kernels come back to the same two functions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from .._generic import rules
from .._generic.axes import Point
from .._native import Scan
from . import _kernels, _xp
from ._tensors import are_plain


def forward(scan: Scan, point: Point) -> Any:
    """The output, and the exponent or None."""
    if not are_plain(point):
        return torch.ops.upsweep.scan.default(str(scan), *point)
    if are_differentiated(point):
        return Forward.apply(*point, (_kernels.forward, scan))
    return _kernels.forward(scan, *point)


def backward(scan: Scan, wanted: tuple[bool, ...], tensors: Sequence[Any]) -> Any:
    """The gradients that are `wanted`, from the point, the upstream gradient, the output and the exponent."""
    if not are_plain(tensors):
        return torch.ops.upsweep.scan_backward.default(str(scan), wanted, *tensors)
    if are_differentiated(tensors):
        return Backward.apply(*tensors, (_kernels.backward, scan, wanted))
    return _kernels.backward(scan, wanted, *tensors)


def are_differentiated(tensors: Sequence[Any]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    # A compiled graph enters forward mode without telling Python, but its tensors are not plain.
    if forward_ad._current_level < 0 and are_plain(()):
        return False
    return any(t is not None and forward_ad.unpack_dual(t, level=0).tangent is not None for t in tensors)


class Forward(_SingleLevelFunction):
    apply: ClassVar[Callable[..., Any]]

    @staticmethod
    def forward(ctx: Any, x: Tensor, b: Any, initial: Any, offsets: Any, call: Any) -> Any:
        run, ctx.scan = call
        output, exponent = results = run(ctx.scan, x, b, initial, offsets)
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(x, b, initial, offsets)
        if ctx.scan.name == "cumsum" and not ctx.scan.reduces:
            # Its derivatives need no values, so none are kept, and any may be overwritten.
            ctx.start = None if initial is None else (initial.shape, initial.dtype)
            ctx.save_for_backward(offsets)
        elif ctx.needs_input_grad[0] and rules.keeps_output(ctx.scan):
            ctx.save_for_backward(x, b, initial, offsets, output, exponent)
        else:
            ctx.save_for_backward(x, b, initial, offsets, None, None)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 5
        saved = ctx.saved_tensors
        if len(saved) == 1:
            initial = ctx.start and _xp.full(ctx.start[0], 0, ctx.start[1], grad)
            saved = grad, None, initial, saved[0], None, None
        x, b, initial, offsets, output, exponent = saved
        tensors = x, b, initial, offsets, grad, output, exponent
        return *backward(ctx.scan, ctx.needs_input_grad[:3], tensors), None, None

    @staticmethod
    def jvp(ctx: Any, *direction: Any) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):
            return rules.tangent(_xp, forward, ctx.scan, _primals(ctx), direction[:3]), None


class Backward(_SingleLevelFunction):
    """The output is only a short cut, so derivatives go by the point and the upstream gradient."""

    apply: ClassVar[Callable[..., Any]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *tensors, (run, ctx.scan, ctx.wanted) = arguments
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors[:5])
        ctx.save_for_forward(*tensors[:5])
        return tuple(run(ctx.scan, ctx.wanted, *tensors))

    @staticmethod
    def backward(ctx: Any, *direction: Any) -> Any:
        *point, grad = ctx.saved_tensors
        needs = ctx.needs_input_grad
        tangent = rules.tangent(_xp, forward, ctx.scan, point, direction) if needs[4] else None
        curved = (
            rules.curvature(_xp, forward, ctx.scan, point, grad, direction) if any(needs[:3]) else [None] * 3
        )
        return *curved, None, tangent, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        direction, dgrad, terms = tangents[:3], tangents[4], []
        with forward_ad._set_fwd_grad_enabled(True):
            *point, grad = _primals(ctx)
            if dgrad is not None:
                terms.append(backward(ctx.scan, ctx.wanted, (*point, dgrad, None, None)))
            if not terms or any(d is not None for d in direction):
                terms.append(rules.curvature(_xp, forward, ctx.scan, point, grad, direction))
            return tuple(
                sum(parts) if wanted else None for wanted, *parts in zip(ctx.wanted, *terms, strict=True)
            )


def _primals(ctx: Any) -> list[Any]:
    """The saved tensors without this level's tangents. Those of outer levels go on."""
    return [v if v is None else forward_ad.unpack_dual(v, level=0).primal for v in ctx.saved_tensors]
