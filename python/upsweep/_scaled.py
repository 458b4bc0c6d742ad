"""A product that need not fit its type."""

from __future__ import annotations

import math
import sys
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

A = TypeVar("A")


class ScaledProduct(NamedTuple, Generic[A]):
    """The numbers or matrices `mantissa * 2**exponent`. Gradients flow through the mantissa.

    Attributes:
        mantissa: The largest magnitude in each number or matrix is in [0.5, 1). One that is zero or
            not finite is the product itself, with an exponent of 0.
        exponent: Integers in the mantissa's shape, without a matrix's own axes.
    """

    mantissa: A
    exponent: A

    @property
    def value(self) -> A:
        """The product multiplied out, which may overflow or underflow."""
        xp, mantissa, exponent = self._widened()
        with np.errstate(over="ignore"):
            return _cast(ldexp(xp, mantissa, exponent), self.mantissa)  # type: ignore[no-any-return]

    def log(self) -> A:
        """The logarithm of the magnitude of each entry. One that is not finite passes no gradient on."""
        xp, mantissa, exponent = self._widened()
        is_ordinary = xp.isfinite(mantissa) & (mantissa != 0)
        size, others = (
            abs(xp.where(is_ordinary, mantissa, 1)),
            abs(mantissa if xp is np else mantissa.detach()),
        )
        # Twice the mantissa, so that the logarithm of 1 is 0.
        logs = xp.log(2 * size) + _cast(exponent - 1, size) * math.log(2)
        logs = xp.where(is_ordinary, logs, xp.where(mantissa == 0, -math.inf, others))
        return _cast(logs, self.mantissa) if mantissa is not self.mantissa else logs  # type: ignore[no-any-return]

    def _widened(self) -> tuple[Any, Any, Any]:
        """The namespace, the mantissa in at least single precision, and the exponent with as many axes."""
        mantissa: Any = self.mantissa
        exponent: Any = self.exponent
        xp = np if isinstance(mantissa, np.ndarray | np.generic) else sys.modules["torch"]
        if mantissa.itemsize == 2:
            mantissa = mantissa.astype(np.float32) if xp is np else mantissa.float()
        return xp, mantissa, exponent[(..., *[None] * (mantissa.ndim - exponent.ndim))]


def ldexp(xp: Any, x: Any, exponent: Any) -> Any:
    """`x * 2**exponent`, by three factors that fit its type. Together they cross its whole range."""
    if "complex" in str(x.dtype):  # part by part, so that an infinite one meets no zero
        parts = xp.stack([ldexp(xp, part, exponent) for part in (x.real, x.imag)], -1)
        return (
            np.ascontiguousarray(parts).view(x.dtype)[..., 0]
            if xp is np
            else xp.view_as_complex(parts.contiguous())
        )
    most = 1022 if x.itemsize == 8 else 126
    exponent = exponent.clip(-3 * most, 3 * most)
    for part in (exponent // 3, (exponent + 1) // 3, (exponent + 2) // 3):
        x = x * xp.exp2(_cast(part, x))
    return x


def _cast(x: Any, like: Any) -> Any:
    return x.astype(like.dtype) if isinstance(x, np.ndarray | np.generic) else x.to(like.dtype)
