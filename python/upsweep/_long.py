"""The signatures of the products that are too long for their type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from ._dispatch import forward
from ._scaled import ScaledProduct

if TYPE_CHECKING:
    from typing import Unpack

    from numpy.typing import ArrayLike, NDArray

    from ._options import (
        HmmOptions,
        ScaledChainOptions,
        ScaledCummatmulOptions,
        ScaledPrefixOptions,
        Schedule,
        Side,
        T,
        Tensors,
    )


@overload
def scaled_cumprod(
    x: Tensors[T], axis: int | None = ..., **options: Unpack[ScaledPrefixOptions]
) -> ScaledProduct[T]: ...
@overload
def scaled_cumprod(
    x: ArrayLike, axis: int | None = ..., **options: Unpack[ScaledPrefixOptions]
) -> ScaledProduct[NDArray[Any]]: ...
def scaled_cumprod(
    x: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    initial: Any = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """`cumprod` as mantissas and powers of two, which neither overflow nor underflow.

    Examples:
        >>> upsweep.scaled_cumprod(np.float32([3, 2**100, 2**100]))
        ScaledProduct(mantissa=array([0.75, 0.75, 0.75], dtype=float32), exponent=array([  2, 102, 202]))
    """
    return ScaledProduct(
        *forward(("scaled_cumprod", axis, reverse, exclusive, schedule), x, None, initial, offsets)
    )


@overload
def scaled_cummatmul(
    A: Tensors[T], axis: int = ..., **options: Unpack[ScaledCummatmulOptions]
) -> ScaledProduct[T]: ...
@overload
def scaled_cummatmul(
    A: ArrayLike, axis: int = ..., **options: Unpack[ScaledCummatmulOptions]
) -> ScaledProduct[NDArray[Any]]: ...
def scaled_cummatmul(
    A: Any,
    axis: int = -3,
    *,
    side: Side = "right",
    reverse: bool = False,
    exclusive: bool = False,
    initial: Any = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """`cummatmul` with a power of two taken out of each product, which adds no rounding.

    Examples:
        >>> upsweep.scaled_cummatmul([[[1.0, 1.0], [1.0, 0.0]]] * 2000).exponent[-3:]
        array([1387, 1388, 1389])
    """
    return ScaledProduct(
        *forward(("scaled_cummatmul", axis, reverse, exclusive, schedule, side), A, None, initial, offsets)
    )


@overload
def scaled_chain_matmul(
    A: Tensors[T], axis: int = ..., **options: Unpack[ScaledChainOptions]
) -> ScaledProduct[T]: ...
@overload
def scaled_chain_matmul(
    A: ArrayLike, axis: int = ..., **options: Unpack[ScaledChainOptions]
) -> ScaledProduct[NDArray[Any]]: ...
def scaled_chain_matmul(
    A: Any,
    axis: int = -3,
    *,
    side: Side = "right",
    reverse: bool = False,
    initial: Any = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """`chain_matmul` with a power of two taken out.

    Examples:
        >>> upsweep.scaled_chain_matmul([[[1.0, 1.0], [1.0, 0.0]]] * 2000).log().round(2)
        array([[962.1 , 961.62],
               [961.62, 961.14]])
    """
    return ScaledProduct(
        *forward(("scaled_chain_matmul", axis, reverse, False, schedule, side), A, None, initial, offsets)
    )


@overload
def log_growth(A: Tensors[T], axis: int = ..., *, side: Side = ...) -> T: ...
@overload
def log_growth(A: ArrayLike, axis: int = ..., *, side: Side = ...) -> NDArray[Any]: ...
def log_growth(A: Any, axis: int = -3, *, side: Side = "right") -> Any:
    """How far each prefix product stretches each of D directions, as logarithms of shape `(..., N, D)`.

    They are `log abs diag(R)` of the product's QR factorisation, or of its transpose's on the right side.
    One QR follows another, so small directions survive. Divided by N they are Lyapunov exponents, and their
    spread shows how ill-conditioned the product is.

    Examples:
        >>> upsweep.log_growth([[[1.0, 1.0], [1.0, 0.0]]] * 2000)[-1].round(2)
        array([ 962.26, -962.26])
    """
    return forward(("log_growth", axis, False, False, "auto", side), A)


@overload
def hmm_log_likelihood(A: Any, b: Tensors[T], axis: int = ..., **options: Unpack[HmmOptions]) -> T: ...
@overload
def hmm_log_likelihood(A: Tensors[T], b: Any, axis: int = ..., **options: Unpack[HmmOptions]) -> T: ...
@overload
def hmm_log_likelihood(
    A: ArrayLike, b: ArrayLike, axis: int = ..., **options: Unpack[HmmOptions]
) -> NDArray[Any]: ...
def hmm_log_likelihood(
    A: Any, b: Any, axis: int = -2, *, initial: Any = None, offsets: ArrayLike | None = None
) -> Any:
    """The log-likelihood of a hidden Markov model, at O(D²) a step and with no matrix built for each.

    `b` times its gradient is the posterior probability of each state, and `A` times its gradient the expected
    count of each transition.

    Args:
        A: The probability of going from each row's state to each column's. It broadcasts to `(..., N, D, D)`,
            so one `(D, D)` serves every step. That at a sequence's first step is not used.
        b: The probability of each observation in each state, of shape `(..., N, D)`.
        axis: The axis of `b` that is time.
        initial: The distribution of the first state, which is otherwise uniform.
        offsets: Where each of the sequences packed along `axis` starts, then where the last ends.
            The result then keeps the axis, with one entry for each.

    Examples:
        >>> A, b = [[0.0, 1.0], [1.0, 0.0]], [[0.5, 0.0], [1.0, 0.25]]
        >>> print(np.exp(upsweep.hmm_log_likelihood(A, b, initial=[1, 0])).round(9))
        0.125
    """
    return forward(("hmm_log_likelihood", axis, False, False, "auto"), A, b, initial, offsets)
