"""Sends a call to the framework that its arrays belong to."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from . import _numpy
from ._native import Scan

# The types that have been met, and whose framework is therefore imported.
FORWARD: dict[type, Callable[[Scan, Any, Any, Any, Any], Any]] = {ndarray: _numpy.forward}


def forward(scan: Scan, x: Any, b: Any, initial: Any, out: Any) -> Any:
    """`x` is the first input, and `b` the second of a recurrence."""
    if initial is None and (b is None or type(b) is type(x)) and (known := FORWARD.get(type(x))):
        return known(scan, x, b, initial, out)
    if not has_tensors(x, b, initial):
        return _numpy.forward(scan, x, b, initial, out)
    tensor = sys.modules["torch"].Tensor
    if tensor not in FORWARD:
        FORWARD[tensor] = importlib.import_module("._torch", __package__).forward
    return FORWARD[tensor](scan, x, b, initial, out)


def has_tensors(*values: Any) -> bool:
    # Nobody can hold a tensor unless PyTorch has been imported, so we never import it first.
    torch = sys.modules.get("torch")
    return torch is not None and any(_numpy.holds(value, torch.Tensor) for value in values)
