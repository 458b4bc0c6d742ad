"""From whatever a user passes to dense tensors of one type, on one device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _numpy
from ._native import Outline, Scan

# The first input, the second of a recurrence, and `initial`.
Point = Sequence[Any]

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


NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in INEXACT}


def result_type(scan: Scan, x: Tensor, b: Tensor | None) -> torch.dtype:
    """That of promoted inputs."""
    dtype = x.dtype if x.ndim or b is None else b.dtype
    return dtype.to_real() if dtype.is_complex and scan.name == "log_growth" else dtype


def outline_of(scan: Scan, point: Point) -> Outline:
    offsets = scan.offsets
    sequences = offsets.shape[0] - 1 if isinstance(offsets, Tensor) else None
    return Outline(scan, (layout(point[0]), layout(point[1]), layout(point[2])), sequences)


def layout(tensor: Tensor | None) -> Any:
    return None if tensor is None else (NAMES[tensor.dtype], tensor.shape, tensor.stride())


def fresh_views(point: Point) -> list[Any]:
    """To differentiate in, so that a gradient does not follow what other tensors owe to the point."""
    return [
        v if v is None else v.view_as(v) if v.requires_grad else v.detach().requires_grad_() for v in point
    ]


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
    if tensor.ndim or isinstance(value, Tensor):
        return tensor.to(device)
    return torch.full(
        (), tensor.item(), dtype=tensor.dtype, device=device
    )  # a copy would wait for the device


def _result_type(tensors: list[tuple[Tensor, bool]]) -> torch.dtype:
    """PyTorch's promotion. A tensor that was not given with a type counts as a Python number."""
    if all(tensor.dtype in EXACT for tensor, _ in tensors):
        return torch.int64
    numbers = [
        torch.zeros((), dtype=tensor.dtype, device="cpu").item() for tensor, typed in tensors if not typed
    ]
    # Any inexact type outranks every integer, and tensors with axes outrank those without.
    models = [
        torch.empty(
            [0] * min(tensor.ndim, 1),
            dtype=tensor.dtype if tensor.dtype in INEXACT else torch.int64,
            device="cpu",
        )
        for tensor, typed in tensors
        if typed
    ]
    result, *others = sorted(models, key=Tensor.dim)
    for model in others:
        result = model.to(torch.result_type(model, result))
    for number in numbers:
        result = result.to(torch.result_type(result, number))
    return result.dtype


def _cast(name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype not in INEXACT and dtype is not torch.int64:
        raise TypeError(f"{name} promotes to dtype {dtype}; convert the inputs to complex64")
    if (tensor.dtype, dtype) == (torch.uint64, torch.int64) and (tensor.view(dtype) < 0).any():
        raise OverflowError(f"{name} does not fit int64; convert it to a floating-point type")
    if not tensor.ndim and dtype.itemsize == 2:
        return tensor.float()  # a discount of 0.999 would round to 1
    if tensor.dtype is not dtype and not tensor.requires_grad and 0 in tensor.stride():
        return tensor[_numpy.distinct(tensor.stride())].to(dtype).expand(tensor.shape)
    return tensor.to(dtype)


def stack(name: str, value: Any) -> Tensor:
    """`value` as a tensor, on any device. Gradients reach each tensor that it holds."""
    if isinstance(value, Tensor):
        return value
    if not _numpy.holds(value, Tensor):
        array = _numpy.as_array(name, value)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    items = [(stack(name, item), hasattr(item, "dtype") or _numpy.holds(item, Tensor)) for item in value]
    if len(shapes := {tuple(item.shape) for item, _ in items}) > 1:
        raise ValueError(f"{name} has items of shapes {sorted(shapes)}, but they must have one shape")
    dtype = None if all(typed for _, typed in items) else _result_type(items)
    tensors = [item.to(dtype) for item, _ in items]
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
