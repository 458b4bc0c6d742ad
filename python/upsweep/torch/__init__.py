"""PyTorch's tensors. The first call on one imports this; so must a program that loads an export."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from .._generic.across import scan_across
from .._generic.axes import Axes, Point
from .._native import Scan
from .._numpy import with_floats_converted
from . import _autograd, _kernels, _xp
from . import _operators as _operators
from ._collective import Group
from ._tensors import INEXACT, PLAIN, are_plain, as_offsets, as_tensor, promote


def forward(settings: Any, x: Any, b: Any, initial: Any, offsets: Any, across: Any, out: Any) -> Any:
    scan = Scan(*settings)
    if type(x) is float or type(initial) is float:
        x, b, initial = with_floats_converted((x, b, initial), _are_ready, _float_beside)
    if not _are_ready(x, b, initial):
        x, b, initial = promote(scan, (x, b, initial))
    if offsets is not None:
        offsets = as_offsets(scan, (x, b, initial), offsets)
    point = x, b, initial, offsets
    if out is not None:
        return _forward_into(scan, point, across, out)
    results = _run(scan, point, across)
    return results[0] if results[1] is None else results


def _run(scan: Scan, point: Point, across: Any) -> Any:
    if across is not None:
        return scan_across(_xp, _run_here, Group.of(across), scan, point).contiguous(), None
    return _run_here(scan, point)


def _run_here(scan: Scan, point: Point) -> Any:
    # Nobody can hold a DTensor unless its module has been imported, which takes a second.
    if "torch.distributed.tensor" in sys.modules and not are_plain(point):
        from . import _sharded

        if _sharded.has_shards(point):
            return _sharded.forward(scan, point)
    return _autograd.forward(scan, point)


def _forward_into(scan: Scan, point: Point, across: Any, out: Any) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"out is a {type(out).__name__}, but must be a tensor, as the result is")
    x, b = point[:2]
    if as_tensor("out", out).dtype != (dtype := x.dtype if x.ndim or b is None else b.dtype):
        raise TypeError(f"out has dtype {out.dtype}, but must have the result's dtype {dtype}")
    if out.device != x.device:
        raise ValueError(f"out is on {out.device}, but must be on {x.device}, as the input is")
    if _autograd.are_differentiated([*point, out]):
        raise ValueError(
            "out cannot be used while a gradient is recorded; leave it out, or use torch.no_grad()"
        )
    if across is None and are_plain([*point, out]):
        # First, since an integer overflow leaves part of it written.
        torch.autograd.graph.increment_version(out)
        _kernels.forward_into(scan, point, out)
        return out
    if out.shape != (shape := Axes(_xp, scan, point).form("output").shape):
        raise ValueError(f"out has shape {list(out.shape)}, but must have shape {list(shape)}")
    return out.copy_(_run(scan, point, across)[0])


def _float_beside(value: float, tensor: Tensor) -> Any:
    """Beside another device it is left to `promote`, which does not wait for that."""
    return (
        torch.scalar_tensor(value, dtype=torch.float64, device="cpu").to(tensor.dtype)
        if tensor.is_cpu
        else value
    )


def _are_ready(x: Any, b: Any, initial: Any) -> bool:
    """Whether the kernels take them as they are."""
    return _is_ready(x) and (b is None or _are_alike(x, b)) and (initial is None or _are_alike(x, initial))


def _is_ready(value: Any) -> bool:
    return (
        type(value) in PLAIN
        and value.dtype in INEXACT
        and value.layout is torch.strided
        and not value.is_nested
    )


def _are_alike(x: Tensor, other: Any) -> bool:
    return (
        _is_ready(other)
        and x.dtype is other.dtype
        and (other.is_cpu if x.is_cpu else x.device == other.device)
    )
