"""Both passes on the memory of plain tensors, on any device. Nothing here is differentiated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import _native, _numpy
from .._generic import devices
from .._generic.axes import Point
from .._native import Scan
from . import _cuda, _xp
from ._xp import resolved


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):
    """What PyTorch's users catch, and what ours do."""


def forward(scan: Scan, x: Tensor, b: Any, initial: Any, offsets: Any) -> Sequence[Any]:
    """The output, and the exponent or None."""
    if x.is_cpu:
        result = _native.forward(scan, _lend_all(x, b, initial, offsets), None)
        return (_adopt(result[0]), _adopt(result[1])) if type(result) is tuple else (_adopt(result), None)
    point = list(map(resolved, (x, b, initial, offsets)))
    with _ReportingMemory():
        return devices.forward(_xp, _cuda.launch, scan, point)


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
    *inputs, grad, output = map(resolved, (x, b, initial, offsets, grad, output))
    with _ReportingMemory(), torch.no_grad():
        return devices.backward(_xp, _cuda.launch, scan, inputs, grad, output, wanted)


def forward_into(scan: Scan, point: Point, out: Tensor) -> None:
    target = resolved(out)
    if out.is_cpu:
        _native.forward(scan, _lend_all(*point), to_dlpack(target))
    else:
        with _ReportingMemory():
            if not _cuda.forward_into(scan, list(map(resolved, point)), target):
                target.copy_(forward(scan, *point)[0])
    if target is not out:
        out.copy_(target)


class _ReportingMemory:
    """A class, since a generator would slow every call."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            raise OutOfMemoryError(*error.args) from None


def _lend(tensor: Tensor | None) -> object:
    return None if tensor is None else to_dlpack(resolved(tensor))


def _lend_all(x: Tensor, b: Any, initial: Any, offsets: Any) -> tuple[Any, Any, Any, Any]:
    return _lend(x), _lend(b), _lend(initial), None if offsets is None else _numpy.as_offsets(offsets.numpy())


def _adopt(array: _numpy.Array | None) -> Tensor | None:
    """NumPy has no bfloat16, so that comes as bits."""
    if array is None:
        return None
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype is torch.uint16 else tensor
