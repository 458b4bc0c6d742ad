"""What PyTorch users expect beyond values and first gradients."""

import pytest
import torch
import upsweep
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

# PyTorch's forward mode loads rules that it wrote with a deprecated part of itself.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

CALLS = [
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


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("op", "shapes", "initial", "options"), CALLS)
def test_higher_derivatives_at_zeros(device, op, shapes, initial, options, dtype):
    generator = torch.Generator().manual_seed(0)
    leaves = [torch.randn(s, dtype=dtype, generator=generator) for s in (*shapes, initial) if s is not None]
    leaves[0].view(-1)[1::2] = 0
    leaves = [leaf.to(device).requires_grad_() for leaf in leaves]

    def scan(*leaves):
        seed = {} if initial is None else {"initial": leaves[-1]}
        return getattr(upsweep, op)(*leaves[: len(shapes)], **seed, **options)

    assert gradcheck(scan, leaves, check_forward_ad=True)
    assert gradgradcheck(scan, leaves, check_fwd_over_rev=True)
    if not dtype.is_complex:
        assert gradgradcheck(
            lambda *x: torch.autograd.grad(scan(*x).square().sum(), x, create_graph=True), leaves
        )


NONLINEAR_CALLS = [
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


@pytest.mark.parametrize(("op", "shapes", "initial", "options"), NONLINEAR_CALLS)
def test_higher_derivatives_of_nonlinear_operations(device, op, shapes, initial, options):
    generator = torch.Generator().manual_seed(0)
    dtypes = [torch.float64, torch.complex128] if "scaled" in op or op == "log_growth" else [torch.float64]

    def scan(*leaves):
        seed = {} if initial is None else {"initial": leaves[-1]}
        y = getattr(upsweep, op)(*leaves[: len(shapes)], **seed, **options)
        return y.value if "scaled" in op else y

    for dtype in dtypes:
        leaves = [
            torch.rand(s, dtype=dtype, generator=generator) for s in (*shapes, initial) if s is not None
        ]
        leaves[0].view(-1)[1] = 0
        leaves = [leaf.to(device).requires_grad_() for leaf in leaves]
        assert gradcheck(scan, leaves, check_forward_ad=True)
        assert gradgradcheck(scan, leaves, check_fwd_over_rev=True)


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
