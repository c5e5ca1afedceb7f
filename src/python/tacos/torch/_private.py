"""Groups of the native back ends, and private copies of groups, which no message of the program's own can reach.

`dist.new_group` would not do for a copy. It needs the ranks outside the group, or else names the group by how many the
process has. That differs between ranks, and one more group would make the program's own later groups miss each other.
"""

import secrets
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, _DistributedBackendOptions
from torch.distributed import distributed_c10d as c10d

from .._command import TacosError


class Members(NamedTuple):
    """What a group is made of."""

    rank: int
    ranks: Sequence[int]
    """As the default group numbers them."""
    timeout: timedelta
    backends: Mapping[str, str]
    """The name of the native back end for each type of device."""


def native_group(members: Members, store: Store, name: str, nccl_options: Any = None) -> dist.ProcessGroup:
    group, made = dist.ProcessGroup(store, members.rank, len(members.ranks)), {}
    for device, backend in members.backends.items():
        if backend not in made:
            made[backend] = _backend(backend, PrefixStore(backend, store), members, name, nccl_options)
        register(group, device, backend, made[backend])
    group._set_group_name(c10d.GroupName(name))
    return group


def register(group: dist.ProcessGroup, device: str, name: str, backend: Any) -> None:
    kind = dist.Backend.backend_type_map.get(name, dist.ProcessGroup.BackendType.CUSTOM)
    group._register_backend(torch.device(device), kind, backend)
    group._set_default_backend(kind)


def private(group: dist.ProcessGroup, members: Members) -> dist.ProcessGroup:
    """A collective of `group`, which must be a native one."""
    # A store may outlive its groups, and then still holds the addresses of an earlier copy.
    device = "cpu" if "cpu" in members.backends else next(iter(members.backends))
    token = torch.tensor([secrets.randbits(63)], device=device)
    group.broadcast(token, 0).wait()
    name = f"tacos-{token.item():x}"
    copy = native_group(members, PrefixStore(name, group.get_group_store()), name)
    # `batch_isend_irecv` looks peers up here.
    c10d._world.pg_group_ranks[copy] = {rank: at for at, rank in enumerate(members.ranks)}
    return copy


def close(copy: dist.ProcessGroup, is_orderly: bool) -> None:
    c10d._world.pg_group_ranks.pop(copy, None)
    copy.shutdown() if is_orderly else copy.abort()


def members_of(group: dist.ProcessGroup) -> Members:
    """For a group that PyTorch has made."""
    pairs = (pair.split(":") for pair in dist.get_backend_config(group).split(","))
    backends = {device: backend for device, backend in pairs}
    options = getattr(group._get_backend(torch.device(next(iter(backends)))), "options", None)
    timeout = options._timeout if options else dist.default_pg_timeout
    return Members(group.rank(), dist.get_process_group_ranks(group), timeout, backends)


def _backend(backend: str, store: Store, members: Members, name: str, options: Any) -> Any:
    rank, size, timeout = members.rank, len(members.ranks), members.timeout
    if backend in ("gloo", "ucc"):
        return getattr(dist, "ProcessGroupGloo" if backend == "gloo" else "ProcessGroupUCC")(store, rank, size, timeout)
    if backend in ("nccl", "xccl"):
        kind = getattr(dist, f"ProcessGroup{backend.upper()}")
        options = options or kind.Options()
        options._timeout, options.global_ranks_in_group, options.group_name = timeout, list(members.ranks), name
        return kind(store, rank, size, options)
    plugin = dist.Backend._plugins.get(backend.upper())
    if plugin is None:
        raise TacosError(f"schedules need a private group, which the {backend} back end cannot make; use gloo or nccl")
    if not plugin.extended_api:
        return plugin.creator_fn(store, rank, size, timeout)
    common = _DistributedBackendOptions()
    common.store, common.group_rank, common.group_size, common.timeout = store, rank, size, timeout
    common.group_id, common.global_ranks_in_group = c10d.GroupName(name), list(members.ranks)
    return plugin.creator_fn(common, None)
