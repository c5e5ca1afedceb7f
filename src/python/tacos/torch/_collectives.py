"""Collectives that run the caller's schedule. Each first checks that all ranks agree, unless `check` is false."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d as c10d

from .._command import TacosError
from .._schedule import Schedules
from . import _programs
from ._backend import peers_of
from ._call import Call, is_plain
from ._eager import eager
from ._peers import Program
from ._private import Members
from ._reduction import Op

Group = dist.ProcessGroup | None
SUM = dist.ReduceOp.SUM


def all_reduce(tensor: Tensor, schedule: Schedules, op: Op = SUM, group: Group = None, *, check: bool = True) -> None:
    """As `dist.all_reduce`: in place."""
    _run("all-reduce", tensor, tensor, schedule, op, group, check)


def all_gather(output: Tensor, input: Tensor, schedule: Schedules, group: Group = None, *, check: bool = True) -> None:
    """As `dist.all_gather_into_tensor`."""
    _run("all-gather", output, input, schedule, None, group, check)


def reduce_scatter(
    output: Tensor, input: Tensor, schedule: Schedules, op: Op = SUM, group: Group = None, *, check: bool = True
) -> None:
    """As `dist.reduce_scatter_tensor`."""
    _run("reduce-scatter", output, input, schedule, op, group, check)


def all_to_all(output: Tensor, input: Tensor, schedule: Schedules, group: Group = None, *, check: bool = True) -> None:
    """As `dist.all_to_all_single`, with equal splits."""
    _run("all-to-all", output, input, schedule, None, group, check)


@eager
def _run(name: str, output: Tensor, input: Tensor, schedules: Schedules, op: Op, group: Group, check: bool) -> None:
    # As in PyTorch, a process outside the group does nothing.
    if dist.get_rank(group) < 0:
        return
    group = group or c10d._get_default_group()

    def prepare() -> tuple[tuple[Call, Program], str]:
        _check_tensor(name, input)
        _check_tensor(name, output)
        call = Call(name, [output], [input], group.size(), op)
        call.check()
        program, digest = _programs.given(schedules, call)
        return (call, program), f"{call} by schedule {digest}"

    # It stands for ranks that do not exist.
    if dist.get_backend(group) == "fake":
        prepare()[0][0].start_native(group).wait()
        return
    peers = peers_of(group)

    def prepare_here() -> tuple[tuple[Call, Program], str]:
        if isinstance(input, Tensor):
            check_device(input.device, peers.members)
        return prepare()

    with peers.worker:
        peers.run(*(peers.agree_on(prepare_here) if check else prepare_here()[0]))


def check_device(device: torch.device, members: Members) -> None:
    backend = members.backends.get(device.type)
    if device.type != "cpu" and (device.type != "cuda" or backend in (None, "gloo")):
        name = backend or " and ".join(dict.fromkeys(members.backends.values()))
        raise TacosError(f"{name} cannot send tensors on {device.type} to a peer; move them, or use another back end")


def _check_tensor(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TacosError(f"{name} takes dense tensors, with the ranks' shares one after another")
    if not is_plain(tensor):
        raise TacosError(f"{name} takes plain tensors, not a {type(tensor).__name__}; give the tensor that it holds")
