"""The way in for `torch.compile`. Importing this imports the compiler.

Dynamo cannot read the native module, so it records the whole call. The next stage then runs that on fake
tensors, and finds the operators.
"""

from typing import Any

import torch

from . import forward as _forward


@torch.compiler.allow_in_graph
def _recorded(*arguments: Any) -> Any:
    return _forward(*arguments)


def forward(settings: Any, x: Any, b: Any, initial: Any, offsets: Any, across: Any, out: Any) -> Any:
    # A graph holds neither a range nor a process group.
    offsets = list(offsets) if isinstance(offsets, range) else offsets
    return _recorded(settings, x, b, initial, offsets, None if across is None else across.group_name, out)
