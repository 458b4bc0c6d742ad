"""The signatures of the affine recurrences."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from ._dispatch import forward

if TYPE_CHECKING:
    from typing import Unpack

    from numpy.typing import ArrayLike, NDArray

    from ._options import MatrixScanOptions, PrefixOptions, Schedule, State, T, Tensors


@overload
def cumsum(x: Tensors[T], axis: int | None = ..., **options: Unpack[PrefixOptions]) -> T: ...
@overload
def cumsum(x: ArrayLike, axis: int | None = ..., **options: Unpack[PrefixOptions]) -> NDArray[Any]: ...
def cumsum(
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
    """Every prefix sum: `y[i] = y[i-1] + x[i]`. The arguments are those of `cumprod`.

    float32 is summed in float64. Integers give exact int64 sums or `OverflowError`.

    Examples:
        >>> upsweep.cumsum([1, 2, 3, 4, 5], offsets=[0, 3, 5])
        array([1, 3, 6, 4, 9])
    """
    return forward(("cumsum", axis, reverse, exclusive, schedule), x, None, initial, offsets, across, out)


@overload
def linear_scan(a: Any, b: Tensors[T], axis: int | None = ..., **options: Unpack[PrefixOptions]) -> T: ...
@overload
def linear_scan(a: Tensors[T], b: Any, axis: int | None = ..., **options: Unpack[PrefixOptions]) -> T: ...
@overload
def linear_scan(
    a: ArrayLike, b: ArrayLike, axis: int | None = ..., **options: Unpack[PrefixOptions]
) -> NDArray[Any]: ...
def linear_scan(
    a: Any,
    b: Any,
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
    """The linear recurrence `h[i] = a[i] * h[i-1] + b[i]`.

    Args:
        a: The gates.
        b: The inputs. The two broadcast against each other, along time too, without being expanded.
        axis: The axis to scan, in the broadcast shape. It may be left out if that is 1-D.
        reverse: Scan from the far end.
        exclusive: Put at each position the state before its step.
        initial: The state before the first step, or else zero. It broadcasts to the result without `axis`.
        offsets: Where each of the sequences packed along `axis` starts, then where the last ends.
        schedule: The order in which steps are combined.
        across: The `torch.distributed` group or the `jax.shard_map` axis that `axis` is split over.
        out: Where to write the result. `out=b` or `out=a` runs in place.

    Examples:
        >>> upsweep.linear_scan(0.5, [0.0, 0.0, 8.0], reverse=True)  # discounted returns
        array([2., 4., 8.])
    """
    return forward(("linear_scan", axis, reverse, exclusive, schedule), a, b, initial, offsets, across, out)


@overload
def matrix_scan(A: Any, b: Tensors[T], axis: int | None = ..., **options: Unpack[MatrixScanOptions]) -> T: ...
@overload
def matrix_scan(A: Tensors[T], b: Any, axis: int | None = ..., **options: Unpack[MatrixScanOptions]) -> T: ...
@overload
def matrix_scan(
    A: ArrayLike, b: ArrayLike, axis: int | None = ..., **options: Unpack[MatrixScanOptions]
) -> NDArray[Any]: ...
def matrix_scan(
    A: Any,
    b: Any,
    axis: int | None = None,
    *,
    state: State = "vector",
    reverse: bool = False,
    exclusive: bool = False,
    initial: Any = None,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
    across: Any = None,
    out: Any = None,
) -> Any:
    """The matrix recurrence `h[i] = A[i] @ h[i-1] + b[i]`. The other options are those of `linear_scan`.

    Args:
        A: It broadcasts to `(…, N, D, D)`, so one `(D, D)` serves every step.
        b: Of shape `(…, N, D)`.
        axis: The axis to scan, counted in `b`. The default is that of `N`.
        state: With `"matrix"`, `b` is `(…, N, D, K)`.

    Examples:
        >>> upsweep.matrix_scan([[1, 1], [0, 1]], [[0, 1], [0, 1], [0, 0]])  # position and velocity
        array([[0, 1],
               [1, 2],
               [3, 2]])
    """
    return forward(
        ("matrix_scan", axis, reverse, exclusive, schedule, state), A, b, initial, offsets, across, out
    )
