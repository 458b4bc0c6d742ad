"""Both passes on the memory of plain tensors, on any device. Nothing here is differentiated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import _native, _numpy, _settings
from .._generic import devices
from .._generic.axes import DIRECTION, INPUTS, POINT, SLOTS, Arrays, Point, named
from .._native import Outline, Plan, Scan
from . import _xp
from ._tensors import INEXACT

NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in INEXACT}


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):
    """What PyTorch's users catch, and what ours do."""


def forward(scan: Scan, x: Tensor, b: Any, initial: Any, offsets: Any) -> Sequence[Any]:
    """The output, and the exponent or None."""
    if x.is_cpu:
        result = _native.forward(scan, _lend_all(x, b, initial, offsets), None)
        return (_adopt(result[0]), _adopt(result[1])) if type(result) is tuple else (_adopt(result), None)
    point = list(map(_resolved, (x, b, initial, offsets)))
    with _reporting_memory():
        return _owned(devices.forward(_xp, _launcher(x), scan, point), point)


def backward(
    scan: Scan,
    wanted: tuple[bool, ...],
    x: Tensor,
    b: Any,
    initial: Any,
    offsets: Any,
    grad: Tensor,
    output: Any,
    exponent: Any,
) -> Sequence[Any]:
    """The gradient of each input that is `wanted`. Any other is None."""
    if grad.is_cpu:
        point = _lend_all(x, b, initial, offsets)
        dx, db, dinitial = _native.backward(scan, point, _lend(grad), _lend(output), _lend(exponent), wanted)
        return _adopt(dx) if wanted[0] else None, _adopt(db), _adopt(dinitial)
    *inputs, grad, output = map(_resolved, (x, b, initial, offsets, grad, output))
    with _reporting_memory(), torch.no_grad():
        found = devices.backward(_xp, _launcher(x), scan, inputs, grad, output, wanted)
        return _owned([g if w else None for g, w in zip(found, wanted, strict=True)], [*inputs, grad])


def forward_into(scan: Scan, point: Point, out: Tensor) -> None:
    target = _resolved(out)
    if out.is_cpu:
        _native.forward(scan, _lend_all(*point), to_dlpack(target))
    else:
        with _reporting_memory():
            _forward_into_device(scan, list(map(_resolved, point)), target)
    if target is not out:
        out.copy_(target)


def _forward_into_device(scan: Scan, point: Point, out: Tensor) -> None:
    outline = _outline(scan, point)
    outline.check(_layout(out))
    if _launcher(out) and devices.has_kernel(scan, outline):
        shared = [i for i, x in enumerate(point) if x is not None and _may_overlap(x, out)]
        in_place = shared in ([0], [1]) and not scan.reduces and _same_view(point[shared[0]], out)
        if in_place or not shared:
            plan = outline.forward(out.get_device(), _layout(out), shared[0] if shared else None)
            return _queue(plan, outline, named(point, output=out))
    out.copy_(forward(scan, *point)[0])


def _launcher(like: Tensor) -> devices.Launch:
    return _launch if _settings.cuda_kernels and like.is_cuda and not torch.version.hip else None


def _launch(scan: Scan, arrays: Arrays, results: Sequence[str]) -> Sequence[Tensor]:
    x, outline = arrays["x"], _outline(scan, [arrays.get(slot) for slot in POINT])
    if "grad" in arrays:
        made = [arrays[slot[1:]].new_empty(arrays[slot[1:]].shape) for slot in results]
        wanted = [slot in results for slot in DIRECTION]
        plan = outline.backward(
            x.get_device(), _layout(arrays["grad"]), _layout(arrays.get("output")), wanted
        )
    else:
        made = [(x if x.ndim else arrays["b"]).new_empty(outline.shape)]
        made += [x.new_empty(outline.exponents_shape, dtype=torch.int64)] if scan.scaled else []
        plan = outline.forward(x.get_device(), _layout(made[0]), None)
    _queue(plan, outline, {**arrays, **dict(zip(results, made, strict=True))})
    return made


def _queue(plan: Plan, outline: Outline, arrays: dict[str, Tensor]) -> None:
    """On PyTorch's current stream, so that its allocator may reuse the workspace as soon as we let go."""
    size, x = plan.workspace, arrays["x"]
    workspace = x.new_empty([size], dtype=torch.uint8) if size else None
    if "offsets" in arrays:
        arrays["offsets"] = arrays["offsets"].long().clamp(0, outline.states_shape[outline.axis]).contiguous()
    addresses = [arrays[slot].data_ptr() if slot in arrays else 0 for slot in SLOTS]
    stream = torch._C._cuda_getCurrentRawStream(x.get_device())
    plan.launch(stream, 0 if workspace is None else workspace.data_ptr(), addresses)


def _outline(scan: Scan, point: Point) -> Outline:
    sequences = None if point[3] is None else len(point[3]) - 1
    return Outline(scan, list(map(_layout, point[: len(INPUTS)])), sequences)


def _layout(tensor: Tensor | None) -> Any:
    return None if tensor is None else (NAMES[tensor.dtype], tensor.shape, tensor.stride())


@contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(*error.args) from None


def _owned(results: Sequence[Any], given: Sequence[Any]) -> tuple[Any, ...]:
    """An operator's results are contiguous, and share no memory with its arguments or each other."""
    taken = {v.untyped_storage()._cdata for v in given if v is not None}

    def owned(result: Tensor) -> Tensor:
        if result.untyped_storage()._cdata in taken or result.storage_offset() or not result.is_contiguous():
            result = result.clone(memory_format=torch.contiguous_format)
        taken.add(result.untyped_storage()._cdata)
        return result if result._base is None else result.detach()

    return tuple(None if result is None else owned(_resolved(result)) for result in results)


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    def end(x: Tensor) -> int:
        return x.data_ptr() + x.itemsize * (
            1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
        )

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)


def _same_view(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and _layout(a) == _layout(b)


def _resolved(tensor: Any) -> Any:
    """The tensor without a lazy conjugation or negation, which its memory does not show."""
    is_lazy = tensor is not None and (tensor.is_conj() or tensor.is_neg())
    return tensor.resolve_conj().resolve_neg() if is_lazy else tensor


def _lend(tensor: Tensor | None) -> object:
    return None if tensor is None else to_dlpack(_resolved(tensor))


def _lend_all(x: Tensor, b: Any, initial: Any, offsets: Any) -> tuple[Any, Any, Any, Any]:
    return _lend(x), _lend(b), _lend(initial), None if offsets is None else _numpy.as_offsets(offsets.numpy())


def _adopt(array: _numpy.Array | None) -> Tensor | None:
    """NumPy has no bfloat16, so that comes as bits."""
    if array is None:
        return None
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype is torch.uint16 else tensor
