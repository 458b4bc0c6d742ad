"""The few array operations of `_generic` that NumPy's arrays take, in its terms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import asarray, clip, concatenate, flip, isfinite, log, stack, where

from ._generic.schedules import Leaves, unrolled

is_complex = np.iscomplexobj


def working(dtype: Any) -> Any:
    return np.dtype("float32") if dtype.itemsize == 2 else dtype


def cast(x: Any, dtype: Any) -> Any:
    return x.astype(dtype, copy=False)


def detach(x: Any) -> Any:
    return x


def from_parts(real: Any, imag: Any) -> Any:
    return stack([real, imag], -1).view(np.result_type(real, 1j))[..., 0]


def power_of_two(exponent: Any, dtype: Any) -> Any:
    return np.exp2(cast(exponent, dtype))


def loop(
    first: Callable[[Leaves], Leaves], advance: Callable[[Leaves, Leaves], Leaves], x: Leaves, axis: int
) -> Leaves:
    """Every state of a loop over the steps of `x`, which keep the axis."""
    pieces = [np.split(v, v.shape[axis], axis) for v in x]
    return [concatenate(states, axis) for states in unrolled(first, advance, pieces)]
