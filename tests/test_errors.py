"""A wrong call says what is wrong, and writes nothing."""

from collections import deque

import numpy as np
import pytest
import torch
import upsweep
from upsweep import (
    associative_scan,
    backward,
    chain_matmul,
    cummatmul,
    cumprod,
    cumsum,
    linear_scan,
    matrix_scan,
)

X, A = np.ones((2, 3)), np.ones((5, 2, 2))

CALLS = [
    (lambda: cumprod(X), "axis is required"),
    (lambda: cumprod(X, 2), "axis is 2"),
    (lambda: cumprod(X, 2**70), "axis is"),
    (lambda: cumprod(X, 1.0), "axis is 1.0"),
    (lambda: cumprod(3.0), "axis"),
    (lambda: cumprod(X, 0, reverse="yes"), "reverse is 'yes'"),
    (lambda: cumprod(X, 0, initial=np.ones(2)), r"initial has shape \[2\]"),
    (lambda: cumprod(X, 0, initial="one"), "initial has dtype"),
    (lambda: cumprod(X, 0, out=np.ones(4)), r"out has shape \[4\]"),
    (lambda: cumprod(X, 0, out=np.ones((2, 3), "float32")), "out has dtype float32"),
    (lambda: cumprod(X, 0, out=[1.0]), "out is a list"),
    (lambda: cumprod(X, 0, out=np.broadcast_to(1.0, (2, 3))), "out is read-only"),
    (lambda: cumprod(np.ma.masked_equal([1.0, 0.0], 0)), "mask"),
    (lambda: cumprod([np.ma.masked_equal([1.0, 0.0], 0)], 0), "mask"),
    (lambda: cumprod(["a", "b"]), "x has dtype"),
    (lambda: cumprod(np.ones(2, np.longdouble)), "x has dtype"),
    (lambda: cumprod([[1.0], [1.0, 2.0]], 0), "x is ragged"),
    (lambda: cummatmul(np.ones((5, 2, 3))), "square"),
    (lambda: cummatmul(np.ones((2, 2))), "square"),
    (lambda: cummatmul(A, axis=-1), "axis is -1"),
    (lambda: cummatmul(A, side="top"), "side is 'top'"),
    (lambda: cummatmul(A, initial=np.ones((2, 3))), "initial has shape"),
    (lambda: chain_matmul(A, exclusive=True), "exclusive"),
    (lambda: backward.cumprod(np.ones(3), X, 0), "grad has shape"),
    (lambda: backward.cumprod(X + 1j, X, 0), "grad has dtype complex128"),
    (lambda: backward.cumprod(X, X, 0, output=np.ones(3)), "output has shape"),
    (lambda: cumprod(torch.ones(3), out=np.ones(3)), "out is a ndarray"),
    (lambda: cumprod(torch.ones(3), out=torch.ones(3).double()), "out has dtype"),
    (lambda: cumprod(torch.ones(3), out=torch.ones(1).expand(3)), "out overlaps itself"),
    (lambda: cumprod(torch.ones(3, requires_grad=True), out=torch.ones(3)), "out cannot be used"),
    (lambda: cumprod(torch.ones(3).to_sparse()), "x is a torch.sparse_coo tensor"),
    (lambda: cummatmul([torch.ones(2, 2), torch.ones(3, 3)]), "A has items of shapes"),
    (lambda: cumsum(X, 0, schedule="tree"), "schedule is 'tree', but must be 'auto' or"),
    (lambda: backward.cumsum(X, X, 0, route="up"), "route is 'up'"),
    (lambda: cumsum(X, 1, offsets=[1, 3]), "offsets starts at 1"),
    (lambda: cumsum(X, 1, offsets=[0, 2]), "offsets ends at 2, but must rise from 0 to 3"),
    (lambda: cumsum(X, 1, offsets=[0, 2, 1, 3]), "offsets falls from 2 to 1"),
    (lambda: cumsum(X, 1, offsets=[0, -1, 3]), "offsets falls from 0 to -1"),
    (lambda: cumsum(X, 1, offsets=[]), "offsets is empty"),
    (lambda: cumsum(X, 1, offsets=[0, 1.5, 3]), "offsets .* list of integers"),
    (lambda: cumsum(X, 1, offsets=[[0, 3]]), "offsets .* must be a 1-D"),
    (lambda: cumsum(X, 1, offsets=[0, 1, 3], initial=np.ones(3)), r"must broadcast to \[2, 2\]"),
    (lambda: linear_scan(X, np.ones(2), 0), "must broadcast together"),
    (lambda: linear_scan(X, 1.0), "axis is required"),
    (lambda: linear_scan(X, None, 0), "b is missing"),
    (lambda: linear_scan(X, "b", 0), "b has dtype"),
    (lambda: matrix_scan(A, np.ones((5, 3))), r"b has shape \[5, 3\]"),
    (lambda: matrix_scan(A, np.ones(2)), r"b has shape \[2\]"),
    (lambda: matrix_scan(A, np.ones((4, 2))), "must broadcast together"),
    (lambda: matrix_scan(A, np.ones((5, 2)), -1), "axis is -1"),
    (lambda: matrix_scan(A, np.ones((5, 2)), state="tensor"), "state is 'tensor'"),
    (lambda: matrix_scan(X, X), "square"),
    (lambda: upsweep.matrix_powers(A, -1), "n is -1"),
    (lambda: upsweep.matrix_powers(A, 2.0), "n is 2.0"),
    (lambda: upsweep.matrix_powers(np.ones(2), 2), "square"),
    (lambda: associative_scan(np.add, X, 2), "along axis 2"),
    (lambda: associative_scan(np.add, (X, A)), "one length"),
    (lambda: associative_scan(np.add, X, schedule="tree"), "schedule is 'tree'"),
    (lambda: associative_scan(lambda a, b: (a, b), X), "fn must return"),
    (lambda: associative_scan(lambda a, b: a.sum(), X), "fn must return"),
    (lambda: cumsum(X, 1, offsets={0, 3}), "offsets is a set"),
    (lambda: backward.cumsum(None, X, 0), "grad has dtype object"),
    (lambda: backward.cumsum(X, torch.ones(2, 3, requires_grad=True), 0), "x is a Tensor"),
    (lambda: cumsum(deque([np.ma.masked_equal([1.0, 0.0], 0)]), 0), "mask"),
    (lambda: associative_scan(np.add, [[1.0, 2.0], np.ma.masked_equal([1.0, 0.0], 0)]), "mask"),
    (lambda: upsweep.set_num_threads(0), "n is 0"),
    (lambda: upsweep.set_num_threads(-1), "n is -1"),
    (lambda: upsweep.set_simd_level("mmx"), "mmx"),
]


@pytest.mark.parametrize(("call", "message"), CALLS, ids=[message for _, message in CALLS])
def test_wrong_calls_say_what_is_wrong(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_wrong_call_writes_nothing():
    x = np.full((2, 3), 2.0)
    with pytest.raises(ValueError, match="initial"):
        cumprod(x, 0, initial=np.ones(2), out=x)
    assert (x == 2).all()
