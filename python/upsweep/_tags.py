"""Checks a user's tag set, and numbers its tags."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable, Iterable, MappingView, Sequence, Set
from itertools import pairwise
from typing import Any, NamedTuple

from ._dispatch import framework

# A range up to this long is written out, since a tuple and a dict are faster to look things up in.
_SHORT_RANGE = 1024


class Tags(NamedTuple):
    """Distinct tags in a fixed order. `number` inverts `values`, and raises `KeyError` for a stranger."""

    values: Sequence[Any]
    number: Callable[[Any], int]


def read_tags(name: str, given: Iterable[Any]) -> Tags:
    """The tags of the argument called `name`. A long range stays a range."""
    if isinstance(given, range) and given[_SHORT_RANGE:]:
        if given[sys.maxsize :]:
            raise ValueError(f"{name} is {given!r}, whose size overflows: it must be at most {sys.maxsize}")
        return Tags(given, lambda tag: _number_in_range(given, tag))
    # A tensor's items hash by identity, so repeats among them would go unseen.
    items = given.tolist() if hasattr(given, "tolist") and framework(given) == "torch" else given
    values = tuple(iterate(name, items, "an iterable of tags, such as a list or a range"))
    # A set has no order of its own, unless it is also a sequence or the keys of a dict.
    if isinstance(given, Set) and not isinstance(given, Sequence | MappingView):
        values = _sorted(name, values)
    numbers: dict[Any, int] = {}
    for number, tag in enumerate(values):
        try:
            first = numbers.setdefault(tag, number)
        except TypeError as error:
            raise TypeError(f"{name} holds {reprlib.repr(tag)}, but tags must be hashable") from error
        if tag != tag:
            raise ValueError(f"{name} holds {tag!r}, but each tag must equal itself")
        if first != number:
            raise ValueError(f"{name} repeats the tag {tag!r}, at {first} and {number}, but tags must differ")
    return Tags(values, numbers.__getitem__)


def iterate(name: str, given: Iterable[Any], expected: str) -> Iterable[Any]:
    """`iter(given)`, with an error that names the argument."""
    try:
        return iter(given)
    except TypeError as error:
        raise TypeError(f"{name} is {reprlib.repr(given)}, but must be {expected}") from error


def _sorted(name: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
    message = (
        f"{name} is a set whose tags cannot be sorted, and a set's own order differs between processes; "
        "pass a list"
    )
    try:
        ranked = tuple(sorted(values))
        # NaN and frozensets sort without complaint, into an order that depends on where they started.
        total = all(x < y for x, y in pairwise(ranked))
    except (TypeError, ArithmeticError) as error:
        raise TypeError(message) from error
    if not total:
        raise TypeError(message)
    return ranked


def _number_in_range(values: range, tag: Any) -> int:
    """What a dict of the range would answer. `range.index` scans the whole range for all but an `int`."""
    try:
        whole = int(tag.real)
        if whole == tag:
            return values.index(whole)
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise KeyError(tag) from None
    raise KeyError(tag)
