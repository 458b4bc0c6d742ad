"""The rule of `vmap`, for every pass: the mapped axis becomes one more batch axis, in front."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._native import Scan
from .axes import INPUTS, Arrays, Axes, Form, point_of, sum_to

Pass = Callable[[Scan, Arrays], Sequence[Any]]


def mapped(
    xp: Any, run: Pass, scan: Scan, arrays: Arrays, along: Mapping[str, int], results: Sequence[str]
) -> list[Any]:
    """The `results` of `run` for each example, on axis 0. Examples share the arrays that `along` lacks."""
    examples = {slot: xp.moveaxis(arrays[slot], axis, 0) for slot, axis in along.items()}
    size = next(iter(examples.values())).shape[0]
    forms = {slot: Form(tuple(v.shape), v.dtype) for slot, v in arrays.items()}
    forms |= {slot: Form(tuple(v.shape[1:]), v.dtype) for slot, v in examples.items()}
    axes = Axes(xp, scan, point_of(forms))
    if "offsets" in along:
        if size == 0:
            shapes = map(axes.form, results)
            return [xp.full((0, *shape), 0, dtype, arrays["x"]) for shape, dtype in shapes]
        return list(xp.map_rows(lambda example: run(scan, {**arrays, **example}), examples))

    # An input that the examples share stays shared, unless each has a derivative in it.
    spread = {"grad", "output", "exponent", *along}
    for slot in INPUTS:
        if {slot, f"d{slot}"} & spread or f"d{slot}" in results:
            spread |= {slot, f"d{slot}"}
    if not {"x", "b"} & spread:
        spread |= {"b", "db"} if "b" in arrays else {"x", "dx"}

    def with_axis(slot: str) -> Any:
        shape = forms[slot].shape
        padded = axes.padded(slot, shape)
        array = examples[slot] if slot in along else arrays[slot][None]
        aligned = array.reshape((array.shape[0], *[1] * (len(padded) - len(shape)), *shape))
        return xp.broadcast_to(aligned, (size, *padded))

    batch = {slot: with_axis(slot) if slot in spread else v for slot, v in arrays.items()}
    if len({batch[slot].dtype for slot in INPUTS if slot in batch}) > 1:
        # A float32 number may stand beside half precision, but a row of them may not.
        kept = (slot for slot in batch if slot not in ("output", "exponent"))
        batch = {
            slot: batch[slot] if slot == "offsets" else xp.cast(batch[slot], axes.working) for slot in kept
        }

    def restored(slot: str, result: Any) -> Any:
        shape, dtype = axes.form(slot)
        aligned = (size, *[1] * (result.ndim - 1 - len(shape)), *shape)
        return xp.cast(sum_to(xp, result, aligned).reshape((size, *shape)), dtype)

    return list(map(restored, results, run(scan.replace(axis=axes.axis), batch)))
