"""The signatures of the prefix products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from ._dispatch import forward
from ._native import Scan

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypedDict, Unpack

    from numpy.typing import ArrayLike, NDArray
    from torch import Tensor

    class _Options(TypedDict, total=False):
        reverse: bool
        initial: Any
        out: Any

    class _CumprodOptions(_Options, total=False):
        exclusive: bool

    class _ChainOptions(_Options, total=False):
        side: Side

    class _CummatmulOptions(_CumprodOptions, _ChainOptions):
        pass

    Tensors = Tensor | Sequence[Tensor]

Side = Literal["right", "left"]


@overload
def cumprod(x: Tensors, axis: int | None = ..., **options: Unpack[_CumprodOptions]) -> Tensor: ...
@overload
def cumprod(x: ArrayLike, axis: int | None = ..., **options: Unpack[_CumprodOptions]) -> NDArray[Any]: ...
def cumprod(
    x: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    initial: Any = None,
    out: Any = None,
) -> Any:
    """Every prefix product of numbers: `y[i] = y[i-1] * x[i]`.

    A real result or gradient that fits its type is right to rounding, however far the products on
    the way to it overflow or underflow. Integers give exact int64 products or `OverflowError`.

    Args:
        x: The factors.
        axis: The axis to scan. It may be left out if `x` is 1-D.
        reverse: Scan from the far end.
        exclusive: Put at each position the product before its factor.
        initial: The product before the first factor. It broadcasts to `x` without `axis`.
        out: Where to write the result. `out=x` runs in place.

    Examples:
        >>> upsweep.cumprod([2.0, 3.0, 4.0])
        array([ 2.,  6., 24.])
        >>> upsweep.cumprod([2.0, 3.0, 4.0], exclusive=True, initial=10)
        array([10., 20., 60.])
        >>> upsweep.cumprod(np.float32([2.0**100, 2.0**100, 2.0**-100, 2.0**-100]))[-1]
        np.float32(1.0)
    """
    return forward(Scan("cumprod", axis, "right", reverse, exclusive), x, initial, out)


@overload
def cummatmul(A: Tensors, axis: int = ..., **options: Unpack[_CummatmulOptions]) -> Tensor: ...
@overload
def cummatmul(A: ArrayLike, axis: int = ..., **options: Unpack[_CummatmulOptions]) -> NDArray[Any]: ...
def cummatmul(
    A: Any,
    axis: int = -3,
    *,
    side: Side = "right",
    reverse: bool = False,
    exclusive: bool = False,
    initial: Any = None,
    out: Any = None,
) -> Any:
    """Every prefix product of matrices: `Y[i] = Y[i-1] @ A[i]`.

    Args:
        A: Square matrices in the last two axes, or a list of them.
        axis: The axis to scan. The others, but for the last two, are batch axes.
        side: With `"left"`, `Y[i] = A[i] @ Y[i-1]`.
        reverse: Scan from the far end. With `side="left"` this gives suffix products.
        exclusive: Put at each position the product before its factor.
        initial: The product before the first factor. It may be `(M, D)`, or `(D, M)` on the
            left side, and broadcasts over the batch axes.
        out: Where to write the result. `out=A` runs in place.

    Examples:
        >>> fibonacci = [[[1, 1], [1, 0]]] * 6
        >>> upsweep.cummatmul(fibonacci)[:, 0, 1]
        array([1, 1, 2, 3, 5, 8])
        >>> upsweep.cummatmul(fibonacci, initial=[[1, 2]])[-1]
        array([[29, 18]])
    """
    return forward(Scan("cummatmul", axis, side, reverse, exclusive), A, initial, out)


@overload
def chain_matmul(A: Tensors, axis: int = ..., **options: Unpack[_ChainOptions]) -> Tensor: ...
@overload
def chain_matmul(A: ArrayLike, axis: int = ..., **options: Unpack[_ChainOptions]) -> NDArray[Any]: ...
def chain_matmul(
    A: Any,
    axis: int = -3,
    *,
    side: Side = "right",
    reverse: bool = False,
    initial: Any = None,
    out: Any = None,
) -> Any:
    """The whole product `A[0] @ A[1] @ … @ A[N-1]`, with no prefix kept.

    An empty chain gives `initial`, or the identity. The arguments are those of `cummatmul`.

    Examples:
        >>> upsweep.chain_matmul([[[1, 1], [1, 0]]] * 10)
        array([[89, 55],
               [55, 34]])
    """
    return forward(Scan("chain_matmul", axis, side, reverse, False), A, initial, out)
