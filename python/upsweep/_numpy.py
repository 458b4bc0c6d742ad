"""NumPy arrays, and anything else array-like."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import Scan

Array = NDArray[Any]

INEXACT = frozenset(map(np.dtype, ["float16", "float32", "float64", "complex64", "complex128"]))
INT64 = np.dtype("int64")
FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")
SCALARS = (bool, int, float, complex)
OFFSETS = "a 1-D array or list of integers on the CPU, or on the input's device"


def forward(settings: Any, x: Any, b: Any, initial: Any, offsets: Any, across: Any, out: Any) -> Any:
    scan, offsets = Scan(*settings), None if offsets is None else as_offsets(offsets)
    if across is not None:
        raise TypeError(
            "across was given, but only PyTorch's tensors and JAX's arrays can be split over ranks"
        )
    if type(x) is float or type(initial) is float:
        x, b, initial = with_floats_converted((x, b, initial), _are_ready, _float_beside)
    if _are_ready(x, b, initial):
        arguments, dtype = (x, b, initial, offsets), x.dtype
    else:
        names, arrays, dtype = _promote(scan, (x, b, initial))
        arguments = (*_cast_all(names, arrays, dtype), offsets)
    if out is None:
        return _native.forward(scan, arguments, None)
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out is a {type(out).__name__}, but must be a NumPy array without a mask")
    if out.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but must have the result's dtype {dtype}")
    if out.dtype.isnative:
        return _native.forward(scan, arguments, out)
    # Through a copy, so that a failure leaves no bytes in the wrong order.
    native = out.astype(dtype)
    native.flags.writeable = out.flags.writeable
    np.copyto(out, _native.forward(scan, arguments, native))
    return out


def backward(scan: Scan, grad: Any, x: Any, b: Any, initial: Any, offsets: Any, output: Any) -> Any:
    arguments, wanted, exponent = (x, b, initial), (True, True, True), None
    offsets = None if offsets is None else as_offsets(offsets)
    if scan.scaled and output is not None:
        if not isinstance(output, tuple) or len(output) != 2:
            raise TypeError(f"output is a {type(output).__name__}, but must be the pair (mantissa, exponent)")
        output, exponent = output[0], _cast("exponent", as_array("exponent", output[1]), INT64)
    if (
        grad is not None
        and scan.name != "log_growth"
        and _are_ready(x, b, initial)
        and _are_ready(x, grad, output)
    ):
        found = _native.backward(scan, (x, b, initial, offsets), grad, output, exponent, wanted)
        return found[0] if b is None and initial is None else tuple(g for g in found if g is not None)
    names, arrays, dtype = _promote(scan, arguments)
    dtype = FLOAT64 if dtype == INT64 else dtype
    result = np.empty(0, dtype).real.dtype if scan.name == "log_growth" else dtype
    if output is not None:
        output = as_array("output", output)
    found = _native.backward(
        scan,
        (*_cast_all(names, arrays, dtype), offsets),
        _cast("grad", as_array("grad", grad), result),
        # An output of another type was not rounded as ours is, so it is found again.
        output if output is not None and output.dtype == result else None,
        exponent,
        wanted,
    )
    gradients = tuple(
        _as_gradient_of(array, gradient, type(given) in SCALARS)
        for given, array, gradient in zip(arguments, arrays, found, strict=True)
        if array is not None
    )
    return gradients if len(gradients) > 1 else gradients[0]


def argument_names(scan: Scan) -> tuple[str, str, str]:
    return scan.arguments[0], "b", "initial"


def as_offsets(offsets: Any) -> Array:
    """`offsets` as the native module reads them, which checks their values."""
    try:
        array = as_array("offsets", offsets)
    except TypeError as error:
        raise TypeError(f"offsets is a {type(offsets).__name__}, but must be {OFFSETS}") from error
    expect_offsets(array.shape, array.dtype, array.dtype.kind in "iu")
    return array.astype(np.uintp)


def expect_offsets(shape: Sequence[int], dtype: Any, is_integer: bool) -> None:
    if len(shape) == 1 and not shape[0]:
        raise ValueError("offsets is empty, but must rise from 0 to the length of the axis")
    if len(shape) != 1 or not is_integer:
        raise TypeError(f"offsets has shape {tuple(shape)} and dtype {dtype}, but must be {OFFSETS}")


@cache
def is_container(kind: type) -> bool:
    """Whether NumPy would read such a value item by item, as it does a list."""
    is_whole = hasattr(kind, "__array__") or issubclass(
        kind, (str, bytes, bytearray, memoryview, range, Mapping)
    )
    return not is_whole and hasattr(kind, "__len__") and hasattr(kind, "__getitem__")


def holds(value: Any, kind: type | tuple[type, ...]) -> bool:
    """Whether `value` is a `kind`, or nested containers with one in them."""
    own: type = type(value)
    if not is_container(own):
        return isinstance(value, kind)
    level: Any = value
    for _ in range(64):  # no array is deeper, but a list may contain itself
        types = set(map(type, level))
        if any(issubclass(found, kind) for found in types):
            return True
        if not (containers := set(filter(is_container, types))):
            break
        level = list(chain.from_iterable(item for item in level if type(item) in containers))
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
        except RuntimeError as error:
            raise TypeError(
                f"{name} is a {type(value).__name__}, but must convert to a NumPy array: {error}"
            ) from None
    array: Array = value
    dtype = array.dtype
    if _is_inexact(dtype) or dtype.kind in "biu" or _is_inexact(dtype.newbyteorder("=")):
        return array
    raise TypeError(
        f"{name} has dtype {dtype}, but must hold booleans, or integers, floats or complex numbers"
        " of up to 64 bits a part"
    )


@cache
def _is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether the kernels compute on it. `bfloat16` comes from a package that we do not import."""
    return dtype in INEXACT or (dtype.name == "bfloat16" and dtype.isnative)


