"""A schedule in place of DDP's all-reduce."""

import functools
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from .._command import TacosError
from .._schedule import Schedules, choose, listed
from ._call import Call, check_device
from ._private import private
from ._reduction import Reduction

_SUM = dist.ReduceOp.SUM

# A thread for each group, so that its ranks run the buckets of all its models in one order, and no other group waits.
_THREADS: weakref.WeakKeyDictionary[dist.ProcessGroup, ThreadPoolExecutor] = weakref.WeakKeyDictionary()


def check(model: DistributedDataParallel, schedules: Schedules) -> None:
    """Raises now what the hook would raise in the backward pass."""
    if model._use_python_reducer or not hasattr(model, "reducer"):
        raise TacosError("this DDP model has no buckets; do without python_reducer, or delay fewer parameters")
    if model._comm_hooks:
        raise TacosError("this DDP model has a communication hook already, and takes only one; leave the other out")
    ranks = model.process_group.size()
    for dtype, device in dict.fromkeys((it.dtype, it.device) for it in model._module_parameters if it.requires_grad):
        check_device(device, model.process_group)
        Reduction(_SUM, dtype, device, ranks)
        for schedule in listed(schedules):
            choose(schedules, "all-reduce", ranks, schedule.size_bytes).check_same_bits(dtype)


def attach(model: DistributedDataParallel, schedules: Schedules) -> None:
    model.register_comm_hook(_State(model, schedules), _average_bucket)


class _State:
    def __init__(self, model: DistributedDataParallel, schedules: Schedules) -> None:
        # The garbage collector cannot see a cycle that passes through DDP's reducer.
        self.model, self.schedules, self.group = weakref.proxy(model), schedules, model.process_group
        self.private = private(self.group, "buckets")
        self.thread = _THREADS.setdefault(self.group, ThreadPoolExecutor(1, "tacos"))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copied or pickled model keeps no hook, but DDP copies the state, and a group cannot be copied."""
        return type(None), ()


def _average_bucket(state: _State, bucket: GradBucket) -> Future[Tensor]:
    """Returns at once, so that the backward pass goes on."""
    gradients = bucket.buffer()
    # Before the sum, as DDP does it.
    gradients.div_(_divisor(state, gradients.device))
    if gradients.is_sparse:
        summed: Future[list[Tensor]] = dist.all_reduce(gradients, group=state.group, async_op=True).get_future()
        return summed.then(lambda done: done.value()[0])
    call = Call("all-reduce", gradients, gradients, state.schedules, _SUM, state.group)
    if gradients.device.type != "cpu":
        # On a device the calls only queue work, so a stream overlaps it, and NCCL sees one thread.
        stream = _side_stream(gradients.device)
        stream.wait_stream(torch.accelerator.current_stream(gradients.device))
        with stream:
            call.run(state.private)
            queued: Future[Tensor] = Future(devices=[gradients.device])
            queued.set_result(gradients)
        return queued
    ended: Future[None] = Future()
    task = state.thread.submit(call.run, state.private)
    task.add_done_callback(lambda _: ended.set_result(None))

    def outcome(_: Future[None]) -> Tensor:
        task.result()
        return gradients

    return ended.then(outcome)


def _divisor(state: _State, device: torch.device) -> int:
    """Under `join(divide_by_initial_world_size=False)` only the ranks with a batch count. DDP tells no hook how many."""
    join = state.model._join_config
    if not (join.enable and join.is_first_joinable) or state.model._divide_by_initial_world_size:
        return state.group.size()
    # A rank that has joined calls the hook outside any backward pass.
    training = torch.tensor([int(torch._C._current_graph_task_id() >= 0)], device=device)
    dist.all_reduce(training, group=state.group)
    return int(training)


@functools.cache
def _side_stream(device: torch.device) -> torch.Stream:
    return torch.Stream(device)
