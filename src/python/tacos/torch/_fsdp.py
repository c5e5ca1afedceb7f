"""Schedules in place of FSDP2's all-gather and reduce-scatter."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from .._command import TacosError
from .._schedule import Schedules
from ._call import check_device
from ._collectives import SUM, all_gather, reduce_scatter
from ._needs import Need, Ranks, ranks_of
from ._reduction import Op


def needs(module: FSDPModule) -> list[Need]:
    """In an order in which the news of a failure reaches the whole mesh."""
    found = []
    for part in _parts(module):
        if shards := getattr(part.mesh_info, "shard_process_group", None):
            # With `reshard_after_forward=2`, the backward pass gathers among two ranks.
            if (smaller := part.post_forward_mesh_info) and smaller.shard_process_group is not shards:
                found.append(Need(smaller.shard_process_group, ("all-gather",), ranks_of(shards)))
            found.append(Need(shards, ("all-gather", "reduce-scatter"), ranks_of(shards)))
        # FSDP2 has no hook that replaces the all-reduce between replicas.
        if replicas := getattr(part.mesh_info, "replicate_process_group", None):
            found.append(Need(replicas, (), ranks_of(replicas)))
    return found


def check(module: FSDPModule) -> None:
    if len(_parts(module)) > 1:
        raise TacosError("FSDP2 takes no custom collectives for a module on several meshes; shard its parts apart")
    for part in _parts(module):
        for need in needs(module):
            check_device(part.device, need.group)


def attach(module: FSDPModule, schedules: Mapping[Ranks, Schedules]) -> None:
    module.set_custom_all_gather(_AllGather(schedules))  # type: ignore[arg-type]
    module.set_custom_reduce_scatter(_ReduceScatter(schedules))  # type: ignore[arg-type]


def _parts(module: FSDPModule) -> Sequence[Any]:
    return module._get_fsdp_state()._fsdp_param_groups


class _Custom:
    """FSDP2's own base classes are private. It calls these on streams of its own, so they need no handle."""

    def __init__(self, schedules: Mapping[Ranks, Schedules]) -> None:
        self.schedules = schedules

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)


class _AllGather(_Custom):
    def __call__(
        self, output_tensor: Tensor, input_tensor: Tensor, group: dist.ProcessGroup, async_op: bool = False
    ) -> None:
        all_gather(output_tensor, input_tensor, self.schedules[ranks_of(group)], group, check=False)


class _ReduceScatter(_Custom):
    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: dist.ProcessGroup,
        op: Op = SUM,
        async_op: bool = False,
    ) -> None:
        reduce_scatter(output_tensor, input_tensor, self.schedules[ranks_of(group)], op, group, check=False)
