"""Schedules in place of the collectives of DDP and FSDP2."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.fsdp import FSDPModule
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from .._command import Flag, Path, TacosError
from .._schedule import Schedule, Schedules, choose, listed, synth
from ._agreement import agree
from ._call import Call, Op
from ._collectives import SUM, Group, all_gather, reduce_scatter

# From a layer's bias to a large bucket.
_SIZES = ("64KiB", "2MiB", "32MiB")
_HOOK_TAG = 0x7AC05

# One thread for all models, so that every rank runs the buckets in one order.
_BACKGROUND = ThreadPoolExecutor(max_workers=1, thread_name_prefix="tacos")


def enable(model: torch.nn.Module, schedules: Schedules | Path, group: Group = None, **flags: Flag) -> None:
    """Makes a DDP or FSDP2 model communicate by `schedules`. All ranks call it.

    Given a topology, it synthesizes schedules of three sizes, with `flags` as for `tacos.synth`. `group` is the one
    that FSDP2 shards over, if that is not the default group.
    """
    is_ddp = isinstance(model, DistributedDataParallel)
    group = model.process_group if isinstance(model, DistributedDataParallel) else group
    sharded = [module for module in model.modules() if isinstance(module, FSDPModule)]
    needed = ["all-reduce"] if is_ddp else ["all-gather", "reduce-scatter"]

    def prepare() -> tuple[Sequence[Schedule], str]:
        if not is_ddp and not sharded:
            raise TacosError("the model has no collectives; wrap it in DistributedDataParallel, or call fully_shard")
        if isinstance(schedules, str | os.PathLike):
            search: dict[str, Any] = {"for_": "torch", **flags}
            every: Sequence[Schedule] = [synth(schedules, it, size=size, **search) for it in needed for size in _SIZES]
        elif flags:
            raise TacosError(f"{', '.join(flags)} would change nothing in a finished schedule; give it to tacos.synth")
        else:
            every = listed(schedules)
        ranks = dist.get_world_size(group)
        used = [choose(every, name, ranks, it.size_bytes).digest for name in needed for it in every]
        return every, f"schedules {' '.join(dict.fromkeys(used))}"

    every = agree(prepare, group)
    if isinstance(model, DistributedDataParallel):
        model.register_comm_hook((every, group), _average_bucket)
    for module in sharded:
        module.set_custom_all_gather(_AllGather(every))  # type: ignore[arg-type]
        module.set_custom_reduce_scatter(_ReduceScatter(every))  # type: ignore[arg-type]


def _average_bucket(state: tuple[Schedules, Group], bucket: GradBucket) -> Future[Tensor]:
    """Returns at once, so that the backward pass goes on."""
    (schedules, group), gradients = state, bucket.buffer()
    if gradients.is_sparse:
        return allreduce_hook(group, bucket)  # type: ignore[arg-type]
    call = Call("all-reduce", gradients, gradients, schedules, dist.ReduceOp.AVG, group)
    if gradients.device.type != "cpu":
        # On a device the calls only queue work, so a stream overlaps it, and NCCL sees one thread.
        stream = _side_stream(gradients.device)
        stream.wait_stream(torch.accelerator.current_stream(gradients.device))
        with stream:
            call.run(_HOOK_TAG)
            queued: Future[Tensor] = Future(devices=[gradients.device])
            queued.set_result(gradients)
        return queued
    ended: Future[None] = Future()
    task = _BACKGROUND.submit(call.run, _HOOK_TAG)
    task.add_done_callback(lambda _: ended.set_result(None))

    def outcome(_: Future[None]) -> Tensor:
        task.result()
        return gradients

    return ended.then(outcome)


@functools.cache
def _side_stream(device: torch.device) -> torch.Stream:
    return torch.Stream(device)


class _Custom:
    """FSDP2's own base classes are private. It calls these on streams of its own, so they need no handle."""

    def __init__(self, schedules: Schedules) -> None:
        self.schedules = schedules

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)


class _AllGather(_Custom):
    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Group, async_op: bool = False) -> None:
        all_gather(output_tensor, input_tensor, self.schedules, group, check=False)


class _ReduceScatter(_Custom):
    def __call__(
        self, output_tensor: Tensor, input_tensor: Tensor, group: Group, op: Op = SUM, async_op: bool = False
    ) -> None:
        reduce_scatter(output_tensor, input_tensor, self.schedules, op, group, check=False)
