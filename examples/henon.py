"""The Lyapunov exponents of the Hénon map, `(x, y) → (1 - a x² + y, b x)`, by `log_growth`.

The plain product of its Jacobians loses the smaller direction within twenty steps, and overflows within
two thousand.
"""

from pathlib import Path

import numpy as np
import upsweep
from matplotlib.figure import Figure
from numpy.typing import NDArray

A, B = 1.4, 0.3


def orbit(count: int) -> NDArray[np.float64]:
    points = [(0.1, 0.1)]
    for _ in range(count - 1):
        x, y = points[-1]
        points.append((1 - A * x * x + y, B * x))
    return np.array(points)


def exponents(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """The estimate of both after each step."""
    jacobians = np.tile([[0, 1], [B, 0]], (len(points), 1, 1))
    jacobians[:, 0, 0] = -2 * A * points[:, 0]
    return upsweep.log_growth(jacobians, side="left") / np.arange(1, len(points) + 1)[:, None]


def draw(points: NDArray[np.float64], estimates: NDArray[np.float64], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    attractor, history = figure.subplots(1, 2)
    attractor.plot(*points[20:].T, ",", color="black")
    attractor.set(title="The attractor", xlabel="x", ylabel="y")
    history.semilogx(np.arange(1, len(points) + 1), estimates, label=[f"{e:.3f}" for e in estimates[-1]])
    history.set(title="Lyapunov exponents", xlabel="steps", ylabel="nats a step")
    history.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    points, path = orbit(100_000), Path("henon.png")
    estimates = exponents(points)
    draw(points, estimates, path)
    print(f"the exponents are {estimates[-1].round(3)}; see {path}")


if __name__ == "__main__":
    main()
