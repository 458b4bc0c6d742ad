"""JAX's arrays. The first call on one imports this; so must a program that loads an export."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax

from .._generic.across import scan_across
from .._generic.axes import Point
from .._native import Scan
from . import _primitive, _sharded, _xp
from ._arrays import ARRAYS, INEXACT, as_offsets, promote


def forward(settings: Any, x: Any, b: Any, initial: Any, offsets: Any, across: Any, out: Any) -> Any:
    scan = Scan(*settings)
    if out is not None:
        raise TypeError("out was given, but JAX's arrays cannot be written to; leave it out")
    if not (_is_ready(x) and all(v is None or (_is_ready(v) and v.dtype == x.dtype) for v in (b, initial))):
        x, b, initial = promote(scan, (x, b, initial))
    point = x, b, initial, None if offsets is None else as_offsets(scan, (x, b, initial), offsets)
    if across is not None:
        return _run_across(_sharded.Group(across), scan, point)
    results = _run(scan, point)
    return results if scan.scaled else results[0]


@partial(jax.jit, static_argnums=0, inline=True)
def _run(scan: Scan, point: Point) -> Any:
    return _sharded.by_type(_primitive.forward, scan, point)


@partial(jax.jit, static_argnums=(0, 1), inline=True)
def _run_across(group: _sharded.Group, scan: Scan, point: Point) -> Any:
    return _sharded.by_type(lambda *call: [scan_across(_xp, _run, group, *call)], scan, point)[0]


def _is_ready(value: Any) -> bool:
    """Whether the kernels take it as it is."""
    return isinstance(value, ARRAYS) and value.dtype in INEXACT and not value.weak_type
