"""The collectives. Each first checks with one small all-reduce that all ranks agree, unless `check` is false."""

import torch
import torch.distributed as dist
from torch import Tensor

from .._schedule import Schedules
from ._agreement import agree
from ._call import Call
from ._private import private
from ._reduction import Op

Group = dist.ProcessGroup | None
SUM = dist.ReduceOp.SUM


def all_reduce(tensor: Tensor, schedule: Schedules, op: Op = SUM, group: Group = None, *, check: bool = True) -> None:
    """As `dist.all_reduce`: in place."""
    _run("all-reduce", tensor, tensor, schedule, op, group, check)


def all_gather(output: Tensor, input: Tensor, schedule: Schedules, group: Group = None, *, check: bool = True) -> None:
    """As `dist.all_gather_into_tensor`."""
    _run("all-gather", output, input, schedule, SUM, group, check)


def reduce_scatter(
    output: Tensor, input: Tensor, schedule: Schedules, op: Op = SUM, group: Group = None, *, check: bool = True
) -> None:
    """As `dist.reduce_scatter_tensor`."""
    _run("reduce-scatter", output, input, schedule, op, group, check)


def all_to_all(output: Tensor, input: Tensor, schedule: Schedules, group: Group = None, *, check: bool = True) -> None:
    """As `dist.all_to_all_single`, with equal splits."""
    _run("all-to-all", output, input, schedule, SUM, group, check)


# A compiled graph could not hold the waits between rounds.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run(name: str, output: Tensor, input: Tensor, schedule: Schedules, op: Op, group: Group, check: bool) -> None:
    def prepare() -> tuple[Call, list[str]]:
        call = Call(name, output, input, schedule, op, group)
        return call, [str(call)]

    # As in PyTorch, a process outside the group does nothing.
    if dist.get_rank(group) >= 0:
        (agree(prepare, [group]) if check else prepare()[0]).run(private(group))
