"""The collectives that a model runs on each of its groups, and their schedules from a topology."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch.distributed as dist

from .._command import Flag, Path, TacosError
from .._schedule import Schedule, synth
from ._private import backends

Ranks = tuple[int, ...]
"""Ranks of the default group."""

# From a layer's bias to a large bucket.
_SIZES = ("64KiB", "2MiB", "32MiB")
# The default is that of a kernel launch, but on gloo the Python loop waits for each round.
_GLOO_ROUND_COST = "1ms"
# The flags of `synth` that would not suit a broadcast.
_SEARCH_FLAGS = ("for_", "round_cost", "algorithm", "engine", "chunks", "max_time", "min_efficiency", "output")


class Need(NamedTuple):
    group: dist.ProcessGroup
    collectives: tuple[str, ...]
    within: Ranks
    """The ranks that a topology may describe, if it does not describe all."""


def ranks_of(group: dist.ProcessGroup) -> Ranks:
    return tuple(dist.get_process_group_ranks(group))


def synthesize(topology: Path, needs: Sequence[Need], flags: Mapping[str, Flag]) -> dict[Ranks, list[Schedule]]:
    npus, made = _npus(topology, flags), dict[Ranks, list[Schedule]]()
    for need in needs:
        world, ranks = range(dist.get_world_size()), ranks_of(need.group)
        described = world if len(world) == len(npus) else need.within
        if len(described) != len(npus):
            counts = " or ".join(map(str, sorted({len(world), len(described)})))
            raise TacosError(f"{topology} has {len(npus)} ranks, but there are {counts}; choose NPUs with ranks=")
        own = [npus[described.index(rank)] for rank in ranks]
        search: dict[str, Any] = {"for_": "torch", **flags, **({} if own == npus else {"ranks": own})}
        if set(backends(need.group).values()) == {"gloo"}:
            search.setdefault("round_cost", _GLOO_ROUND_COST)
        every = made.setdefault(ranks, [])
        missing = [name for name in need.collectives if all(it.collective != name for it in every)]
        every += [synth(topology, name, size=size, **search) for name in missing for size in _SIZES]
    return made


def _npus(topology: Path, flags: Mapping[str, Flag]) -> list[int]:
    """Those that take part under `flags`, in rank order. The least of schedules tells them as `synth` reads them."""
    fabric: dict[str, Any] = {name: value for name, value in flags.items() if name not in _SEARCH_FLAGS}
    fabric.update(size=8, effort="quick")
    file = json.loads(synth(topology, "broadcast", **fabric)._contents())
    failed = file["topology"].get("failed_npus", [])
    healthy = [npu for npu in range(file["topology"]["npus"]) if npu not in failed]
    return list(file["collective"].get("groups", [healthy])[0])
