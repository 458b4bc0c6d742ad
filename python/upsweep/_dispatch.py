"""Sends a call to the framework that its arrays belong to.

Nobody can hold a framework's array unless it has been imported, so we never import one first.
"""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from numpy import ndarray

from . import _numpy

# The arguments of a native `Scan`, which `torch.compile` could not trace.
Settings = tuple[Any, ...]

_PLAIN = (type(None), *_numpy.SCALARS)

# The forward pass for each type of array that has been met.
FORWARD: dict[type, Callable[..., Any]] = {}


def forward(
    settings: Settings,
    x: Any,
    b: Any = None,
    initial: Any = None,
    offsets: Any = None,
    across: Any = None,
    out: Any = None,
) -> Any:
    """`x` is the first input, and `b` the second of a recurrence."""
    lead = b if type(x) is float and b is not None else x
    kind: type = type(lead)
    lead_decides = (type(b) is kind or type(b) in _PLAIN) and (
        type(initial) is kind or type(initial) in _PLAIN
    )
    if kind is ndarray and lead_decides and (offsets is None or type(offsets) is ndarray):
        return _numpy.forward(settings, x, b, initial, offsets, across, out)
    if is_compiling() and _holds_tensor([x, b, initial]):
        from .torch import _traced

        return _traced.forward(settings, x, b, initial, offsets, across, out)
    run = FORWARD.get(kind) if lead_decides else None
    if run is None:
        name = framework(x, b, initial) or (_holds_tracer(offsets) and "jax") or "_numpy"
        run = _module(name).forward
        if framework(lead) == name and not _numpy.is_container(kind):
            FORWARD[kind] = run
    return run(settings, x, b, initial, offsets, across, out)


def is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def framework(*values: Any) -> str | None:
    """The name of the one whose arrays are among `values`, or in their lists."""
    if (torch := sys.modules.get("torch")) and any(_numpy.holds(value, torch.Tensor) for value in values):
        return "torch"
    if (jax := sys.modules.get("jax")) and any(_numpy.holds(v, (jax.Array, jax.core.Tracer)) for v in values):
        return "jax"
    return None


def namespace(arrays: Any) -> Any:
    """The array operations that suit a list of `arrays`. Dynamo can follow this."""
    name = "torch" if is_compiling() and _holds_tensor(arrays) else framework(arrays)
    if name == "torch":
        from .torch import _xp as on_torch

        return on_torch
    return _module("jax._xp" if name else "_xp")


@cache
def _module(name: str) -> Any:
    return importlib.import_module(f".{name}", __package__)


def _holds_tensor(value: Any) -> bool:
    """Unlike `framework`, Dynamo can follow this."""
    if isinstance(value, (list, tuple)):
        return any(_holds_tensor(item) for item in value)
    return isinstance(value, sys.modules["torch"].Tensor)


def _holds_tracer(value: Any) -> bool:
    return value is not None and "jax" in sys.modules and _numpy.holds(value, sys.modules["jax"].core.Tracer)
