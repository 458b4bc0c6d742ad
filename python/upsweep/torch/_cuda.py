"""Launches of our CUDA kernels, on PyTorch's memory and streams."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .. import _settings
from .._generic import devices
from .._generic.axes import DIRECTION, SLOTS, Arrays, Form, Point, named, point_of
from .._native import Outline, Plan, Scan
from ._tensors import EXACT, INEXACT

NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in INEXACT | EXACT}

# A tensor's type, shape and strides, or None.
Layout = Any


def forward_into(scan: Scan, point: Point, out: Tensor) -> bool:
    """Checks `out` on any device, and returns whether the kernels could write it directly."""
    outline = _outline(scan, list(map(_layout, point)))
    outline.check(_layout(out))
    if _may_launch(out) and devices.has_kernel(scan, outline, is_backward=False):
        shared = [i for i, x in enumerate(point) if x is not None and _may_overlap(x, out)]
        in_place = shared in ([0], [1]) and not scan.reduces and _same_view(point[shared[0]], out)
        if in_place or not shared:
            plan = outline.forward(out.get_device(), _layout(out), shared[0] if shared else None)
            _queue(plan, outline, named(point, output=out))
            return True
    return False


def launch(scan: Scan, arrays: Arrays, results: Sequence[str]) -> Sequence[Tensor]:
    """See `devices.Launch`."""
    x = arrays["x"]
    if not _may_launch(x):
        return ()
    planned = _planned(scan, x.get_device(), tuple(results), *[(k, _layout(v)) for k, v in arrays.items()])
    if planned is None:
        return ()
    plan, outline, forms = planned
    made = {
        slot: x.new_empty(shape, dtype=dtype) for slot, (shape, dtype) in zip(results, forms, strict=True)
    }
    _queue(plan, outline, {**arrays, **made})
    return list(made.values())


def _may_launch(like: Tensor) -> bool:
    return _settings.cuda_kernels and like.is_cuda and not torch.version.hip


@lru_cache(maxsize=1024)
def _planned(
    scan: Scan, gpu: int, results: Sequence[str], *given: tuple[str, Layout]
) -> tuple[Plan, Outline, list[Form]] | None:
    """Planning takes longer than a scan of a million numbers, so plans are kept. They hold no tensor."""
    layouts = dict(given)
    outline = _outline(scan, point_of(layouts))
    if not devices.has_kernel(scan, outline, is_backward="grad" in layouts):
        return None
    if "grad" in layouts:
        wanted = [slot in results for slot in DIRECTION]
        plan = outline.backward(gpu, layouts["grad"], layouts.get("output"), wanted)
        return plan, outline, [_form(layouts[slot[1:]]) for slot in results]
    # Beside half precision, a number without axes is wider than the result.
    dtype = _form(layouts["x" if _form(layouts["x"]).shape else "b"]).dtype
    plan = outline.forward(gpu, _layout(torch.empty(outline.shape, dtype=dtype, device="meta")), None)
    forms = [Form(tuple(outline.shape), dtype), Form(tuple(outline.exponents_shape), torch.int64)]
    return plan, outline, forms[: len(results)]


def _queue(plan: Plan, outline: Outline, arrays: dict[str, Tensor]) -> None:
    """On PyTorch's current stream, so that its allocator may reuse the workspace as soon as we let go."""
    size, x = plan.workspace, arrays["x"]
    workspace = x.new_empty([size], dtype=torch.uint8) if size else None
    if "offsets" in arrays:
        arrays["offsets"] = arrays["offsets"].long().clamp(0, outline.states_shape[outline.axis]).contiguous()
    addresses = [arrays[slot].data_ptr() if slot in arrays else 0 for slot in SLOTS]
    stream = torch._C._cuda_getCurrentRawStream(x.get_device())
    plan.launch(stream, 0 if workspace is None else workspace.data_ptr(), addresses)


def _outline(scan: Scan, point: Sequence[Layout]) -> Outline:
    *inputs, offsets = point
    return Outline(scan, inputs, None if offsets is None else _form(offsets).shape[0] - 1)


def _layout(tensor: Tensor | None) -> Layout:
    return None if tensor is None else (NAMES[tensor.dtype], tensor.shape, tensor.stride())


def _form(layout: Layout) -> Form:
    return Form(layout[1], getattr(torch, layout[0]))


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    def end(x: Tensor) -> int:
        return x.data_ptr() + x.itemsize * (
            1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
        )

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)


def _same_view(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and _layout(a) == _layout(b)
