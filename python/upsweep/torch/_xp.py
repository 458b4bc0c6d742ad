"""The array operations of `_generic`, in PyTorch's terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import (
    Tensor,
    amax,
    any,
    broadcast_shapes,
    clip,
    conj,
    cumprod,
    cumsum,
    detach,
    einsum,
    exp,
    flip,
    frexp,
    full_like,
    isfinite,
    isinf,
    isnan,
    linalg,
    log,
    log1p,
    moveaxis,
    ones_like,
    roll,
    searchsorted,
    stack,
    sum,
    where,
    zeros_like,
)
from torch._functorch.eager_transforms import enable_inplace_requires_grad

from .._generic.schedules import Leaves, unrolled
from . import _tensors

from_parts = torch.complex
# NumPy's names for these three have no rules for `is_grads_batched`.
concatenate, swapaxes = torch.cat, torch.transpose


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.expand(shape)


# The older `vmap`, behind `is_grads_batched` and `vectorize`.
_GRADS_BATCHED: Any = torch._C._parse_dispatch_key("VmapMode")


def asarray(value: Any) -> Tensor:
    return _tensors.stack("xs", value)


def integer() -> torch.dtype:
    return torch.int64


def working(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.itemsize == 2 else dtype


def widest(dtype: torch.dtype, like: Tensor) -> torch.dtype:
    return dtype if like.is_mps else torch.promote_types(dtype, torch.float64)


def real_type(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real()


def is_complex(x: Tensor) -> bool:
    return x.is_complex()


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def full(shape: Sequence[int], value: float, dtype: torch.dtype, like: Tensor) -> Tensor:
    return torch.full(tuple(shape), value, dtype=dtype, device=like.device)


def arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    return exponent.to(dtype).exp2()


def first_max(x: Tensor, axis: int) -> Tensor:
    """The maximum, whose gradient goes to one entry alone."""
    return x.max(axis).values


def interleave(head: Tensor, odd: Tensor, even: Tensor) -> Tensor:
    """`head[0], odd[0], even[0], odd[1], …`"""
    result = odd.new_empty((1 + len(odd) + len(even), *odd.shape[1:]))
    result[:1], result[1::2], result[2::2] = head, odd, even
    return result


def loop(
    first: Callable[[Leaves], Leaves], advance: Callable[[Leaves, Leaves], Leaves], x: Leaves, axis: int
) -> Leaves:
    """Every state of a loop over the steps of `x`, which keep the axis."""
    return [concatenate(states, axis) for states in unrolled(first, advance, [v.split(1, axis) for v in x])]


def map_rows(run: Callable[[Mapping[str, Tensor]], Sequence[Tensor]], rows: Mapping[str, Tensor]) -> Leaves:
    each = [run(dict(zip(rows, row, strict=True))) for row in zip(*rows.values(), strict=True)]
    return [stack(results) for results in zip(*each, strict=True)]


def own_rules(like: Tensor) -> AbstractContextManager[object]:
    """Autocast would round each product to half precision, and leave no sign of that in the result's type."""
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()


def resolved(tensor: Any) -> Any:
    """The tensor without a lazy conjugation or negation, which its memory does not show."""
    is_lazy = tensor is not None and (tensor.is_conj() or tensor.is_neg())
    return tensor.resolve_conj().resolve_neg() if is_lazy else tensor


def owned(results: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """An operator's results are contiguous, and share no memory with its arguments or each other."""
    taken = {v.untyped_storage()._cdata for v in given if v is not None}

    def own(result: Tensor) -> Tensor:
        if result.untyped_storage()._cdata in taken or result.storage_offset() or not result.is_contiguous():
            result = result.clone(memory_format=torch.contiguous_format)
        taken.add(result.untyped_storage()._cdata)
        return result if result._base is None else result.detach()

    return [None if result is None else own(resolved(result)) for result in results]


def vjp(run: Callable[..., Sequence[Tensor]], inputs: Sequence[Any], grads: Sequence[Tensor]) -> list[Any]:
    """The gradient of each input that is not None. It is recorded if gradients are."""

    def placed(given: Sequence[Tensor]) -> list[Any]:
        items = iter(given)
        return [None if v is None else next(items) for v in inputs]

    given = [v for v in inputs if v is not None]
    if _needs_a_level(given):
        return placed(torch.func.vjp(lambda *moved: list(run(*placed(moved))), *given)[1](list(grads)))
    recording = torch.is_grad_enabled()
    with torch.enable_grad(), enable_inplace_requires_grad(True):
        # Views of their own, so that a gradient does not follow what other tensors owe to the inputs.
        given = [v.view_as(v) for v in given]
        given = [v if v.requires_grad else v.requires_grad_() for v in given]
        pairs = [pair for pair in zip(run(*placed(given)), grads, strict=True) if pair[0].requires_grad]
        if not pairs:
            return placed(list(map(zeros_like, given)))
        results, upstream = zip(*pairs, strict=True)
        return placed(
            torch.autograd.grad(results, given, upstream, create_graph=recording, materialize_grads=True)
        )


def _needs_a_level(tensors: Sequence[Tensor]) -> bool:
    """Whether to differentiate by `torch.func`, as a transform's tensors need.

    It refuses hooks on saved tensors, and cannot start within an autograd kernel. There autograd serves.
    """
    if torch._C._are_functorch_transforms_active():
        front = torch._C.DispatchKey.FuncTorchDynamicLayerFrontMode
        return not torch._C._dispatch_tls_is_dispatch_key_excluded(front)
    is_batched = torch._C._dispatch_tls_is_dispatch_key_included(_GRADS_BATCHED)
    return is_batched or not all(map(torch._C._has_storage, tensors))


def jvp(run: Callable[..., Tensor], inputs: Sequence[Any], direction: Sequence[Any]) -> Any:
    """The transpose of `vjp`, since forward mode cannot be entered from within itself."""

    def gradients(grad: Tensor) -> list[Tensor]:
        return [g for g in vjp(lambda *moved: [run(*moved)], inputs, [grad]) if g is not None]

    with torch.no_grad():
        nothing = zeros_like(run(*inputs))
    return vjp(gradients, [nothing], [d for d in direction if d is not None])[0]
