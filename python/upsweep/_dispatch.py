"""Sends a call to the framework that its arrays belong to."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

from numpy import ndarray

from . import _numpy
from ._native import Scan


def forward(scan: Scan, x: Any, initial: Any, out: Any) -> Any:
    # Nobody can hold a tensor unless PyTorch has been imported, so we never import it first.
    torch = None if type(x) is ndarray and initial is None else sys.modules.get("torch")
    if torch and (_numpy.holds(x, torch.Tensor) or _numpy.holds(initial, torch.Tensor)):
        return _torch().forward(scan, x, initial, out)
    return _numpy.forward(scan, x, initial, out)


@functools.cache
def _torch() -> ModuleType:
    return importlib.import_module("._torch", __package__)
