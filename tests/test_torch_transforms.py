"""Under PyTorch's transforms and compilers, each operation behaves as a built-in one does."""

import io
import itertools
from functools import partial

import pytest
import torch
import upsweep
import upsweep.torch
from calls import CALLS, COMPLEX_CALLS, FEW_CALLS, each
from torch._dynamo.testing import CompileCounterWithBackend
from torch.func import grad, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

# PyTorch's forward mode and its compiler load parts of it that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def tensors(call, *batch, device="cpu"):
    return [torch.tensor(x, device=device, requires_grad=True) for x in call.arrays(*batch)]


def both_passes(fn, leaves):
    y = fn(*leaves)
    return y, *torch.autograd.grad(y.abs().square().sum(), leaves)


@each(CALLS)
def test_vmap_over_any_inputs_matches_a_loop(device, call):
    batch = tensors(call, 3, device=device)
    of_all = grad(lambda *x: call(*x).square().sum(), tuple(range(len(batch))))

    def gradients(*row):
        return torch.cat([g.ravel() for g in of_all(*row)])

    for mapped in filter(any, itertools.product([False, True], repeat=len(batch))):
        dims = tuple(-1 if is_mapped else None for is_mapped in mapped)
        leaves = [x[0] if dim is None else x.movedim(0, -1) for x, dim in zip(batch, dims, strict=True)]

        def looped(fn, *leaves, dims=dims):
            rows = (
                [x if dim is None else x[..., i] for x, dim in zip(leaves, dims, strict=True)]
                for i in range(3)
            )
            return torch.stack([fn(*row) for row in rows])

        assert_close(both_passes(vmap(call, dims), leaves), both_passes(partial(looped, call), leaves))
        assert_close(vmap(gradients, dims)(*leaves), looped(gradients, *leaves))


def test_vmap_over_offsets():
    x, offsets = torch.rand(2, 5, requires_grad=True), torch.tensor([[0, 2, 5], [0, 5, 5]])

    def scan(x, offsets):
        return upsweep.cumprod(x, offsets=offsets)

    expected = both_passes(lambda x: torch.stack(list(map(scan, x, offsets))), [x])
    assert_close(both_passes(lambda x: vmap(scan)(x, offsets), [x]), expected)


def test_mapped_discounts_keep_their_digits_beside_half_precision():
    discounts, rewards = torch.tensor([0.999, 0.5]), torch.ones(2000, dtype=torch.bfloat16)
    expected = torch.stack([upsweep.linear_scan(discount, rewards) for discount in discounts])
    assert_close(vmap(upsweep.linear_scan, (0, None))(discounts, rewards), expected, rtol=0, atol=0)


@each(FEW_CALLS)
def test_every_mix_of_modes_gives_one_hessian(device, call):
    x, *rest = (x.detach() for x in tensors(call, device=device))

    def loss(x):
        return call(x, *rest).square().sum()

    expected = torch.autograd.functional.hessian(loss, x)
    for outer, inner in itertools.product([jacfwd, jacrev], repeat=2):
        assert_close(outer(inner(loss))(x), expected)
    for strategy in ("reverse-mode", "forward-mode"):
        found = torch.autograd.functional.hessian(loss, x, vectorize=True, outer_jacobian_strategy=strategy)
        assert_close(found, expected)


@pytest.mark.parametrize("modes", list(itertools.product([jacfwd, jacrev], repeat=3)))
@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (upsweep.cumprod, lambda x: torch.stack([x[0], x[0] * x[1], x[0] * x[1] * x[2]])),
        (upsweep.logcumsumexp, lambda x: x.exp().cumsum(0).log()),
    ],
)
def test_third_derivatives_at_a_zero_in_any_mix_of_modes(ours, plain, modes):
    def third(fn):
        return modes[0](modes[1](modes[2](lambda x: fn(x).sin().sum())))(torch.tensor([0.0, 2, 3]).double())

    assert_close(third(ours), third(plain))


@each(CALLS + COMPLEX_CALLS[-4:])
def test_compiled_with_dynamic_shapes(device, call):
    leaves = tensors(call, device=device)
    compiled = torch.compile(lambda *x: call(*x), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(both_passes(compiled, leaves), both_passes(call, leaves))


def model(a, b, discount, offsets):
    hidden = upsweep.linear_scan(a.sigmoid(), b, 1, initial=b[:, 0])
    returns = upsweep.linear_scan(discount, hidden, 1, reverse=True, offsets=offsets)
    products = upsweep.scaled_chain_matmul(returns[..., None] * a[:, :, None, :]).log()
    return upsweep.entropy(returns, 1).sum(-1) + products.sum((1, 2))


def model_inputs(batch, steps, dtype=None):
    torch.manual_seed(steps)
    leaves = [torch.rand(batch, steps, 3, dtype=dtype, requires_grad=True) for _ in range(2)]
    return leaves, {"discount": 1 - 1 / steps, "offsets": torch.tensor([0, *range(2, batch + 1), steps])}


def test_one_compilation_serves_every_size():
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for shape in [(4, 9), (5, 11), (7, 40)]:
        # Inductor rounds the other operations its own way, which in float32 shows where gradients cancel.
        leaves, options = model_inputs(*shape, torch.float64)
        options["discount"] = torch.tensor(options["discount"])
        assert_close(
            both_passes(partial(compiled, **options), leaves), both_passes(partial(model, **options), leaves)
        )
    assert counter.frame_count == 1


def test_numbers_and_lists_may_change_between_compiled_calls():
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in [(4, 9), (4, 11)]:
        leaves, options = model_inputs(*shape)
        options["offsets"] = options["offsets"].tolist()
        assert_close(compiled(*leaves, **options), model(*leaves, **options))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: vmap(grad(lambda row: upsweep.cumprod(row).sum()))(x),
        lambda x: jvp(partial(upsweep.cumprod, axis=1), (x,), (x,))[1],
        lambda x: upsweep.cumsum(x, 1, out=x.clone()),
        lambda x: upsweep.cumsum([x[0], x[1]], 0),
        lambda x: upsweep.associative_scan(lambda p, q: (p[0] * q[0], p[1] + q[1]), (x, x), 1, reverse=True),
    ],
)
def test_transforms_and_the_rest_compile(fn):
    x = torch.rand(2, 7)
    assert_close(torch.compile(fn, fullgraph=True, backend="aot_eager")(x), fn(x))


