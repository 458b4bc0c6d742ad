"""The types of the options, for type checkers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike
    from torch import Tensor

    Tensors = Tensor | Sequence[Tensor]

Side = Literal["right", "left"]
State = Literal["vector", "matrix"]
Schedule = Literal["auto", "sequential", "hillis_steele", "blelloch"]
Route = Literal["recurrence", "layers"]


class Options(TypedDict, total=False):
    reverse: bool
    initial: Any
    offsets: ArrayLike | None
    schedule: Schedule
    out: Any


class PrefixOptions(Options, total=False):
    exclusive: bool


class ChainOptions(Options, total=False):
    side: Side


class CummatmulOptions(PrefixOptions, ChainOptions):
    pass


class MatrixScanOptions(PrefixOptions, total=False):
    state: State
