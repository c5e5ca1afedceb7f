"""Traces rounds as `ppermute` calls."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .._rounds import Rounds
from ._permutes import Table, program

Axes = tuple[str, ...]

_MERGES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "sum": jnp.add,
    "prod": jnp.multiply,
    "min": jnp.minimum,
    "max": jnp.maximum,
}


def execute(rounds: Rounds, inputs: jax.Array, outputs: int, axes: Axes, merge: str = "sum") -> jax.Array:
    """Takes and gives a row for each share. A permute has one shape, so all chunks get the same length."""
    plan, rank, (count, length) = program(rounds), jax.lax.axis_index(axes), inputs.shape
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

    def own(table: Table) -> jax.Array:
        return jnp.asarray(table)[rank]

    state, permute = given[own(first)], _permuter(axes)
    for permutes, updates in plan.rounds:
        arrivals = jnp.concatenate([permute(state[own(it.sent)], it.pairs) for it in permutes])
        for update in updates:
            places, arrived = own(update.places), arrivals[own(update.arrived)]
            if update.merged.any():
                arrived = jnp.where(own(update.merged)[:, None], _MERGES[merge](state[places], arrived), arrived)
            state = state.at[places].set(arrived)
    return state[own(last)].reshape(outputs, pieces * width)[:, :length]


def _permuter(axes: Axes) -> Callable[[jax.Array, list[tuple[int, int]]], jax.Array]:
    """`ppermute` between ranks. Unlike the other collectives, it numbers devices in the mesh's order of the axes."""
    in_mesh = tuple(name for name in jax.sharding.get_abstract_mesh().axis_names if name in axes)
    sizes = [jax.lax.axis_size(name) for name in in_mesh]
    number = np.arange(np.prod(sizes)).reshape(sizes).transpose([in_mesh.index(name) for name in axes]).ravel().tolist()
    return lambda x, pairs: jax.lax.ppermute(x, in_mesh, [(number[a], number[b]) for a, b in pairs])
