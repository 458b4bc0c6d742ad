"""Both passes on the memory of plain tensors, on any device. Nothing here is differentiated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import _native, _numpy
from .._generic import devices
from .._generic.axes import Point
from .._native import Scan
from . import _cuda, _xp


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):
    """What PyTorch's users catch, and what ours do."""


def forward(scan: Scan, x: Tensor, b: Any, initial: Any, offsets: Any) -> Sequence[Any]:
    """The output, and the exponent or None."""
    if x.is_cpu:
        result = _native.forward(scan, _lend_all(x, b, initial, offsets), None)
        return (_adopt(result[0]), _adopt(result[1])) if type(result) is tuple else (_adopt(result), None)
    point = list(map(_resolved, (x, b, initial, offsets)))
    with _reporting_memory():
        return _owned(devices.forward(_xp, _cuda.launcher(x), scan, point), point)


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
        found = devices.backward(_xp, _cuda.launcher(x), scan, inputs, grad, output, wanted)
        return _owned([g if w else None for g, w in zip(found, wanted, strict=True)], [*inputs, grad])


def forward_into(scan: Scan, point: Point, out: Tensor) -> None:
    target = _resolved(out)
    if out.is_cpu:
        _native.forward(scan, _lend_all(*point), to_dlpack(target))
    else:
        with _reporting_memory():
            if not _cuda.forward_into(scan, list(map(_resolved, point)), target):
                target.copy_(forward(scan, *point)[0])
    if target is not out:
        out.copy_(target)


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
