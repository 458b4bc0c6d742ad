"""Differentiable scans: fast, range-safe prefix products and linear recurrences.

Each function takes the arrays of NumPy, PyTorch or JAX, and returns the kind that it was given.
The last two differentiate it themselves. For NumPy there are the functions in `upsweep.backward`.
"""

from . import backward
from ._associative import associative_scan
from ._logits import cumentropy, entropy, logcumsumexp
from ._long import hmm_log_likelihood, log_growth, scaled_chain_matmul, scaled_cummatmul, scaled_cumprod
from ._native import __version__, get_num_threads, set_num_threads, set_simd_level, simd_levels
from ._order import BalancedOrder, balanced_order, imbalance
from ._products import chain_matmul, cummatmul, cumprod, matrix_powers
from ._recurrences import cumsum, linear_scan, matrix_scan
from ._scaled import ScaledProduct
from ._settings import set_cuda_kernels
from ._streaming import StreamingEntropy

__all__ = [
    "BalancedOrder",
    "ScaledProduct",
    "StreamingEntropy",
    "__version__",
    "associative_scan",
    "backward",
    "balanced_order",
    "chain_matmul",
    "cumentropy",
    "cummatmul",
    "cumprod",
    "cumsum",
    "entropy",
    "get_num_threads",
    "hmm_log_likelihood",
    "imbalance",
    "linear_scan",
    "log_growth",
    "logcumsumexp",
    "matrix_powers",
    "matrix_scan",
    "scaled_chain_matmul",
    "scaled_cummatmul",
    "scaled_cumprod",
    "set_cuda_kernels",
    "set_num_threads",
    "set_simd_level",
    "simd_levels",
]
