"""The array operations of `_generic`, in JAX's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.numpy import (
    amax,
    any,
    asarray,
    broadcast_shapes,
    broadcast_to,
    clip,
    concatenate,
    conj,
    cumprod,
    cumsum,
    einsum,
    exp,
    flip,
    frexp,
    full_like,
    isfinite,
    isinf,
    isnan,
    linalg,
    log,
    log1p,
    moveaxis,
    ones_like,
    roll,
    searchsorted,
    stack,
    sum,
    swapaxes,
    where,
    zeros_like,
)

from .._generic.schedules import Leaves

detach, from_parts, is_complex = lax.stop_gradient, lax.complex, jnp.iscomplexobj


def integer() -> Any:
    return jax.dtypes.canonicalize_dtype(int)


def working(dtype: Any) -> Any:
    return jnp.dtype("float32") if dtype.itemsize == 2 else dtype


def widest(dtype: Any, like: Array) -> Any:
    return jax.dtypes.canonicalize_dtype(complex if dtype.kind == "c" else float)


def real_type(dtype: Any) -> Any:
    return jnp.finfo(dtype).dtype


def cast(x: Array, dtype: Any) -> Array:
    return lax.convert_element_type(x, dtype)


def full(shape: Sequence[int], value: float, dtype: Any, like: Array) -> Array:
    return jnp.full(tuple(shape), value, dtype)


def arange(count: int, like: Array) -> Array:
    return jnp.arange(count)


def identity(like: Array) -> Array:
    return jnp.eye(like.shape[-1], dtype=like.dtype)


def power_of_two(exponent: Array, dtype: Any) -> Array:
    """From its bits, since XLA's `exp2` is not exact."""
    info = jnp.finfo(dtype)
    biased = cast(exponent, f"int{info.bits}") + (info.maxexp - 1)
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


def first_max(x: Array, axis: int) -> Array:
    """The maximum, whose gradient goes to one entry alone."""
    return jnp.take_along_axis(x, jnp.argmax(x, axis, keepdims=True), axis).squeeze(axis)


def interleave(head: Array, odd: Array, even: Array) -> Array:
    """`head[0], odd[0], even[0], odd[1], …`"""
    pairs = stack([odd[: len(even)], even], 1).reshape(2 * len(even), *odd.shape[1:])
    return concatenate([head, pairs, odd[len(even) :]])


def loop(
    first: Callable[[Leaves], Leaves], advance: Callable[[Leaves, Leaves], Leaves], x: Leaves, axis: int
) -> Leaves:
    """Every state of a loop over the steps of `x`, which keep the axis."""
    steps = [moveaxis(v[None], 0, axis % v.ndim + 1) for v in x]
    steps = [moveaxis(v, axis % (v.ndim - 1), 0) for v in steps]
    start = first([v[0] for v in steps])
    # Within `shard_map` a carry must keep its type, so it takes on that of the states to come.
    types = jax.eval_shape(advance, start, [v[0] for v in steps])
    start = [varying_like(cast(v, like.dtype), *steps, *start) for v, like in zip(start, types, strict=True)]

    def step(state: Leaves, items: Leaves) -> tuple[Leaves, Leaves]:
        state = [varying_like(v, *start) for v in advance(state, items)]
        return state, state

    later = lax.scan(step, start, [v[1:] for v in steps])[1]
    states = [concatenate([head[None], tail]) for head, tail in zip(start, later, strict=True)]
    return [v.swapaxes(0, axis % (v.ndim - 1) + 1)[0] for v in states]


def varying_like(x: Array, *others: Array) -> Array:
    """`x`, marked as differing over each axis of a `shard_map` that another differs over."""
    own, *theirs = (jax.typeof(v).manual_axis_type.varying for v in (x, *others))
    missing = tuple(sorted(frozenset().union(*theirs) - own, key=str))
    return lax.pcast(x, missing, to="varying") if missing else x


def map_rows(run: Callable[[Mapping[str, Array]], Sequence[Array]], rows: Mapping[str, Array]) -> Any:
    return lax.map(run, rows)


@contextmanager
def own_rules(like: Array) -> Iterator[None]:
    """Products in full precision, and promotion as in NumPy, whatever the user has chosen for theirs."""
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def owned(results: Sequence[Any], given: Sequence[Any]) -> Sequence[Any]:
    """Arrays cannot be written, so they may share memory."""
    return results


def vjp(run: Callable[..., Sequence[Array]], inputs: Sequence[Any], grads: Sequence[Array]) -> list[Any]:
    """The gradient of each input that is not None."""
    results, pull_back = jax.vjp(run, *inputs)
    return list(pull_back(list(map(varying_like, grads, results))))


def jvp(run: Callable[..., Array], inputs: Sequence[Any], direction: Sequence[Any]) -> Any:
    return jax.jvp(run, list(inputs), list(direction))[1]
