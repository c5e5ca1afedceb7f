"""Schedules in place of the collectives of DDP and FSDP2."""

import os
from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel

from .._command import Flag, Path, TacosError
from .._schedule import Schedule, Schedules, choose, listed
from . import _ddp, _fsdp
from ._agreement import agree
from ._collectives import Group
from ._needs import Need, Ranks, ranks_of, synthesize

_ByGroup = Mapping[Ranks, Sequence[Schedule]]


def enable(model: torch.nn.Module, schedules: Schedules | Path, group: Group = None, **flags: Flag) -> None:
    """Makes a DDP or FSDP2 model communicate by `schedules`. All ranks of the model call it.

    Given a topology, it synthesizes schedules of three sizes for each of the model's groups, with `flags` as for
    `tacos.synth`. The groups are found in the model; `group`, if given, must be one of them.
    """
    # As in PyTorch, a process outside the group does nothing.
    if dist.get_rank(group) < 0:
        return
    replicated = [module for module in model.modules() if isinstance(module, DistributedDataParallel)]
    sharded = [module for module in model.modules() if isinstance(module, FSDPModule)]
    found = [Need(it.process_group, ("all-reduce",), ranks_of(it.process_group)) for it in replicated]
    found += [need for module in sharded for need in _fsdp.needs(module)]
    if not any(need.collectives for need in found):
        raise TacosError("the model has no collectives; wrap it in DistributedDataParallel, or call fully_shard")
    # Each module may have a group of its own for the same ranks, and a single rank sends nothing.
    needs = list({(ranks_of(it.group), it.collectives): it for it in found if it.group.size() > 1}.values())
    replicated = [module for module in replicated if module.process_group.size() > 1]

    def prepare() -> tuple[_ByGroup, list[str]]:
        if group is not None and all(ranks_of(group) != ranks_of(need.group) for need in found):
            raise TacosError(f"the model has no group of the ranks {list(ranks_of(group))}; leave `group` out")
        by_group = _schedules(schedules, [need for need in needs if need.collectives], flags)
        texts = [_describe(need, by_group.get(ranks_of(need.group), [])) for need in needs]
        for ddp in replicated:
            _ddp.check(ddp, by_group[ranks_of(ddp.process_group)])
        for fsdp in sharded:
            _fsdp.check(fsdp)
        return by_group, texts

    by_group = agree(prepare, [need.group for need in needs])
    for ddp in replicated:
        _ddp.attach(ddp, by_group[ranks_of(ddp.process_group)])
    for fsdp in sharded:
        _fsdp.attach(fsdp, by_group)


def _schedules(given: Schedules | Path, needs: Sequence[Need], flags: Mapping[str, Flag]) -> _ByGroup:
    if isinstance(given, str | os.PathLike):
        return synthesize(given, needs, flags)
    if flags:
        raise TacosError(f"{', '.join(flags)} would change nothing in a finished schedule; give it to tacos.synth")
    return {ranks_of(need.group): listed(given) for need in needs}


def _describe(need: Need, schedules: Sequence[Schedule]) -> str:
    """Names each schedule that a call could choose, and raises if there is none."""
    ranks = need.group.size()
    try:
        used = [choose(schedules, name, ranks, it.size_bytes).digest for name in need.collectives for it in schedules]
    except TacosError as error:
        raise TacosError(f"the model runs {' and '.join(need.collectives)} on {ranks} ranks: {error}") from None
    return f"schedules {' '.join(dict.fromkeys(used))}"
