"""Times one rank's work in a scan over many, counts its message, and prints what a model makes of the two.

No network is used: the other ranks' messages are copies of this one's.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import upsweep.torch
from cases import Case
from timing import best_of_three
from torch import Tensor
from upsweep._generic.across import scan_across
from upsweep._native import Scan

RANKS = 256
# The model's network: seconds for each round of a collective, and bytes a second.
LATENCY, BANDWIDTH = 20e-6, 10e9

CASES = [
    Case("linear_scan", (4, 8192, 256), 1),
    Case("cumprod", (64, 65_536), 1),
    Case("cumsum", (64, 65_536), 1),
    Case("cummatmul", (8, 16_384, 4, 4), 1),
    Case("matrix_scan", (4, 4096, 16, 16), 1),
]


@dataclass
class Copies:
    size: int
    rank: int
    message_bytes: int = 0

    def gather(self, message: Tensor, is_final: bool) -> Tensor:
        self.message_bytes = message.nbytes
        return message.repeat(self.size, 1)


def measure(case: Case) -> tuple[float, float, int]:
    """The seconds of both passes over a slice, alone and as one of many, and the bytes of its message."""
    leaves = [torch.from_numpy(x).requires_grad_() for x in case.inputs(np.random.default_rng(0))]
    scan, group = Scan.parse(f"name={case.op} axis={case.axis}"), Copies(RANKS, 1)
    run, point = upsweep.torch._autograd.forward, (*leaves, None, None, None)[:4]
    grad = torch.ones_like(run(scan, point)[0])
    alone, local = best_of_three(
        [
            lambda: torch.autograd.grad(run(scan, point)[0], leaves, grad),
            lambda: torch.autograd.grad(
                scan_across(upsweep.torch._xp, run, group, scan, point), leaves, grad
            ),
        ]
    )
    return alone, local, group.message_bytes


def main() -> None:
    print(f"| slice | alone, ms | one of {RANKS}, ms | message, KiB | exchange, ms | speed-up |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in CASES:
        alone, local, size = measure(case)
        exchange = 2 * (LATENCY * math.log2(RANKS) + RANKS * size / BANDWIDTH)
        figures = f"{alone * 1e3:.3g} | {local * 1e3:.3g} | {size / 1024:.3g} | {exchange * 1e3:.2g}"
        print(f"| {case} | {figures} | {RANKS * alone / (local + exchange):.0f}× |")


if __name__ == "__main__":
    main()
