"""From whatever a user passes to JAX arrays of one type."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .. import _numpy
from .._generic.axes import Axes, Form, Point, outline_of
from .._native import Scan
from . import _xp

ARRAYS = (jax.Array, jax.core.Tracer)
INEXACT = frozenset([*_numpy.INEXACT, jnp.dtype(jnp.bfloat16)])


def promote(scan: Scan, values: Sequence[Any]) -> list[Any]:
    """The inputs and `initial` as arrays of one type. Any but the first may be None."""
    names = _numpy.argument_names(scan)
    given = {i: as_array(names[i], value) for i, value in enumerate(values) if value is not None or not i}
    # What was not given with a type counts as a Python number.
    typed = {i for i in given if _numpy.holds(values[i], ARRAYS) or (i < 2 and hasattr(values[i], "dtype"))}
    dtype = jnp.result_type(*(v if i in typed else v.dtype.type(0).item() for i, v in given.items()))
    if dtype not in INEXACT and scan.is_linear:
        raise TypeError(
            f"{names[0]} has dtype {given[0].dtype}, but in JAX must be floating-point or complex,"
            " since an overflow there could not be reported"
        )
    dtype = dtype if dtype in INEXACT else jnp.result_type(float)
    # Beside half precision, a number is kept in float32: a discount of 0.999 would round to 1.
    cast = {i: jnp.asarray(v, dtype if v.ndim else _xp.working(dtype)) for i, v in given.items()}
    return [cast.get(i) for i in range(len(values))]


def as_array(name: str, value: Any) -> Any:
    """`value` as an array of JAX's if it holds any, or else of NumPy's."""
    if not _numpy.holds(value, ARRAYS):
        array: Any = _numpy.as_array(name, value)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    try:
        array = value if isinstance(value, ARRAYS) else jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must have items of one shape: {error}") from None
    if not (array.dtype in INEXACT or _is_exact(array.dtype)):
        raise TypeError(f"{name} has dtype {array.dtype}, but must be float16 or wider, or complex")
    return array


def as_offsets(scan: Scan, inputs: Point, offsets: Any) -> Any:
    """Checked if they can be read, and otherwise clamped so that they rise from 0 to the length."""
    if not _numpy.holds(offsets, jax.core.Tracer):
        known = _numpy.as_offsets(offsets)
        outline_of(scan, (*inputs, Form(known.shape, known.dtype)), known)
        return jnp.asarray(known.astype(_xp.integer()))
    offsets = jnp.asarray(offsets)
    _numpy.expect_offsets(offsets.shape, offsets.dtype, jnp.issubdtype(offsets.dtype, jnp.integer))
    steps = Axes(_xp, scan, (*inputs, offsets)).steps
    rising = jax.lax.cummax(jnp.clip(offsets.astype(_xp.integer()), 0, steps).at[0].set(0))
    return rising.at[-1].set(steps)


def _is_exact(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer) or jnp.issubdtype(dtype, jnp.bool_))
