"""The two passes as operators of PyTorch's dispatcher.

As with a built-in operator, each level of `torch.func` takes its own turn in the autograd kernel, and then
passes the call down. So transforms hold in compiled and exported graphs too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from .._generic import batching
from .._generic.axes import DIRECTION, POINT, SLOTS, Arrays, Axes, Point, results_of
from .._native import Scan
from . import _kernels, _xp
from ._autograd import Backward, Forward, are_differentiated, backward, forward

_library = torch.library.Library("upsweep", "DEF")
_POINT = "Tensor x, Tensor? b, Tensor? initial, Tensor? offsets"
_library.define(f"scan(str scan, {_POINT}) -> (Tensor, Tensor)", tags=[torch.Tag.pt2_compliant_tag])
_library.define(
    f"scan_backward(str scan, bool[3] wanted, {_POINT}, Tensor grad, Tensor? output, Tensor? exponent)"
    " -> (Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
_scan, _scan_backward = torch.ops.upsweep.scan.default, torch.ops.upsweep.scan_backward.default
_parse = lru_cache(Scan.parse)

# The tensors of `scan_backward`.
_GIVEN = SLOTS[: -len(DIRECTION)]


def _differentiated(
    function: Any, operator: Any, text: str, settings: Sequence[Any], tensors: Sequence[Any]
) -> Any:
    """An autograd kernel. A function's forward pass turns both modes off, but lower levels may need them."""
    reverse_mode, forward_mode = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def below(*_: Any) -> Any:
        with (
            torch.set_grad_enabled(reverse_mode),
            forward_ad._set_fwd_grad_enabled(forward_mode),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return operator(text, *settings, *tensors)

    if not are_differentiated(tensors):
        return below()
    with enable_single_level_autograd_function():
        return function.apply(*tensors, (below, _parse(text), *settings))


def _with_autograd(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """A gradient that has no kernel is found by autograd, which the dispatcher has turned off."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):
        return kernel(*(v.detach() if isinstance(v, Tensor) else v for v in arguments))


def _wanted_slots(wanted: Sequence[bool]) -> list[str]:
    return [slot for slot, is_wanted in zip(DIRECTION, wanted, strict=True) if is_wanted]


def _placed(slots: Sequence[str], results: Sequence[str], values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(dict(zip(results, values, strict=True)).get, slots))


def _blank(text: str, point: Point, slots: Sequence[str], results: Sequence[str]) -> tuple[Any, ...]:
    forms = map(Axes(_xp, _parse(text), point).form, results)
    return _placed(slots, results, [point[0].new_empty(shape, dtype=dtype) for shape, dtype in forms])


def _mapped(
    run: Callable[[Scan, Sequence[Any]], Sequence[Any]],
    text: str,
    tensors: Sequence[Any],
    dims: Sequence[int | None],
    slots: Sequence[str],
    results: Sequence[str],
) -> Any:
    """`run` takes the leading tensors of `scan_backward`. Of its `slots`, only `results` are not None."""
    arrays = {slot: v for slot, v in zip(_GIVEN, tensors, strict=False) if v is not None}
    along = {slot: dim for slot, dim in zip(_GIVEN, dims, strict=False) if dim is not None}

    def on_arrays(scan: Scan, arrays: Arrays) -> Sequence[Any]:
        return [v for v in run(scan, [arrays.get(slot) for slot in _GIVEN[: len(tensors)]]) if v is not None]

    found = _placed(slots, results, batching.mapped(_xp, on_arrays, _parse(text), arrays, along, results))
    return found, tuple(None if v is None else 0 for v in found)


@torch.library.impl("upsweep::scan", "CompositeExplicitAutograd", lib=_library)
def _(text: str, *point: Any) -> Any:
    return tuple(_kernels.forward(_parse(text), *point))


@torch.library.impl("upsweep::scan", "Autograd", lib=_library)
def _(text: str, *point: Any) -> Any:
    return _differentiated(Forward, _scan, text, (), point)


@torch.library.register_fake("upsweep::scan", lib=_library)
def _(text: str, *point: Any) -> Any:
    return _blank(text, point, ("output", "exponent"), results_of(_parse(text)))


@torch.library.register_vmap("upsweep::scan", lib=_library)
def _(info: Any, dims: Any, text: str, *point: Any) -> Any:
    return _mapped(forward, text, point, dims[1:], ("output", "exponent"), results_of(_parse(text)))


@torch.library.impl("upsweep::scan_backward", "CompositeExplicitAutograd", lib=_library)
def _(text: str, wanted: Sequence[bool], *tensors: Any) -> Any:
    return tuple(_with_autograd(partial(_kernels.backward, _parse(text), tuple(wanted)), *tensors))


@torch.library.impl("upsweep::scan_backward", "Autograd", lib=_library)
def _(text: str, wanted: Sequence[bool], *tensors: Any) -> Any:
    return _differentiated(Backward, _scan_backward, text, (tuple(wanted),), tensors)


@torch.library.register_fake("upsweep::scan_backward", lib=_library)
def _(text: str, wanted: Sequence[bool], *tensors: Any) -> Any:
    return _blank(text, tensors[: len(POINT)], DIRECTION, _wanted_slots(wanted))


@torch.library.register_vmap("upsweep::scan_backward", lib=_library)
def _(info: Any, dims: Any, text: str, wanted: Sequence[bool], *tensors: Any) -> Any:
    def run(scan: Scan, tensors: Sequence[Any]) -> Any:
        return backward(scan, tuple(wanted), tensors)

    return _mapped(run, text, tensors, dims[2:], DIRECTION, _wanted_slots(wanted))
