"""What the answers should be: rational arithmetic, and the plain loop under PyTorch's autograd."""

from fractions import Fraction
from itertools import accumulate, pairwise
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


STEPS = {
    "cumprod": torch.mul,
    "cumsum": torch.add,
    "linear_scan": lambda h, a, b: a * h + b,
    "right": torch.matmul,
    "left": lambda y, a: a @ y,
    "max right": lambda y, a: (y[..., None] + a[..., None, :, :]).max(-2).values,
    "max left": lambda y, a: (a[..., None] + y[..., None, :, :]).max(-2).values,
    "vector": lambda h, a, b: (a @ h[..., None])[..., 0] + b,
    "matrix": lambda h, a, b: a @ h + b,
}


def loop(op, *inputs, initial=None, axis, reverse=False, exclusive=False, offsets=None, **details):
    """The definition of each operation, on tensors. A schedule changes nothing in it."""
    kind = details.get("state", "vector") if op == "matrix_scan" else op
    kind = details.get("side", "right") if op.endswith("matmul") else kind
    best = details.get("semiring") == "max"
    kind = f"max {kind}" if best else kind
    if op == "matrix_scan":
        (a, b), rank = inputs, 1 + (kind == "matrix")
        outer = torch.broadcast_shapes(a.shape[:-2], b.shape[:-rank])
        inputs = a.expand(*outer, *a.shape[-2:]), b.expand(*outer, *b.shape[-rank:])
        axis = axis % b.ndim + inputs[1].ndim - b.ndim
    else:
        inputs = torch.broadcast_tensors(*inputs)
        axis %= inputs[0].ndim
    inputs = [x.movedim(axis, 0) for x in inputs]
    bounds = list(pairwise([0, len(inputs[0])] if offsets is None else offsets))

    # This has the shape of a state for each sequence, and keeps an empty scan in the graph.
    starts = (
        (inputs[-1].sum(0) * 0 + inputs[0].sum() * 0).unsqueeze(axis).repeat_interleave(len(bounds), axis)
    )
    starts = starts.squeeze(axis) if offsets is None else starts
    if initial is not None:
        starts = (starts[..., :1, :1] if op.endswith("matmul") and initial.ndim > 1 else starts) + initial
    else:
        neutral = torch.eye(starts.shape[-1]) if op.endswith("matmul") else int(op == "cumprod")
        starts = starts + (neutral.log() if best else neutral)
    starts = starts[None] if offsets is None else starts.movedim(axis, 0)

    elements, shown = list(zip(*inputs, strict=True)), []
    for start, (first, end) in zip(starts, bounds, strict=True):
        states = [start]
        for element in elements[first:end][:: -1 if reverse else 1]:
            states.append(STEPS[kind](states[-1], *element))
        states = states[-1:] if op == "chain_matmul" else states[:-1] if exclusive else states[1:]
        shown += states[:: -1 if reverse else 1]
    result = torch.stack(shown) if shown else starts[:0]
    return result[0] if op == "chain_matmul" and offsets is None else result.movedim(0, axis)


def log(x):
    return torch.where(x == 0, -torch.inf, torch.where(x == 0, 1, x).log())


def growth(a, axis, side):
    basis, logs, factors = torch.eye(a.shape[-1], dtype=a.dtype), [], a.movedim(axis, 0)
    for factor in factors:
        basis, r = torch.linalg.qr((factor if side == "left" else factor.mT) @ basis)
        logs.append(r.diagonal(0, -2, -1).abs().log())
    return (torch.stack(logs).cumsum(0) if logs else factors.real.sum(-1)).movedim(0, axis % a.ndim)


def define(op, *inputs, initial=None, **options):
    """Any operation. Those in the log domain go through the linear one, so their data must be tame."""
    x, semiring = inputs[0], options.get("semiring")
    if op == "logcumsumexp" or semiring == "log":
        initial = None if initial is None else initial.exp()
        return log(loop(op if semiring else "cumsum", x.exp(), initial=initial, **options))
    if op in ("entropy", "cumentropy"):
        sums = (
            (lambda x: x.sum(options["axis"])) if op == "entropy" else lambda x: loop("cumsum", x, **options)
        )
        total = sums(x.exp()).clamp(min=1e-100)
        return torch.where(total > 1e-100, total.log() - sums(x * x.exp()) / total, 0)
    if op == "log_growth":
        return growth(x, **options)
    if op == "hmm_log_likelihood":
        a, b = inputs
        axis, size = options["axis"] % b.ndim - b.ndim - 1, b.shape[-1]
        a, b = torch.broadcast_tensors(a, b[..., None, :])
        starts = torch.isin(torch.arange(a.shape[axis]), torch.tensor(options.get("offsets", [0])))
        factors = torch.where(starts.view(-1, *[1] * (-axis - 1)), torch.eye(size), a) * b
        initial = torch.full([size], 1 / size, dtype=a.dtype) if initial is None else initial
        total = loop("chain_matmul", factors, initial=initial[..., None, :], **options | {"axis": axis})
        return total.sum((-2, -1)).log()
    y = loop(op, *inputs, initial=initial, **options)
    return torch.where(y == -torch.inf, y.detach(), y) if semiring == "max" else y


def wide(array):
    return torch.from_numpy(np.array(array, np.complex128 if array.dtype.kind == "c" else np.float64))


def forward(op, *inputs, initial=None, **options):
    initial = None if initial is None else wide(initial)
    return define(op, *map(wide, inputs), initial=initial, **options).numpy()


def gradients(op, grad, *inputs, initial=None, **options):
    leaves = [wide(leaf).requires_grad_() for leaf in (*inputs, initial) if leaf is not None]
    y = define(op, *leaves[: len(inputs)], initial=(*leaves, None)[len(inputs)], **options)
    return [g.resolve_conj().numpy() for g in torch.autograd.grad(y, leaves, wide(grad))]
