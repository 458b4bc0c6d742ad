"""What a user would write without upsweep."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from jax import lax, nn

Contestants = dict[str, tuple[str, Callable[..., Any]]]


def fused_matmul(a: Any, b: Any) -> Any:
    """XLA fuses this form, which beats its own product for tiny matrices."""
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def jax_loop(x: Any, op: str, axis: int, multiply: Callable[..., Any]) -> Any:
    def step(y: Any, factor: Any) -> tuple[Any, Any]:
        y = multiply(y, factor)
        return y, None if op == "chain_matmul" else y

    x = jnp.moveaxis(x, axis, 0)
    identity = jnp.eye(x.shape[-1], dtype=x.dtype) if "mat" in op else int(op == "cumprod")
    last, prefixes = lax.scan(step, jnp.zeros_like(x[0]) + identity, x)
    return last if op == "chain_matmul" else jnp.moveaxis(prefixes, 0, axis)


def torch_loop(a: torch.Tensor, axis: int) -> torch.Tensor:
    prefixes: list[torch.Tensor] = []
    for factor in a.unbind(axis):
        prefixes.append(prefixes[-1] @ factor if prefixes else factor)
    return torch.stack(prefixes, axis)


def numpy_loop(a: Any, axis: int) -> Any:
    y = np.empty_like(a)
    factors, prefixes = np.moveaxis(a, axis, 0), np.moveaxis(y, axis, 0)
    prefixes[0] = factors[0]
    for i in range(1, len(factors)):
        np.matmul(prefixes[i - 1], factors[i], out=prefixes[i])
    return y


def tree(a: Any, axis: int, xp: Any, multiply: Callable[..., Any]) -> Any:
    a, leftovers = xp.moveaxis(a, axis, 0), []
    while len(a) > 1:
        if len(a) % 2:
            leftovers.append(a[-1])
        a = multiply(a[:-1:2], a[1::2])
    return functools.reduce(multiply, reversed(leftovers), a[0])


def recurrences(op: str, steps: int, axis: int) -> Contestants:
    def apply(a: Any, h: Any) -> Any:
        return a * h if op == "linear_scan" else h @ a.T if a.ndim == 2 else (a * h[..., None, :]).sum(-1)

    def is_shared(a: Any, b: Any) -> bool:
        return bool(a.ndim < b.ndim + (op == "matrix_scan"))

    def loop(a: Any, b: Any) -> Any:
        def step(h: Any, element: Any) -> tuple[Any, Any]:
            return (apply(a if element[0] is None else element[0], h) + element[1],) * 2

        gates, b = None if is_shared(a, b) else jnp.moveaxis(a, axis, 0), jnp.moveaxis(b, axis, 0)
        return jnp.moveaxis(lax.scan(step, jnp.zeros_like(b[0]), (gates, b))[1], 0, axis)

    def tree(a: Any, b: Any) -> Any:
        a = jnp.broadcast_to(a, b.shape)
        return lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, b), axis=axis)[1]

    def torch_loop(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        states: list[torch.Tensor] = []
        for gate, value in zip(
            [a] * steps if is_shared(a, b) else a.unbind(axis), b.unbind(axis), strict=True
        ):
            states.append(apply(gate, states[-1]) + value if states else value)
        return torch.stack(states, axis)

    found: Contestants = {"JAX loop": ("jax", loop)}
    found |= {"JAX tree": ("jax", tree)} if op == "linear_scan" else {}
    return found | ({"PyTorch loop": ("torch", torch_loop)} if steps <= 5000 else {})


def logits(op: str, axis: int, compiled: bool) -> Contestants:
    if op == "logcumsumexp":

        def loop(x: Any) -> Any:
            x = jnp.moveaxis(x, axis, 0)
            sums = lax.scan(lambda y, z: (jnp.logaddexp(y, z),) * 2, jnp.full_like(x[0], -1e30), x)[1]
            return jnp.moveaxis(sums, 0, axis)

        return {
            "JAX loop": ("jax", loop),
            "JAX": ("jax", lambda x: lax.cumlogsumexp(x, axis)),
            "NumPy": ("numpy", lambda x: np.logaddexp.accumulate(x, axis)),
            "PyTorch": ("torch", lambda x: x.logcumsumexp(axis)),
        }

    def entropy(z: torch.Tensor) -> torch.Tensor:
        return z.logsumexp(axis) - (z.softmax(axis) * z).sum(axis)

    torch.compiler.reset()
    return {
        "JAX": ("jax", lambda z: nn.logsumexp(z, axis) - (nn.softmax(z, axis) * z).sum(axis)),
        "PyTorch": ("torch", entropy),
    } | ({"PyTorch, compiled": ("torch", torch.compile(entropy, dynamic=False))} if compiled else {})


def for_case(op: str, shape: tuple[int, ...], axis: int, compiled: bool = True) -> Contestants:
    """Each peer's framework and function. The first is the plain loop."""
    if op.endswith("scan"):
        return recurrences(op, shape[axis], axis)
    if op in ("logcumsumexp", "entropy"):
        return logits(op, axis, compiled)
    if op in ("cumprod", "cumsum"):
        return {
            "JAX loop": ("jax", lambda x: jax_loop(x, op, axis, jnp.add if op == "cumsum" else jnp.multiply)),
            "JAX": ("jax", lambda x: getattr(lax, op)(x, axis)),
            "NumPy": ("numpy", lambda x: getattr(np, op)(x, axis)),
            "PyTorch": ("torch", lambda x: getattr(torch, op)(x, axis)),
        }
    found: Contestants = {}
    for suffix, multiply in [("", jnp.matmul), (", fused", fused_matmul)][: 2 if shape[-1] <= 8 else 1]:
        found[f"JAX loop{suffix}"] = "jax", functools.partial(jax_loop, op=op, axis=axis, multiply=multiply)
        if op == "cummatmul":
            found[f"JAX tree{suffix}"] = "jax", functools.partial(lax.associative_scan, multiply, axis=axis)
        else:
            found[f"JAX tree{suffix}"] = "jax", functools.partial(tree, axis=axis, xp=jnp, multiply=multiply)
    if op == "chain_matmul":
        found["PyTorch tree"] = "torch", lambda a: tree(a, axis, torch, torch.matmul)
        found["NumPy loop"] = "numpy", lambda a: functools.reduce(np.matmul, np.moveaxis(a, axis, 0))
    elif shape[axis] <= 5000:  # a longer Python loop never wins
        found["PyTorch loop"] = "torch", lambda a: torch_loop(a, axis)
        found["NumPy loop"] = "numpy", lambda a: numpy_loop(a, axis)
    return found
