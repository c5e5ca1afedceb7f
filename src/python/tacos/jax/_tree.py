"""A collective on a pytree: each leaf is checked, and those of one dtype travel together."""

from collections import defaultdict
from typing import Any, Literal, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np

from .._command import TacosError
from .._rounds import check_same_bits
from .._schedule import Schedules, choose
from ._execute import Axes
from ._primitive import Run

AxisName = str | tuple[str, ...]
Op = Literal["sum", "mean", "prod", "min", "max"]
Tree = TypeVar("Tree")

_REDUCTIONS = ("all-reduce", "reduce-scatter")


def on_tree(collective: str, tree: Tree, schedule: Schedules, axis_name: AxisName, op: Op = "sum") -> Tree:
    axes = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    if not axes or not set(axes) <= set(jax.sharding.get_abstract_mesh().manual_axes):
        raise TacosError(f"{axis_name!r} is no axis of devices here; call this inside a jax.shard_map over that axis")
    if op not in get_args(Op):
        raise TacosError(f"{op!r} is no reduction; use one of {', '.join(get_args(Op))}")
    ranks, merge = jax.lax.axis_size(axes), "sum" if op == "mean" else op
    # A wrong schedule is an error even if nothing has to travel.
    choose(schedule, collective, ranks, 0)
    leaves, structure = jax.tree.flatten_with_path(tree)
    results: list[Any] = [None] * len(leaves)
    by_dtype = defaultdict[np.dtype[Any], dict[int, jax.Array]](dict)
    for index, (path, leaf) in enumerate(leaves):
        x = _checked(leaf, f"x{jax.tree_util.keystr(path)}", collective, merge, ranks)
        if (collective, merge) == ("all-reduce", "sum") and not isinstance(leaf, jax.core.Tracer):
            # As with `psum`, a constant stays one, and can give a shape.
            count = ranks if type(leaf) in (int, float, complex) else np.array(ranks).astype(x.dtype)
            results[index] = (x if jnp.result_type(leaf) == bool else leaf) * count
        else:
            by_dtype[x.dtype][index] = _varying(x, axes)
    for dtype, arrays in by_dtype.items():
        size = sum(x.nbytes for x in arrays.values()) * (ranks if collective == "all-gather" else 1)
        rounds = choose(schedule, collective, ranks, size)
        if collective == "all-reduce" and jnp.issubdtype(dtype, jnp.inexact) and merge in ("sum", "prod"):
            check_same_bits(rounds.same_bits, dtype)
        for index, result in zip(arrays, Run(collective, rounds, axes, merge)(list(arrays.values()))):
            leaf = leaves[index][1]
            results[index] = jax.random.wrap_key_data(result, dtype=leaf.dtype) if _is_key(leaf) else result
    whole: Tree = jax.tree.unflatten(structure, [it / ranks for it in results] if op == "mean" else results)
    return whole


def _checked(leaf: Any, name: str, collective: str, merge: str, ranks: int) -> jax.Array:
    """The leaf as the array that travels."""
    if _is_key(leaf) and collective in _REDUCTIONS:
        raise TacosError(f"{name} holds random keys, which cannot be reduced; leave it out of the tree")
    x = leaf if _is_key(leaf) else _array(leaf, name)
    if merge != "sum" and jnp.iscomplexobj(x):
        raise TacosError(f"{merge} cannot reduce {x.dtype}, the dtype of {name}; use sum or mean")
    if collective in ("reduce-scatter", "all-to-all") and (x.ndim == 0 or len(x) % ranks):
        raise TacosError(f"the first axis of {name}, of shape {x.shape}, does not divide among {ranks} ranks; pad it")
    if collective in _REDUCTIONS and merge == "sum" and x.dtype == bool:
        if collective == "reduce-scatter":
            raise TacosError(f"{name} holds booleans, which cannot be summed and scattered; convert them to integers")
        x = x.astype(jnp.int32)
    if collective == "all-gather" and x.ndim == 0:
        x = x[None]
    return jax.random.key_data(x) if _is_key(x) else x


def _array(leaf: Any, name: str) -> jax.Array:
    try:
        jax.typeof(leaf)
        x = jnp.asarray(leaf)
    except (TypeError, ValueError, OverflowError) as error:
        raise TacosError(f"{name} is {leaf!r:.40}, which no JAX array can hold; leave it out of the tree") from error
    if x.dtype == jax.dtypes.float0:
        raise TacosError(f"{name} is the gradient of an integer, which has no value; leave it out of the tree")
    return x


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _varying(x: jax.Array, axes: Axes) -> jax.Array:
    for axis in axes:
        x = x if axis in jax.typeof(x).mat.varying else jax.lax.pcast(x, axis, to="varying")
    return x
