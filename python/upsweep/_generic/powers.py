"""Exact multiplication by powers of two."""

from typing import Any


def largest_exponent(dtype: Any) -> int:
    """That of a normal power of two whose reciprocal is normal too, in single or double precision."""
    return 1022 if str(dtype).endswith(("float64", "complex128")) else 126


def thirds(xp: Any, exponent: Any, dtype: Any) -> list[Any]:
    """Three numbers that fit `dtype`. Their product is `2**exponent`, or else crosses the whole range."""
    most = 3 * largest_exponent(dtype)
    exponent = xp.clip(exponent, -most, most)
    return [xp.power_of_two((exponent + extra) // 3, dtype) for extra in range(3)]


def ldexp(xp: Any, x: Any, exponent: Any) -> Any:
    """`x * 2**exponent`."""
    if xp.is_complex(x):  # part by part, so that an infinite one meets no zero
        return xp.from_parts(ldexp(xp, x.real, exponent), ldexp(xp, x.imag, exponent))
    for factor in thirds(xp, exponent, x.dtype):
        x = x * factor
    return x
