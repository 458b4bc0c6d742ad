"""NumPy arrays, and anything else array-like."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import Scan

Array = NDArray[Any]

INEXACT = frozenset(map(np.dtype, ["float16", "float32", "float64", "complex64", "complex128"]))
INT64 = np.dtype("int64")
FLOAT64 = np.dtype("float64")


def forward(scan: Scan, x: Any, initial: Any, out: Any) -> Array:
    if not (type(x) is np.ndarray and x.dtype in INEXACT and initial is None):
        x = as_array(input_name(scan), x)
        dtype = _promote(x, initial)
        x = _cast(input_name(scan), x, dtype)
        initial = None if initial is None else _cast("initial", as_array("initial", initial), dtype)
    if out is None:
        return scan.forward(x, initial, None)
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out is a {type(out).__name__}, but must be a NumPy array without a mask")
    if out.dtype.newbyteorder("=") != x.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but must have the result's dtype {x.dtype}")
    scan.forward(x, initial, out.view(x.dtype))
    return out if out.dtype.isnative else out.byteswap(inplace=True)


def backward(scan: Scan, grad: Any, x: Any, initial: Any, output: Any) -> Array | tuple[Array, Array]:
    plain = initial is None and type(x) is type(grad) is type(output) is np.ndarray
    if plain and x.dtype is grad.dtype is output.dtype and x.dtype in INEXACT:
        return scan.backward(grad, x, None, output)[0]
    x = as_array(input_name(scan), x)
    dtype = _promote(x, initial)
    dtype = FLOAT64 if dtype == INT64 else dtype
    state = None if initial is None else as_array("initial", initial)
    if output is not None:
        output = as_array("output", output)
    x_grad, state_grad = scan.backward(
        _cast("grad", as_array("grad", grad), dtype),
        _cast(input_name(scan), x, dtype),
        None if state is None else _cast("initial", state, dtype),
        # An output of another type was not rounded as ours is, so it is found again.
        output if output is not None and output.dtype == dtype else None,
    )
    if state is None or state_grad is None:
        return _as_gradient_of(x, x_grad)
    state_grad = _sum_to_shape(state_grad, state.shape)
    if type(initial) in (bool, int, float):
        return _as_gradient_of(x, x_grad), state_grad.real
    return _as_gradient_of(x, x_grad), state_grad if type(initial) is complex else _as_gradient_of(
        state, state_grad
    )


def input_name(scan: Scan) -> str:
    return "x" if scan.operation == "cumprod" else "A"


def holds(value: Any, kind: type) -> bool:
    """Whether `value` is a `kind`, or nested lists with one in them."""
    if not isinstance(value, (list, tuple)):
        return isinstance(value, kind)
    level: Any = value
    for _ in range(64):  # no array is deeper, but a list may contain itself
        types = set(map(type, level))
        if any(issubclass(found, kind) for found in types):
            return True
        if types.isdisjoint((list, tuple)):
            break
        level = list(chain.from_iterable(item for item in level if type(item) in (list, tuple)))
    return False


def as_array(name: str, value: Any) -> Array:
    """`value` as a plain array of numbers."""
    if type(value) is not np.ndarray:
        if holds(value, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, but must have no mask; use its filled() method")
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is ragged, but must be a rectangular array: {error}") from None
    array: Array = value
    dtype = array.dtype
    if (
        dtype in INEXACT
        or dtype.kind in "biu"
        or dtype.newbyteorder("=") in INEXACT
        or dtype.name == "bfloat16"
    ):
        return array
    raise TypeError(
        f"{name} has dtype {dtype}, but must hold booleans, or integers, floats or complex numbers"
        " of up to 64 bits a part"
    )


def _promote(x: Array, initial: Any) -> np.dtype[Any]:
    """The type of the result. A Python scalar keeps the array's precision."""
    dtype = x.dtype
    if type(initial) in (bool, int) or (type(initial) is float and dtype.kind not in "biu"):
        pass
    elif initial is not None:
        other = initial if type(initial) in (float, complex) else as_array("initial", initial).dtype
        both_integers = (
            dtype.kind in "biu" and np.dtype(type(other) if np.isscalar(other) else other).kind in "biu"
        )
        dtype = INT64 if both_integers else np.result_type(dtype, other)
    return INT64 if dtype.kind in "biu" else dtype if dtype.isnative else dtype.newbyteorder("=")


def _cast(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{name} has dtype {array.dtype}, but must be real, as the result is")
    if array.dtype.kind == "u" and dtype == INT64 and array.max(initial=0) > np.iinfo(INT64).max:
        raise OverflowError(f"{name} does not fit int64; convert it to a floating-point type")
    return array.astype(dtype)


def _sum_to_shape(gradient: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    repeated = tuple(axis for axis, length in enumerate(padded) if length != gradient.shape[axis])
    if repeated:
        wide = np.complex128 if gradient.dtype.kind == "c" else np.float64
        gradient = gradient.sum(repeated, wide, keepdims=True).astype(gradient.dtype)
    return gradient.reshape(shape)


def _as_gradient_of(array: Array, gradient: Array) -> Array:
    """`gradient` in the type that `array` had before it was promoted."""
    if gradient.dtype == array.dtype:
        return gradient
    gradient = gradient if array.dtype.kind == "c" else gradient.real
    return gradient if array.dtype.kind in "biu" else gradient.astype(array.dtype.newbyteorder("="))
