from dataclasses import dataclass

import hypothesis
import numpy as np
import pytest
import torch
import upsweep

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.register_profile(
    "thorough", hypothesis.settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
hypothesis.settings.load_profile("seeded")


@dataclass(frozen=True)
class Interface:
    """Calls an operation on NumPy arrays through NumPy or PyTorch. Strides are kept where they can be."""

    name: str

    def wrap(self, x):
        if x is None:
            return None
        x = np.asarray(x)
        if self.name == "numpy":
            return x
        shareable = (
            x.flags.writeable and x.flags.aligned and x.dtype.isnative and min(x.strides, default=0) >= 0
        )
        return torch.from_numpy(x if shareable else x.astype(x.dtype.newbyteorder("="), order="C"))

    def forward(self, op, *inputs, initial=None, **options):
        options |= {} if initial is None else {"initial": self.wrap(initial)}
        return np.asarray(getattr(upsweep, op)(*map(self.wrap, inputs), **options))

    def gradients(self, op, grad, *inputs, initial=None, output=None, **options):
        """The gradient of each input, then that of `initial` if there is one."""
        grad, initial, *inputs = map(self.wrap, (grad, initial, *inputs))
        options |= {} if initial is None else {"initial": initial}
        if self.name == "numpy":
            found = getattr(upsweep.backward, op)(grad, *inputs, output=output, **options)
            return list(found) if isinstance(found, tuple) else [found]
        leaves = [leaf.requires_grad_() for leaf in (*inputs, initial) if leaf is not None]
        y = getattr(upsweep, op)(*inputs, **options)
        return [gradient.numpy() for gradient in torch.autograd.grad(y, leaves, grad)]


@pytest.fixture(params=["numpy", "torch"])
def via(request):
    return Interface(request.param)


@pytest.fixture(params=upsweep.simd_levels())
def simd_level(request):
    upsweep.set_simd_level(request.param)
    yield request.param
    upsweep.set_simd_level(upsweep.simd_levels()[0])


@pytest.fixture(autouse=True)
def restore_threads():
    threads = upsweep.get_num_threads()
    yield
    upsweep.set_num_threads(threads)


@pytest.fixture
def rng():
    return np.random.default_rng(2027)
