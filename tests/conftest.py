import os
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

import hypothesis
import jax
import numpy as np
import pytest
import torch
import upsweep
import upsweep.jax

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # a GPU is shared with PyTorch
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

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
hypothesis.settings.register_profile("brief", hypothesis.settings.get_profile("seeded"), max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--via",
        choices=["composed", "cuda", "jax", "jax_composed"],
        help="send the tests that take `via` or `device` to a GPU, to JAX, or as to a device without kernels",
    )


def pytest_generate_tests(metafunc):
    chosen, marked = metafunc.config.getoption("via") or "", metafunc.definition.get_closest_marker
    if (chosen != "jax" and marked("cpu")) or ("jax" in chosen and marked("not_jax")):
        chosen = ""
    if "via" in metafunc.fixturenames:
        metafunc.parametrize("via", [chosen] if chosen else ["numpy", "torch"], indirect=True)
    if "simd_level" in metafunc.fixturenames:
        metafunc.parametrize("simd_level", upsweep.simd_levels()[: 1 if chosen else None], indirect=True)
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", [chosen if chosen in ("composed", "cuda") else "cpu"], indirect=True)


@dataclass(frozen=True)
class Interface:
    """Calls an operation on NumPy arrays through NumPy, PyTorch or JAX. Strides are kept if possible."""

    name: str

    def wrap(self, x):
        if x is None:
            return None
        x = np.asarray(x)
        if self.name == "numpy":
            return x
        if "jax" in self.name:
            return jax.numpy.asarray(x.astype(x.dtype.newbyteorder("=")))
        shareable = (
            x.flags.writeable and x.flags.aligned and x.dtype.isnative and min(x.strides, default=0) >= 0
        )
        tensor = torch.from_numpy(x if shareable else x.astype(x.dtype.newbyteorder("="), order="C"))
        if self.name != "cuda":
            return tensor
        return tensor.new_empty(0, device="cuda").set_(
            tensor.untyped_storage().cuda(), 0, x.shape, tensor.stride()
        )

    def unwrap(self, x):
        if isinstance(x, tuple):
            return type(x)(*map(self.unwrap, x))
        return x.cpu().numpy() if isinstance(x, torch.Tensor) else np.asarray(x)

    def forward(self, op, *inputs, initial=None, **options):
        options |= {} if initial is None else {"initial": self.wrap(initial)}
        return self.unwrap(getattr(upsweep, op)(*map(self.wrap, inputs), **options))

    def gradients(self, op, grad, *inputs, initial=None, output=None, **options):
        """The gradient of each input, then that of `initial` if there is one."""
        grad, initial, *inputs = map(self.wrap, (grad, initial, *inputs))
        options |= {} if initial is None else {"initial": initial}
        if self.name == "numpy":
            found = getattr(upsweep.backward, op)(grad, *inputs, output=output, **options)
            return list(found) if isinstance(found, tuple) else [found]
        if "jax" in self.name:

            def scan(inputs, initial):
                y = getattr(upsweep, op)(
                    *inputs, **options | ({} if initial is None else {"initial": initial})
                )
                return y.mantissa if isinstance(y, tuple) else y

            y, pull_back = jax.vjp(scan, inputs, initial)
            return [np.conj(g) for g in jax.tree.leaves(pull_back(grad.conj().astype(y.dtype)))]
        leaves = [leaf.requires_grad_() for leaf in (*inputs, initial) if leaf is not None]
        y = getattr(upsweep, op)(*inputs, **options)
        y = y.mantissa if isinstance(y, tuple) else y
        return [self.unwrap(gradient) for gradient in torch.autograd.grad(y, leaves, grad)]


@contextmanager
def routed(name):
    """While a `composed` way is chosen, arrays on the CPU pass for those of another device."""
    if name == "jax_composed":
        run = upsweep.jax._kernels.run
        jax.clear_caches()
        with mock.patch.object(upsweep.jax._kernels, "run", lambda _, *rest: run(None, *rest)):
            yield
        jax.clear_caches()
    else:
        with (
            mock.patch.object(torch.Tensor, "is_cpu", property(lambda _: False))
            if name == "composed"
            else nullcontext()
        ):
            yield


@pytest.fixture
def via(request):
    with routed(request.param):
        yield Interface(request.param)


@pytest.fixture
def device(request):
    with routed(request.param):
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def simd_level(request):
    upsweep.set_simd_level(request.param)
    return request.param


@pytest.fixture(autouse=True)
def restore_settings():
    threads = upsweep.get_num_threads()
    yield
    upsweep.set_num_threads(threads)
    upsweep.set_cuda_kernels(True)
    upsweep.set_simd_level(upsweep.simd_levels()[0])


@pytest.fixture
def rng():
    return np.random.default_rng(2027)
