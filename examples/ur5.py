"""Inverse kinematics for thousands of targets on a UR5 arm, by gradient descent through `cummatmul`.

The pose of each link is a prefix product of the joints' 4×4 transforms. The loss looks at all of
them: the last must reach the target, and none may sink into the table.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import upsweep
from matplotlib.figure import Figure
from numpy.typing import NDArray

Array = NDArray[np.float32]

# The arm's published Denavit–Hartenberg parameters, in metres and radians.
D = [0.089159, 0, 0, 0.10915, 0.09465, 0.0823]
A = [0, -0.425, -0.39225, 0, 0, 0]
ALPHA = [np.pi / 2, 0, 0, np.pi / 2, -np.pi / 2, 0]

LINKS = np.float32(
    [
        [[1, 0, 0, a], [0, cos, -sin, 0], [0, sin, cos, d], [0, 0, 0, 1]]
        for d, a, cos, sin in zip(D, A, np.cos(ALPHA), np.sin(ALPHA), strict=True)
    ]
)
CLEARANCE = 0.04  # metres above the table, below which a joint is pushed up


@dataclass(frozen=True)
class Products:
    """A way to take prefix products along axis 1, and their gradient."""

    forward: Callable[[Array], Array]
    backward: Callable[[Array, Array, Array], Array]


def loop_forward(joints: Array) -> Array:
    poses = joints.copy()
    for i in range(1, 6):
        np.matmul(poses[:, i - 1], joints[:, i], out=poses[:, i])
    return poses


def loop_backward(grad: Array, joints: Array, poses: Array) -> Array:
    result, adjoint = np.empty_like(joints), grad[:, 5]
    for i in range(5, 0, -1):
        np.matmul(poses[:, i - 1].mT, adjoint, out=result[:, i])
        adjoint = grad[:, i - 1] + adjoint @ joints[:, i].mT
    result[:, 0] = adjoint
    return result


UPSWEEP = Products(upsweep.cummatmul, lambda grad, x, y: upsweep.backward.cummatmul(grad, x, output=y))
NUMPY_LOOP = Products(loop_forward, loop_backward)

# A joint turns its link about z, so its transform is [cos θ, sin θ, 1] times these three matrices.
TURNS = np.float32([np.diag([1, 1, 0, 0]), np.pad([[0, -1], [1, 0]], (0, 2)), np.diag([0, 0, 1, 1])])
BASIS = (TURNS @ LINKS[:, None]).reshape(6, 3, 16)


def waves(angles: Array) -> Array:
    """From angles `(targets, 6)` to their weights on `BASIS`, `(6, targets, 3)`."""
    return np.stack([np.cos(angles.T), np.sin(angles.T), np.ones_like(angles.T)], -1)


def transforms(weights: Array) -> Array:
    joints = np.empty((weights.shape[1], 6, 16), np.float32)
    np.matmul(weights, BASIS, out=joints.swapaxes(0, 1))
    return joints.reshape(-1, 6, 4, 4)


def positions(angles: Array) -> Array:
    """Where each joint is. Links are straight between them, and the last is the flange."""
    return upsweep.cummatmul(transforms(waves(angles)))[..., :3, 3]


def reachable_targets(count: int) -> Array:
    poses = positions(np.random.default_rng(0).uniform(-np.pi, np.pi, (8 * count, 6)).astype(np.float32))
    return poses[poses[..., 2].min(1) > CLEARANCE][:count, -1]


@dataclass(frozen=True)
class Solution:
    angles: Array
    history: list[float]
    seconds: float
    seconds_in_products: float


def solve(products: Products, targets: Array, steps: int) -> Solution:
    """Gradient descent with momentum, from a raised arm that faces each target."""
    home = np.tile(np.float32([0, -1.6, 1.2, -1.2, -1.6, 0]), (len(targets), 1))
    home[:, 0] = np.arctan2(-targets[:, 1], -targets[:, 0])
    angles, rng = home.copy(), np.random.default_rng(0)
    velocity, grad = np.zeros_like(angles), np.zeros((len(targets), 6, 4, 4), np.float32)
    history, in_products, began = [], 0.0, time.perf_counter()

    for step in range(1, steps + 1):
        weights = waves(angles)
        joints = transforms(weights)
        in_products -= time.perf_counter()
        poses = products.forward(joints)
        in_products += time.perf_counter()

        # The loss is half the squared miss, plus half the square of each joint's depth.
        miss = poses[:, -1, :3, 3] - targets
        grad[:, :, 2, 3] = np.minimum(poses[:, :, 2, 3] - CLEARANCE, 0)
        grad[:, -1, :2, 3] = miss[:, :2]
        grad[:, -1, 2, 3] += miss[:, 2]
        in_products -= time.perf_counter()
        joints_grad = products.backward(grad, joints, poses)
        in_products += time.perf_counter()

        weights_grad = joints_grad.reshape(-1, 6, 16).swapaxes(0, 1) @ BASIS.mT
        slope = weights_grad[..., 1] * weights[..., 0] - weights_grad[..., 0] * weights[..., 1]
        velocity = 0.95 * velocity - 0.5 * slope.T
        angles += velocity

        if step % 200 == 0 and step < steps - 200:  # an arm in a local minimum starts again, anywhere
            stuck = np.linalg.norm(miss, axis=1) > 0.005
            angles[stuck], velocity[stuck] = rng.normal(home[stuck], 1), 0

        history.append(float(np.sqrt(np.square(miss).sum() / len(miss))))
        if step % max(1, steps // 5) == 0:
            print(f"  step {step:4}: RMS miss {history[-1] * 1e3:9.4f} mm", flush=True)
    return Solution(angles, history, time.perf_counter() - began, in_products)


def draw(targets: Array, solution: Solution, path: Path) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    scene = figure.add_subplot(
        1, 2, 1, projection="3d", title="Targets, and some of the arms that reach them"
    )
    scene.plot_surface(*np.meshgrid([-1, 1], [-1, 1]), np.zeros((2, 2)), color="tan", alpha=0.3)
    scene.scatter(*targets.T, s=1, color="grey", alpha=0.4)
    outermost = (targets @ [[1, 0, -1, 0, 0], [0, 1, 0, -1, 0], [0.3, 0.6, 0.3, 0.6, 1]]).argmax(0)
    for arm in positions(solution.angles[outermost]):
        scene.plot(*np.vstack([np.zeros(3), arm]).T, marker="o", markersize=3, linewidth=2)
    scene.set(
        aspect="equal", xlabel="x (m)", ylabel="y (m)", xticks=[-1, 0, 1], yticks=[-1, 0, 1], zticks=[0, 1]
    )
    curve = figure.add_subplot(1, 2, 2, title="Descent", xlabel="step", ylabel="RMS miss (mm)")
    curve.semilogy(np.multiply(solution.history, 1e3))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--picture", type=Path, default=Path("ur5.png"))
    args = parser.parse_args()
    targets, solutions = reachable_targets(args.targets), {}

    for name, products in {"upsweep": UPSWEEP, "NumPy loop": NUMPY_LOOP}.items():
        print(f"Solving for {len(targets)} targets with {name}")
        solutions[name] = solve(products, targets, args.steps)

    print("\n            median miss   worst miss   lowest joint      time   in products")
    for name, solution in solutions.items():
        joints = positions(solution.angles) * 1e3
        miss = np.linalg.norm(joints[:, -1] - targets * 1e3, axis=1)
        print(
            f"{name:10} {np.median(miss):9.4f} mm {miss.max():9.3f} mm {joints[..., 2].min():11.1f} mm"
            f" {solution.seconds:7.2f} s {solution.seconds_in_products:11.2f} s"
        )
    draw(targets, solutions["upsweep"], args.picture)
    print(f"\nSaved {args.picture}")


if __name__ == "__main__":
    main()
