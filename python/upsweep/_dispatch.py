"""Sends a call to the framework that its arrays belong to."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from . import _numpy
from ._native import Scan

# The types that have been met, and whose framework is therefore imported.
FORWARD: dict[type, Callable[[Scan, Any, Any, Any], Any]] = {ndarray: _numpy.forward}


def forward(scan: Scan, x: Any, initial: Any, out: Any) -> Any:
    if initial is None and (known := FORWARD.get(type(x))):
        return known(scan, x, initial, out)
    # Nobody can hold a tensor unless PyTorch has been imported, so we never import it first.
    torch = sys.modules.get("torch")
    if not torch or not (_numpy.holds(x, torch.Tensor) or _numpy.holds(initial, torch.Tensor)):
        return _numpy.forward(scan, x, initial, out)
    if torch.Tensor not in FORWARD:
        FORWARD[torch.Tensor] = importlib.import_module("._torch", __package__).forward
    return FORWARD[torch.Tensor](scan, x, initial, out)
