"""Scans over several processes of `torch.distributed`, and over several of JAX's devices."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import upsweep
import upsweep.torch
from calls import SPLIT_CALLS, each
from cases import cases
from hypothesis import assume, given
from hypothesis import strategies as st
from jax.sharding import AxisType, NamedSharding
from test_jax import assert_trees_close, both_passes
from upsweep._generic.axes import Axes
from upsweep._native import Scan

EVERYWHERE = ["slices_give_the_whole_scan", "the_first_rank_alone_gives_initial", "the_promises_cross_ranks"]
CHECKS = {
    2: [
        "a_pass_is_one_message_of_one_size",
        "half_precision_is_rounded_once",
        "integers_are_exact_or_overflow_everywhere",
        "transforms_cross_ranks",
        "batches_stay_sharded",
        "wrong_calls_say_what_is_wrong",
    ],
    3: ["a_death_surfaces"],
    4: [],
}


@pytest.mark.parametrize("size", CHECKS)
def test_processes_on_loopback(tmp_path, size):
    script, checks = Path(__file__).with_name("ranks.py"), EVERYWHERE + CHECKS[size]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, script, tmp_path / "store", str(rank), str(size), *checks], env=environment
        )
        for rank in range(size)
    ]
    assert [rank.wait(300) for rank in ranks] == [0] * size


def mesh_of(shape, kind=AxisType.Auto):
    return jax.make_mesh(tuple(shape.values()), tuple(shape), (kind,) * len(shape))


def collectives(fn, *arrays):
    text = jax.jit(fn).lower(*arrays).compile().as_text()
    return {
        kind: text.count(f" {kind}(") for kind in ("all-gather", "all-reduce", "reduce-scatter", "all-to-all")
    }


def split_over_time(call, mesh, check_vma=True):
    """With eight steps, of which each device takes its share."""
    arrays = [np.concatenate([x, x[:, 2:3]], 1) if x.shape[1:2] == (7,) else x for x in call.arrays()]
    specs = tuple(jax.P(None, "time") if x.shape[1:2] == (8,) else jax.P() for x in arrays)
    result = jax.P() if call.op in ("chain_matmul", "entropy") else jax.P(None, "time")
    split = call._replace(options=call.options | {"across": "time"})
    mapped = jax.shard_map(
        lambda *x: split(*x), mesh=mesh, in_specs=specs, out_specs=result, check_vma=check_vma
    )
    return mapped, [
        jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=True)
    ]


@each(SPLIT_CALLS)
def test_devices_give_the_whole_scan(call):
    index = SPLIT_CALLS.index(call)
    split, arrays = split_over_time(call, mesh_of({"time": [4, 2][index % 2]}), check_vma=index % 3 != 0)
    assert_trees_close(
        jax.jit(both_passes(split))(*arrays), jax.jit(both_passes(call))(*jax.device_get(arrays))
    )


@each(SPLIT_CALLS[:4:2])
def test_second_derivatives_cross_devices_in_single_precision(call):
    def curvature(fn, *x):
        return jax.jvp(both_passes(fn), x, x)

    with jax.enable_x64(False):
        split, arrays = split_over_time(call, mesh_of({"time": 4}, AxisType.Explicit))
        expected = jax.jit(partial(curvature, call))(*jax.device_get(arrays))
        assert_trees_close(jax.jit(partial(curvature, split))(*arrays), expected, 1e-5)


def test_a_pass_over_devices_is_one_collective():
    split, arrays = split_over_time(SPLIT_CALLS[0], mesh_of({"time": 4}))
    assert [sum(collectives(fn, *arrays).values()) for fn in (split, both_passes(split))] == [1, 2]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    ("fn", "sums"),
    [
        (lambda a, b: upsweep.cumprod(b, 1), 0),
        (lambda a, b: upsweep.linear_scan(a, b, 1, initial=1.0, offsets=[0, 2, 6]), 1),
        (lambda a, b: jax.vmap(partial(upsweep.logcumsumexp, axis=0))(b), 0),
        (lambda a, b: upsweep.scaled_cumprod(b, 1).log(), 0),
        (lambda a, b: upsweep.entropy(b, 1), 0),
    ],
)
def test_batches_stay_sharded(rng, kind, fn, sums):
    mesh, arrays = mesh_of({"rows": 2, "columns": 2}, kind), (rng.random((6, 4)), rng.random((4, 6, 4)))
    specs = jax.P(None, "columns"), jax.P("rows", None, "columns")
    sharded = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=True)]
    y, *gradients = found = jax.jit(both_passes(fn))(*sharded)
    assert_trees_close(found, jax.jit(both_passes(fn))(*arrays))
    assert {x.addressable_shards[0].data.size / x.size for x in (y, gradients[1], fn(*sharded))} == {1 / 4}
    assert sum(collectives(both_passes(fn), *sharded).values()) == sums


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_scan_axis_is_gathered(kind):
    x = jax.device_put(jnp.ones(8), NamedSharding(mesh_of({"time": 4}, kind), jax.P("time")))
    assert upsweep.cumsum(x).tolist() == list(range(1, 9))


def test_time_may_be_split_beside_an_explicitly_sharded_batch(rng):
    mesh, x, spec = (
        mesh_of({"rows": 2, "time": 2}, AxisType.Explicit),
        rng.random((4, 6)),
        jax.P(None, "time"),
    )
    with jax.set_mesh(mesh):
        split = jax.shard_map(
            lambda x: upsweep.linear_scan(x, x, 1, across="time"),
            in_specs=spec,
            out_specs=spec,
            axis_names={"time"},
        )
        found = jax.jit(split)(jax.device_put(x, jax.P("rows", "time")))
    assert_trees_close(found, upsweep.linear_scan(x, x, 1))


@given(
    cases(
        ["cumprod", "cumsum", "linear_scan", "matrix_scan"], ragged=False, dtypes=["float64", "complex128"]
    ),
    st.booleans(),
)
def test_a_summary_is_the_last_state(case, scaled):
    assume(case.steps)
    point = [
        x if x is None else torch.tensor(np.array(x, case.dtype), requires_grad=True)
        for x in (*[*case.inputs, None][:2], case.options.get("initial"))
    ]
    options = {key: value for key, value in case.options.items() if key not in ("initial", "exclusive")}
    scan = Scan.parse(f"name={'scaled_' * (scaled and case.op == 'cumprod')}{case.op}").replace(**options)
    time = Axes(upsweep.torch._xp, scan, [*point, None]).time

    def passes(last):
        y, exponent = upsweep.torch._autograd.forward(scan.replace(last=last), [*point, None])
        y = y if exponent is None else upsweep.ScaledProduct(y, exponent).value
        y = y if last else y.select(time, 0 if scan.reverse else -1)
        return y, *torch.autograd.grad(y, [x for x in point if x is not None], torch.ones_like(y))

    torch.testing.assert_close(passes(True), passes(False), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("gate", "start"), [(2.0**-110, 2.0**120), (2.0**110, 2.0**-120), (2.0**-126, 1), (0, 1)]
)
def test_gates_whose_product_does_not_fit_cross_devices_in_single_precision(gate, start):
    with jax.enable_x64(False):
        gates, scan = (
            jnp.array([gate, gate, 1, 1], "float32"),
            partial(upsweep.linear_scan, b=0.0, initial=start),
        )
        specs = {"in_specs": jax.P("time"), "out_specs": jax.P("time")}
        split = jax.shard_map(lambda a: scan(a, across="time"), mesh=mesh_of({"time": 2}), **specs)
        np.testing.assert_array_equal(jax.jit(split)(gates), scan(gates))
        assert jnp.isfinite(jax.jit(jax.grad(lambda a: split(a)[-1] * 2.0**-100))(gates)).all()
