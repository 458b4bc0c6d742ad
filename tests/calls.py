"""A small call of each operation, with each option somewhere, for the frameworks' transforms."""

from typing import NamedTuple

import numpy as np
import pytest
import upsweep


class Call(NamedTuple):
    op: str
    shapes: list
    initial: tuple | None
    options: dict
    dtype: str = "float64"

    def __call__(self, *leaves):
        """The result for the inputs, and then `initial`."""
        seed = {} if self.initial is None else {"initial": leaves[-1]}
        y = getattr(upsweep, self.op)(*leaves[: len(self.shapes)], **seed, **self.options)
        return y.value if "scaled" in self.op else y

    def arrays(self, *batch):
        """Positive, but for zeros in the first."""
        rng = np.random.default_rng(0)
        shapes = [(*batch, *shape) for shape in (*self.shapes, self.initial) if shape is not None]
        parts = [1, 1j] if "complex" in self.dtype else [1]
        arrays = [np.asarray(rng.random((*shape, len(parts))) @ parts, self.dtype) for shape in shapes]
        arrays[0].reshape(*batch, -1)[..., 1 :: 2 if self[:4] in _LINEAR else 100] = 0
        return arrays


_LINEAR = [
    ("cumprod", [(5,)], None, {}),
    ("cumprod", [(4, 2)], (2,), {"axis": 0, "reverse": True, "exclusive": True}),
    ("cumprod", [(2, 3)], (), {"axis": -1}),
    ("cumprod", [(5,)], (3,), {"offsets": [0, 2, 2, 5], "schedule": "blelloch"}),
    ("cummatmul", [(3, 2, 2)], None, {}),
    ("cummatmul", [(3, 2, 2, 2)], (2, 1), {"axis": 0, "side": "left", "exclusive": True}),
    ("cummatmul", [(3, 2, 2)], (2,), {}),
    ("chain_matmul", [(2, 3, 2, 2)], (3, 2), {"reverse": True}),
    ("chain_matmul", [(3, 2, 2)], None, {"side": "left", "offsets": [0, 1, 3]}),
    ("matrix_powers", [(2, 2, 2)], None, {"n": 3}),
    ("cumsum", [(4,)], None, {"exclusive": True}),
    ("cumsum", [(4, 2)], (1,), {"axis": 0, "offsets": [0, 1, 4]}),
    ("linear_scan", [(4,), (4,)], None, {"offsets": [0, 1, 4], "reverse": True}),
    ("linear_scan", [(2,), (3, 1)], (2,), {"axis": 0, "exclusive": True}),
    ("matrix_scan", [(2, 1, 2, 2), (3, 2)], (2,), {"axis": 0}),
    ("matrix_scan", [(3, 2, 2), (3, 2, 1)], None, {"state": "matrix", "schedule": "hillis_steele"}),
]
_NONLINEAR = [
    ("logcumsumexp", [(5,)], (), {"exclusive": True}),
    ("logcumsumexp", [(4, 2)], None, {"axis": 0, "offsets": [0, 1, 1, 4], "reverse": True}),
    ("entropy", [(2, 4)], None, {}),
    ("cumentropy", [(5,)], None, {"offsets": [0, 2, 5]}),
    ("scaled_cumprod", [(5,)], (), {"exclusive": True}),
    ("scaled_cummatmul", [(3, 2, 2)], (1, 2), {"reverse": True}),
    ("scaled_chain_matmul", [(3, 2, 2)], (2, 2), {"side": "left", "offsets": [0, 0, 3]}),
    ("cummatmul", [(3, 2, 2)], (1, 2), {"semiring": "log"}),
    ("chain_matmul", [(3, 2, 2)], None, {"semiring": "max", "side": "left"}),
    ("log_growth", [(3, 3, 3)], None, {}),
    ("hmm_log_likelihood", [(2, 2), (2, 4, 2)], (2,), {"offsets": [0, 1, 4]}),
]

LINEAR_CALLS = [Call(*call) for call in _LINEAR]
CALLS = LINEAR_CALLS + [Call(*call) for call in _NONLINEAR]
COMPLEX_CALLS = [
    call._replace(dtype="complex128")
    for call in CALLS
    if call in LINEAR_CALLS or "scaled" in call.op or call.op == "log_growth"
]
# The last call of each operation.
FEW_CALLS = list({call.op: call for call in CALLS}.values())

# To be split over ranks, along their seven steps.
SPLIT_CALLS = [
    Call(op, shapes, initial, {"axis": 1, **options}, *dtype)
    for op, shapes, initial, options, *dtype in [
        ("cumprod", [(2, 7)], None, {}),
        ("cumprod", [(1, 7, 3)], (3,), {"reverse": True, "exclusive": True}, "complex128"),
        ("linear_scan", [(2, 7, 1), (2, 7, 3)], (3,), {"reverse": True}),
        ("linear_scan", [(2, 1), (2, 7)], None, {"exclusive": True, "schedule": "blelloch"}, "complex128"),
        ("cumsum", [(2, 7)], (), {"exclusive": True}),
        ("logcumsumexp", [(2, 7)], (2,), {"reverse": True}),
        ("entropy", [(2, 7, 3)], None, {}),
        ("matrix_scan", [(2, 7, 3, 3), (2, 7, 3)], (3,), {"reverse": True}),
        ("matrix_scan", [(1, 1, 2, 2), (3, 7, 2, 4)], None, {"state": "matrix", "exclusive": True}),
        ("cummatmul", [(2, 7, 2, 2)], (2, 1), {"side": "left", "exclusive": True}),
        ("cummatmul", [(1, 7, 2, 2)], None, {"semiring": "log", "reverse": True}),
        ("chain_matmul", [(2, 7, 2, 2)], (3, 2), {"reverse": True}, "complex128"),
        ("chain_matmul", [(1, 7, 3, 3)], None, {"side": "left"}),
        ("chain_matmul", [(1, 7, 3, 3)], None, {"semiring": "max"}),
    ]
]


def each(calls):
    names = [f"{call.op}-{'-'.join(call.options)}-{call.dtype}" for call in calls]
    return pytest.mark.parametrize("call", calls, ids=names)
