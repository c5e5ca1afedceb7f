"""Runs schedules in JAX, as `ppermute` rounds inside `shard_map`. Only CPU devices have run this.

Rank r of a schedule is position r along the axis. As in `jax.lax`, `x` may be any pytree. Its leaves of one dtype
travel together. Wherever a schedule is asked for, a list will do: the one nearest to their joint size is used.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from .._command import TacosError
from .._schedule import Schedules, choose, listed
from ._tree import AxisName, Op, Tree, on_tree

__all__ = ["all_gather", "all_reduce", "all_to_all", "mesh", "reduce_scatter"]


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


def all_reduce(x: Tree, schedule: Schedules, axis_name: AxisName = "ranks", op: Op = "sum") -> Tree:
    """As `lax.psum`, `pmean`, `pmin` or `pmax`."""
    return on_tree("all-reduce", x, schedule, axis_name, op)


def all_gather(x: Tree, schedule: Schedules, axis_name: AxisName = "ranks") -> Tree:
    """As `lax.all_gather` with `tiled=True`: the blocks are joined along the first axis."""
    return on_tree("all-gather", x, schedule, axis_name)


def reduce_scatter(x: Tree, schedule: Schedules, axis_name: AxisName = "ranks", op: Op = "sum") -> Tree:
    """As `lax.psum_scatter` with `tiled=True`: the first axis is split."""
    return on_tree("reduce-scatter", x, schedule, axis_name, op)


def all_to_all(x: Tree, schedule: Schedules, axis_name: AxisName = "ranks") -> Tree:
    """As `lax.all_to_all` with `tiled=True`, splitting and joining along the first axis."""
    return on_tree("all-to-all", x, schedule, axis_name)
