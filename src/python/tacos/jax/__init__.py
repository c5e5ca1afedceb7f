"""Runs schedules in JAX, as `ppermute` rounds inside `shard_map`. Only CPU devices have run this.

Rank r of a schedule is position r along the axis. Wherever a schedule is asked for, a list will do: the one for that
collective with the nearest size is used.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from .._command import TacosError
from .._rounds import Rounds
from .._schedule import Schedules, choose, listed
from ._permutes import program

__all__ = ["all_gather", "all_reduce", "all_to_all", "mesh", "reduce_scatter"]

AxisName = str | tuple[str, ...]
Op = Literal["sum", "mean", "prod", "min", "max"]

_MERGES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "sum": jnp.add,
    "mean": jnp.add,
    "prod": jnp.multiply,
    "min": jnp.minimum,
    "max": jnp.maximum,
}


def mesh(schedule: Schedules, axis_name: str = "ranks", devices: Sequence[Any] | None = None) -> jax.sharding.Mesh:
    """A mesh of one axis in the schedule's order of ranks: TPU chips by slice and coordinates, x fastest.

    With several processes, all call it, and it raises on all unless they hold the same schedules.
    """
    devices = jax.devices() if devices is None else devices
    digests, failure = "", None
    try:
        digests = "".join(choose(it, it.collective, len(devices), 0).digest for it in listed(schedule))
    except TacosError as error:
        failure = error
    own = np.int32(int(digests or "0", 16) % (2**31 - 1))
    differ = jax.process_count() > 1 and (multihost_utils.process_allgather(own) != own).any()
    if failure or differ:
        raise failure or TacosError("the processes hold different schedules; give all the same")
    ordered = sorted(devices, key=lambda it: (getattr(it, "slice_index", 0), getattr(it, "coords", [])[::-1]))
    return jax.sharding.Mesh(np.array(ordered), (axis_name,))


def all_reduce(x: jax.Array, schedule: Schedules, axis_name: AxisName = "ranks", op: Op = "sum") -> jax.Array:
    """As `lax.psum`, `pmean`, `pmin` or `pmax`."""
    rounds = choose(schedule, "all-reduce", jax.lax.axis_size(axis_name), x.nbytes)
    return _run(rounds, x.reshape(1, x.size), 1, axis_name, op).reshape(x.shape)


def all_gather(x: jax.Array, schedule: Schedules, axis_name: AxisName = "ranks") -> jax.Array:
    """As `lax.all_gather` with `tiled=True`: the blocks are joined along the first axis."""
    ranks, x = jax.lax.axis_size(axis_name), jnp.atleast_1d(x)
    rounds = choose(schedule, "all-gather", ranks, x.nbytes * ranks)
    return _run(rounds, x.reshape(1, x.size), ranks, axis_name).reshape(ranks * len(x), *x.shape[1:])


def reduce_scatter(x: jax.Array, schedule: Schedules, axis_name: AxisName = "ranks", op: Op = "sum") -> jax.Array:
    """As `lax.psum_scatter` with `tiled=True`: the first axis is split."""
    rounds = choose(schedule, "reduce-scatter", jax.lax.axis_size(axis_name), x.nbytes)
    return _run(rounds, _split(x, rounds.ranks), 1, axis_name, op).reshape(len(x) // rounds.ranks, *x.shape[1:])


def all_to_all(x: jax.Array, schedule: Schedules, axis_name: AxisName = "ranks") -> jax.Array:
    """As `lax.all_to_all` with `tiled=True`, splitting and joining along the first axis."""
    rounds = choose(schedule, "all-to-all", jax.lax.axis_size(axis_name), x.nbytes)
    shares, rank = _split(x, rounds.ranks), jax.lax.axis_index(axis_name)
    return _run(rounds, shares, rounds.ranks, axis_name).at[rank].set(shares[rank]).reshape(x.shape)


def _split(x: jax.Array, ranks: int) -> jax.Array:
    if x.ndim == 0 or len(x) % ranks:
        raise TacosError(f"the first axis of shape {x.shape} does not divide among {ranks} ranks; pad it")
    return x.reshape(ranks, x.size // ranks)


def _run(rounds: Rounds, inputs: jax.Array, outputs: int, axis_name: AxisName, op: str = "sum") -> jax.Array:
    """Takes and gives a row for each share. A permute has one shape, so all chunks get the same length."""
    if op not in _MERGES:
        raise TacosError(f"{op!r} is no reduction; use one of {', '.join(_MERGES)}")
    plan, rank, (count, length) = program(rounds), jax.lax.axis_index(axis_name), inputs.shape
    pieces = min(map(len, rounds.shares.values()), default=1)
    width = -(-length // pieces)
    given = jnp.pad(inputs, ((0, 0), (0, pieces * width - length))).reshape(count * pieces, width)
    first = np.zeros((rounds.ranks, 1 + max(map(len, plan.rows))), np.int32)
    last = np.zeros((rounds.ranks, outputs * pieces), np.int32)
    for device, rows in enumerate(plan.rows):
        for share, chunks in rounds.shares.items():
            for index, chunk in enumerate(chunks[:pieces]):
                if share.starts_at(device):
                    first[device, rows[chunk]] = (share.destination or 0) * pieces + index
                if share.ends_at(device):
                    last[device, (share.source or 0) * pieces + index] = rows[chunk]

    def own(table: np.ndarray) -> jax.Array:
        return jnp.asarray(table)[rank]

    state = given[own(first)]
    for permutes in plan.rounds:
        arrivals = [jax.lax.ppermute(state[own(it.sent)], axis_name, it.pairs) for it in permutes]
        for permute, arrived in zip(permutes, arrivals):
            places = own(permute.received)
            if permute.merged.any():
                arrived = jnp.where(own(permute.merged)[:, None], _MERGES[op](state[places], arrived), arrived)
            state = state.at[places].set(arrived)
    result = state[own(last)].reshape(outputs, pieces * width)[:, :length]
    return result / rounds.ranks if op == "mean" else result
