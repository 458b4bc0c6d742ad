"""Launches of our CUDA kernels, on PyTorch's memory and streams."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _settings
from .._generic import devices
from .._generic.axes import DIRECTION, INPUTS, SLOTS, Arrays, Point, named, point_of
from .._native import Outline, Plan, Scan
from ._tensors import INEXACT

NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in INEXACT}


def forward_into(scan: Scan, point: Point, out: Tensor) -> bool:
    """Checks `out` on any device, and returns whether the kernels could write it directly."""
    outline = _outline(scan, point)
    outline.check(_layout(out))
    if launcher(out) and devices.has_kernel(scan, outline):
        shared = [i for i, x in enumerate(point) if x is not None and _may_overlap(x, out)]
        in_place = shared in ([0], [1]) and not scan.reduces and _same_view(point[shared[0]], out)
        if in_place or not shared:
            plan = outline.forward(out.get_device(), _layout(out), shared[0] if shared else None)
            _queue(plan, outline, named(point, output=out))
            return True
    return False


def launcher(like: Tensor) -> devices.Launch:
    return _launch if _settings.cuda_kernels and like.is_cuda and not torch.version.hip else None


def _launch(scan: Scan, arrays: Arrays, results: Sequence[str]) -> Sequence[Tensor]:
    x, outline = arrays["x"], _outline(scan, point_of(arrays))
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


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    def end(x: Tensor) -> int:
        return x.data_ptr() + x.itemsize * (
            1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
        )

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)


def _same_view(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and _layout(a) == _layout(b)
