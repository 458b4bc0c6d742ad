"""DTensors. Batch axes stay sharded, and any other axis is gathered first."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from .._generic.axes import POINT, Axes, Point, named, results_of
from .._native import Scan
from . import _autograd, _xp


def has_shards(point: Point) -> bool:
    return any(isinstance(v, DTensor) for v in point)


def forward(scan: Scan, point: Point) -> Any:
    axes, sharded = (
        Axes(_xp, scan, point),
        {slot: v for slot, v in named(point).items() if isinstance(v, DTensor)},
    )
    mesh = next(iter(sharded.values())).device_mesh
    for slot, v in sharded.items():
        if v.device_mesh != mesh:
            raise ValueError(f"{slot} is on {v.device_mesh}, but must be on {mesh}, as another input is")

    # The batch axis that each axis of the mesh splits. The largest input has the last word.
    splits: list[int | None] = [None] * mesh.ndim
    for slot, v in sorted(sharded.items(), key=lambda item: item[1].ndim):
        batch = axes.batch_axes(slot, v.shape)
        for index, placement in enumerate(v.placements):
            if type(placement) is Shard and batch[placement.dim] is not None:
                splits[index] = batch[placement.dim]

    def placements(slot: str, shape: Any, if_broadcast: Placement) -> list[Placement]:
        batch = axes.batch_axes(slot, shape)
        return [
            Replicate() if axis is None else Shard(batch.index(axis)) if axis in batch else if_broadcast
            for axis in splits
        ]

    def local(slot: str, v: Any) -> Any:
        if v is None:
            return None
        whole = v if slot in sharded else DTensor.from_local(v, mesh, [Replicate()] * mesh.ndim)
        moved = whole.redistribute(mesh, placements(slot, v.shape, Replicate()))
        return moved.to_local(grad_placements=placements(slot, v.shape, Partial()))

    def joined(slot: str, result: Any) -> DTensor:
        whole = torch.empty(axes.form(slot).shape, device="meta")
        layout = placements(slot, whole.shape, Replicate())
        return DTensor.from_local(result, mesh, layout, shape=whole.shape, stride=whole.stride())

    results = _autograd.forward(scan, list(map(local, POINT, point)))
    return (*map(joined, results_of(scan), results), None)[:2]
