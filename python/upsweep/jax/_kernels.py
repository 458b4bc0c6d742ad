"""What the forward and backward passes become in XLA: a call of our handler, or else JAX's own operations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .. import _native, _settings
from .._generic import devices
from .._generic.axes import DIRECTION, Arrays, Axes, is_known, outline_of, point_of
from .._native import Scan
from . import _sharded, _xp

TARGET = "upsweep_scan"

for _platform, _handler in zip(("cpu", "CUDA"), _native.xla_handlers(), strict=True):
    jax.ffi.register_ffi_target(TARGET, _handler, _platform)


def run(
    platform: str | None, context: Any, scan: Scan, arrays: Arrays, results: Sequence[str]
) -> Sequence[Any]:
    """`context` is that of the lowering, which says how the program is spread over devices."""
    launch = partial(_sharded.partitioned, _call, context)
    point, is_backward = point_of(arrays), "grad" in arrays
    if platform == "cpu" and not is_backward:
        return launch(scan, arrays, results)
    if platform == "cpu":
        # A product's pass always finds the gradient of its factors.
        slots = results if "b" in arrays or "dx" in results else ["dx", *results]
        return _conjugates(launch(scan, {**arrays, "grad": jnp.conj(arrays["grad"])}, slots)[-len(results) :])

    def chosen(scan: Scan, arrays: Arrays, results: Sequence[str]) -> Sequence[Any]:
        may_launch = platform == "cuda" and _settings.cuda_kernels
        return launch(scan, arrays, results) if may_launch and _has_kernel(scan, arrays) else ()

    if not is_backward:
        return devices.forward(_xp, chosen, scan, point)[: len(results)]
    wanted, grad = [slot in results for slot in DIRECTION], arrays["grad"]
    found = devices.backward(_xp, chosen, scan, point, jnp.conj(grad), arrays.get("output"), wanted)
    found = [found[DIRECTION.index(slot)] for slot in results]
    # JAX itself differentiates `log_growth`, so that comes in its convention.
    return found if scan.name == "log_growth" else _conjugates(found)


def _has_kernel(scan: Scan, arrays: Arrays) -> bool:
    """If any length is symbolic an outline knows none, so the factors must suit a square state."""
    point, size = point_of(arrays), arrays["x"].shape[-1] if scan.ranks[0] else 1
    is_sure = is_known(point) or (type(size) is int and size**3 <= devices.LARGEST_STEP)
    return is_sure and devices.has_kernel(scan, outline_of(scan, point), "grad" in arrays)


def _conjugates(gradients: Sequence[Any]) -> list[Any]:
    """JAX transposes where the kernels, like PyTorch, take the adjoint."""
    return list(map(jnp.conj, gradients))


def _call(scan: Scan, arrays: Arrays, results: Sequence[str]) -> Sequence[Any]:
    forms = list(map(Axes(_xp, scan, point_of(arrays)).form, results))

    def long_type(dtype: Any) -> Any:
        return jnp.dtype("int64") if dtype.kind == "i" else dtype

    def narrowed(v: Any, dtype: Any) -> Any:
        return (
            v if v.dtype == dtype else jnp.clip(v, jnp.iinfo(dtype).min, jnp.iinfo(dtype).max).astype(dtype)
        )

    # The handlers count in 64 bits, whether or not the program does.
    with jax.enable_x64(True):
        call = jax.ffi.ffi_call(
            TARGET, [jax.ShapeDtypeStruct(shape, long_type(dtype)) for shape, dtype in forms]
        )
        operands = [v.astype(long_type(v.dtype)) for v in arrays.values()]
        found = call(*operands, scan=str(scan), slots=" ".join([*arrays, *results]))
        return [narrowed(v, form.dtype) for v, form in zip(found, forms, strict=True)]
