"""The signatures of the operations on logits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from ._dispatch import forward

if TYPE_CHECKING:
    from typing import Unpack

    from numpy.typing import ArrayLike, NDArray

    from ._options import OrderOptions, PrefixOptions, Schedule, T, Tensors


@overload
def logcumsumexp(x: Tensors[T], axis: int | None = ..., **options: Unpack[PrefixOptions]) -> T: ...
@overload
def logcumsumexp(x: ArrayLike, axis: int | None = ..., **options: Unpack[PrefixOptions]) -> NDArray[Any]: ...
def logcumsumexp(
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
    """`log(cumsum(exp(x)))` of real numbers, whatever their range. The arguments are those of `cumsum`.

    One of `-inf` is masked: it adds nothing, and its gradient is 0.

    Examples:
        >>> upsweep.logcumsumexp([-np.inf, 0, 0, 5000]).round(3).tolist()
        [-inf, 0.0, 0.693, 5000.0]
    """
    return forward(
        ("logcumsumexp", axis, reverse, exclusive, schedule), x, None, initial, offsets, across, out
    )


@overload
def entropy(z: Tensors[T], axis: int = ..., *, across: Any = ...) -> T: ...
@overload
def entropy(z: ArrayLike, axis: int = ..., *, across: Any = ...) -> NDArray[Any]: ...
def entropy(z: Any, axis: int = -1, *, across: Any = None) -> Any:
    """The entropy of `softmax(z)` in nats, in one pass over the logits.

    It keeps its relative accuracy when one logit dominates. Logits of `-inf` are masked, and if all are,
    it is 0. With k logits at `+inf` it is ln k. `across` is as for `cumprod`, and every rank gets the result.

    Examples:
        >>> print(*(f"{h:.5g}" for h in upsweep.entropy(np.float32([[0, -50], [7, 7], [3, -np.inf]]))))
        9.8366e-21 0.69315 0
    """
    return forward(("entropy", axis, False, False, "auto"), z, None, None, None, across)


@overload
def cumentropy(z: Tensors[T], axis: int = ..., **options: Unpack[OrderOptions]) -> T: ...
@overload
def cumentropy(z: ArrayLike, axis: int = ..., **options: Unpack[OrderOptions]) -> NDArray[Any]: ...
def cumentropy(
    z: Any,
    axis: int = -1,
    *,
    reverse: bool = False,
    offsets: ArrayLike | None = None,
    schedule: Schedule = "auto",
) -> Any:
    """The `entropy` of every prefix of the logits. Both passes take O(N).

    Examples:
        >>> np.exp(upsweep.cumentropy([5.0, 5.0, 5.0, 900.0]))
        array([1., 2., 3., 1.])
    """
    return forward(("cumentropy", axis, reverse, False, schedule), z, None, None, offsets)
