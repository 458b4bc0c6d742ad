"""The benchmark's inputs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple[int, ...]
    axis: int
    dtype: str = "float32"
    decays: bool = False
    shared: bool = False  # one gate for every step and outer lane

    def __str__(self) -> str:
        size = "×".join(map(str, self.shape))
        notes = ", decaying" * self.decays + ", shared gate" * self.shared
        return f"{self.op} {size}, axis {self.axis}, {self.dtype}{notes}"

    def inputs(self, rng: np.random.Generator) -> list[Any]:
        """Factors are in [0, 1) with some zeros if it decays. Otherwise their products stay near 1."""

        def normal(shape: tuple[int, ...]) -> Any:
            return rng.standard_normal(shape) + (
                1j * rng.standard_normal(shape) if "complex" in self.dtype else 0
            )

        if self.op == "cumsum":
            arrays = [normal(self.shape)]
        elif self.op in ("logcumsumexp", "entropy"):
            arrays = [3 * normal(self.shape)]
        elif self.decays:
            arrays = [rng.random(self.shape) * (rng.random(self.shape) > 0.002)]
        elif "mat" in self.op:
            arrays = [
                np.linalg.qr(normal((257, *self.shape[-2:])))[0][rng.integers(257, size=self.shape[:-2])]
            ]
        else:
            arrays = [np.exp(normal(self.shape) / math.sqrt(self.shape[self.axis]))]
        if self.op.endswith("scan"):
            arrays.append(normal(self.shape[:-1] if self.op == "matrix_scan" else self.shape))
        if self.shared:
            arrays[0] = arrays[0][(0,) * (self.axis + 1)] * 0.999
        return [np.array(x, self.dtype) for x in arrays]


CASES = [
    Case("cumprod", (32, 128), 1),
    Case("cumprod", (32, 1024), 1),
    Case("cumprod", (8, 4096), 1),
    Case("cumprod", (4096, 192), 1, decays=True),
    Case("cumprod", (100_000, 8), 1),
    Case("cumprod", (2048, 512), 0),
    Case("cumprod", (300_000, 3), 0),
    Case("cumprod", (256, 4096), 1, "complex64"),
    Case("cumprod", (1 << 20,), 0, "float64"),
    Case("cumprod", (1 << 24,), 0),
    Case("cummatmul", (4096, 32, 4, 4), 1),
    Case("cummatmul", (100_000, 3, 3), 0, "float64"),
    Case("cummatmul", (10_000, 6, 4, 4), 1, "float64"),
    Case("cummatmul", (5000, 7, 7), 0),
    Case("cummatmul", (1000, 8, 8), 0, "complex128"),
    Case("cummatmul", (8, 1024, 16, 16), 1),
    Case("cummatmul", (2000, 33, 33), 0),
    Case("cummatmul", (1000, 64, 64), 0),
    Case("cummatmul", (500, 128, 128), 0),
    Case("chain_matmul", (4096, 50, 2, 2), 1, "complex128"),
    Case("chain_matmul", (20_000, 3, 3), 0),
    Case("chain_matmul", (1000, 64, 64), 0),
    Case("cumsum", (256, 4096), 1),
    Case("cumsum", (2048, 512), 0),
    Case("cumsum", (1 << 20,), 0, "float64"),
    Case("linear_scan", (8, 2048, 256), 1, decays=True),
    Case("linear_scan", (4, 64, 4096), 2),
    Case("linear_scan", (4096, 128), 0, "complex64"),
    Case("linear_scan", (16, 1024, 96), 1, decays=True, shared=True),
    Case("linear_scan", (1 << 20,), 0, decays=True),
    Case("matrix_scan", (64, 2048, 4, 4), 1),
    Case("matrix_scan", (10_000, 16, 16), 0),
    Case("matrix_scan", (4, 500, 50, 50), 1),
    Case("matrix_scan", (32, 500, 64, 64), 1, shared=True),
    Case("logcumsumexp", (256, 4096), 1),
    Case("logcumsumexp", (2000, 300), 0, "float64"),
    Case("logcumsumexp", (1 << 20,), 0),
    Case("entropy", (1, 128_256), 1),
    Case("entropy", (128, 151_936), 1),
    Case("entropy", (50_000, 18), 1),
]
