"""Gradients for NumPy users.

Each function takes the upstream gradient, then the arguments of the function of the same name.
It returns one gradient, or a tuple of them in argument order with that of `initial` last.
Passing the forward result as `output` saves computing it again, except under a tree schedule.
`route` says how a tree schedule is differentiated, and changes nothing under the other two.
Complex gradients follow PyTorch's convention. Integer inputs are differentiated as float64.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _numpy
from ._native import Scan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._options import Route, Schedule, Semiring, Side, State

__all__ = [
    "chain_matmul",
    "cumentropy",
    "cummatmul",
    "cumprod",
    "cumsum",
    "entropy",
    "hmm_log_likelihood",
    "linear_scan",
    "log_growth",
    "logcumsumexp",
    "matrix_powers",
    "matrix_scan",
    "scaled_chain_matmul",
    "scaled_cummatmul",
    "scaled_cumprod",
]


def cumprod(
    grad: ArrayLike,
    x: ArrayLike,
    axis: int | None = None,
    *,
    output: ArrayLike | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    route: Route = "recurrence",
) -> Any:
    """The gradient of `upsweep.cumprod`. Nothing is divided, so zeros are ordinary.

    Examples:
        >>> upsweep.backward.cumprod(np.ones(4), [2.0, 0.0, 3.0, 4.0])
        array([ 1., 32.,  0.,  0.])
    """
    scan = Scan("cumprod", axis, reverse, exclusive, schedule, None, None, route)
    return _numpy.backward(scan, grad, x, None, initial, offsets, output)


def cummatmul(
    grad: ArrayLike,
    A: ArrayLike,
    axis: int = -3,
    *,
    output: ArrayLike | None = None,
    side: Side = "right",
    semiring: Semiring = "real",
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    route: Route = "recurrence",
) -> Any:
    """The gradient of `upsweep.cummatmul`, in one reverse sweep. The matrices may be singular.

    Examples:
        >>> A = np.stack([np.zeros((2, 2)), 3 * np.eye(2)])
        >>> Y = upsweep.cummatmul(A)
        >>> upsweep.backward.cummatmul(np.ones_like(Y), A, output=Y)[0]
        array([[4., 4.],
               [4., 4.]])
    """
    scan = Scan("cummatmul", axis, reverse, exclusive, schedule, side, semiring, route)
    return _numpy.backward(scan, grad, A, None, initial, offsets, output)


def chain_matmul(
    grad: ArrayLike,
    A: ArrayLike,
    axis: int = -3,
    *,
    output: ArrayLike | None = None,
    side: Side = "right",
    semiring: Semiring = "real",
    reverse: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    route: Route = "recurrence",
) -> Any:
    """The gradient of `upsweep.chain_matmul`. It finds the prefixes again, so `output` saves nothing.

    Examples:
        >>> A = np.stack([2 * np.eye(2), 3 * np.eye(2)])
        >>> upsweep.backward.chain_matmul(np.eye(2), A)[:, 0, 0]
        array([3., 2.])
    """
    scan = Scan("chain_matmul", axis, reverse, False, schedule, side, semiring, route)
    return _numpy.backward(scan, grad, A, None, initial, offsets, output)


def matrix_powers(grad: ArrayLike, A: ArrayLike, n: int, *, output: ArrayLike | None = None) -> Any:
    """The gradient of `upsweep.matrix_powers`.

    Examples:
        >>> upsweep.backward.matrix_powers(np.ones((3, 1, 1)), [[2.0]], 3)  # 1 + 2a + 3a²
        array([[17.]])
    """
    scan = Scan("matrix_powers", None, False, False, "auto", n)
    return _numpy.backward(scan, grad, A, None, None, None, output)


def cumsum(
    grad: ArrayLike,
    x: ArrayLike,
    axis: int | None = None,
    *,
    output: ArrayLike | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    route: Route = "recurrence",
) -> Any:
    """The gradient of `upsweep.cumsum`. Only the shape and type of `x` matter.

    Examples:
        >>> upsweep.backward.cumsum(np.ones(3), np.zeros(3))
        array([3., 2., 1.])
    """
    scan = Scan("cumsum", axis, reverse, exclusive, schedule, None, None, route)
    return _numpy.backward(scan, grad, x, None, initial, offsets, output)


def linear_scan(
    grad: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    axis: int | None = None,
    *,
    output: ArrayLike | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    route: Route = "recurrence",
) -> Any:
    """The gradients of `upsweep.linear_scan`, each in its input's shape.

    Examples:
        >>> upsweep.backward.linear_scan([0.0, 0.0, 1.0], 0.5, [8.0, 0.0, 0.0])
        (array(8.), array([0.25, 0.5 , 1.  ]))
    """
    scan = Scan("linear_scan", axis, reverse, exclusive, schedule, None, None, route)
    return _numpy.backward(scan, grad, a, b, initial, offsets, output)


def matrix_scan(
    grad: ArrayLike,
    A: ArrayLike,
    b: ArrayLike,
    axis: int | None = None,
    *,
    output: ArrayLike | None = None,
    state: State = "vector",
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    route: Route = "recurrence",
) -> Any:
    """The gradients of `upsweep.matrix_scan`, each in its input's shape.

    Examples:
        >>> upsweep.backward.matrix_scan(np.ones((2, 2)), np.eye(2), [[1.0, 2.0], [0.0, 0.0]])[0]
        array([[1., 2.],
               [1., 2.]])
    """
    scan = Scan("matrix_scan", axis, reverse, exclusive, schedule, state, None, route)
    return _numpy.backward(scan, grad, A, b, initial, offsets, output)


def scaled_cumprod(
    grad: ArrayLike,
    x: ArrayLike,
    axis: int | None = None,
    *,
    output: tuple[ArrayLike, ArrayLike] | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """The gradient of `upsweep.scaled_cumprod`. `grad` is that of the mantissa.

    Examples:
        >>> x = np.array([1e200, 1e200, 4.0])
        >>> y = upsweep.scaled_cumprod(x)
        >>> upsweep.backward.scaled_cumprod([0, 0, 1] / y.mantissa, x, output=y) * x  # of the last log
        array([1., 1., 1.])
    """
    scan = Scan("scaled_cumprod", axis, reverse, exclusive, schedule)
    return _numpy.backward(scan, grad, x, None, initial, offsets, output)


def scaled_cummatmul(
    grad: ArrayLike,
    A: ArrayLike,
    axis: int = -3,
    *,
    output: tuple[ArrayLike, ArrayLike] | None = None,
    side: Side = "right",
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """The gradient of `upsweep.scaled_cummatmul`. `grad` is that of the mantissa."""
    scan = Scan("scaled_cummatmul", axis, reverse, exclusive, schedule, side)
    return _numpy.backward(scan, grad, A, None, initial, offsets, output)


def scaled_chain_matmul(
    grad: ArrayLike,
    A: ArrayLike,
    axis: int = -3,
    *,
    output: tuple[ArrayLike, ArrayLike] | None = None,
    side: Side = "right",
    reverse: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """The gradient of `upsweep.scaled_chain_matmul`. `grad` is that of the mantissa."""
    scan = Scan("scaled_chain_matmul", axis, reverse, False, schedule, side)
    return _numpy.backward(scan, grad, A, None, initial, offsets, output)


def log_growth(
    grad: ArrayLike, A: ArrayLike, axis: int = -3, *, output: ArrayLike | None = None, side: Side = "right"
) -> Any:
    """The gradient of `upsweep.log_growth`. It is not finite if a direction that matters collapses."""
    scan = Scan("log_growth", axis, False, False, "auto", side)
    return _numpy.backward(scan, grad, A, None, None, None, output)


def hmm_log_likelihood(
    grad: ArrayLike,
    A: ArrayLike,
    b: ArrayLike,
    axis: int = -2,
    *,
    output: ArrayLike | None = None,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Any:
    """The gradients of `upsweep.hmm_log_likelihood`. Times their inputs, they are expected counts."""
    scan = Scan("hmm_log_likelihood", axis, False, False, "auto")
    return _numpy.backward(scan, grad, A, b, initial, offsets, output)


def logcumsumexp(
    grad: ArrayLike,
    x: ArrayLike,
    axis: int | None = None,
    *,
    output: ArrayLike | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    initial: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """The gradient of `upsweep.logcumsumexp`.

    Examples:
        >>> upsweep.backward.logcumsumexp(np.ones(3), [-np.inf, 1e30, 1e30])
        array([0. , 1.5, 0.5])
    """
    scan = Scan("logcumsumexp", axis, reverse, exclusive, schedule)
    return _numpy.backward(scan, grad, x, None, initial, offsets, output)


def entropy(grad: ArrayLike, z: ArrayLike, axis: int = -1, *, output: ArrayLike | None = None) -> Any:
    """The gradient of `upsweep.entropy`."""
    scan = Scan("entropy", axis, False, False, "auto")
    return _numpy.backward(scan, grad, z, None, None, None, output)


def cumentropy(
    grad: ArrayLike,
    z: ArrayLike,
    axis: int = -1,
    *,
    output: ArrayLike | None = None,
    reverse: bool = False,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """The gradient of `upsweep.cumentropy`."""
    scan = Scan("cumentropy", axis, reverse, False, schedule)
    return _numpy.backward(scan, grad, z, None, None, offsets, output)
