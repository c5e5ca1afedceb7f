"""Gives a DDP or FSDP2 model the back end's groups, in a program that has native ones."""

import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel

from .._command import Flag, Path, TacosError
from .._rounds import check_same_bits
from .._schedule import Schedules, listed, nearest
from . import _programs
from ._backend import peers_of
from ._chooser import Chooser, mode_of_environment
from ._collectives import check_device
from ._fabric import Fabric, Wanted
from ._group import Group
from ._peers import Peers
from ._report import start_logging


class _Use(NamedTuple):
    """An attribute that holds a group."""

    holder: Any
    attribute: str
    collectives: tuple[str, ...]
    """Those that the caller's schedules must cover."""
    within: dist.ProcessGroup
    """The ranks that a topology may describe, if it does not describe all."""
    device: torch.device

    @property
    def group(self) -> dist.ProcessGroup:
        found: dist.ProcessGroup = getattr(self.holder, self.attribute)
        return found.original if isinstance(found, _Twin) else found


class _Twin(Group):
    """It equals the group that it stands for, so PyTorch finds it in its tables, and DDP lets the model be copied."""

    def __init__(self, original: dist.ProcessGroup, chooser: Chooser) -> None:
        self.original = original
        super().__init__(original.native if isinstance(original, Group) else original, chooser.peers.members, chooser)

    def __eq__(self, other: object) -> bool:
        return self.original is getattr(other, "original", other)

    def __hash__(self) -> int:
        return hash(self.original)


def enable(
    model: torch.nn.Module, schedules: Schedules | Path, group: dist.ProcessGroup | None = None, **flags: Flag
) -> None:
    """Makes a DDP or FSDP2 model communicate by `schedules` where they win. All ranks of the model call it.

    Given a topology, it searches as the back end does, with `flags` as for `tacos.synth`. The groups are found in the
    model; `group`, if given, must be one of them.
    """
    # As in PyTorch, a process outside the group does nothing.
    if dist.get_rank(group) < 0:
        return
    uses = [use for module in model.modules() for use in _uses(module)]
    if not uses:
        raise TacosError("the model has no collectives; wrap it in DistributedDataParallel, or call fully_shard")
    # Each module may have a group of its own for the same ranks, and a single rank sends nothing.
    firsts: dict[tuple[int, ...], _Use] = {}
    for use in uses:
        firsts.setdefault(_ranks(use.group), use)
    needed = {ranks: use for ranks, use in firsts.items() if len(ranks) > 1 and dist.get_backend(use.group) != "fake"}
    failure: Exception | None = None
    if group is not None and _ranks(group) not in firsts:
        failure = TacosError(f"the model has no group of the ranks {list(_ranks(group))}; leave `group` out")

    def prepare(use: _Use) -> tuple[Chooser | None, str]:
        if failure:
            raise failure
        return _chooser(use, peers_of(use.group), schedules, flags)

    choosers = {}
    # In an order in which the news of a failure reaches the whole mesh.
    for ranks, use in needed.items():
        peers = peers_of(use.group)
        names = {name for it in uses if _ranks(it.group) == ranks for name in it.collectives}
        try:
            with peers.worker:
                choosers[ranks] = peers.agree_on(
                    functools.partial(prepare, use._replace(collectives=(*sorted(names),)))
                )
        except Exception as error:  # noqa: BLE001 - the other groups must hear of it
            failure = failure or error
    if failure:
        raise failure
    for use in uses:
        if chooser := choosers.get(_ranks(use.group)):
            twin = _Twin(use.group, chooser)
            setattr(use.holder, use.attribute, twin)
            if isinstance(use.holder, DistributedDataParallel):
                use.holder.reducer._update_process_group(twin)


def _ranks(group: dist.ProcessGroup) -> tuple[int, ...]:
    return tuple(dist.get_process_group_ranks(group))


def _uses(module: torch.nn.Module) -> Iterator[_Use]:
    if isinstance(module, DistributedDataParallel):
        if module._use_python_reducer or not hasattr(module, "reducer"):
            raise TacosError('this DDP model has no buckets; use init_process_group("tacos") instead')
        if module._comm_hooks:
            raise TacosError('a communication hook has a group of its own; use init_process_group("tacos") instead')
        yield _Use(module, "process_group", ("all-reduce",), module.process_group, module._module_parameters[0].device)
    for part in module._get_fsdp_state()._fsdp_param_groups if isinstance(module, FSDPModule) else []:
        mesh = part.mesh_info
        if shards := getattr(mesh, "shard_process_group", None):
            # With `reshard_after_forward=2`, the backward pass gathers among two ranks.
            if part.post_forward_mesh_info and part.post_forward_mesh_info is not mesh:
                yield _Use(part.post_forward_mesh_info, "shard_process_group", ("all-gather",), shards, part.device)
            yield _Use(mesh, "shard_process_group", ("all-gather", "reduce-scatter"), shards, part.device)
            if getattr(mesh, "reduce_scatter_process_group", None):
                yield _Use(mesh, "reduce_scatter_process_group", (), shards, part.device)
        if replicas := getattr(mesh, "replicate_process_group", None):
            yield _Use(mesh, "replicate_process_group", (), shards or replicas, part.device)


def _chooser(use: _Use, peers: Peers, given: Schedules | Path, flags: Mapping[str, Flag]) -> tuple[Chooser | None, str]:
    """Raises now what is wrong with the arguments. The text describes them."""
    start_logging()
    mode, ranks = mode_of_environment(), peers.members.ranks
    check_device(use.device, peers.members)
    if not isinstance(given, str | os.PathLike):
        if flags:
            raise TacosError(f"{', '.join(flags)} would change nothing in a finished schedule; give it to tacos.synth")
        return Chooser(peers, mode, None, listed(given)), f"{mode} schedules {_digests(use, len(ranks), given)}"
    fabric = Fabric.open(given, flags, [range(dist.get_world_size()), _ranks(use.within)])
    # A topology of the ranks that a model is sharded over says nothing of its replicas.
    if not set(ranks) <= set(fabric.npus):
        return None, "no topology"
    if fabric.flags and peers.members.rank == 0:
        # A search in the background could only report a wrong flag.
        for name in use.collectives:
            fabric.schedule(Wanted(use.device.type, name, 4 << 10, None), ranks)
    return Chooser(peers, mode, fabric), f"{mode} topology {fabric.digest}"


def _digests(use: _Use, ranks: int, schedules: Schedules) -> str:
    """Names each schedule that a call could choose, and raises if a collective has none."""
    try:
        for name in use.collectives:
            nearest(schedules, name, ranks, 1)
        fitting = [_programs.ready(it, use.device.type) for it in listed(schedules) if it.ranks == ranks]
        for program, _ in fitting:
            check_same_bits(program.same_bits, "float")
    except TacosError as error:
        raise TacosError(f"the model runs {' and '.join(use.collectives)} on {ranks} ranks: {error}") from None
    return " ".join(digest for _, digest in fitting)
