"""Designs a thin-film mirror for a band of wavelengths, by gradient descent through complex `chain_matmul`.

Each layer has a 2×2 characteristic matrix at each wavelength, and their product gives the reflectance.
Light comes straight in from air. Lengths are in nanometres.
"""

import torch
import upsweep
from torch import Tensor

# Titania and silica in turn, on glass.
INDICES = torch.tensor([2.35, 1.46] * 12 + [2.35], dtype=torch.float64)
GLASS = 1.52
BAND = torch.linspace(450, 700, 126, dtype=torch.float64)

# The textbook stack, whose band is too narrow.
QUARTER_WAVES = 550 / (4 * INDICES)


def reflectance(thicknesses: Tensor) -> Tensor:
    phase = 2 * torch.pi * INDICES * thicknesses / BAND[:, None]
    cos, sin = phase.cos(), 1j * phase.sin()
    layers = torch.stack([cos, sin / INDICES, sin * INDICES, cos], -1).unflatten(-1, (2, 2))
    # The fields are carried from the glass to the surface.
    electric, magnetic = upsweep.chain_matmul(layers, side="left", reverse=True, initial=[[1], [GLASS]])[
        ..., 0
    ].T
    return ((electric - magnetic) / (electric + magnetic)).abs() ** 2


def design(steps: int = 400) -> Tensor:
    """It starts from layers that thicken with depth, and lifts the worst wavelengths most."""
    logs = (QUARTER_WAVES * torch.linspace(0.85, 1.2, len(INDICES))).log().requires_grad_()
    optimizer = torch.optim.Adam([logs], lr=0.005)
    for _ in range(steps):
        optimizer.zero_grad()
        (1 - reflectance(logs.exp())).norm(8).log().backward()
        optimizer.step()
    return logs.detach().exp()


def main() -> None:
    thicknesses = design()
    for name, stack in [("quarter waves", QUARTER_WAVES), ("our design", thicknesses)]:
        print(f"{name}: at least {reflectance(stack).min():.1%} from {BAND[0]:.0f} to {BAND[-1]:.0f} nm")
    print("thicknesses:", *(f"{thickness:.0f}" for thickness in thicknesses))


if __name__ == "__main__":
    main()
