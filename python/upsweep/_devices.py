"""Tensors that are not on the CPU. A call takes our CUDA kernels if it may, or else PyTorch's operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from . import _folds, _settings
from ._composed import Composed
from ._lanes import Lanes, in_own_precision
from ._native import Gpu, Outline, Plan, Scan
from ._scaled import ldexp
from ._tensors import Point, layout, outline_of, result_type

# With more multiplications in a step of a lane, PyTorch's batched matmul should be faster than our kernel.
LARGEST_STEP = 64**3

P = ParamSpec("P")
R = TypeVar("R")

_gpu = cache(Gpu)


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):
    """What PyTorch's users catch, and what ours do."""


def with_own_offsets(scan: Scan, point: Point) -> Scan:
    """`scan` with its own copy of its offsets on the device: checked if from the CPU, or else clamped."""
    offsets, device = scan.offsets, point[0].device
    outline = outline_of(scan, point)
    if not isinstance(offsets, Tensor):
        return scan.with_offsets(torch.from_numpy(offsets.astype("int64")).to(device, non_blocking=True))
    if offsets.device != device:
        raise ValueError(
            f"offsets is on {offsets.device}, but must be on the CPU or on {device}, as the input is"
        )
    return scan.with_offsets(offsets.long().clamp(0, outline.states_shape[outline.axis]).contiguous())


def _reporting_memory(run: Callable[P, R]) -> Callable[P, R]:
    def reporting(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return run(*args, **kwargs)
        except torch.OutOfMemoryError as error:
            raise OutOfMemoryError(*error.args) from None

    return reporting


@_reporting_memory
def forward(scan: Scan, point: Point) -> Any:
    outline, x = outline_of(scan, point), point[0]
    if all(outline.shape) and not _has_kernel(outline, x):
        with in_own_precision(x.device):
            return (Composed if scan.is_linear else _folds.Folded)(scan, outline, point).forward()
    out = x.new_empty(outline.shape, dtype=result_type(scan, x, point[1]))
    exponent = x.new_empty(outline.exponents_shape, dtype=torch.int64) if scan.scaled else None
    if not out.numel():
        return out if exponent is None else (out, exponent.zero_())
    _launch(outline.forward(_gpu(out.get_device()), layout(out), None), scan, (out, exponent, None), point)
    return out if exponent is None else (out, exponent)


@_reporting_memory
def forward_into(scan: Scan, point: Point, out: Tensor) -> None:
    outline = outline_of(scan, point)
    outline.check(layout(out))
    if _has_kernel(outline, point[0]):
        shared = [i for i, x in enumerate(point) if x is not None and _may_overlap(x, out)]
        in_place = shared in ([0], [1]) and not scan.reduces and _same_view(point[shared[0]], out)
        if in_place or not shared:
            plan = outline.forward(_gpu(out.get_device()), layout(out), shared[0] if shared else None)
            return _launch(plan, scan, (out, None, None), point)
    out.copy_(forward(scan, point))


@_reporting_memory
def backward(scan: Scan, wanted: Sequence[bool], grad: Tensor, output: Tensor | None, point: Point) -> Point:
    outline = outline_of(scan, point)
    # A product's pass always finds the gradient of its factors.
    wanted = [wanted[0] or point[1] is None, wanted[1], wanted[2]]
    if not grad.numel():
        return [None if x is None else x.new_zeros(x.shape) for x in point]
    if scan.scaled and outline.states_shape[outline.axis]:
        return _rescaled_backward(scan, wanted, grad, point)
    if scan.scaled or scan.name == "cumentropy" or not _has_kernel(outline, grad):
        if not scan.is_linear:
            return _folds.backward(scan, grad, point)
        with in_own_precision(grad.device):
            return Composed(scan, outline, point).backward(grad, wanted)
    gradients = [
        x.new_empty(x.shape) if x is not None and w else None for x, w in zip(point, wanted, strict=True)
    ]
    plan = outline.backward(_gpu(grad.get_device()), layout(grad), layout(output), wanted)
    _launch(plan, scan, (output, None, grad), point, gradients)
    return gradients


def _rescaled_backward(scan: Scan, wanted: Sequence[bool], grad: Tensor, point: Point) -> Point:
    """Mantissas are the plain products of the factors, each times the power of two that its step took out."""
    x, _, initial = point
    lanes, after = Lanes(scan, outline_of(scan, point), point), forward(scan.inclusive(), point)[1]
    shown = forward(scan, point)[1] if scan.reduces or lanes.outline.exclusive else after
    of_steps, of_results = lanes.shifts(after, shown)
    factors, grad = (ldexp(torch, v.to(lanes.working), e) for v, e in ((x, of_steps), (grad, of_results)))
    start = None if initial is None else initial.to(lanes.working)
    dx, _, dinitial = backward(scan.plain(), wanted, grad, None, (factors, None, start))
    return (
        ldexp(torch, dx, of_steps).to(x.dtype),
        None,
        None if dinitial is None else dinitial.to(initial.dtype),
    )


def _has_kernel(outline: Outline, tensor: Tensor) -> bool:
    if not (_settings.cuda_kernels and tensor.is_cuda and not torch.version.hip and outline.has_kernels):
        return False
    size, state = outline.matrix
    return outline.schedule in ("auto", "sequential") and (state == size or state * size <= LARGEST_STEP)


def _launch(plan: Plan, scan: Scan, results: Point, point: Point, gradients: Point = (None,) * 3) -> None:
    """On PyTorch's current stream, so that its allocator may reuse the workspace as soon as we let go."""
    size, first = plan.workspace, point[0]
    workspace = first.new_empty([size], dtype=torch.uint8) if size else None
    tensors = (workspace, scan.offsets, *results, *point, *gradients)
    stream = torch._C._cuda_getCurrentRawStream(first.get_device())
    plan.launch(stream, [0 if tensor is None else tensor.data_ptr() for tensor in tensors])


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    def end(x: Tensor) -> int:
        return x.data_ptr() + x.itemsize * (
            1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
        )

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)


def _same_view(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and layout(a) == layout(b)
