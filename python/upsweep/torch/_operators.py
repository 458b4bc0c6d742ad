"""The two passes as operators of PyTorch's dispatcher, with their derivatives.

As with a built-in operator, each level of `torch.func` takes its own turn in the autograd kernel, and then
passes the call down. Plain tensors that nothing is watching skip the dispatcher, which would cost more than a
small scan.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from .._generic import batching, rules
from .._generic.axes import DIRECTION, POINT, SLOTS, Arrays, Axes, Point, results_of
from .._native import Scan
from . import _kernels, _xp
from ._tensors import are_plain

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


def forward(scan: Scan, point: Point) -> Any:
    """The output, and the exponent or None."""
    if not are_plain(point):
        return _scan(str(scan), *point)
    if are_differentiated(point):
        return _Forward.apply(*point, (_kernels.forward, scan))
    return _kernels.forward(scan, *point)


def backward(scan: Scan, wanted: tuple[bool, ...], tensors: Sequence[Any]) -> Any:
    """The gradients that are `wanted`, from the point, the upstream gradient, the output and the exponent."""
    if not are_plain(tensors):
        return _scan_backward(str(scan), wanted, *tensors)
    if are_differentiated(tensors):
        return _Backward.apply(*tensors, (_kernels.backward, scan, wanted))
    return _kernels.backward(scan, wanted, *tensors)


def are_differentiated(tensors: Sequence[Any]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    # A compiled graph enters forward mode without telling Python, but its tensors are not plain.
    if forward_ad._current_level < 0 and are_plain(()):
        return False
    return any(t is not None and forward_ad.unpack_dual(t, level=0).tangent is not None for t in tensors)


class _Forward(_SingleLevelFunction):
    apply: ClassVar[Callable[..., Any]]

    @staticmethod
    def forward(ctx: Any, x: Tensor, b: Any, initial: Any, offsets: Any, call: Any) -> Any:
        run, ctx.scan = call
        output, exponent = results = run(ctx.scan, x, b, initial, offsets)
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(x, b, initial, offsets)
        if ctx.scan.name == "cumsum" and not ctx.scan.reduces:
            # Its derivatives need no values, so none are kept, and any may be overwritten.
            ctx.start = None if initial is None else (initial.shape, initial.dtype)
            ctx.save_for_backward(offsets)
        elif ctx.needs_input_grad[0] and rules.keeps_output(ctx.scan):
            ctx.save_for_backward(x, b, initial, offsets, output, exponent)
        else:
            ctx.save_for_backward(x, b, initial, offsets, None, None)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 5
        saved = ctx.saved_tensors
        if len(saved) == 1:
            initial = ctx.start and _xp.full(ctx.start[0], 0, ctx.start[1], grad)
            saved = grad, None, initial, saved[0], None, None
        x, b, initial, offsets, output, exponent = saved
        tensors = x, b, initial, offsets, grad, output, exponent
        return *backward(ctx.scan, ctx.needs_input_grad[:3], tensors), None, None

    @staticmethod
    def jvp(ctx: Any, *direction: Any) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):
            return rules.tangent(_xp, forward, ctx.scan, _primals(ctx), direction[:3]), None


class _Backward(_SingleLevelFunction):
    """The output is only a short cut, so derivatives go by the point and the upstream gradient."""

    apply: ClassVar[Callable[..., Any]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *tensors, (run, ctx.scan, ctx.wanted) = arguments
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors[:5])
        ctx.save_for_forward(*tensors[:5])
        return tuple(run(ctx.scan, ctx.wanted, *tensors))

    @staticmethod
    def backward(ctx: Any, *direction: Any) -> Any:
        *point, grad = ctx.saved_tensors
        needs = ctx.needs_input_grad
        tangent = rules.tangent(_xp, forward, ctx.scan, point, direction) if needs[4] else None
        curved = (
            rules.curvature(_xp, forward, ctx.scan, point, grad, direction) if any(needs[:3]) else [None] * 3
        )
        return *curved, None, tangent, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        direction, dgrad, terms = tangents[:3], tangents[4], []
        with forward_ad._set_fwd_grad_enabled(True):
            *point, grad = _primals(ctx)
            if dgrad is not None:
                terms.append(backward(ctx.scan, ctx.wanted, (*point, dgrad, None, None)))
            if not terms or any(d is not None for d in direction):
                terms.append(rules.curvature(_xp, forward, ctx.scan, point, grad, direction))
            return tuple(
                sum(parts) if wanted else None for wanted, *parts in zip(ctx.wanted, *terms, strict=True)
            )


def _primals(ctx: Any) -> list[Any]:
    """The saved tensors without this level's tangents. Those of outer levels go on."""
    return [v if v is None else forward_ad.unpack_dual(v, level=0).primal for v in ctx.saved_tensors]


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
    return _differentiated(_Forward, _scan, text, (), point)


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
    return _differentiated(_Backward, _scan_backward, text, (tuple(wanted),), tensors)


@torch.library.register_fake("upsweep::scan_backward", lib=_library)
def _(text: str, wanted: Sequence[bool], *tensors: Any) -> Any:
    return _blank(text, tensors[: len(POINT)], DIRECTION, _wanted_slots(wanted))


@torch.library.register_vmap("upsweep::scan_backward", lib=_library)
def _(info: Any, dims: Any, text: str, wanted: Sequence[bool], *tensors: Any) -> Any:
    def run(scan: Scan, tensors: Sequence[Any]) -> Any:
        return backward(scan, tuple(wanted), tensors)

    return _mapped(run, text, tensors, dims[2:], DIRECTION, _wanted_slots(wanted))
