"""What only an NVIDIA GPU can show. `make test-cuda` runs it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import upsweep
from torch.testing import assert_close

# The operation, the shapes of its inputs, and its options.
CALLS = [
    ("cumprod", [(3, 70_000)], {"axis": 1}),
    ("cumprod", [(5000, 300)], {"axis": 0, "exclusive": True}),
    ("cumsum", [(1_000_003,)], {"reverse": True}),
    ("linear_scan", [(70,), (9, 999, 70)], {"axis": 1}),
    ("linear_scan", [(4, 50_000), (4, 50_000)], {"axis": 1, "offsets": [0, 7, 7, 30_001, 50_000]}),
    ("cummatmul", [(2, 5000, 3, 3)], {"side": "left"}),
    ("cummatmul", [(3, 9, 60, 60)], {}),
    ("cummatmul", [(2, 5, 130, 130)], {}),
    ("chain_matmul", [(900, 2, 2)], {"offsets": [0, 0, 400, 900]}),
    ("matrix_powers", [(5, 4, 4)], {"n": 70}),
    ("matrix_scan", [(200, 200), (5, 60, 200)], {}),
    ("matrix_scan", [(2, 3000, 8, 8), (2, 3000, 8)], {"reverse": True}),
    ("logcumsumexp", [(3, 70_000)], {"axis": 1, "offsets": [0, 9, 70_000]}),
    ("entropy", [(300, 5000)], {}),
    ("scaled_cumprod", [(3, 70_000)], {"axis": 1}),
    ("scaled_cummatmul", [(2, 500, 3, 3)], {}),
]
each_call = pytest.mark.parametrize(("op", "shapes", "options"), CALLS)


def inputs_of(op, shapes, dtype=torch.float32):
    torch.manual_seed(0)
    first, *rest = (torch.randn(shape, device="cuda") / 2000 for shape in shapes)
    neutral = torch.eye(first.shape[-1], device="cuda") if "mat" in op else int(op != "cumsum")
    return [x.to(dtype) for x in (2000 * first if op == "entropy" else first + neutral, *rest)]


def both_passes(op, inputs, options):
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = getattr(upsweep, op)(*leaves, **options)
    y = y.value if "scaled" in op else y
    return [y.detach(), *torch.autograd.grad(y, leaves, torch.full_like(y, 2**-10))]


def with_device_offsets(options):
    return options | (
        {"offsets": torch.tensor(options["offsets"]).int().cuda()} if "offsets" in options else {}
    )


@each_call
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_results_match_the_cpu(op, shapes, options, dtype):
    inputs = inputs_of(op, shapes, dtype)
    eps = torch.finfo(dtype).eps
    tolerance = eps + 4000 * min(eps, 2**-23)
    expected = both_passes(op, [x.double().cpu() for x in inputs], options)
    for got, truth in zip(both_passes(op, inputs, with_device_offsets(options)), expected, strict=True):
        assert (got.dtype, got.device) == (dtype, inputs[0].device)
        assert_close(got.double().cpu(), truth, rtol=0, atol=tolerance * truth.abs().max().item())


@each_call
def test_a_pass_can_be_captured_and_repeats_its_bits(op, shapes, options):
    """A capture fails at any read-back or wait, and replays only what was launched on its stream."""
    inputs, options, graph = inputs_of(op, shapes), with_device_offsets(options), torch.cuda.CUDAGraph()
    expected = both_passes(op, inputs, options)
    with torch.cuda.graph(graph):
        found = both_passes(op, inputs, options)
    for _ in range(3):
        for x in found:
            x.fill_(torch.nan)
        graph.replay()
        assert all(map(torch.equal, found, expected))


def test_threads_may_launch_on_streams_of_their_own():
    def total(length):
        with torch.cuda.stream(torch.cuda.Stream()):
            return upsweep.linear_scan(1.0, torch.ones(length, device="cuda"))[-1].item()

    lengths = [3**power for power in range(14)] * 2
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, lengths)) == lengths


@pytest.mark.parametrize(("op", "shape"), [("cumprod", (1 << 24,)), ("cummatmul", (4096, 256, 4, 4))])
def test_in_place_takes_next_to_no_memory(op, shape):
    (x,) = inputs_of(op, [shape])
    expected = getattr(upsweep, op)(x)
    torch.cuda.reset_peak_memory_stats()
    getattr(upsweep, op)(x, out=x)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < x.nbytes / 100
    assert torch.equal(x, expected)


def test_any_other_overlap_gives_what_separate_tensors_would():
    x = torch.ones(100_001, device="cuda")
    upsweep.cumsum(x[:-1], out=x[1:])
    assert torch.equal(x[1:], torch.arange(1.0, 100_001, device="cuda"))


@pytest.mark.parametrize(("shape", "axis"), [((2**31 + 9,), 0), ((2**21 + 1, 1024), 1), ((3, 2**30), 0)])
def test_more_than_two_billion_elements(shape, axis):
    x = torch.ones(shape, dtype=torch.bfloat16, device="cuda")
    x.select(axis, -2).fill_(3)
    upsweep.cumprod(x, axis, reverse=True, out=x)
    assert (x.select(axis, -1) == 1).all()
    assert x.narrow(axis, 0, shape[axis] - 1).aminmax() == (3, 3)


@pytest.mark.parametrize("shape", [(50,), (50, 2, 2)])
@pytest.mark.parametrize("offsets", [[-5, 20, 10**12], [7, 20, 30], [0, 40, -3, 2**40, 10, 50]])
def test_offsets_on_the_device_are_clamped(shape, offsets):
    op, memory = (
        upsweep.cumprod if len(shape) == 1 else upsweep.cummatmul,
        torch.full((3, *shape), 7.0).cuda(),
    )
    x = torch.rand(shape, device="cuda")
    op(x, offsets=torch.tensor(offsets).cuda(), out=memory[1])
    assert (memory[::2] == 7).all()
    if len(offsets) == 3:
        assert_close(memory[1].cpu(), op(x.cpu(), offsets=[0, 20, 50]))


def test_too_large_a_result_is_a_memory_error():
    with pytest.raises(MemoryError) as caught:
        upsweep.cumsum(torch.ones((), device="cuda").expand(1 << 42))
    assert isinstance(caught.value, torch.OutOfMemoryError)
