"""Fits the decays of three filters to a signal that is split over processes.

    torchrun --nproc-per-node 4 examples/long_signal.py [STEPS FOR EACH PROCESS]

Each process holds one stretch of time. The filters run through all of them, and so do their gradients.
"""

import sys

import torch
import upsweep
from torch import Tensor, distributed

DECAYS = torch.tensor([0.5, 0.9, 0.99])


def filtered(decays: Tensor, signal: Tensor) -> Tensor:
    """This process's stretch of `h[i] = decay * h[i-1] + signal[i]`, for each decay."""
    return upsweep.linear_scan(decays[:, None], signal, axis=1, across=distributed.group.WORLD)


def fit(signal: Tensor, target: Tensor) -> Tensor:
    logits = torch.zeros(len(target), requires_grad=True)
    optimizer = torch.optim.Rprop([logits], lr=0.1, step_sizes=(1e-6, 0.5))
    for _ in range(60):
        optimizer.zero_grad()
        (filtered(logits.sigmoid(), signal) - target).square().sum().backward()
        # Every process uses the same decays, so each has found its own part of their gradient.
        distributed.all_reduce(logits.grad)
        optimizer.step()
    return logits.detach().sigmoid()


def main() -> None:
    distributed.init_process_group("gloo")
    torch.manual_seed(distributed.get_rank())
    signal = torch.randn(int(sys.argv[1]) if sys.argv[1:] else 250_000)
    decays = fit(signal, filtered(DECAYS, signal))
    if distributed.get_rank() == 0:
        steps = len(signal) * distributed.get_world_size()
        print(f"Decays from {steps:,} steps:", *(f"{decay:.4f}" for decay in decays))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
