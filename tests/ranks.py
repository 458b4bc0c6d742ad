"""What each rank of a process group checks. `test_across.py` starts the processes."""

import itertools
import os
import sys
from datetime import timedelta
from functools import partial

import pytest
import torch
import upsweep
from calls import SPLIT_CALLS
from torch import distributed
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

# Of seven steps, for each size of a group.
CUTS = {2: [[0, 3, 7], [0, 0, 7]], 3: [[0, 1, 7, 7]], 4: [[0, 0, 4, 4, 7]]}


class Messages(TorchDispatchMode):
    """Notes the number of elements in each collective."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        if "c10d" in function.namespace and "wait" not in function.__name__:
            self.sizes.append(args[0].numel())
        return function(*args, **kwargs or {})


def own(cuts):
    return slice(*cuts[distributed.get_rank() :][:2])


def summed(x):
    distributed.all_reduce(x := x.detach().clone().contiguous())
    return x


def slices_give_the_whole_scan(world):
    """Time is axis 1, and an input with one step there is shared."""
    for call, cuts in itertools.product(SPLIT_CALLS, CUTS[world.size()]):
        whole = [torch.tensor(x, requires_grad=True) for x in call.arrays()]
        is_split = [index < len(call.shapes) and x.shape[1] == 7 for index, x in enumerate(whole)]
        leaves = [
            (x[:, own(cuts)] if s else x).detach().requires_grad_()
            for x, s in zip(whole, is_split, strict=True)
        ]
        reduces, split = (
            call.op in ("chain_matmul", "entropy"),
            call._replace(options=call.options | {"across": world}),
        )

        def derivatives(call, leaves):
            y = call(*leaves)
            first = torch.autograd.grad(y.abs().square().sum(), leaves, create_graph=True)
            second = torch.autograd.grad(first[len(call.shapes) - 1].abs().square().sum(), leaves)
            return y, first + second

        (y, found), (expected, gradients) = derivatives(split, leaves), derivatives(call, whole)
        assert_close(y, expected if reduces else expected[:, own(cuts)], msg=f"{call}: {{}}".format)
        for index, (got, truth) in enumerate(zip(found, gradients, strict=True)):
            if is_split[index % len(leaves)]:
                assert_close(got, truth[:, own(cuts)], msg=f"{call}: {{}}".format)
            else:
                assert_close(summed(got), truth, msg=f"{call}: {{}}".format)


def a_pass_is_one_message_of_one_size(world):
    for call in SPLIT_CALLS[::2]:
        sizes = []
        for repeats in (1, 50):
            leaves = [torch.tensor(x) for x in call.arrays()]
            for index, x in enumerate(leaves[: len(call.shapes)]):
                leaves[index] = x.repeat_interleave(repeats if x.shape[1] == 7 else 1, 1).requires_grad_()
            with Messages() as forward:
                y = call._replace(options=call.options | {"across": world})(*leaves)
            with Messages() as backward:
                y.abs().sum().backward()
            assert (len(forward.sizes), len(backward.sizes)) == (
                1,
                call.op not in ("chain_matmul", "entropy"),
            )
            sizes.append(forward.sizes + backward.sizes)
        assert sizes[0] == sizes[1]


def the_first_rank_alone_gives_initial(world):
    for reverse, first in [(False, 0), (True, world.size() - 1)]:
        initial = torch.tensor(10.0 if world.rank() == first else torch.nan, requires_grad=True)
        y = upsweep.cumsum(torch.ones(1), initial=initial, reverse=reverse, across=world)
        y.backward()
        assert (y.item(), initial.grad.item()) == (
            11 + abs(world.rank() - first),
            world.size() * (world.rank() == first),
        )
        alone = initial.detach() if world.rank() == first else None
        assert upsweep.cumsum(torch.ones(1), initial=alone, reverse=reverse, across=world) == y


def the_promises_cross_ranks(world):
    big, inf, nan = 2.0**100, torch.inf, torch.nan
    cases = [
        (upsweep.cumprod, [big, big, big, 1 / big, 1 / big, 1 / big, 3], [0, 0, 0, 0, 0, 0, 1]),
        (upsweep.cumprod, [0, 1, big, big, big, 1 / big**0.5, 1], [1, 1, 0, 0, 0, 0, 0]),
        (upsweep.cumprod, [0, big, big, 1, 1 / big, 1 / big, 1], [0, 0, 0, 0, 0, 0, 1]),
        (upsweep.cumprod, [2**-80, 1, 1, 1, 1, 2**-80, 1], [0, 0, 0, 0, 0, 0, 1]),
        (upsweep.cumprod, [2, 3, inf, nan, 1, 0, nan], [1, 1, 0, 0, 0, 0, 0]),
        (
            partial(upsweep.linear_scan, b=0.0, initial=2.0**120),
            [1, 1, 1, 1, 2**-80, 2**-80, 1],
            [1, 0, 0, 0, 0, 0, 0],
        ),
        (partial(upsweep.linear_scan, b=0.0), [1, big, big, big, big, big, 1], [1, 0, 0, 0, 0, 0, 0]),
        (partial(upsweep.linear_scan, b=0.0, initial=1 / big), [1, 1, 1, 1, big, big, 1], [0] * 6 + [2**-99]),
        (upsweep.logcumsumexp, [-inf, -inf, -inf, -inf, 3e4, 3e4, nan], [1, 1, 1, 1, 1, 1, 0]),
        (upsweep.entropy, [-inf, -inf, -inf, 0, -inf, -50, -inf], 1),
        (upsweep.entropy, [2.0**25] * 6 + [2.0**25 - 4], 1),
        (upsweep.entropy, [inf, 0, 0, 0, 0, inf, inf], 1),
        (upsweep.entropy, [-inf] * 7, 1),
        (upsweep.entropy, [1, 2, 3, 4, 5, nan, 7], 0),
    ]
    for (op, values, upstream), cuts in itertools.product(cases, CUTS[world.size()]):
        x, upstream = (
            torch.tensor(values, dtype=torch.float32, requires_grad=True),
            torch.tensor(upstream).float(),
        )
        part = own(cuts) if upstream.ndim else ()
        y, expected = op(x[own(cuts)], across=world), op(x)
        found = y, torch.autograd.grad(y, x, upstream[part])[0][own(cuts)]
        truth = expected[part], torch.autograd.grad(expected, x, upstream)[0][own(cuts)]
        assert_close(found, truth, rtol=1e-5, atol=1e-38, equal_nan=True, msg=f"{values}: {{}}".format)


def half_precision_is_rounded_once(world):
    rewards = torch.ones(500 * world.size(), dtype=torch.bfloat16)
    y = upsweep.linear_scan(0.999, rewards[:500], across=world, out=torch.empty_like(rewards[:500]))
    assert_close(y, upsweep.linear_scan(0.999, rewards).chunk(world.size())[world.rank()], rtol=0, atol=0)


def integers_are_exact_or_overflow_everywhere(world):
    assert upsweep.cumsum(torch.tensor([2**60 + 1]), across=world).item() == (2**60 + 1) * (world.rank() + 1)
    assert upsweep.linear_scan(2, torch.ones(3).int(), across=world)[-1] == 8 ** (world.rank() + 1) - 1
    with pytest.raises(OverflowError):
        upsweep.cumprod(torch.full((3,), 1 if world.rank() else 2**40), across=world)


def transforms_cross_ranks(world):
    whole = torch.linspace(0, 2, 6 * world.size()).reshape(2, -1)
    part = slice(3 * world.rank(), 3 * world.rank() + 3)

    def scan(x, across=None):
        return upsweep.linear_scan(x, x.sin(), -1, across=across)

    def tangent(fn, x):
        return torch.func.jvp(fn, (x,), (x,))[1]

    def gradient(fn, x):
        return torch.autograd.grad(fn(x := x.detach().requires_grad_()).sum(), x)[0]

    split = partial(scan, across=world)
    assert_close(tangent(torch.vmap(split), whole[:, part]), tangent(scan, whole)[:, part])
    compiled = torch.compile(split, fullgraph=True, backend="aot_eager")
    assert_close(gradient(compiled, whole[:, part]), gradient(scan, whole)[:, part])


def batches_stay_sharded(world):
    mesh, generator = init_device_mesh("cpu", (world.size(),)), torch.Generator().manual_seed(0)
    whole = [torch.rand(shape, generator=generator, requires_grad=True) for shape in [(7, 1), (7, 5)]]
    expected = upsweep.linear_scan(*whole, 0, initial=1.0, offsets=[0, 2, 7])
    gradients = torch.autograd.grad(expected.square().sum(), whole)
    for placement, result in [(Shard(1), Shard(1)), (Shard(0), Replicate())]:
        leaves = [
            distribute_tensor(x.detach(), mesh, [p]).requires_grad_()
            for x, p in zip(whole, [Replicate(), placement], strict=True)
        ]
        y = upsweep.linear_scan(*leaves, 0, initial=1.0, offsets=[0, 2, 7])
        found = torch.autograd.grad(y.square().sum(), leaves)
        assert (y.placements, found[1].placements) == ((result,), (placement,))
        assert_close([x.full_tensor() for x in (y, *found)], [expected, *gradients])
    product = upsweep.scaled_cumprod(distribute_tensor(whole[1].detach(), mesh, [Shard(1)]), 0)
    assert_close(product.value.full_tensor(), whole[1].cumprod(0))


def wrong_calls_say_what_is_wrong(world):
    with pytest.raises(ValueError, match="across and offsets"):
        upsweep.cumsum(torch.ones(3), offsets=[0, 3], across=world)
    with pytest.raises(TypeError, match="across is 'time'"):
        upsweep.cumsum(torch.ones(3), across="time")


def a_death_surfaces(world):
    distributed.barrier()
    if world.rank() == 1:
        os._exit(0)
    with pytest.raises(RuntimeError, match=r"(?i)connection|timed out"):
        upsweep.cumprod(torch.ones(3), across=world)
    os._exit(0)


if __name__ == "__main__":
    store, rank, size, *checks = sys.argv[1:]
    distributed.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=60), world_size=int(size), rank=int(rank)
    )
    for check in checks:
        globals()[check](distributed.group.WORLD)
    distributed.destroy_process_group()
