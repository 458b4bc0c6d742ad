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
PRODUCTS = ("cumprod", "cummatmul", "chain_matmul")
RECURRENCES = ("cumsum", "linear_scan", "matrix_scan")
TREES = ("hillis_steele", "blelloch")
SCHEDULES = ("auto", "sequential", *TREES)


def normal(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return np.asarray(values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values)


def steady_factors(rng, op, shape, steps, dtype):
    """Factors whose products stay near 1 in size."""
    if op in ("cumprod", "linear_scan"):
        return (
            np.exp(normal(rng, shape, dtype) / math.sqrt(4 * steps + 1)) * rng.choice([-1, 1], shape)
        ).astype(dtype)
    rotations = np.linalg.qr(normal(rng, (23, *shape[-2:]), dtype))[0]
    return rotations[rng.integers(23, size=shape[:-2])].astype(dtype)


def random_offsets(rng, steps):
    """Sequences that are short, long or mixed, some of them empty; or else all of one length."""
    if steps and rng.random() < 0.15:
        return list(range(0, steps + 1, rng.choice([n for n in range(1, steps + 1) if steps % n == 0])))
    count = int(rng.choice([0, rng.integers(5), rng.integers(steps // 8 + 1), rng.integers(steps + 1)]))
    cuts = rng.random(count) ** rng.choice([1, 6]) * (steps + 1)
    return [0, *sorted(cuts.astype(int).tolist()), steps]


@dataclass(repr=False)
class Case:
    op: str
    inputs: list[np.ndarray]
    steps: int
    options: dict
    rng: np.random.Generator

    def __repr__(self):
        arrays = [(x.shape, x.strides) for x in self.leaves]
        options = {
            name: len(value) if name == "offsets" else value
            for name, value in self.options.items()
            if name != "initial"
        }
        return f"Case({self.op}, {self.dtype}, {arrays}, {options})"

    @property
    def leaves(self):
        return [x for x in (*self.inputs, self.options.get("initial")) if x is not None]

    @property
    def dtype(self):
        return self.inputs[0].dtype.newbyteorder("=")

    def upstream(self, shape):
        dtype = np.finfo(self.dtype).dtype if self.op == "log_growth" else self.dtype
        return (normal(self.rng, shape, dtype) / 16).astype(dtype)

    def assert_close(self, got, expected, terms=1):
        """`terms` is how many rounded numbers were summed for each, if an input was broadcast."""
        assert got.dtype == (self.dtype if np.iscomplexobj(expected) else np.finfo(self.dtype).dtype)
        assert got.shape == expected.shape
        masked = expected == -np.inf
        assert (got[masked] == -np.inf).all()
        got, expected = got[~masked], expected[~masked]
        # Rounding grows as the root of the steps, and half precision adds one rounding of its own.
        eps = float(np.finfo(got.dtype).eps)
        tolerance = eps + 16 * min(eps, 2.0**-23) * math.sqrt((self.steps + 1) * terms)
        assert np.abs(got - expected).max(initial=0) <= tolerance * np.abs(expected).max(initial=1), repr(
            self
        )


@st.composite
def cases(
    draw,
    ops=PRODUCTS + RECURRENCES,
    schedules=("auto",),
    ragged=None,
    plain=False,
    dtypes=DTYPES,
    most=400_000,
):
    """If `plain`, nothing is broadcast and the result has the shape of the last input."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    op, dtype = str(rng.choice(ops)), str(rng.choice(dtypes))
    schedule = str(rng.choice(schedules))
    most = min(most, 20_000) if schedule in TREES else most
    size = int(rng.choice([1, 2, 3, 4, rng.integers(2, 10), rng.integers(5, 20), rng.integers(9, 100)]))
    matrix = [size, size] if "mat" in op else []
    steps = int(rng.choice([rng.integers(4), rng.integers(40), rng.integers(400), rng.integers(2500)]))
    steps = min(steps, most // math.prod(matrix))
    batch = []
    for _ in range(rng.integers(4)):
        room = most // max(1, math.prod([steps or 1, *batch, *matrix]))
        batch.append(min(room, int(rng.choice([1, 2, 3, rng.integers(20), rng.integers(70)]))))
    axis = int(rng.integers(len(batch) + 1))
    outer, state = [*batch[:axis], steps, *batch[axis:]], list(matrix)

    def coin(chance=0.5):
        return bool(rng.random() < chance)

    def laid_out(x):
        return rng.choice([by_rows] * 6 + LAYOUTS)(np.asarray(x).astype(dtype))

    def thinned(shape, kept=0):
        """A shape that broadcasts to `shape`, with at least its last `kept` axes."""
        return [length if coin(0.6) else 1 for length in shape][rng.integers(len(shape) - kept + 1) :]

    options = {"reverse": coin(), "schedule": schedule}
    if op.endswith("matmul"):
        options["side"] = str(rng.choice(["right", "left"]))
    if op != "chain_matmul":
        options["exclusive"] = coin()
    if op == "matrix_scan":
        options["state"] = "vector" if coin(0.7) else "matrix"
        state = [size] + [int(rng.choice([1, 2, size, 19]))] * (options["state"] == "matrix")
    if coin(0.35) if ragged is None else ragged:
        options["offsets"] = random_offsets(rng, steps)

    # One input of a recurrence may be broadcast.
    shared = rng.choice(["", "", "a", "a", "b"]) if op.endswith("scan") and not plain else ""
    inputs = []
    if op != "cumsum":
        # A factor that serves every step strays as their number, and not as its root.
        own, reach = (thinned(outer), steps**2) if shared == "a" else (outer, steps)
        inputs.append(np.array(steady_factors(rng, op, (*own, *matrix), reach, dtype)))
        if inputs[0].size and shared != "a" and coin():
            inputs[0].flat[rng.integers(inputs[0].size, size=3)] = 0
    if op in RECURRENCES:
        own = thinned(outer, len(outer) - axis) if shared == "b" else outer
        inputs.append(normal(rng, (*own, *state), dtype) / (steps + 1))
    rank = inputs[-1].ndim if op == "matrix_scan" else len(outer) + len(state)
    options["axis"] = axis - len(outer) - len(state) + (rank if coin() else 0)

    if coin(0.4):
        if op.endswith("matmul") and not plain:
            state[options["side"] == "left"] = int(rng.choice([1, size, rng.integers(size + 4), 19]))
        ends = [*batch[:axis], len(options["offsets"]) - 1, *batch[axis:]] if "offsets" in options else batch
        options["initial"] = laid_out(normal(rng, (*(ends if coin() else thinned(ends)), *state), dtype) / 4)
    return Case(op, [laid_out(x) for x in inputs], steps, options, rng)


# Each of the operations that are not linear has the shapes of one that is.
MODELS = {
    "logcumsumexp": "cumsum",
    "cumentropy": "cumsum",
    "entropy": "cumsum",
    "log cummatmul": "cummatmul",
    "log chain_matmul": "chain_matmul",
    "max cummatmul": "cummatmul",
    "max chain_matmul": "chain_matmul",
    "log_growth": "cummatmul",
    "hmm_log_likelihood": "matrix_scan",
}
OPTIONS = {
    "cumentropy": {"axis", "reverse", "offsets", "schedule"},
    "entropy": {"axis"},
    "log_growth": {"axis", "side"},
    "hmm_log_likelihood": {"axis", "initial", "offsets"},
}


@st.composite
def nonlinear_cases(draw, name):
    dtypes = [dtype for dtype in DTYPES if name == "log_growth" or "complex" not in dtype]
    # With fewer digits, two paths may tie.
    dtypes = ["float64"] if name.startswith("max") else dtypes
    most = 400_000 if MODELS[name] == "cumsum" else 20_000
    models = cases([MODELS[name]], ("auto",) * 6 + SCHEDULES, dtypes=dtypes, most=most)
    case = draw(models.filter(lambda case: case.options.get("state") != "matrix"))
    *semiring, case.op = name.split()
    case.options = {key: value for key, value in case.options.items() if key in OPTIONS.get(name, [key])}
    case.options |= {"semiring": semiring[0]} if semiring else {}
    for x in case.leaves:
        size, noise = x.shape[-1] if x.ndim else 1, normal(case.rng, x.shape, x.dtype)
        if name == "log_growth":
            x[...] = steady_factors(case.rng, name, x.shape, 0, x.dtype) + noise / (8 * size)
        elif MODELS[name] == "cumsum":
            x[...] = 3 * noise
        elif semiring == ["max"]:
            x[...] = noise
        else:  # the likelihoods stay near 1
            weights = np.exp(noise / 4) / (size if x is case.inputs[0] else 1) / np.exp(1 / 32)
            x[...] = np.log(weights) if semiring else weights
    return case
