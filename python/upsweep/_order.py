"""Balanced orders of tagged tasks, as Python sequences."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal, SupportsIndex, TypeVar, overload

from ._native import Order
from ._tags import Tags, iterate, read_tags

_A = TypeVar("_A", bound=Hashable)
_H = TypeVar("_H", bound=Hashable)
_T = TypeVar("_T", bound=Hashable)

# Triples made by each native call while iterating.
_BATCH = 256


def balanced_order(
    A: Iterable[_A],
    H: Iterable[_H],
    T: Iterable[_T],
    *,
    families: str | Iterable[str] = ("ah", "at"),
    method: Literal["closed_form", "greedy", "search"] = "closed_form",
    budget: int | None = None,
) -> BalancedOrder[_A, _H, _T]:
    """Every triple `(a, h, t)` once, so that a run stopped at any point has covered the pairs evenly.

    After every prefix, the counts of any two pairs of a chosen family differ by at most 1. With one
    or two families, so do the counts of any two tags of one set. Greedy promises neither, and search
    only the first.

    Args:
        A: Distinct hashable tags. A set is sorted first, and a long range is never written out.
        H: As `A`.
        T: As `A`.
        families: Which pairs to balance: one or more of `"ah"`, `"at"` and `"ht"`.
        method: `"closed_form"` is optimal for all sizes and families, and stores no triples.
            `"greedy"` always takes the triple that best improves the balance, for up to 100,000
            triples. `"search"` backtracks to an optimal order, for up to 1,000.
        budget: How many times the search may try a triple in a place: a million if left out.

    Raises:
        ValueError: A tag is repeated, there are too many triples, or an option is wrong.
        TypeError: A tag is not hashable, or a set cannot be sorted.
        RuntimeError: The search ran out of its budget.

    Examples:
        >>> order = upsweep.balanced_order(["small", "large"], ["terse", "chatty"], range(3))
        >>> list(order[:3])
        [('small', 'terse', 0), ('large', 'chatty', 2), ('small', 'chatty', 1)]
        >>> len(upsweep.balanced_order(range(10**5), range(10**5), range(10**5)))
        1000000000000000
    """
    expected = "one or more of 'ah', 'at' and 'ht'"
    names = [families] if isinstance(families, str) else list(iterate("families", families, expected))
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"families is {reprlib.repr(names)}, but must be {expected}")
    tags = (read_tags("A", A), read_tags("H", H), read_tags("T", T))
    options = (tuple(sorted(set(names))), method, budget)
    order = Order([len(each.values) for each in tags], *options)
    return BalancedOrder(tags, options, order, range(len(order)))


def imbalance(
    order: Iterable[Iterable[Hashable]], A: Iterable[Hashable], H: Iterable[Hashable], T: Iterable[Hashable]
) -> dict[str, int]:
    """The worst imbalance of each family over all prefixes of `order`, in time linear in its length.

    A family's imbalance is its largest pair count minus its smallest, over all pairs, seen or not.

    Args:
        order: Any triples of these tags. It may be incomplete, and may repeat triples.
        A: The tags, as for `balanced_order`.
        H: As `A`.
        T: As `A`.

    Examples:
        >>> tags = "xy", range(3), range(4)
        >>> nested_loops = [(a, h, t) for a in tags[0] for h in tags[1] for t in tags[2]]
        >>> upsweep.imbalance(nested_loops, *tags)
        {'ah': 4, 'at': 3, 'ht': 1}
    """
    tags = (read_tags("A", A), read_tags("H", H), read_tags("T", T))
    triples = _numbered(iterate("order", order, "an iterable of triples"), tags)
    return Order.imbalance(triples, [len(each.values) for each in tags])


def _numbered(order: Iterable[Any], tags: tuple[Tags, Tags, Tags]) -> Iterator[tuple[int, int, int]]:
    number_a, number_h, number_t = (each.number for each in tags)
    for position, triple in enumerate(order):
        try:
            a, h, t = triple
            numbers = number_a(a), number_h(h), number_t(t)
        except (KeyError, TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            found = f"order[{position}] is {reprlib.repr(triple)}"
            raise kind(f"{found}, but must be a triple of one tag each from A, H and T") from error
        yield numbers


class BalancedOrder(Sequence[tuple[_A, _H, _T]]):
    """What `balanced_order` returns: an immutable, picklable sequence of triples.

    `len`, indexing, slicing, `in`, `index` and `count` take constant time. Two orders are equal if
    they are the same slice of calls with equal tags and options. A long range equals only a range.

    Examples:
        >>> order = upsweep.balanced_order("xy", range(3), range(4))
        >>> share = order[1::4]  # for worker 1 of 4
        >>> len(share), share[-1] in order, order.index(share[2])
        (6, True, 9)
    """

    __slots__ = ("_options", "_order", "_positions", "_tags", "_values")

    def __init__(
        self,
        tags: tuple[Tags, Tags, Tags],
        options: tuple[tuple[str, ...], str, int | None],
        order: Order,
        positions: range,
    ) -> None:
        self._tags, self._options, self._order, self._positions = tags, options, order, positions
        self._values = (tags[0].values, tags[1].values, tags[2].values)

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: SupportsIndex) -> tuple[_A, _H, _T]: ...
    @overload
    def __getitem__(self, index: slice) -> BalancedOrder[_A, _H, _T]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> tuple[_A, _H, _T] | BalancedOrder[_A, _H, _T]:
        if isinstance(index, slice):
            return BalancedOrder(self._tags, self._options, self._order, self._positions[index])
        try:
            position = self._positions[index]
        except IndexError:
            raise IndexError(f"index is {index}, but the order has {len(self)} triples") from None
        except TypeError:
            raise TypeError(f"index is {reprlib.repr(index)}, but must be an integer or a slice") from None
        return self._order.take((position,), self._values)[0]

    def __iter__(self) -> Iterator[tuple[_A, _H, _T]]:
        batches = (self._positions[start : start + _BATCH] for start in range(0, len(self), _BATCH))
        return chain.from_iterable(self._order.take(batch, self._values) for batch in batches)

    def __reversed__(self) -> Iterator[tuple[_A, _H, _T]]:
        return iter(self[::-1])

    def __contains__(self, value: object) -> bool:
        return self._find(value, self._positions) is not None

    def count(self, value: object) -> int:
        """1 if the triple is here, and otherwise 0."""
        return int(value in self)

    def index(self, value: object, start: SupportsIndex = 0, stop: SupportsIndex | None = None) -> int:
        """Where the triple stands, or `ValueError` if it is not in `self[start:stop]`."""
        position = self._find(value, self._positions[start:stop])
        if position is None:
            raise ValueError(f"{reprlib.repr(value)} is not in the order")
        return self._positions.index(position)

    def _find(self, value: object, among: range) -> int | None:
        if not isinstance(value, tuple) or len(value) != 3:
            return None
        try:
            numbers = [each.number(tag) for each, tag in zip(self._tags, value, strict=True)]
        except (KeyError, TypeError):
            return None
        position = self._order.position(numbers)
        return position if position is not None and position in among else None

    def _recipe(self) -> tuple[object, ...]:
        return self._positions, self._options, self._values

    def __eq__(self, other: object) -> bool:
        return self._recipe() == other._recipe() if isinstance(other, BalancedOrder) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._recipe())

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, self._recipe()

    def __repr__(self) -> str:
        sizes = " x ".join(str(len(values)) for values in self._values)
        part = "" if self._positions == range(len(self._order)) else f", positions={self._positions}"
        return f"<BalancedOrder {sizes}, families={self._options[0]}, method={self._options[1]!r}{part}>"


def _rebuild(positions: range, options: tuple[Any, Any, Any], values: Any) -> BalancedOrder[Any, Any, Any]:
    families, method, budget = options
    whole: BalancedOrder[Any, Any, Any] = balanced_order(
        *values, families=families, method=method, budget=budget
    )
    return BalancedOrder(whole._tags, whole._options, whole._order, positions)
