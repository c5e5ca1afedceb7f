"""What `init_process_group("tacos")` and `new_group` make."""

import functools
import os
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from .._command import TacosError
from . import _dist
from ._chooser import Chooser, Mode, mode_of_environment
from ._fabric import Fabric
from ._group import Group
from ._peers import Peers
from ._private import Members, members_of, native_group
from ._report import start_logging

# The runtime's limit. A larger group is a native one.
_MOST_RANKS = 4096

_PEERS: weakref.WeakKeyDictionary[dist.ProcessGroup, Peers] = weakref.WeakKeyDictionary()


class BackendGroup(Group):
    """A group that owns its back ends and its peers."""

    fabric: Fabric | None = None
    """As it was known at the start, which is the same on all ranks. The default group's serves the later ones."""

    def shutdown(self) -> None:
        if self.chooser:
            self.chooser.peers.close()
            self.chooser.close()
        self.native.shutdown()

    def abort(self) -> None:
        if self.chooser:
            self.chooser.peers.close(is_orderly=False)
        self.native.abort()


def create(common: _DistributedBackendOptions, nccl_options: Any) -> BackendGroup:
    _dist.extend()
    has_gpus = dist.is_nccl_available() and torch.cuda.is_available()
    backends = {"cpu": "gloo", "cuda": "nccl"} if has_gpus else {"cpu": "gloo"}
    ranks = common.global_ranks_in_group or list(range(common.group_size))
    members = Members(common.group_rank, ranks, common.timeout, backends)
    native = native_group(members, common.store, common.group_id, nccl_options)
    if not 1 < len(ranks) <= _MOST_RANKS:
        _settings(members)
        return BackendGroup(native, members, None)
    peers = Peers(native, members)
    try:
        mode, fabric = peers.agree_on(functools.partial(_settings, members))
        chooser = Chooser(peers, mode, fabric)
        # Now the network is quiet. A job on GPUs may never need a probe.
        if not peers.agree("a new group", has_gpus) and not fabric and mode == "auto":
            chooser.probe()
    except BaseException:
        peers.close(is_orderly=False)
        raise
    group = BackendGroup(native, members, chooser)
    group.fabric = chooser.fabric
    return group


def _settings(members: Members) -> tuple[tuple[Mode, Fabric | None], str]:
    """From the default group if that has any, or else from the environment. The text describes them."""
    start_logging()
    mode, path, world = mode_of_environment(), os.environ.get("TACOS_TOPOLOGY"), dist.group.WORLD
    fabric: Fabric | None
    if isinstance(world, BackendGroup) and world.fabric:
        fabric = world.fabric
    elif path:
        try:
            fabric = Fabric.open(
                os.path.expanduser(path), {}, [range(world.size()), members.ranks] if world else [members.ranks]
            )
        except TacosError as error:
            raise TacosError(f"TACOS_TOPOLOGY: {error}") from None
    else:
        # A probe would not repeat bit for bit.
        fabric = Fabric.switch(members.ranks) if mode == "schedule" else None
    described = f"topology {fabric.digest}" if fabric else "no TACOS_TOPOLOGY"
    return (mode, fabric), f"TACOS_CHOICE={mode} and {described}"


def peers_of(group: dist.ProcessGroup) -> Peers:
    """For any group. The first call on a native one is a collective, and the peers last as long as the group does."""
    if isinstance(group, Group) and group.chooser:
        return group.chooser.peers
    if group not in _PEERS:
        native, members = (group.native, group.members) if isinstance(group, Group) else (group, members_of(group))
        _PEERS[group] = Peers(native, members)
        weakref.finalize(group, _PEERS[group].close).atexit = False
    return _PEERS[group]
