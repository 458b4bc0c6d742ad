"""One primitive for four passes, with its rules.

`forward` is the scan. Its derivative is `tangent`, which is linear, and whose transpose is `backward`, the
fused kernel. The derivative of that takes `curvature`. JAX differentiates `tangent` and `curvature` by their
definitions.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from .._generic import rules
from .._generic.axes import DIRECTION, INPUTS, POINT, Arrays, Axes, Point, named, point_of, results_of
from .._generic.batching import mapped
from .._native import Scan
from . import _kernels, _xp

upsweep_p = Primitive("upsweep")
upsweep_p.multiple_results = True


def forward(scan: Scan, point: Point) -> Sequence[Any]:
    """The output, and the exponent or None."""
    return (*_bind("forward", scan, named(point), results_of(scan)), None)[:2]


def _bind(kind: str, scan: Scan, arrays: Arrays, results: Sequence[str]) -> Sequence[Any]:
    operands = [_xp.varying_like(v, *arrays.values()) for v in arrays.values()]
    return upsweep_p.bind(*operands, kind=kind, scan=scan, slots=tuple(arrays), results=tuple(results))  # type: ignore[no-any-return]


def _definition(kind: str, scan: Scan, arrays: Arrays, results: Sequence[str]) -> list[Any]:
    point, direction = point_of(arrays), [arrays.get(slot) for slot in DIRECTION]
    if kind == "tangent":
        return [rules.tangent(_xp, forward, scan, point, direction)]
    curved = rules.curvature(_xp, forward, scan, point, arrays["grad"], direction)
    return [curved[DIRECTION.index(slot)] for slot in results]


def _types(*operands: Any, kind: str, scan: Scan, slots: Sequence[str], results: Sequence[str]) -> list[Any]:
    arrays, like = dict(zip(slots, operands, strict=True)), operands[0]
    forms = map(Axes(_xp, scan, point_of(arrays)).form, results)
    whole = like.sharding.update(spec=jax.P())
    return [like.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole) for shape, dtype in forms]


def _lower(
    platform: str | None,
    ctx: Any,
    *operands: Any,
    kind: str,
    scan: Scan,
    slots: Sequence[str],
    results: Sequence[str],
) -> Any:
    def compute(*values: Any) -> Sequence[Any]:
        arrays = dict(zip(slots, values, strict=True))
        if kind in ("forward", "backward"):
            return _kernels.run(platform, ctx.module_context.axis_context, scan, arrays, results)
        return _definition(kind, scan, arrays, results)

    return mlir.lower_fun(compute, multiple_results=True)(ctx, *operands)


def _batch(
    operands: Sequence[Any],
    dims: Sequence[Any],
    *,
    kind: str,
    scan: Scan,
    slots: Sequence[str],
    results: Sequence[str],
) -> Any:
    along = {slot: dim for slot, dim in zip(slots, dims, strict=True) if dim is not None}
    run = partial(_bind, kind, results=results)
    return mapped(_xp, run, scan, dict(zip(slots, operands, strict=True)), along, results), [0] * len(results)


def _differentiate(
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    kind: str,
    scan: Scan,
    slots: Sequence[str],
    results: Sequence[str],
) -> Any:
    arrays = dict(zip(slots, primals, strict=True))
    # The output is only a short cut, so derivatives go by the other arrays.
    moves = {
        slot: t
        for slot, t in zip(slots, tangents, strict=True)
        if type(t) is not ad.Zero and slot != "output"
    }
    if kind in ("tangent", "curvature"):
        moved = {slot: arrays[slot] for slot in moves}
        return jax.jvp(lambda moved: _definition(kind, scan, arrays | moved, results), [moved], [moves])

    values, terms = _bind(kind, scan, arrays, results), []
    point = {slot: arrays[slot] for slot in POINT if slot in arrays}
    direction = {f"d{slot}": moves[slot] for slot in INPUTS if slot in moves}
    if kind == "forward" and direction:
        return values, [_tangent(scan, point, values, direction), *map(_zero, values[1:])]
    if "grad" in moves:
        terms.append(_bind("backward", scan, arrays | {"grad": moves["grad"]}, results))
    if direction and scan.name != "cumsum":
        terms.append(_bind("curvature", scan, point | {"grad": arrays["grad"]} | direction, results))
    return values, [sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)] or list(
        map(_zero, values)
    )


def _tangent(scan: Scan, point: dict[str, Any], values: Sequence[Any], direction: dict[str, Any]) -> Any:
    if scan.name == "cumsum":  # it needs no values, so none are kept for the backward pass
        x = direction["dx"] if "dx" in direction else jax.numpy.zeros_like(point["x"])
        return forward(scan, (x, None, direction.get("dinitial"), point.get("offsets")))[0]
    if "dx" in direction and rules.keeps_output(scan):
        point = point | dict(zip(results_of(scan), values, strict=True))
    return _bind("tangent", scan, point | direction, ["grad"])[0]


def _zero(value: Any) -> Any:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def _transpose(
    cotangents: Sequence[Any],
    *operands: Any,
    kind: str,
    scan: Scan,
    slots: Sequence[str],
    results: Sequence[str],
) -> list[Any]:
    arrays = dict(zip(slots, operands, strict=True))
    linear = [slot for slot in slots if ad.is_undefined_primal(arrays[slot])]
    upstream = {slot: ct for slot, ct in zip(results, cotangents, strict=True) if type(ct) is not ad.Zero}
    if not upstream:
        return [None] * len(slots)
    known = {slot: v for slot, v in arrays.items() if slot not in linear and slot not in DIRECTION}
    wanted = linear
    if kind == "forward":
        if not (scan.name == "cumsum" or (scan.is_linear and "b" in slots and "x" not in linear)):
            raise ValueError(
                f"{scan.name} cannot be transposed, since it is not linear in {' and '.join(linear)}"
            )
        # The gradient of an addend does not depend on its value.
        upstream, wanted = {"grad": upstream["output"]}, [f"d{slot}" for slot in linear]
        known |= {slot: _stand_in(arrays[slot].aval, upstream["grad"]) for slot in linear}
    transposed = {
        "forward": "backward",
        "tangent": "backward",
        "backward": "tangent",
        "curvature": "curvature",
    }[kind]
    found = dict(zip(linear, _bind(transposed, scan, known | upstream, wanted), strict=True))
    return [found.get(slot) for slot in slots]


def _stand_in(aval: Any, grad: Any) -> Any:
    return (
        _xp.detach(grad) if (aval.shape, aval.dtype) == (grad.shape, grad.dtype) else ad.zeros_like_aval(aval)
    )


upsweep_p.def_impl(partial(xla.apply_primitive, upsweep_p))
upsweep_p.def_abstract_eval(_types)
batching.primitive_batchers[upsweep_p] = _batch
ad.primitive_jvps[upsweep_p] = _differentiate
ad.primitive_transposes[upsweep_p] = _transpose
for _platform in (None, "cpu", "cuda"):
    mlir.register_lowering(upsweep_p, partial(_lower, _platform), _platform)
# `custom_partitioning` needs to be told the devices, and JAX looks for it before we lower to it.
jax._src.dispatch.prim_requires_devices_during_lowering.add(upsweep_p)
