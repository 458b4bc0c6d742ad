"""A product that need not fit its type."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ._dispatch import namespace
from ._generic.powers import ldexp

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
        with np.errstate(over="ignore") if isinstance(mantissa, (np.ndarray, np.generic)) else nullcontext():
            return xp.cast(ldexp(xp, mantissa, exponent), self.mantissa.dtype)  # type: ignore[attr-defined, no-any-return]

    def log(self) -> A:
        """The logarithm of the magnitude of each entry. One that is not finite passes no gradient on."""
        xp, mantissa, exponent = self._widened()
        is_ordinary = xp.isfinite(mantissa) & (mantissa != 0)
        size, others = abs(xp.where(is_ordinary, mantissa, 1)), abs(xp.detach(mantissa))
        # Twice the mantissa, so that the logarithm of 1 is 0.
        logs = xp.log(2 * size) + xp.cast(exponent - 1, size.dtype) * math.log(2)
        logs = xp.where(is_ordinary, logs, xp.where(mantissa == 0, -math.inf, others))
        return logs if xp.is_complex(mantissa) else xp.cast(logs, self.mantissa.dtype)  # type: ignore[attr-defined, no-any-return]

    def _widened(self) -> tuple[Any, Any, Any]:
        """The namespace, the mantissa in at least single precision, and the exponent with as many axes."""
        mantissa: Any = self.mantissa
        exponent: Any = self.exponent
        xp, matrix = namespace([mantissa]), [None] * (mantissa.ndim - exponent.ndim)
        return xp, xp.cast(mantissa, xp.working(mantissa.dtype)), exponent[(..., *matrix)]
