"""From whatever a user passes to dense tensors of one type, on one device."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack

from .. import _numpy
from .._generic.axes import Point, outline_of
from .._native import Scan

PLAIN = (Tensor, torch.nn.Parameter)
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


def are_plain(tensors: Sequence[Any]) -> bool:
    """Whether each is None or has memory of its own, and nothing traces or transforms what is done to it."""
    if _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _get_tracing_state():
        return False
    try:
        for tensor in tensors:
            if tensor is not None and not (type(tensor) in PLAIN and tensor.data_ptr()):
                return False
    except RuntimeError:  # a transform's wrapper has no address
        return False
    return True


def as_offsets(scan: Scan, inputs: Point, offsets: Any) -> Any:
    """A copy on the inputs' device, which nobody can change before the backward pass."""
    is_checked_later = inputs[0].is_cpu and are_plain(inputs)  # by the kernel
    if isinstance(offsets, list | tuple) and any(isinstance(n, torch.SymInt) for n in offsets):
        offsets = torch.stack([torch.scalar_tensor(n, dtype=torch.int64, device="cpu") for n in offsets])
    if isinstance(offsets, Tensor):
        _numpy.expect_offsets(
            offsets.shape, offsets.dtype, offsets.dtype in EXACT and offsets.dtype != torch.bool
        )
        is_readable = not is_checked_later and offsets.is_cpu and are_plain([offsets])
        known = _numpy.as_offsets(offsets.numpy()) if is_readable else None
    else:
        known = _numpy.as_offsets(offsets)
        offsets = torch.from_numpy(known.astype("int64"))
    device = inputs[0].device
    if offsets.device != device and not offsets.is_cpu:
        raise ValueError(f"offsets is on {offsets.device}, but must be on the CPU or on the input's device")
    if known is not None and not is_checked_later:
        outline_of(scan, (*inputs, offsets), known)
    return offsets.to(device, torch.int64, non_blocking=True, copy=True)


def promote(scan: Scan, values: Sequence[Any]) -> list[Any]:
    """The inputs and `initial` as tensors of one type. Any but the first may be None."""
    names = _numpy.argument_names(scan)
    given = {i: as_tensor(names[i], value) for i, value in enumerate(values) if value is not None or not i}
    typed = {i for i in given if _numpy.holds(values[i], Tensor) or (i < 2 and hasattr(values[i], "dtype"))}
    dtype = _result_type([(tensor, i in typed) for i, tensor in given.items()])
    dtype = dtype if scan.is_linear or dtype is not torch.int64 else torch.get_default_dtype()
    tensors = [_cast(name, given[i], dtype) if i in given else None for i, name in enumerate(names)]
    host = next((i for i in given if not given[i].is_cpu), None)
    if host is None:
        return tensors
    device = given[host].device
    if dtype not in INEXACT:
        raise TypeError(
            f"{names[host]} has dtype {given[host].dtype}, but on {device} must be floating-point or complex,"
            " since an overflow there could not be reported"
        )
    return [_moved(*each, device) for each in zip(names, values, tensors, strict=True)]


def _moved(name: str, value: Any, tensor: Tensor | None, device: torch.device) -> Any:
    """As in PyTorch, a number may stay on the CPU. So may what was not given as a tensor."""
    if tensor is None or tensor.device == device:
        return tensor
    if not tensor.is_cpu or (tensor.ndim and _numpy.holds(value, Tensor)):
        raise ValueError(f"{name} is on {tensor.device}, but must be on {device}, as another input is")
    if type(value) in _numpy.SCALARS:  # a copy would wait for the device
        return torch.full((), value, dtype=tensor.dtype, device=device)
    return tensor.to(device)


def _result_type(tensors: list[tuple[Tensor, bool]]) -> torch.dtype:
    """PyTorch's promotion. A tensor that was not given with a type counts as a Python number."""
    if all(tensor.dtype in EXACT for tensor, _ in tensors):
        return torch.int64
    # Tensors with axes outrank those without, and those numbers, but only within a kind.
    default = torch.get_default_dtype()
    ranked = [
        (not tensor.ndim, tensor.dtype)
        if typed
        else (2, default.to_complex() if tensor.is_complex() else default)
        for tensor, typed in tensors
        if tensor.dtype in INEXACT
    ]
    best = min(rank for rank, _ in ranked)
    dtype = reduce(torch.promote_types, [dtype for rank, dtype in ranked if rank == best])
    return dtype.to_complex() if any(dtype.is_complex for _, dtype in ranked) else dtype


def _cast(name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype not in INEXACT and dtype is not torch.int64:
        raise TypeError(f"{name} promotes to dtype {dtype}; convert the inputs to complex64")
    if (tensor.dtype, dtype) == (torch.uint64, torch.int64) and (tensor.view(dtype) < 0).any():
        raise OverflowError(f"{name} does not fit int64; convert it to a floating-point type")
    if not tensor.ndim and dtype.itemsize == 2:
        return tensor.float()  # a discount of 0.999 would round to 1
    if (
        tensor.dtype is not dtype
        and not tensor.requires_grad
        and are_plain([tensor])
        and 0 in tensor.stride()
    ):
        return tensor[_numpy.distinct(tensor.stride())].to(dtype).expand(tensor.shape)
    return tensor.to(dtype)


def stack(name: str, value: Any) -> Tensor:
    """`value` as a tensor, on any device. Gradients reach each tensor that it holds."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, torch.SymFloat | torch.SymInt):
        dtype = torch.float64 if isinstance(value, torch.SymFloat) else torch.int64
        return torch.scalar_tensor(value, dtype=dtype, device="cpu")
    if not _numpy.holds(value, (Tensor, torch.SymFloat, torch.SymInt)):
        array = _numpy.as_array(name, value)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    items = [(stack(name, item), hasattr(item, "dtype") or _numpy.holds(item, Tensor)) for item in value]
    if len(shapes := {tuple(item.shape) for item, _ in items}) > 1:
        raise ValueError(f"{name} has items of shapes {sorted(shapes)}, but they must have one shape")
    common = None if all(typed for _, typed in items) else _result_type(items)
    tensors = [item.to(common) for item, _ in items]
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
    return torch.stack([_moved(name, *each, device) for each in zip(value, tensors, strict=True)])


def as_tensor(name: str, value: Any) -> Tensor:
    tensor = stack(name, value)
    if isinstance(tensor, torch.masked.MaskedTensor):
        raise TypeError(f"{name} is a masked tensor, but must have no mask; use its to_tensor() method")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(
            f"{name} is a {'nested' if tensor.is_nested else tensor.layout} tensor, but must be dense"
        )
    if tensor.dtype not in INEXACT and tensor.dtype not in EXACT:
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, but must be integer, float16 or wider, or complex64 or wider"
        )
    return tensor
