"""Tensors that are not on the CPU. A call takes our CUDA kernels if it may, or else PyTorch's operations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import _settings
from ._composed import Composed
from ._native import Gpu, Outline, Plan, Scan
from ._tensors import INEXACT, Point

NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in INEXACT}

# With more multiplications in a step of a lane, PyTorch's batched matmul should be faster than our kernel.
LARGEST_STEP = 64**3

_gpu = cache(Gpu)


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):
    """What PyTorch's users catch, and what ours do."""


def with_own_offsets(scan: Scan, point: Point) -> Scan:
    """`scan` with its own copy of its offsets on the device: checked if from the CPU, or else clamped."""
    offsets, device = scan.offsets, point[0].device
    outline = _outline(scan, point)
    if not isinstance(offsets, Tensor):
        return scan.with_offsets(torch.from_numpy(offsets.astype("int64")).to(device, non_blocking=True))
    if offsets.device != device:
        raise ValueError(
            f"offsets is on {offsets.device}, but must be on the CPU or on {device}, as the input is"
        )
    return scan.with_offsets(offsets.long().clamp(0, outline.states_shape[outline.axis]).contiguous())


def forward(scan: Scan, point: Point, dtype: torch.dtype) -> Tensor:
    outline = _outline(scan, point)
    if not _has_kernel(outline, point[0]):
        return Composed(scan, outline, point, dtype).forward()
    out = _empty(outline.shape, dtype, point[0].device)
    _launch(outline.forward(_gpu(out.get_device()), _layout(out), None), scan, out, None, point, (None,) * 3)
    return out


def forward_into(scan: Scan, point: Point, out: Tensor) -> None:
    outline = _outline(scan, point)
    outline.check(_layout(out))
    if _has_kernel(outline, point[0]):
        shared = [i for i, x in enumerate(point) if x is not None and _may_overlap(x, out)]
        in_place = shared in ([0], [1]) and scan.name != "chain_matmul" and _same_view(point[shared[0]], out)
        if in_place or not shared:
            plan = outline.forward(_gpu(out.get_device()), _layout(out), shared[0] if shared else None)
            return _launch(plan, scan, out, None, point, (None,) * 3)
    out.copy_(forward(scan, point, out.dtype))


def backward(scan: Scan, wanted: Sequence[bool], grad: Tensor, output: Tensor | None, point: Point) -> Point:
    outline = _outline(scan, point)
    # A product's pass always finds the gradient of its factors.
    wanted = [wanted[0] or point[1] is None, wanted[1], wanted[2]]
    if not _has_kernel(outline, grad):
        return Composed(scan, outline, point, grad.dtype).backward(grad, wanted)
    gradients = [
        _empty(x.shape, x.dtype, x.device) if x is not None and w else None
        for x, w in zip(point, wanted, strict=True)
    ]
    plan = outline.backward(_gpu(grad.get_device()), _layout(grad), _layout(output), wanted)
    _launch(plan, scan, output, grad, point, gradients)
    return gradients


def _has_kernel(outline: Outline, tensor: Tensor) -> bool:
    if (
        not tensor.is_cuda
        or not _settings.cuda_kernels
        or torch.version.hip
        or tensor.is_complex()
        or outline.schedule not in ("auto", "sequential")
    ):
        return False
    size, state = outline.matrix
    return size <= Gpu.LARGEST_MATRIX and (state == size or state * size <= LARGEST_STEP)


def _outline(scan: Scan, point: Point) -> Outline:
    offsets = scan.offsets
    sequences = offsets.shape[0] - 1 if isinstance(offsets, Tensor) else None
    return Outline(scan, (_layout(point[0]), _layout(point[1]), _layout(point[2])), sequences)


def _layout(tensor: Tensor | None) -> Any:
    return None if tensor is None else (NAMES[tensor.dtype], tensor.shape, tensor.stride())


def _empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    try:
        return torch.empty(shape, dtype=dtype, device=device)
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(*error.args) from None


def _launch(
    plan: Plan, scan: Scan, output: Tensor | None, grad: Tensor | None, point: Point, gradients: Point
) -> None:
    """On PyTorch's current stream, so that its allocator may reuse the workspace as soon as we let go."""
    size, first = plan.workspace, point[0]
    workspace = _empty([size], torch.uint8, first.device) if size else None
    tensors = (workspace, scan.offsets, output, grad, *point, *gradients)
    stream = torch._C._cuda_getCurrentRawStream(first.get_device())
    plan.launch(stream, [0 if tensor is None else tensor.data_ptr() for tensor in tensors])


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    def end(x: Tensor) -> int:
        return x.data_ptr() + x.itemsize * (
            1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
        )

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)


def _same_view(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and _layout(a) == _layout(b)
