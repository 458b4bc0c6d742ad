"""Entropy, one logit at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Real
from typing import Any, SupportsFloat

import numpy as np

from ._dispatch import framework
from ._native import Mass
from ._numpy import as_array

# That of a pickle.
FORMAT = 1

# So many logits of an iterator, or of an array that must be converted, are held at once.
PIECE = 1 << 14


class StreamingEntropy:
    """The entropy of the softmax of all the logits so far, in constant time and space for each.

    It can be pickled, and merged with another in any order. It has no gradient: `cumentropy` has.

    Examples:
        >>> head, tail = upsweep.StreamingEntropy(), upsweep.StreamingEntropy()
        >>> head.push(7.0)
        >>> tail.extend([7.0, -np.inf, 7.0])
        >>> head.merge(tail)
        >>> round(head.value, 6)  # ln 3
        1.098612
    """

    __slots__ = ("_mass",)

    def __init__(self) -> None:
        self._mass = Mass()

    @property
    def value(self) -> float:
        """The entropy in nats, which is 0 while all logits are masked."""
        return self._mass.entropy

    def push(self, z: SupportsFloat) -> None:
        """Takes in one logit. One of `-inf` is masked."""
        if not isinstance(z, float | Real):
            array = _logits("z", z)
            if array.ndim:
                raise TypeError(f"z has shape {array.shape}, but must be one number; use extend")
            z = float(array)
        self._mass.push(z)

    def extend(self, zs: Iterable[Any]) -> None:
        """Takes in every logit of an iterable, array or CPU tensor, or after an error none."""
        more = Mass()
        for piece in _pieces(zs):
            more.extend(piece)
        self._mass.merge(more.parts)

    def merge(self, other: StreamingEntropy) -> None:
        """Takes in all the logits of `other`, which stays as it is."""
        if not isinstance(other, StreamingEntropy):
            raise TypeError(f"other is a {type(other).__name__}, but must be a StreamingEntropy")
        self._mass.merge(other._mass.parts)

    def __getstate__(self) -> tuple[float, ...]:
        return FORMAT, *self._mass.parts

    def __setstate__(self, state: tuple[float, ...]) -> None:
        if state[0] != FORMAT:
            raise ValueError(
                f"the pickle has format {state[0]}, but this upsweep reads only {FORMAT}; upgrade it"
            )
        self._mass = Mass(state[1:])

    def __repr__(self) -> str:
        return f"<StreamingEntropy of {self.value:.6g} nats>"


# Pickles name the public module, so this file may move.
StreamingEntropy.__module__ = "upsweep"


def _pieces(zs: Iterable[Any]) -> Iterator[Any]:
    """Contiguous arrays of float32 or float64."""
    if isinstance(zs, Iterable) and not (hasattr(zs, "__len__") and hasattr(zs, "__getitem__")):
        items = iter(zs)
        while piece := list(islice(items, PIECE)):
            yield from _pieces(piece)
        return
    array = _logits("zs", zs)
    dtype = np.float32 if array.dtype.kind in "fV" and array.itemsize <= 4 else np.float64
    flags: Any = ["external_loop", "buffered", "grow_inner", "zerosize_ok"], ["readonly", "contig", "aligned"]
    yield from np.nditer(array, flags[0], flags[1], dtype, casting="unsafe", buffersize=PIECE)


def _logits(name: str, value: Any) -> Any:
    if framework(value) == "torch":
        from .torch._tensors import as_tensor

        tensor = as_tensor(name, value).detach()
        if not tensor.is_cpu:
            raise TypeError(f"{name} is on {tensor.device}, but must be on the CPU; or use upsweep.entropy")
        value = (tensor.float() if tensor.itemsize == 2 else tensor).numpy(force=True)
    array = as_array(name, value)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} has dtype {array.dtype}, but must be real")
    return array
