"""Differentiable scans: fast, range-safe prefix products of numbers and matrices.

Each function takes NumPy arrays or PyTorch tensors, and returns the kind that it was given.
Tensors are differentiated by autograd, and arrays by the functions in `upsweep.backward`.
"""

from . import backward
from ._native import __version__, get_num_threads, set_num_threads, set_simd_level, simd_levels
from ._order import BalancedOrder, balanced_order, imbalance
from ._products import chain_matmul, cummatmul, cumprod

__all__ = [
    "BalancedOrder",
    "__version__",
    "backward",
    "balanced_order",
    "chain_matmul",
    "cummatmul",
    "cumprod",
    "get_num_threads",
    "imbalance",
    "set_num_threads",
    "set_simd_level",
    "simd_levels",
]