def _are_ready(x: Any, b: Any, initial: Any) -> bool:
    """Whether the kernels take them as they are."""
    if type(x) is not np.ndarray or not _is_inexact(dtype := x.dtype):
        return False
    return (b is None or (type(b) is np.ndarray and b.dtype is dtype)) and (
        initial is None or (type(initial) is np.ndarray and initial.dtype is dtype)
    )


def with_floats_converted(
    inputs: Sequence[Any], are_ready: Callable[..., bool], convert: Callable[[float, Any], Any]
) -> Sequence[Any]:
    """Some of `inputs` are floats. If the rest need no promotion, this does all of it, and sooner."""
    arrays = [value for value in inputs if value is not None and type(value) is not float]
    # Two arrays are left at most. Beside half precision, a float does not take their type.
    if not arrays or not are_ready(arrays[0], arrays[-1], None) or arrays[0].itemsize == 2:
        return inputs
    return [convert(value, arrays[0]) if type(value) is float else value for value in inputs]


def _float_beside(value: float, array: Array) -> Array:
    return np.array(value, array.dtype)


def _promote(scan: Scan, arguments: tuple[Any, ...]) -> tuple[tuple[str, ...], list[Any], np.dtype[Any]]:
    """Their names, their arrays and the result's type. A Python scalar keeps the arrays' precision."""
    names = argument_names(scan)
    arrays = [
        None if value is None and index else as_array(name, value)
        for index, (name, value) in enumerate(zip(names, arguments, strict=True))
    ]
    scalars = {type(value) for value in arguments}
    given = zip(arguments, arrays, strict=True)
    dtypes = [array.dtype for value, array in given if array is not None and type(value) not in SCALARS]
    if all(dtype.kind in "biu" for dtype in dtypes):
        dtypes = [FLOAT64 if scalars & {float, complex} or not scan.is_linear else INT64]
    dtype = np.result_type(*dtypes, *[1j] * (complex in scalars))
    return names, arrays, dtype if dtype.isnative else dtype.newbyteorder("=")


def _cast_all(names: tuple[str, ...], arrays: list[Any], dtype: np.dtype[Any]) -> Any:
    """Beside half precision, a scalar is kept in float32: a discount of 0.999 would round to 1."""
    wide = FLOAT32 if dtype.itemsize == 2 else dtype
    pairs = zip(names, arrays, strict=True)
    return tuple(
        None if array is None else _cast(name, array, dtype if array.ndim else wide) for name, array in pairs
    )


def _cast(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{name} has dtype {array.dtype}, but must be real, as the result is")
    if array.dtype.kind == "u" and dtype == INT64 and array.max(initial=0) > np.iinfo(INT64).max:
        raise OverflowError(f"{name} does not fit int64; convert it to a floating-point type")
    if 0 in array.strides:  # it stays broadcast
        return np.broadcast_to(array[distinct(array.strides)].astype(dtype), array.shape)
    return array.astype(dtype)


def distinct(strides: tuple[int, ...]) -> tuple[slice, ...]:
    """The index that takes each element of a broadcast array once."""
    return tuple(slice(None if stride else 1) for stride in strides)


def _as_gradient_of(array: Array, gradient: Array, is_scalar: bool) -> Array:
    """`gradient` in the type that `array` had before it was promoted, or as near as a scalar had one."""
    if gradient.dtype == array.dtype:
        return gradient
    gradient = gradient if array.dtype.kind == "c" else gradient.real
    if is_scalar or array.dtype.kind in "biu":
        return gradient
    return gradient.astype(array.dtype.newbyteorder("="))
