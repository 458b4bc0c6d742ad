"""Trains `mambapy`'s Mamba twice: as it is, and with `linear_scan` as its selective scan."""

import time
from collections.abc import Callable
from unittest import mock

import mambapy.mamba
import torch
import upsweep
from torch import Tensor


def selective_scan(gates: Tensor, inputs: Tensor) -> Tensor:
    """What `mambapy.pscan` does to two tensors of shape (batch, time, channels, state)."""
    return upsweep.linear_scan(gates, inputs, axis=1)


def train(scan: Callable[[Tensor, Tensor], Tensor], steps: int = 8, length: int = 512) -> list[float]:
    """The loss at each step of learning to repeat the input one step late."""
    torch.manual_seed(0)
    model = mambapy.mamba.Mamba(mambapy.mamba.MambaConfig(d_model=64, n_layers=2))
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    with mock.patch.object(mambapy.mamba, "pscan", scan):
        for x in torch.randn(steps, 4, length, 64):
            loss = (model(x)[:, 1:] - x[:, :-1]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def main() -> None:
    train(selective_scan, steps=1)
    for name, scan in [("mambapy", mambapy.mamba.pscan), ("upsweep", selective_scan)]:
        start = time.perf_counter()
        losses = train(scan)
        print(f"{name}: loss {losses[0]:.6f} to {losses[-1]:.6f} in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
