"""Runs schedules in JAX, as `ppermute` rounds inside `shard_map`. Only CPU devices have run this.

Rank r of a schedule is position r along the axis. Wherever a schedule is asked for, a list will do: the one for that
collective with the nearest size is used. As in `jax.lax`, `x` may be a tree of arrays.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from .._command import TacosError
from .._schedule import Schedules, choose, listed
from ._execute import Axes, execute
from ._primitive import reduce_everywhere

__all__ = ["all_gather", "all_reduce", "all_to_all", "mesh", "reduce_scatter"]

AxisName = str | tuple[str, ...]
Op = Literal["sum", "mean", "prod", "min", "max"]
Tree = TypeVar("Tree")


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

    def one(x: jax.Array, axes: Axes, ranks: int) -> jax.Array:
        if x.dtype == bool and op in ("sum", "mean"):
            x = x.astype(jnp.int32)
        rounds, merge = choose(schedule, "all-reduce", ranks, x.nbytes), _merge_of(op, x)
        if jnp.issubdtype(x.dtype, jnp.inexact) and merge in ("sum", "prod"):
            rounds.check_same_bits(x.dtype)
        total = reduce_everywhere(x, rounds, axes, merge)
        return total / ranks if op == "mean" else total

    return _each(one, x, axis_name)


def all_gather(x: Tree, schedule: Schedules, axis_name: AxisName = "ranks") -> Tree:
    """As `lax.all_gather` with `tiled=True`: the blocks are joined along the first axis."""

    def one(x: jax.Array, axes: Axes, ranks: int) -> jax.Array:
        rounds, x = choose(schedule, "all-gather", ranks, x.nbytes * ranks), jnp.atleast_1d(x)
        return execute(rounds, x.reshape(1, x.size), ranks, axes).reshape(ranks * len(x), *x.shape[1:])

    return _each(one, x, axis_name)


def reduce_scatter(x: Tree, schedule: Schedules, axis_name: AxisName = "ranks", op: Op = "sum") -> Tree:
    """As `lax.psum_scatter` with `tiled=True`: the first axis is split."""

    def one(x: jax.Array, axes: Axes, ranks: int) -> jax.Array:
        rounds = choose(schedule, "reduce-scatter", ranks, x.nbytes)
        total = execute(rounds, _split(x, ranks), 1, axes, _merge_of(op, x)).reshape(len(x) // ranks, *x.shape[1:])
        return total / ranks if op == "mean" else total

    return _each(one, x, axis_name)


def all_to_all(x: Tree, schedule: Schedules, axis_name: AxisName = "ranks") -> Tree:
    """As `lax.all_to_all` with `tiled=True`, splitting and joining along the first axis."""

    def one(x: jax.Array, axes: Axes, ranks: int) -> jax.Array:
        rounds = choose(schedule, "all-to-all", ranks, x.nbytes)
        shares, rank = _split(x, ranks), jax.lax.axis_index(axes)
        return execute(rounds, shares, ranks, axes).at[rank].set(shares[rank]).reshape(x.shape)

    return _each(one, x, axis_name)


def _each(one: Callable[[jax.Array, Axes, int], jax.Array], tree: Tree, axis_name: AxisName) -> Tree:
    """Calls `one` on each array, typed as varying along the axes, with those axes and their number of devices."""
    axes = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    if not axes or not set(axes) <= set(jax.sharding.get_abstract_mesh().manual_axes):
        raise TacosError(f"{axis_name!r} is no axis of devices here; call this inside a jax.shard_map over that axis")

    def varying(x: jax.Array) -> jax.Array:
        for axis in axes:
            x = x if axis in jax.typeof(x).mat.varying else jax.lax.pcast(x, axis, to="varying")
        return x

    results: Tree = jax.tree.map(lambda x: one(varying(jnp.asarray(x)), axes, jax.lax.axis_size(axes)), tree)
    return results


def _merge_of(op: Op, x: jax.Array) -> str:
    if op not in get_args(Op):
        raise TacosError(f"{op!r} is no reduction; use one of {', '.join(get_args(Op))}")
    merge = "sum" if op == "mean" else op
    if merge == "sum" and x.dtype == bool:
        raise TacosError("booleans cannot be summed and scattered; convert them to integers")
    if merge != "sum" and jnp.iscomplexobj(x):
        raise TacosError(f"{op} cannot reduce {x.dtype}; use sum or mean")
    return merge


def _split(x: jax.Array, ranks: int) -> jax.Array:
    if x.ndim == 0 or len(x) % ranks:
        raise TacosError(f"the first axis of shape {x.shape} does not divide among {ranks} ranks; pad it")
    return x.reshape(ranks, x.size // ranks)
