"""Tensors on a device. The meta device has no values, so a call that copied any to the CPU would fail."""

from functools import partial
from unittest import mock

import pytest
import torch
import upsweep
import upsweep.torch
from calls import CALLS, COMPLEX_CALLS, each
from conftest import routed
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

X = torch.ones(2, 3, device="meta")


def composed_on_meta(call, *shapes, dtype=torch.float32):
    """Both passes of the kernels' stand-in, which meta tensors would otherwise never reach."""
    leaves = [torch.ones(shape, dtype=dtype, device="meta", requires_grad=True) for shape in shapes]
    with mock.patch.object(upsweep.torch._autograd, "are_plain", return_value=True):
        y = call(*leaves)
        return y, *torch.autograd.grad(y, leaves, y)


@each(CALLS + COMPLEX_CALLS)
def test_nothing_leaves_the_device(call):
    dtype = torch.complex64 if "complex" in call.dtype else torch.bfloat16
    leaves = [torch.tensor(x).to(dtype) for x in call.arrays()]
    found = composed_on_meta(call, *(x.shape for x in leaves), dtype=dtype)
    for got, model in zip(found, [call(*leaves), *leaves], strict=True):
        assert (got.is_meta, got.shape, got.dtype) == (True, model.shape, model.dtype)


@each(CALLS)
def test_meta_tensors_have_the_shapes_of_real_ones(call):
    def derivatives(device):
        leaves = [
            torch.tensor(x, dtype=torch.bfloat16, device=device, requires_grad=True) for x in call.arrays()
        ]
        y = call(*leaves)
        first = torch.autograd.grad(y, leaves, y, create_graph=True)
        return y, *first, *torch.autograd.grad(first, leaves, first)

    for got, model in zip(derivatives("meta"), derivatives("cpu"), strict=True):
        assert (got.is_meta, got.shape, got.dtype) == (True, model.shape, model.dtype)


@pytest.mark.parametrize(
    "call",
    [
        lambda: upsweep.linear_scan(0.5, X, 1, initial=[1.0, 2.0]),
        lambda: upsweep.linear_scan(torch.tensor(0.5), X, 1),
        lambda: upsweep.cumsum([X[0], [1.0, 2.0, 3.0]], 0),
        lambda: upsweep.cumsum(X, 1, offsets=torch.zeros(3, dtype=torch.int32, device="meta")),
        lambda: upsweep.cumsum(X, 1, out=X),
    ],
)
def test_numbers_and_lists_join_the_device(call):
    y = call()
    assert (y.is_meta, y.shape, y.dtype) == (True, X.shape, X.dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: upsweep.cumsum(X.long(), 0), "x has dtype torch.int64, but on meta must be floating"),
        (lambda: upsweep.cumsum(X), "axis is required"),
        (lambda: upsweep.linear_scan(torch.ones(2, 3), X, 0), "a is on cpu, but must be on meta"),
        (lambda: upsweep.cumsum(X, 0, initial=torch.ones(3)), "initial is on cpu"),
        (lambda: upsweep.cumsum(X, 0, out=torch.ones(2, 3)), "out is on cpu"),
        (lambda: upsweep.cumsum(X, 0, out=X.T), "out has shape"),
        (lambda: upsweep.cumsum(X, 1, offsets=[0, 2]), "offsets ends at 2"),
        (lambda: upsweep.cumsum(X, 1, offsets=X[0, :1].long()), "offsets has one entry"),
        (lambda: upsweep.cumsum(X, 1, offsets=X[0]), "offsets has shape .* dtype torch.float32"),
        (lambda: upsweep.cumsum(torch.ones(3), offsets=X[0].long()), "offsets is on meta"),
    ],
)
def test_wrong_calls_say_what_is_wrong(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("op", [upsweep.cummatmul, lambda a: upsweep.scaled_cummatmul(a).value])
def test_autocast_rounds_nothing(op):
    def both_passes():
        a = (0.999 * torch.eye(2)).repeat(1000, 1, 1).requires_grad_()
        y = op(a)
        return y, *torch.autograd.grad(y.sum(), a)

    expected = both_passes()
    with routed("composed"), torch.autocast("cpu"):
        assert_close(both_passes(), expected, rtol=1e-4, atol=0)


class Largest(TorchDispatchMode):
    """Notes the bytes of the largest tensor that is made."""

    size = 0

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize("options", [{}, {"offsets": range(0, 1025, 4), "initial": 1.0}])
@pytest.mark.parametrize("gates", [(64, 64), (8, 1, 64, 64), (1024, 64, 64)])
def test_a_shared_factor_is_not_expanded(gates, options):
    with Largest() as largest:
        y = composed_on_meta(partial(upsweep.matrix_scan, **options), gates, (32, 8, 1024, 64))[0]
    assert largest.size <= y.nbytes


def test_a_first_gate_that_is_not_finite_shows():
    with routed("composed"):
        assert upsweep.linear_scan(torch.tensor([torch.nan, 1, 1]), torch.ones(3)).isnan().all()


def test_an_empty_tensor_may_have_any_number_of_steps():
    with routed("composed"):
        assert upsweep.cumsum(torch.ones(0, 1 << 40), 1).shape == (0, 1 << 40)
