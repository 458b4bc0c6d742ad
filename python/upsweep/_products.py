"""The signatures of the prefix products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from ._dispatch import forward

if TYPE_CHECKING:
    from typing import Unpack

    from numpy.typing import ArrayLike, NDArray

    from ._options import ChainOptions, CummatmulOptions, PrefixOptions, Schedule, Semiring, Side, T, Tensors


@overload
def cumprod(x: Tensors[T], axis: int | None = ..., **options: Unpack[PrefixOptions]) -> T: ...
@overload
def cumprod(x: ArrayLike, axis: int | None = ..., **options: Unpack[PrefixOptions]) -> NDArray[Any]: ...
def cumprod(
    x: Any,
    axis: int | None = None,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    initial: Any = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    across: Any = None,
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
        offsets: Where each of the sequences packed along `axis` starts, then where the last ends.
        schedule: The order in which steps are combined.
        across: The `torch.distributed` group or the `jax.shard_map` axis that `axis` is split over.
        out: Where to write the result. `out=x` runs in place.

    Examples:
        >>> upsweep.cumprod([2.0, 3.0, 4.0])
        array([ 2.,  6., 24.])
        >>> upsweep.cumprod([2.0, 3.0, 4.0], exclusive=True, initial=10)
        array([10., 20., 60.])
        >>> upsweep.cumprod(np.float32([2.0**100, 2.0**100, 2.0**-100, 2.0**-100]))[-1]
        np.float32(1.0)
    """
    return forward(("cumprod", axis, reverse, exclusive, schedule), x, None, initial, offsets, across, out)


@overload
def cummatmul(A: Tensors[T], axis: int = ..., **options: Unpack[CummatmulOptions]) -> T: ...
@overload
def cummatmul(A: ArrayLike, axis: int = ..., **options: Unpack[CummatmulOptions]) -> NDArray[Any]: ...
def cummatmul(
    A: Any,
    axis: int = -3,
    *,
    side: Side = "right",
    semiring: Semiring = "real",
    reverse: bool = False,
    exclusive: bool = False,
    initial: Any = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    across: Any = None,
    out: Any = None,
) -> Any:
    """Every prefix product of matrices: `Y[i] = Y[i-1] @ A[i]`.

    Args:
        A: Square matrices in the last two axes, or a list of them.
        axis: The axis to scan. The others, but for the last two, are batch axes.
        side: With `"left"`, `Y[i] = A[i] @ Y[i-1]`.
        semiring: With `"log"` or `"max"`, entries are scores that add along a path, and paths combine by
            log-sum-exp or by the maximum. `-inf` forbids a step.
        reverse: Scan from the far end. With `side="left"` this gives suffix products.
        exclusive: Put at each position the product before its factor.
        initial: The product before the first factor. It may be `(M, D)`, or `(D, M)` on the
            left side, and broadcasts over the batch axes.
        offsets: Where each of the sequences packed along `axis` starts, then where the last ends.
        schedule: The order in which steps are combined.
        across: The `torch.distributed` group or the `jax.shard_map` axis that `axis` is split over.
        out: Where to write the result. `out=A` runs in place.

    Examples:
        >>> fibonacci = [[[1, 1], [1, 0]]] * 6
        >>> upsweep.cummatmul(fibonacci)[:, 0, 1]
        array([1, 1, 2, 3, 5, 8])
        >>> upsweep.cummatmul(fibonacci, initial=[[1, 2]])[-1]
        array([[29, 18]])
    """
    return forward(
        ("cummatmul", axis, reverse, exclusive, schedule, side, semiring),
        A,
        None,
        initial,
        offsets,
        across,
        out,
    )


@overload
def chain_matmul(A: Tensors[T], axis: int = ..., **options: Unpack[ChainOptions]) -> T: ...
@overload
def chain_matmul(A: ArrayLike, axis: int = ..., **options: Unpack[ChainOptions]) -> NDArray[Any]: ...
def chain_matmul(
    A: Any,
    axis: int = -3,
    *,
    side: Side = "right",
    semiring: Semiring = "real",
    reverse: bool = False,
    initial: Any = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    across: Any = None,
    out: Any = None,
) -> Any:
    """The whole product `A[0] @ A[1] @ … @ A[N-1]`, with no prefix kept.

    An empty chain gives `initial`, or the identity. The arguments are those of `cummatmul`.
    With `offsets` the result keeps `axis`, with one product for each chain.

    Examples:
        >>> upsweep.chain_matmul([[[1, 1], [1, 0]]] * 10)
        array([[89, 55],
               [55, 34]])
        >>> upsweep.chain_matmul([[[1, 2], [0, 0]], [[5, 0], [3, 0]]], semiring="max", initial=[[0, -np.inf]])
        array([[6., 2.]])
    """
    return forward(
        ("chain_matmul", axis, reverse, False, schedule, side, semiring),
        A,
        None,
        initial,
        offsets,
        across,
        out,
    )


@overload
def matrix_powers(A: Tensors[T], n: int) -> T: ...
@overload
def matrix_powers(A: ArrayLike, n: int) -> NDArray[Any]: ...
def matrix_powers(A: Any, n: int) -> Any:
    """`A, A², …, Aⁿ` along a new axis -3. The gradient is summed as it goes, never stored per step.

    Examples:
        >>> upsweep.matrix_powers([[1, 1], [1, 0]], 6)[:, 0, 1]
        array([1, 1, 2, 3, 5, 8])
    """
    return forward(("matrix_powers", None, False, False, "auto", n), A)
