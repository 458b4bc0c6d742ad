"""Tuples, lists and dictionaries of arrays."""

from collections.abc import Callable, Iterator
from typing import Any


def flatten(nest: Any) -> tuple[list[Any], Callable[[Iterator[Any]], Any]]:
    """The leaves, and what builds the same nest of others. A list of plain numbers is one leaf."""
    if nest is None:
        return [], lambda _: None
    if not _is_nest(nest):
        return [nest], next
    parts = [flatten(item) for item in (nest.values() if isinstance(nest, dict) else nest)]

    def build(leaves: Iterator[Any]) -> Any:
        items = [build_item(leaves) for _, build_item in parts]
        if isinstance(nest, dict):
            rebuilt = nest.copy()
            rebuilt.update(zip(nest, items, strict=True))
            return rebuilt
        return getattr(nest, "_make", type(nest))(items)

    return [leaf for leaves, _ in parts for leaf in leaves], build


def leaves_like(model: Any, nest: Any) -> list[Any] | None:
    """The leaves of `nest` in the order of those of `model`, or None if it is another nest."""
    if model is None or not _is_nest(model):
        return None if _is_nest(nest) or (model is None) != (nest is None) else flatten(nest)[0]
    if isinstance(model, dict):
        if not isinstance(nest, dict) or nest.keys() != model.keys():
            return None
        model, nest = list(model.values()), [nest[key] for key in model]
    if not isinstance(nest, (tuple, list)) or len(nest) != len(model):
        return None
    parts = list(map(leaves_like, model, nest))
    return None if any(part is None for part in parts) else [leaf for part in parts for leaf in part or ()]


def _is_nest(value: Any) -> bool:
    if isinstance(value, list):
        return any(_is_nest(item) or getattr(item, "ndim", 0) > 0 for item in value[:1])
    return isinstance(value, (tuple, dict))
