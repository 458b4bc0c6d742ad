"""What the answers should be: rational arithmetic, and the plain loop under PyTorch's autograd."""

from fractions import Fraction
from itertools import accumulate
from operator import mul

import numpy as np
import torch


def rationals(values):
    return [Fraction(float(value)) for value in values]


def exact_cumprod(x):
    return list(accumulate(rationals(x), mul))


def exact_cumprod_gradient(x, grad):
    following, adjoint, adjoints = [*rationals(x[1:]), 0], 0, []
    for factor, upstream in zip(following[::-1], rationals(grad[::-1]), strict=True):
        adjoint = upstream + factor * adjoint
        adjoints.append(adjoint)
    return [y * s for y, s in zip([1, *exact_cumprod(x[:-1])], adjoints[::-1], strict=True)]


def assert_rounds_to(got, exact, ulps):
    """Right to `ulps`, or to the smallest normal number, and infinite only beyond the range."""
    info = np.finfo(got.dtype)
    eps, tiny, largest = rationals([info.eps, info.tiny, info.max])
    for i, (value, truth) in enumerate(zip(got, exact, strict=True)):
        assert not np.isnan(value), f"[{i}] is NaN"
        if np.isinf(value):
            assert abs(truth) * (1 + ulps * eps) > largest, f"[{i}] is {value}, but fits"
            assert (value > 0) == (truth > 0), f"[{i}] has the wrong sign"
        else:
            assert abs(Fraction(float(value)) - truth) <= ulps * eps * abs(truth) + tiny, f"[{i}] is {value}"


def loop(op, x, initial=None, *, axis, side="right", reverse=False, exclusive=False):
    """The definition of each operation, on tensors."""
    factors = x.movedim(axis, 0)
    state = factors.sum(0) * 0  # has the shape of a factor, and keeps an empty scan in the graph
    if op == "cumprod":
        state = state + (1 if initial is None else initial)
    elif initial is None:
        state = state + torch.eye(x.shape[-1], dtype=x.dtype)
    else:
        state = state[..., :1, :1] + initial
    states = [state]
    for factor in factors.flip(0) if reverse else factors:
        y = states[-1]
        states.append(y * factor if op == "cumprod" else y @ factor if side == "right" else factor @ y)
    if op == "chain_matmul":
        return states[-1]
    states = torch.stack(states)[slice(None, -1) if exclusive else slice(1, None)]
    return (states.flip(0) if reverse else states).movedim(0, axis)


def wide(array):
    return torch.from_numpy(np.array(array, np.complex128 if array.dtype.kind == "c" else np.float64))


def forward(op, x, initial=None, **options):
    return loop(op, wide(x), None if initial is None else wide(initial), **options).numpy()


def gradients(op, grad, x, initial=None, **options):
    leaves = [wide(leaf).requires_grad_() for leaf in (x, initial) if leaf is not None]
    return [
        g.resolve_conj().numpy()
        for g in torch.autograd.grad(loop(op, *leaves, **options), leaves, wide(grad))
    ]
