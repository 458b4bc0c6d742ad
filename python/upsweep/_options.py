"""The types of the options, for type checkers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar

if TYPE_CHECKING:
    from collections.abc import Sequence

    from jax import Array
    from numpy.typing import ArrayLike
    from torch import Tensor

    T = TypeVar("T", Tensor, Array)
    Tensors: TypeAlias = T | Sequence[T]

Side = Literal["right", "left"]
State = Literal["vector", "matrix"]
Schedule = Literal["auto", "sequential", "hillis_steele", "blelloch"]
Semiring = Literal["real", "log", "max"]
Route = Literal["recurrence", "layers"]


class OrderOptions(TypedDict, total=False):
    reverse: bool
    offsets: ArrayLike | None
    schedule: Schedule


class HmmOptions(TypedDict, total=False):
    initial: Any
    offsets: ArrayLike | None


class ScaledPrefixOptions(OrderOptions, total=False):
    initial: Any
    exclusive: bool


class ScaledChainOptions(OrderOptions, total=False):
    initial: Any
    side: Side


class ScaledCummatmulOptions(ScaledPrefixOptions, ScaledChainOptions):
    pass


class PrefixOptions(ScaledPrefixOptions, total=False):
    across: Any
    out: Any


class ChainOptions(ScaledChainOptions, total=False):
    semiring: Semiring
    across: Any
    out: Any


class CummatmulOptions(PrefixOptions, ChainOptions):
    pass


class MatrixScanOptions(PrefixOptions, total=False):
    state: State
