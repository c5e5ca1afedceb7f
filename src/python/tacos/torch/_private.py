"""Private copies of process groups, on which no message of the program's own can be taken for one of a schedule.

`dist.new_group` would not do. It needs the ranks outside the group, or else names the group by how many the process
has. That differs between ranks, and one more group would make the program's own later groups miss each other.
"""

import datetime
import secrets
import weakref
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, _DistributedBackendOptions
from torch.distributed import distributed_c10d as c10d

from .._command import TacosError

Use = Literal["calls", "buckets"]
"""DDP's buckets travel beside the program's calls, in no fixed order with them. NCCL has no tags to part them by."""

_COPIES: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[Use, dist.ProcessGroup]] = weakref.WeakKeyDictionary()


def private(group: dist.ProcessGroup | None, use: Use = "calls") -> dist.ProcessGroup:
    """The first call for a use is a collective of `group`. The copy lasts as long as `group` does."""
    group = group or c10d._get_default_group()
    copies = _COPIES.setdefault(group, {})
    if use not in copies:
        copies[use] = _copy(group)
        weakref.finalize(group, _close, copies[use]).atexit = False
    return copies[use]


def backends(group: dist.ProcessGroup | None) -> dict[str, str]:
    """The name of the back end for each type of device."""
    return dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))


def control_device(group: dist.ProcessGroup) -> torch.device:
    """Where small messages about a call live. Not on its tensor's device, since that may be what is wrong."""
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or torch.device("cpu") in group._device_types:
        return torch.device("cpu")
    return torch.device(accelerator.type, torch.accelerator.current_device_index())


def _copy(group: dist.ProcessGroup) -> dist.ProcessGroup:
    # A store may outlive its groups, and then still holds the addresses of an earlier copy.
    token = torch.tensor([secrets.randbits(63)], device=control_device(group))
    dist.broadcast(token, group=group, group_src=0)
    name = f"tacos-{token.item():x}"
    store = PrefixStore(name, group.get_group_store())
    copy, made = dist.ProcessGroup(store, group.rank(), group.size()), {}
    for device, backend in backends(group).items():
        if backend not in made:
            options = getattr(group._get_backend(torch.device(device)), "options", None)
            timeout = options._timeout if options else dist.default_pg_timeout
            made[backend] = _backend(backend, PrefixStore(backend, store), group, timeout, name)
        kind = dist.Backend.backend_type_map.get(backend, dist.ProcessGroup.BackendType.CUSTOM)
        copy._register_backend(torch.device(device), kind, made[backend])
        copy._set_default_backend(kind)
    copy._set_group_name(c10d.GroupName(name))
    # `batch_isend_irecv` looks peers up here.
    c10d._world.pg_group_ranks[copy] = {rank: at for at, rank in enumerate(dist.get_process_group_ranks(group))}
    return copy


def _backend(backend: str, store: Store, group: dist.ProcessGroup, timeout: datetime.timedelta, name: str) -> Any:
    rank, size = group.rank(), group.size()
    if backend in ("gloo", "ucc"):
        return getattr(dist, "ProcessGroupGloo" if backend == "gloo" else "ProcessGroupUCC")(store, rank, size, timeout)
    if backend in ("nccl", "xccl"):
        kind = getattr(dist, f"ProcessGroup{backend.upper()}")
        options = kind.Options()
        options._timeout, options.global_ranks_in_group = timeout, dist.get_process_group_ranks(group)
        return kind(store, rank, size, options)
    plugin = dist.Backend._plugins.get(backend.upper())
    if plugin is None:
        raise TacosError(f"schedules need a private group, which the {backend} back end cannot make; use gloo or nccl")
    if not plugin.extended_api:
        return plugin.creator_fn(store, rank, size, timeout)
    common = _DistributedBackendOptions()
    common.store, common.group_rank, common.group_size, common.timeout = store, rank, size, timeout
    common.group_id, common.global_ranks_in_group = c10d.GroupName(name), dist.get_process_group_ranks(group)
    return plugin.creator_fn(common, None)


def _close(copy: dist.ProcessGroup) -> None:
    c10d._world.pg_group_ranks.pop(copy, None)
    copy.shutdown()
