"""Gradients for NumPy users.

Each function takes the upstream gradient, then the arguments of the function of the same name.
It returns the input's gradient, or with `initial` the pair of the input's and `initial`'s.
Passing the forward result as `output` saves computing it again.
Complex gradients follow PyTorch's convention. Integer inputs are differentiated as float64.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _numpy
from ._native import Scan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._products import Side

__all__ = ["chain_matmul", "cummatmul", "cumprod"]


def cumprod(
    grad: ArrayLike,
    x: ArrayLike,
    axis: int | None = None,
    *,
    output: ArrayLike | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
) -> Any:
    """The gradient of `upsweep.cumprod`. Nothing is divided, so zeros are ordinary.

    Examples:
        >>> upsweep.backward.cumprod(np.ones(4), [2.0, 0.0, 3.0, 4.0])
        array([ 1., 32.,  0.,  0.])
    """
    return _numpy.backward(Scan("cumprod", axis, "right", reverse, exclusive), grad, x, initial, output)


def cummatmul(
    grad: ArrayLike,
    A: ArrayLike,
    axis: int = -3,
    *,
    output: ArrayLike | None = None,
    side: Side = "right",
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
) -> Any:
    """The gradient of `upsweep.cummatmul`, in one reverse sweep. The matrices may be singular.

    Examples:
        >>> A = np.stack([np.zeros((2, 2)), 3 * np.eye(2)])
        >>> Y = upsweep.cummatmul(A)
        >>> upsweep.backward.cummatmul(np.ones_like(Y), A, output=Y)[0]
        array([[4., 4.],
               [4., 4.]])
    """
    return _numpy.backward(Scan("cummatmul", axis, side, reverse, exclusive), grad, A, initial, output)


def chain_matmul(
    grad: ArrayLike,
    A: ArrayLike,
    axis: int = -3,
    *,
    output: ArrayLike | None = None,
    side: Side = "right",
    reverse: bool = False,
    initial: ArrayLike | None = None,
) -> Any:
    """The gradient of `upsweep.chain_matmul`. It finds the prefixes again, so `output` saves nothing.

    Examples:
        >>> A = np.stack([2 * np.eye(2), 3 * np.eye(2)])
        >>> upsweep.backward.chain_matmul(np.eye(2), A)[:, 0, 0]
        array([3., 2.])
    """
    return _numpy.backward(Scan("chain_matmul", axis, side, reverse, False), grad, A, initial, output)
