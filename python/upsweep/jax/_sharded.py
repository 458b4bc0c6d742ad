"""Arrays that lie on several devices. Batch axes stay sharded, and any other axis is gathered first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.sharding import NamedSharding

from .._generic.axes import Arrays, Axes, Point, Run, named, point_of, results_of
from .._native import Scan
from . import _xp

Pass = Callable[[Scan, Arrays, Sequence[str]], Sequence[Any]]


@dataclass(frozen=True)
class Group:
    """An axis of the enclosing `shard_map`."""

    name: Any

    def __post_init__(self) -> None:
        try:
            hash(self.name)
            lax.axis_size(self.name)
        except (NameError, TypeError):
            raise ValueError(
                f"across is {self.name!r}, but must name a mesh axis of an enclosing jax.shard_map"
            ) from None

    @property
    def size(self) -> Any:
        return lax.axis_size(self.name)

    @property
    def rank(self) -> Any:
        return lax.axis_index(self.name)

    def gather(self, message: Any, is_final: bool) -> Any:
        if not is_final:
            return lax.all_gather(message, self.name)
        # Only a sum is known to be the same everywhere, with `check_vma` or without.
        return lax.psum(jnp.where(jnp.arange(self.size)[:, None] == self.rank, message, 0), self.name)


class _Splits:
    """Which axes of the mesh split each batch axis of a pass."""

    def __init__(self, axes: Axes, arrays: Arrays, specs: Mapping[str, Any]) -> None:
        self.axes = axes
        self.names: dict[int | None, tuple[Any, ...]] = {}
        for slot in sorted(specs, key=lambda slot: -len(arrays[slot].shape)):
            for axis, entry in zip(axes.batch_axes(slot, arrays[slot].shape), specs[slot], strict=False):
                names = () if entry is None else entry if isinstance(entry, tuple) else (entry,)
                if axis is not None and names and not set(names) & set(self.used(self.names)):
                    self.names.setdefault(axis, names)

    def used(self, batch: Any) -> tuple[Any, ...]:
        return tuple(name for axis in batch for name in self.names.get(axis, ()))

    def spec(self, slot: str, shape: Sequence[int]) -> jax.P:
        return jax.P(*map(self.names.get, self.axes.batch_axes(slot, shape)))

    def summed(self, slot: str, shape: Sequence[int]) -> tuple[Any, ...]:
        """The axes of the mesh that an input is broadcast over."""
        return self.used(axis for axis in self.names if axis not in self.axes.batch_axes(slot, shape))


def by_type(run: Run, scan: Scan, point: Point) -> Sequence[Any]:
    """Where shardings are part of the types, we state those of the results and leave the rest to XLA."""
    arrays = named(point)
    shardings = {slot: jax.typeof(v).sharding for slot, v in arrays.items()}
    mesh = next((s.mesh for s in shardings.values() if s.mesh.explicit_axes), None)
    if mesh is None:
        return run(scan, point)
    axes = Axes(_xp, scan, point)
    splits = _Splits(axes, arrays, {slot: s.spec for slot, s in shardings.items()})
    results = tuple(splits.spec(slot, axes.form(slot).shape) for slot in results_of(scan))

    def automatic(point: Point) -> Sequence[Any]:
        return tuple(run(scan, point)[: len(results)])

    with jax.sharding.use_abstract_mesh(mesh):
        found = jax.sharding.auto_axes(automatic, axes=mesh.explicit_axes, out_sharding=results)(point)
    return (*found, None)[:2]


def partitioned(
    call: Pass, context: Any, scan: Scan, arrays: Arrays, results: Sequence[str]
) -> Sequence[Any]:
    """Where XLA chooses the shardings, it is told how a call of our handler may be split."""
    if getattr(context, "num_devices", 1) == 1:
        return call(scan, arrays, results)
    axes = Axes(_xp, scan, point_of(arrays))
    given = [(slot, v.shape) for slot, v in arrays.items()]
    made = [(slot, axes.form(slot).shape) for slot in results]

    def whole(*operands: Any) -> list[Any]:
        return list(call(scan, dict(zip(arrays, operands, strict=True)), results))

    def partition(mesh: Any, operands: Sequence[Any], _: Any) -> Any:
        specs = {slot: getattr(v.sharding, "spec", ()) for slot, v in zip(arrays, operands, strict=True)}
        splits = _Splits(axes, arrays, specs)

        def local(*operands: Any) -> list[Any]:
            return [lax.psum(v, splits.summed(*each)) for v, each in zip(whole(*operands), made, strict=True)]

        before, after = ([NamedSharding(mesh, splits.spec(*each)) for each in side] for side in (given, made))
        return mesh, local, after, tuple(before)

    def factors(slot: str, shape: Sequence[int]) -> ArrayMapping:
        batch = enumerate(axes.batch_axes(slot, shape))
        return ArrayMapping(*(f"{slot}_{index}" if axis is None else f"lane{axis}" for index, axis in batch))

    before, after = (tuple(factors(*each) for each in side) for side in (given, made))
    unsplit = tuple(name for names in before + after for name in names if not name.startswith("lane"))
    split = custom_partitioning(whole)
    split.def_partition(
        partition, sharding_rule=SdyShardingRule(before, after, need_replication_factors=unsplit)
    )
    return split(*arrays.values())  # type: ignore[no-any-return]
