"""PyTorch tensors, and autograd."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _numpy, _rules
from ._native import Scan

INEXACT = frozenset(
    [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128]
)
EXACT = frozenset(
    [
        torch.bool,
        torch.int8,
        torch.int16,
        torch.int32,
        torch.int64,
        torch.uint8,
        torch.uint16,
        torch.uint32,
        torch.uint64,
    ]
)


def forward(scan: Scan, x: Any, initial: Any, out: Any = None) -> Tensor:
    if not (
        type(x) is Tensor
        and x.dtype in INEXACT
        and x.is_cpu
        and x.layout is torch.strided
        and initial is None
    ):
        x, initial = _promote(_numpy.input_name(scan), x, initial)
    if out is not None:
        return _forward_into(scan, x, initial, out)
    if _is_differentiated(x) or (initial is not None and _is_differentiated(initial)):
        return _Product.apply(scan, x, initial)  # type: ignore[no-any-return]
    return _run(scan, x, initial)


def _run(scan: Scan, x: Tensor, initial: Tensor | None) -> Tensor:
    return _adopt(scan.forward(_lend(x), _lend(initial), None), x.dtype)


def _pull_back(
    scan: Scan, grad: Tensor, x: Tensor, initial: Tensor | None, output: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    x_grad, state_grad = scan.backward(_lend(grad), _lend(x), _lend(initial), _lend(output))
    if initial is None or state_grad is None:
        return _adopt(x_grad, x.dtype), None
    return _adopt(x_grad, x.dtype), _adopt(state_grad, x.dtype).sum_to_size(initial.shape)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scan: Scan, x: Tensor, initial: Tensor | None) -> Tensor:
        output = _run(scan, x, initial)
        ctx.scan = scan
        ctx.save_for_backward(x, initial, None if scan.operation == "chain_matmul" else output)
        ctx.save_for_forward(x, initial)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, initial, output = ctx.saved_tensors
        if torch.is_grad_enabled() or _has_tangent(grad, x, initial):
            output = None if output is None else output.detach()
            return None, *_Gradient.apply(ctx.scan, grad, x, initial, output)
        return None, *_pull_back(ctx.scan, grad, x, initial, output)

    @staticmethod
    def jvp(ctx: Any, _: None, dx: Tensor, dinitial: Tensor | None) -> Any:
        x, initial = ctx.saved_tensors
        return _rules.tangent(forward, torch, ctx.scan, x, initial, dx, dinitial)


class _Gradient(torch.autograd.Function):
    """The first gradient, from the same kernel, as something to differentiate again.

    Its inner product with any direction is that of `grad` with the tangent along that direction.
    """

    @staticmethod
    def forward(
        ctx: Any, scan: Scan, grad: Tensor, x: Tensor, initial: Tensor | None, output: Tensor | None
    ) -> Any:
        ctx.scan = scan
        ctx.save_for_backward(grad, x, initial)
        ctx.save_for_forward(grad, x, initial)
        return _pull_back(scan, grad, x, initial, output)

    @staticmethod
    def backward(ctx: Any, dx: Tensor, dinitial: Tensor | None) -> Any:
        grad, x, initial = ctx.saved_tensors
        return None, *_second_order(ctx.scan, grad, x, initial, dx, dinitial), None

    @staticmethod
    def jvp(ctx: Any, _: None, dgrad: Tensor, dx: Tensor, dinitial: Tensor | None, __: Tensor | None) -> Any:
        grad, x, initial = ctx.saved_tensors
        linear = _Gradient.apply(ctx.scan, dgrad, x, initial, None)
        curved = _second_order(ctx.scan, grad, x, initial, dx, dinitial)[1:]
        return tuple(None if a is None else a + b for a, b in zip(linear, curved, strict=True))


def _second_order(
    scan: Scan, grad: Tensor, x: Tensor, initial: Tensor | None, dx: Tensor, dinitial: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The tangent along `(dx, dinitial)`, and its gradients for the upstream gradient `grad`."""
    recording = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, so that the gradient does not follow what `dx` owes to `x`.
        points = [
            v.view_as(v) if v.requires_grad else v.detach().requires_grad_()
            for v in (x, initial)
            if v is not None
        ]
        tangent = _rules.tangent(forward, torch, scan, points[0], (*points, None)[1], dx, dinitial)
        gradients = torch.autograd.grad(tangent, points, grad, create_graph=recording)
    return tangent, gradients[0], (*gradients, None)[1]


def _forward_into(scan: Scan, x: Tensor, initial: Tensor | None, out: Any) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"out is a {type(out).__name__}, but must be a tensor, as the result is")
    if _as_tensor("out", out).dtype != x.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but must have the result's dtype {x.dtype}")
    if any(_is_differentiated(tensor) for tensor in (x, initial, out) if tensor is not None):
        raise ValueError(
            "out cannot be used while a gradient is recorded; leave it out, or use torch.no_grad()"
        )
    target = out.resolve_conj().resolve_neg()
    scan.forward(_lend(x), _lend(initial), to_dlpack(target))
    if target is not out:
        return out.copy_(target)
    torch.autograd.graph.increment_version(out)
    return out


def _is_differentiated(tensor: Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent(tensor)


def _has_tangent(*tensors: Tensor | None) -> bool:
    if forward_ad._current_level < 0:
        return False
    return any(t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors)


def _lend(tensor: Tensor | None) -> object:
    """A view of the tensor's values. DLPack would lose a lazy conjugation or negation."""
    if tensor is None:
        return None
    return to_dlpack(tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor)


def _adopt(array: _numpy.Array, dtype: torch.dtype) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(dtype) if dtype is torch.bfloat16 else tensor


def _promote(name: str, x: Any, initial: Any) -> tuple[Tensor, Tensor | None]:
    """Both as tensors of the result's type. An `initial` without tensors keeps the precision of `x`."""
    x = _as_tensor(name, x)
    state = None if initial is None else _as_tensor("initial", initial)
    if x.dtype in EXACT and (state is None or state.dtype in EXACT):
        dtype = torch.int64
    elif state is None:
        dtype = x.dtype
    else:
        dtype = torch.result_type(x, state if _numpy.holds(initial, Tensor) else state.new_zeros(()).item())
    return _cast(name, x, dtype), None if state is None else _cast("initial", state, dtype)


def _cast(name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype not in INEXACT and dtype is not torch.int64:
        raise TypeError(f"{name} and initial promote to dtype {dtype}; convert them to complex64")
    if (tensor.dtype, dtype) == (torch.uint64, torch.int64) and (tensor.view(dtype) < 0).any():
        raise OverflowError(f"{name} does not fit int64; convert it to a floating-point type")
    return tensor.to(dtype)


def _as_tensor(name: str, value: Any) -> Tensor:
    if not _numpy.holds(value, Tensor):
        array = _numpy.as_array(name, value)
        value = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    elif not isinstance(value, Tensor):
        items = [_as_tensor(name, item) for item in value]
        if len(shapes := {tuple(item.shape) for item in items}) > 1:
            raise ValueError(f"{name} has items of shapes {sorted(shapes)}, but they must have one shape")
        value = torch.stack(items)
    tensor: Tensor = value
    if isinstance(tensor, torch.masked.MaskedTensor):
        raise TypeError(f"{name} is a masked tensor, but must have no mask; use its to_tensor() method")
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(
            f"{name} is a {tensor.layout} tensor on {tensor.device}, but must be dense and on the CPU"
        )
    if tensor.dtype not in INEXACT and tensor.dtype not in EXACT:
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, but must be integer, float16 or wider, or complex64 or wider"
        )
    return tensor
