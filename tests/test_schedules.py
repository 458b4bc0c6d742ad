"""Each schedule combines in the brackets that its name says, in Rust and on a framework's operations."""

from collections import namedtuple

import numpy as np
import pytest
import torch
import upsweep
from cases import SCHEDULES, TREES
from numpy.testing import assert_allclose, assert_array_equal


def brackets(schedule, letters):
    terms = np.array(list(letters), object)
    return upsweep.associative_scan(lambda a, b: "(" + a + b + ")", terms, schedule=schedule).tolist()


def test_brackets():
    assert brackets("sequential", "abcd")[-1] == "(((ab)c)d)"
    assert brackets("hillis_steele", "abcdefg")[2::2] == ["(a(bc))", "(a((bc)(de)))", "((a(bc))((de)(fg)))"]
    assert brackets("blelloch", "abcdefg")[2::2] == ["((ab)c)", "(((ab)(cd))e)", "((((ab)(cd))(ef))g)"]


@pytest.mark.parametrize("schedule", ["sequential", *TREES])
@pytest.mark.parametrize("length", [*range(1, 20), 100, 1025, 30_000])
def test_the_built_in_operations_round_as_those_brackets_do(rng, schedule, length):
    x = np.exp(rng.standard_normal(length) / 10)
    for op, fn in [(upsweep.cumsum, np.add), (upsweep.cumprod, np.multiply)]:
        assert_array_equal(op(x, schedule=schedule), upsweep.associative_scan(fn, x, schedule=schedule))


@pytest.mark.parametrize("route", ["recurrence", "layers"])
@pytest.mark.parametrize("schedule", TREES)
@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 9, 33, 1000])
def test_both_routes_give_the_sequential_gradient(rng, length, schedule, route):
    """Signed permutations and small integers make every order exact."""
    a = np.eye(3)[rng.permuted(np.tile(range(3), (length, 1)), axis=1)] * rng.choice([-1, 1], (length, 3, 1))
    b, grad = rng.integers(-3, 4, (2, length, 3, 3)).astype(float)
    for op, inputs, options in [("cummatmul", [a], {}), ("matrix_scan", [a, b], {"state": "matrix"})]:
        backward = getattr(upsweep.backward, op)
        got = backward(grad, *inputs, schedule=schedule, route=route, **options)
        assert_array_equal(got, backward(grad, *inputs, schedule="sequential", **options))


Map = namedtuple("Map", "scale addend")


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 13, 32])
def test_a_users_operator_and_its_gradient(rng, schedule, reverse, length):
    a, b, grad = torch.from_numpy(rng.standard_normal((3, 2, length, 4)))
    leaves = a.requires_grad_(), b.requires_grad_()

    def compose(earlier, later):
        first, second = earlier["map"], later["map"]
        return {"map": Map(second.scale * first.scale, second.scale * first.addend + second.addend)}

    h = upsweep.associative_scan(compose, {"map": Map(a, b)}, -2, reverse=reverse, schedule=schedule)[
        "map"
    ].addend
    expected = upsweep.linear_scan(a, b, 1, reverse=reverse)
    torch.testing.assert_close(h, expected)
    gradients = [torch.autograd.grad(y, leaves, grad, materialize_grads=True) for y in (h, expected)]
    torch.testing.assert_close(*gradients)


def test_nests_and_lists(rng):
    assert upsweep.associative_scan(np.maximum, [2, 1, 4]).tolist() == [2, 2, 4]
    a, x = rng.standard_normal((5, 2, 2)), np.arange(5)
    found = upsweep.associative_scan(lambda p, q: [p[0] @ q[0], None, (p[2][0] + q[2][0],)], [a, None, (x,)])
    assert_allclose(found[0], upsweep.cummatmul(a))
    assert (found[1], found[2][0].tolist()) == (None, [0, 1, 3, 6, 10])
    assert not np.shares_memory(upsweep.associative_scan(np.add, x[:1]), x)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_first_gate_that_is_not_finite_spreads_as_in_the_loop(schedule):
    h = upsweep.linear_scan([np.inf, 1, 1, 1], np.ones(4), offsets=[0, 1, 4], schedule=schedule)
    assert_array_equal(h, [np.nan, 1, 2, 3])


def test_a_tree_that_does_not_fit_is_a_memory_error():
    with pytest.raises(MemoryError):
        upsweep.chain_matmul(np.broadcast_to(np.eye(2), (2**50, 2, 2)), schedule="blelloch")