def test_offsets_may_hold_a_dynamic_length():
    counter = CompileCounterWithBackend("aot_eager")
    scan = torch.compile(lambda x: upsweep.cumsum(x, offsets=[0, 2, len(x)]), dynamic=True, backend=counter)
    assert ([scan(torch.ones(n))[-1] for n in (5, 6, 9)], counter.frame_count) == ([3, 4, 7], 1)


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_compiled_function_keeps_a_list_in_numpy():
    found = torch.compile(lambda: upsweep.cumprod([0.1, 0.3]), backend="eager")()
    assert (type(found).__name__, found.tolist()) == ("ndarray", [0.1, 0.1 * 0.3])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.filterwarnings("ignore:The given buffer is not writable")  # within the loader of PyTorch 2.11
def test_an_exported_model_has_every_derivative_at_other_sizes(strict):
    class Model(torch.nn.Module):
        def forward(self, a, b, offsets):
            return model(a, b, 0.9, offsets)

    leaves, options = model_inputs(4, 9)
    free = {0: torch.export.Dim("batch"), 1: torch.export.Dim("steps")}
    shapes = free, free, {0: torch.export.Dim("bounds")}
    program = torch.export.export(
        Model(), tuple(leaves), {"offsets": options["offsets"]}, dynamic_shapes=shapes, strict=strict
    )
    torch.export.save(program, stored := io.BytesIO())
    stored.seek(0)

    leaves, options = model_inputs(6, 20)
    loaded, plain = (
        partial(m, offsets=options["offsets"]) for m in (torch.export.load(stored).module(), Model())
    )
    assert_close(both_passes(loaded, leaves), both_passes(plain, leaves))
    assert_close(jvp(loaded, tuple(leaves), tuple(leaves)), jvp(plain, tuple(leaves), tuple(leaves)))


@pytest.mark.parametrize(
    ("scan", "shapes"),
    [
        ("name=cumprod axis=1", [(3, 5), None, (3,)]),
        ("name=linear_scan axis=0 reverse=True", [(3,), (5, 3), None]),
        ("name=scaled_chain_matmul", [(5, 3, 3), None, None]),
        ("name=entropy", [(3, 5), None, None]),
    ],
)
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # which opcheck itself reads
def test_opcheck(device, scan, shapes):
    point = [
        None if shape is None else torch.rand(shape, device=device, requires_grad=True) for shape in shapes
    ]
    output, exponent = torch.ops.upsweep.scan(scan, *point, None)
    upstream, wanted = torch.rand_like(output).requires_grad_(), [x is not None for x in point]
    calls = [
        (torch.ops.upsweep.scan, (scan, *point, None)),
        (torch.ops.upsweep.scan_backward, (scan, wanted, *point, None, upstream, output.detach(), exponent)),
    ]
    for operator, arguments in calls:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@each(FEW_CALLS)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(call, reentrant):
    leaves = tensors(call)
    checkpoint(call, *leaves, use_reentrant=reentrant).abs().square().sum().backward()
    assert_close([x.grad for x in leaves], both_passes(call, leaves)[1:])


@each(FEW_CALLS)
def test_autocast_changes_no_derivative(call):
    def derivatives():
        leaves = tensors(call._replace(dtype="float32"))
        first = torch.autograd.grad(call(*leaves).square().sum(), leaves, create_graph=True)
        return first, torch.autograd.grad(first, leaves, first)

    expected = derivatives()
    with torch.autocast("cpu"):
        assert_close(derivatives(), expected, rtol=0, atol=0)


def test_a_trace_records_the_scan_and_not_its_result():
    traced = make_fx(lambda x: upsweep.cumprod(x))(torch.ones(3))
    assert traced(torch.tensor([2.0, 3, 4])).tolist() == [2, 6, 24]


def test_an_upstream_gradient_may_be_a_lazy_zero():
    x = torch.ones(3, requires_grad=True)
    assert torch.autograd.grad(upsweep.cumprod(x).sgn().sum(), x)[0].tolist() == [0, 0, 0]
