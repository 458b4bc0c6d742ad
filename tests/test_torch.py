"""What PyTorch users expect beyond values and first gradients."""

import pytest
import torch
import upsweep
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

# PyTorch's forward mode loads rules that it wrote with a deprecated part of itself.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

CALLS = [
    ("cumprod", (5,), None, {}),
    ("cumprod", (4, 2), (2,), {"axis": 0, "reverse": True, "exclusive": True}),
    ("cumprod", (2, 3), (), {"axis": -1}),
    ("cummatmul", (3, 2, 2), None, {}),
    ("cummatmul", (3, 2, 2, 2), (2, 1), {"axis": 0, "side": "left", "exclusive": True}),
    ("cummatmul", (3, 2, 2), (2,), {}),
    ("chain_matmul", (2, 3, 2, 2), (3, 2), {"reverse": True}),
    ("chain_matmul", (3, 2, 2), None, {"side": "left"}),
]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("op", "shape", "initial", "options"), CALLS)
def test_higher_derivatives_at_zeros(op, shape, initial, options, dtype):
    generator = torch.Generator().manual_seed(0)
    leaves = [torch.randn(s, dtype=dtype, generator=generator) for s in (shape, initial) if s is not None]
    leaves[0].view(-1)[1::2] = 0
    leaves = [leaf.requires_grad_() for leaf in leaves]

    def scan(x, initial=None):
        return getattr(upsweep, op)(x, initial=initial, **options)

    assert gradcheck(scan, leaves, check_forward_ad=True)
    assert gradgradcheck(scan, leaves, check_fwd_over_rev=True)
    if not dtype.is_complex:
        assert gradgradcheck(lambda *x: torch.autograd.grad(scan(*x).sum(), x, create_graph=True), leaves)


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
