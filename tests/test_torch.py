"""What PyTorch users expect beyond values and first gradients."""

import pytest
import torch
import upsweep
from calls import CALLS, COMPLEX_CALLS, LINEAR_CALLS, each
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

# PyTorch's forward mode loads rules that it wrote with a deprecated part of itself.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@each(CALLS + COMPLEX_CALLS)
def test_higher_derivatives_at_zeros(device, call):
    leaves = [torch.tensor(x, device=device, requires_grad=True) for x in call.arrays()]
    assert gradcheck(call, leaves, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(call, leaves, check_fwd_over_rev=True, check_batched_grad=True)
    if call in LINEAR_CALLS:
        assert gradgradcheck(
            lambda *x: torch.autograd.grad(call(*x).square().sum(), x, create_graph=True), leaves
        )


@pytest.mark.parametrize(
    "op", [upsweep.logcumsumexp, upsweep.cumentropy, lambda x: upsweep.scaled_cumprod(x).log()]
)
@pytest.mark.parametrize("padding", [torch.nan, torch.inf])
def test_padding_adds_nothing_to_two_derivatives(device, op, padding):
    def derivatives(last):
        x = torch.tensor([1.5, 2.5, last], device=device, requires_grad=True)
        (first,) = torch.autograd.grad(op(x)[:2].square().sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first[:2].square().sum(), x)

    assert_close(derivatives(padding), derivatives(1.0))


@pytest.mark.parametrize("wanted", [0, 1, 2])
@pytest.mark.parametrize("size", [(), (3,), (20,)])
def test_one_gradient_of_a_recurrence_at_a_time(device, size, wanted):
    generator, op = torch.Generator().manual_seed(0), upsweep.matrix_scan if size else upsweep.linear_scan
    shapes = (70, *size, *size), (70, *size), size
    point = [
        (torch.randn(shape, generator=generator).to(device, torch.float64) / 5).requires_grad_()
        for shape in shapes
    ]
    expected = torch.autograd.grad(op(*point[:2], initial=point[2]).square().sum(), point)[wanted]
    point = [x if index == wanted else x.detach() for index, x in enumerate(point)]
    assert_close(
        torch.autograd.grad(op(*point[:2], initial=point[2]).square().sum(), point[wanted])[0], expected
    )


def test_a_sum_and_its_offsets_may_be_overwritten_before_the_backward_pass():
    weight, offsets = torch.ones(4, requires_grad=True), torch.tensor([0, 1, 4])
    x = weight * 2
    y = upsweep.cumsum(x, offsets=offsets)
    x += 1
    y += 1
    offsets[1] = 3
    y.sum().backward()
    assert weight.grad.tolist() == [2, 6, 4, 2]


def test_overwriting_what_backward_needs_is_an_error():
    weight, x = torch.ones(4, requires_grad=True), torch.full((4,), 2.0)
    loss = (weight * x).sum()
    upsweep.cumprod(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    for overwritten in (0, 1):
        x = weight * 2
        y = upsweep.cumprod(x)
        with torch.no_grad():
            (x, y)[overwritten].zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_gradients_reach_each_matrix_of_a_list():
    a, b = (torch.full((2, 2), value, requires_grad=True) for value in (2.0, 3.0))
    upsweep.chain_matmul([a, b]).sum().backward()
    assert (a.grad.unique().item(), b.grad.unique().item()) == (6, 4)


def test_lazy_conjugation_and_negation():
    z = torch.tensor([1 + 2j, 3 - 1j, 2j])
    assert_close(upsweep.cumprod(z.conj()), z.conj().cumprod(0))
    assert_close(upsweep.cumprod(z.conj().imag), z.conj().imag.cumprod(0))
    out = torch.empty_like(z).conj()
    assert_close(upsweep.cumprod(z, out=out), z.cumprod(0))


def test_parameters_and_gradient_modes():
    x = torch.nn.Parameter(torch.tensor([2.0, 3.0]))
    assert upsweep.cumprod(x).requires_grad
    with torch.no_grad():
        assert not upsweep.cumprod(x).requires_grad
    with torch.inference_mode():
        y = x * 1
        assert upsweep.cumprod(y, out=y).tolist() == [2, 6]


def test_gradients_accumulate():
    x = torch.full((30_000,), 1.0, requires_grad=True)
    for _ in range(3):
        upsweep.cumprod(x)[-1].backward()
    assert x.grad.unique().item() == 3


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("initial", [None, 0.1])
def test_a_strided_nested_tensor_is_named_as_the_cause(initial):
    with pytest.raises(TypeError, match="x is a nested tensor"):
        upsweep.cumsum(torch.nested.nested_tensor([torch.ones(3, 2)] * 2), 0, initial=initial)
