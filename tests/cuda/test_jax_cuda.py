"""JAX on an NVIDIA GPU, by our handler and by its own operations. `make test-cuda` runs it."""

import jax
import pytest
import upsweep
from calls import CALLS, each
from test_jax import assert_trees_close, both_passes


@pytest.fixture(params=[False, True])
def kernels(request):
    upsweep.set_cuda_kernels(request.param)
    jax.clear_caches()


def on(platform, fn, arrays):
    return jax.jit(both_passes(fn))(*jax.device_put(arrays, jax.devices(platform)[0]))


@each(CALLS)
def test_results_match_the_cpu(kernels, call):
    assert_trees_close(on("cuda", call, call.arrays()), on("cpu", call, call.arrays()))


def test_a_long_lane_takes_workspace_from_xla(kernels, rng):
    arrays = [rng.uniform(0.9, 1, 1_000_003), rng.random(1_000_003)]
    assert_trees_close(on("cuda", upsweep.linear_scan, arrays), on("cpu", upsweep.linear_scan, arrays))
