import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import tacos
import tacos.jax
from tacos._rounds import Message
from tacos.jax._permutes import _colour

PAIRS = {
    "all-reduce": (tacos.jax.all_reduce, lambda x: lax.psum(x, "ranks")),
    "all-gather": (tacos.jax.all_gather, lambda x: lax.all_gather(x, "ranks", tiled=True)),
    "reduce-scatter": (tacos.jax.reduce_scatter, lambda x: lax.psum_scatter(x, "ranks", tiled=True)),
    "all-to-all": (tacos.jax.all_to_all, lambda x: lax.all_to_all(x, "ranks", 0, 0, tiled=True)),
}


def on_devices(schedule, function, dtype=jnp.float32):
    ranks = schedule.ranks
    data = jnp.asarray(np.random.default_rng(0).integers(-8, 8, (ranks * ranks, 7)), dtype)
    mesh = tacos.jax.mesh(schedule, devices=jax.devices()[:ranks])
    return np.asarray(jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("ranks"), out_specs=P("ranks")))(data))


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize(
    "topology, flags",
    [
        ("ring-8", {"size": "1KiB"}),
        ("dgx1", {"size": "8MiB", "fail_link": "0-1", "for_": "jax", "chunks": 2}),
        ("torus-4x4x4", {"size": "96MiB", "fail_link": "0-1", "chunks": 1, "round_cost": "1ms", "for_": "jax"}),
    ],
)
def test_collectives_equal_the_native_ones(topology, flags, kind):
    schedule = tacos.synth(topology, kind, effort="quick", **flags)
    ours, native = PAIRS[kind]
    assert np.array_equal(on_devices(schedule, lambda x: ours(x, schedule)), on_devices(schedule, native))


def test_a_placed_schedule_reduces_by_each_operator():
    schedule = tacos.place(topology="2x4", version="v6e", collective="all-reduce", size="1KiB", schedule=True).schedule
    for op, native, dtype in [("mean", lax.pmean, jnp.bfloat16), ("max", lax.pmax, jnp.int32)]:
        found = on_devices(schedule, lambda x, op=op: tacos.jax.all_reduce(x, schedule, op=op), dtype)
        assert np.array_equal(found, on_devices(schedule, lambda x, native=native: native(x, "ranks"), dtype))


def test_bad_input_raises_while_tracing():
    schedule, small = tacos.synth("ring-8", "reduce-scatter"), tacos.synth("ring-8", "all-reduce", ranks="0-3")
    for match, function in [
        ("not all-gather", lambda x: tacos.jax.all_gather(x, schedule)),
        ("for 4 ranks, but there are 8", lambda x: tacos.jax.all_reduce(x, small)),
        ("does not divide", lambda x: tacos.jax.reduce_scatter(x[1:], schedule)),
        ("booleans", lambda x: tacos.jax.reduce_scatter(x > 0, schedule)),
        ("max cannot reduce complex64", lambda x: tacos.jax.reduce_scatter(x * 1j, schedule, op="max")),
        ("no reduction", lambda x: tacos.jax.reduce_scatter(x, schedule, op="avg")),
        ("no axis of devices", jax.vmap(lambda x: tacos.jax.reduce_scatter(x, schedule, "rows"), axis_name="rows")),
    ]:
        with pytest.raises(tacos.TacosError, match=match):
            on_devices(schedule, function)
    with pytest.raises(tacos.TacosError, match="there are 64"):
        tacos.jax.mesh(schedule)


def test_a_round_takes_as_many_permutes_as_its_busiest_device_has_messages():
    pairs = [(a, b) for a in range(7) for b in range(7) if a != b]
    for seed in range(200):
        chosen = random.Random(seed).sample(pairs, 1 + seed % len(pairs))
        permutes = _colour([Message(a, b, (0,), 0) for a, b in chosen])
        assert sorted((it.sender, it.receiver) for permute in permutes for it in permute) == sorted(chosen)
        assert all(len({it.sender for it in p}) == len({it.receiver for it in p}) == len(p) for p in permutes)
        assert len(permutes) == max(side.count(device) for side in zip(*chosen) for device in side)
