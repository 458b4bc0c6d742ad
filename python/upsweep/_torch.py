"""PyTorch tensors, and autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _devices, _folds, _numpy, _rules
from ._native import Scan
from ._tensors import INEXACT, Point, as_tensor, fresh_views, promote, result_type


def forward(scan: Scan, x: Any, b: Any, initial: Any, out: Any = None) -> Any:
    if not (initial is None and _is_ready(x) and (b is None or (_is_ready(b) and _are_alike(x, b)))):
        x, b, initial = promote(scan, (x, b, initial))
    if not x.is_cpu and scan.offsets is not None:
        scan = _devices.with_own_offsets(scan, (x, b, initial))
    if out is not None:
        return _forward_into(scan, (x, b, initial), out)
    if _are_differentiated(x, b, initial):
        return (_Scan if scan.is_linear else _Fold).apply(scan, x, b, initial)
    return _run(scan, x, b, initial)


def _run(scan: Scan, x: Tensor, b: Tensor | None, initial: Tensor | None) -> Any:
    if not x.is_cpu:
        return _devices.forward(scan, (_plain(x), _plain(b), _plain(initial)))
    result = scan.forward((_lend(x), _lend(b), _lend(initial)), None)
    return (_adopt(result[0]), _adopt(result[1])) if type(result) is tuple else _adopt(result)


def _pull_back(
    scan: Scan,
    wanted: tuple[bool, ...],
    grad: Tensor,
    point: Point,
    output: Tensor | None,
    exponent: Tensor | None = None,
) -> Any:
    if not grad.is_cpu:
        return tuple(_devices.backward(scan, wanted, _plain(grad), _plain(output), list(map(_plain, point))))
    x, b, initial = point
    dx, db, dinitial = scan.backward(
        _lend(grad), (_lend(x), _lend(b), _lend(initial)), _lend(output), _lend(exponent), wanted
    )
    return _adopt(dx), _adopt(db), _adopt(dinitial)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scan: Scan, x: Tensor, b: Tensor | None, initial: Tensor | None) -> Tensor:
        output: Tensor = _run(scan, x, b, initial)
        ctx.scan, name = scan.frozen(), scan.name
        if name == "cumsum":
            # Its derivatives need no values, so none are kept, and any may be overwritten.
            ctx.shapes = x.shape, None, None if initial is None else initial.shape
            return output
        serves = name != "chain_matmul" and ctx.needs_input_grad[1]
        ctx.save_for_backward(output if serves else None, x, b, initial)
        ctx.save_for_forward(x, b, initial)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        output, *point = ctx.saved_tensors or (None, *_placeholders(ctx.shapes, grad))
        if torch.is_grad_enabled() or _has_tangent(grad, *point):
            return None, *_Gradient.apply(ctx.scan, grad, None if output is None else output.detach(), *point)
        return None, *_pull_back(ctx.scan, ctx.needs_input_grad[1:], grad, point, output)

    @staticmethod
    def jvp(ctx: Any, _: None, *direction: Any) -> Any:
        return _rules.tangent(forward, torch, ctx.scan, ctx.saved_tensors or direction, direction)


class _Fold(torch.autograd.Function):
    """An operation that is not linear. Its first gradient has a kernel, and the others are composed."""

    @staticmethod
    def forward(ctx: Any, scan: Scan, x: Tensor, b: Tensor | None, initial: Tensor | None) -> Any:
        result, ctx.scan = _run(scan, x, b, initial), scan.frozen()
        if scan.scaled:
            ctx.mark_non_differentiable(result[1])
        ctx.save_for_backward(x, b, initial, *result if scan.scaled and not scan.reduces else [None])
        ctx.save_for_forward(x, b, initial)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Any) -> Any:
        saved = ctx.saved_tensors
        point = saved[:3]
        if torch.is_grad_enabled() or _has_tangent(grad, *point):
            composed = _folds.backward(_for_composing(ctx.scan, point), grad, point)
            return None, *_FoldGradient.apply(
                ctx.scan, grad.detach(), [v if v is None else v.detach() for v in point], *composed
            )
        return None, *_pull_back(ctx.scan, ctx.needs_input_grad[1:], grad, point, *saved[3:])

    @staticmethod
    def jvp(ctx: Any, _: None, *direction: Any) -> Any:
        tangent = _folds.tangent(_for_composing(ctx.scan, ctx.saved_tensors), ctx.saved_tensors, direction)
        return (tangent, None) if ctx.scan.scaled else tangent


class _FoldGradient(torch.autograd.Function):
    """The first gradient from its kernel, with the derivatives of the composed one."""

    @staticmethod
    def forward(ctx: Any, scan: Scan, grad: Tensor, point: Point, *composed: Any) -> Any:
        # Forward mode takes no view here.
        return tuple(v if v is None else v.clone() for v in _pull_back(scan, (True,) * 3, grad, point, None))

    @staticmethod
    def backward(ctx: Any, *direction: Any) -> Any:
        return None, None, None, *direction

    @staticmethod
    def jvp(ctx: Any, *direction: Any) -> Any:
        return direction[3:]


def _for_composing(scan: Scan, point: Point) -> Scan:
    return scan if scan.offsets is None else _devices.with_own_offsets(scan, point)


class _Gradient(torch.autograd.Function):
    """The first gradient, from the same kernel, as something to differentiate again.

    Its inner product with any direction is that of `grad` with the tangent along that direction.
    """

    @staticmethod
    def forward(ctx: Any, scan: Scan, grad: Tensor, output: Tensor | None, *point: Any) -> Any:
        ctx.scan = scan
        ctx.save_for_backward(grad, *point)
        ctx.save_for_forward(grad, *point)
        return _pull_back(scan, (True, True, True), grad, point, output)

    @staticmethod
    def backward(ctx: Any, *direction: Any) -> Any:
        grad, *point = ctx.saved_tensors
        tangent, curved = _second_order(ctx.scan, grad, point, direction)
        return None, tangent, None, *curved

    @staticmethod
    def jvp(ctx: Any, _: None, dgrad: Tensor, __: Tensor | None, *direction: Any) -> Any:
        grad, *point = ctx.saved_tensors
        linear = _Gradient.apply(ctx.scan, dgrad, None, *point)
        curved = _second_order(ctx.scan, grad, point, direction)[1]
        return tuple(a if b is None else a + b for a, b in zip(linear, curved, strict=True))


def _second_order(scan: Scan, grad: Tensor, point: Point, direction: Point) -> tuple[Tensor, Point]:
    """The tangent along `direction`, and its gradients for the upstream gradient `grad`."""
    if scan.name == "cumsum":
        return _rules.tangent(forward, torch, scan, point, direction), [None] * 3
    recording = torch.is_grad_enabled()
    with torch.enable_grad():
        point = fresh_views(point)
        tangent = _rules.tangent(forward, torch, scan, point, direction)
        found = iter(
            torch.autograd.grad(tangent, [v for v in point if v is not None], grad, create_graph=recording)
        )
    return tangent, [None if v is None else next(found) for v in point]


def _placeholders(shapes: Sequence[torch.Size | None], like: Tensor) -> Point:
    zero = like.new_zeros(())
    return [None if shape is None else zero.expand(shape) for shape in shapes]


def _forward_into(scan: Scan, point: Point, out: Any) -> Tensor:
    x, b, initial = point
    if not isinstance(out, Tensor):
        raise TypeError(f"out is a {type(out).__name__}, but must be a tensor, as the result is")
    if as_tensor("out", out).dtype != (dtype := result_type(scan, x, b)):
        raise TypeError(f"out has dtype {out.dtype}, but must have the result's dtype {dtype}")
    if out.device != x.device:
        raise ValueError(f"out is on {out.device}, but must be on {x.device}, as the input is")
    if _are_differentiated(*point, out):
        raise ValueError(
            "out cannot be used while a gradient is recorded; leave it out, or use torch.no_grad()"
        )
    target = _plain(out)
    # First, since an integer overflow leaves part of it written.
    torch.autograd.graph.increment_version(out)
    if x.is_cpu:
        scan.forward((_lend(x), _lend(b), _lend(initial)), to_dlpack(target))
    else:
        _devices.forward_into(scan, list(map(_plain, point)), target)
    return out if target is out else out.copy_(target)


def _is_ready(value: Any) -> bool:
    """Whether the kernels take it as it is."""
    return type(value) is Tensor and value.dtype in INEXACT and value.layout is torch.strided


def _are_alike(x: Tensor, b: Tensor) -> bool:
    return x.dtype is b.dtype and (b.is_cpu if x.is_cpu else x.device == b.device)


def _are_differentiated(*tensors: Tensor | None) -> bool:
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            return True
    return _has_tangent(*tensors)


def _has_tangent(*tensors: Tensor | None) -> bool:
    if forward_ad._current_level < 0:
        return False
    return any(t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors)


def _plain(tensor: Any) -> Any:
    """The tensor without a lazy conjugation or negation, which its memory does not show."""
    is_lazy = tensor is not None and (tensor.is_conj() or tensor.is_neg())
    return tensor.resolve_conj().resolve_neg() if is_lazy else tensor


def _lend(tensor: Tensor | None) -> object:
    return None if tensor is None else to_dlpack(_plain(tensor))


def _adopt(array: _numpy.Array | None) -> Tensor | None:
    """NumPy has no bfloat16, so that comes as bits."""
    if array is None:
        return None
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype is torch.uint16 else tensor
