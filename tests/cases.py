"""Random calls: every operation, type, option and layout, in the shapes that each kernel serves."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st


def unaligned(x):
    copy = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    copy[...] = x
    return copy


def spread(x):
    copy = np.zeros((*x.shape, 2), x.dtype)[..., 1]
    copy[...] = x
    return copy


def axes_rolled(x):
    return np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0) if x.ndim else x.copy()


def matrices_by_columns(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2) if x.ndim > 1 else x.copy()


def flipped(x):
    return np.flip(np.flip(x).copy()) if x.ndim else x.copy()


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def by_columns(x):
    return x.copy("F")


def by_rows(x):
    return x.copy("C")


# Each gives a writable copy, with the same values in other memory.
LAYOUTS = [by_rows, by_columns, matrices_by_columns, axes_rolled, flipped, spread, unaligned, byte_swapped]
DTYPES = ["float32", "float64", "complex64", "complex128", "float16"]


def normal(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return np.asarray(values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values)


def steady_factors(rng, op, shape, steps, dtype):
    """Factors whose products stay near 1 in size."""
    if op == "cumprod":
        return (
            np.exp(normal(rng, shape, dtype) / math.sqrt(4 * steps + 1)) * rng.choice([-1, 1], shape)
        ).astype(dtype)
    rotations = np.linalg.qr(normal(rng, (23, *shape[-2:]), dtype))[0]
    return rotations[rng.integers(23, size=shape[:-2])].astype(dtype)


@dataclass(repr=False)
class Case:
    op: str
    x: np.ndarray
    initial: np.ndarray | None
    options: dict
    rng: np.random.Generator

    def __repr__(self):
        initial = None if self.initial is None else (self.initial.shape, self.initial.strides)
        return f"Case({self.op}, {self.x.dtype}, {self.x.shape}, {self.x.strides}, {initial}, {self.options})"

    def upstream(self, shape):
        return normal(self.rng, shape, self.x.dtype).astype(self.x.dtype.newbyteorder("="))

    def assert_close(self, got, expected):
        assert got.dtype == self.x.dtype.newbyteorder("=")
        assert got.shape == expected.shape
        # Rounding grows as the root of the steps, and half precision adds one rounding of its own.
        eps = float(np.finfo(got.dtype).eps)
        working = min(eps, 2.0**-23)
        tolerance = eps + 16 * working * math.sqrt(self.x.shape[self.options["axis"]] + 1)
        assert np.abs(got - expected).max(initial=0) <= tolerance * np.abs(expected).max(initial=1)


@st.composite
def cases(draw, ops=("cumprod", "cummatmul", "chain_matmul"), square=False):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    op, dtype = draw(st.sampled_from(ops)), draw(st.sampled_from(DTYPES))
    size = int(rng.choice([1, 2, 3, 4, rng.integers(2, 10), rng.integers(5, 20), rng.integers(9, 100)]))
    matrix = [] if op == "cumprod" else [size, size]
    steps = int(rng.choice([rng.integers(4), rng.integers(40), rng.integers(400), rng.integers(2500)]))
    steps = min(steps, 400_000 // math.prod(matrix))
    batch = []
    for _ in range(draw(st.integers(0, 3))):
        room = 400_000 // max(1, math.prod([steps, *batch, *matrix]))
        batch.append(min(room, int(rng.choice([1, 2, 3, rng.integers(20), rng.integers(70)]))))
    axis = draw(st.integers(0, len(batch)))
    shape = (*batch[:axis], steps, *batch[axis:], *matrix)

    options = {"axis": axis - draw(st.sampled_from([0, len(shape)])), "reverse": draw(st.booleans())}
    if op != "cumprod":
        options["side"] = draw(st.sampled_from(["right", "left"]))
    if op != "chain_matmul":
        options["exclusive"] = draw(st.booleans())
    x = steady_factors(rng, op, shape, steps, dtype)
    if x.size and draw(st.booleans()):
        x.flat[rng.integers(x.size, size=3)] = 0

    initial = None
    if draw(st.booleans()):
        if matrix and not square:
            matrix[options["side"] == "left"] = int(rng.choice([1, size, rng.integers(size + 4), 19]))
        lanes = [length if rng.random() < 0.7 else 1 for length in batch][rng.integers(len(batch) + 1) :]
        initial = draw(st.sampled_from(LAYOUTS))(normal(rng, (*lanes, *matrix), dtype).astype(dtype))
    return Case(op, draw(st.sampled_from([by_rows] * 3 + LAYOUTS))(x), initial, options, rng)
