"""Two functions of torch.distributed ask what kind of group they have, and not what it can do. This mends them."""

import functools
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ._group import Group

_check_batch, _monitored_barrier = c10d._check_p2p_op_list, c10d.monitored_barrier


def _check_p2p_op_list(batch: list[dist.P2POp]) -> None:
    """`batch_isend_irecv` calls this first. It would start a subclass's sends one by one, which can deadlock NCCL."""
    _check_batch(batch)
    for op in batch:
        if isinstance(op.group, Group) and not op.tensor.is_cpu:
            op.group = op.group.native


@functools.wraps(_monitored_barrier)
def monitored_barrier(
    group: dist.ProcessGroup | None = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
) -> Any:
    """PyTorch refuses it unless the back end's name is gloo."""
    used: Any = group or c10d._get_default_group()
    if not isinstance(used, Group):
        return _monitored_barrier(group, timeout, wait_all_ranks)
    if not isinstance(timeout, timedelta):
        timeout = used.members.timeout if timeout is None else timedelta(seconds=timeout)
    return used.native.monitored_barrier(timeout, wait_all_ranks=wait_all_ranks)  # type: ignore[attr-defined]


def extend() -> None:
    for module, function in (c10d, _check_p2p_op_list), (c10d, monitored_barrier), (dist, monitored_barrier):
        setattr(module, function.__name__, function)
