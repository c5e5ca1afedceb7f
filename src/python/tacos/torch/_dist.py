"""Two functions of torch.distributed ask what kind of group they have, and not what it can do. These replace them."""

import functools
from datetime import timedelta

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ._group import Group

_batch_isend_irecv, _monitored_barrier = c10d.batch_isend_irecv, c10d.monitored_barrier


@functools.wraps(_batch_isend_irecv)
def batch_isend_irecv(p2p_op_list: list[dist.P2POp]) -> list[dist.Work]:
    """PyTorch starts a subclass's sends one by one, which can deadlock NCCL."""
    c10d._check_p2p_op_list(p2p_op_list)
    group, device = p2p_op_list[0].group or c10d._get_default_group(), p2p_op_list[0].tensor.device
    if not (isinstance(group, Group) and group._get_backend(device).supports_coalescing):
        return _batch_isend_irecv(p2p_op_list)
    with c10d._coalescing_manager(group, device, async_ops=True) as batch:
        _batch_isend_irecv(p2p_op_list)
    return list(batch.works)


@functools.wraps(_monitored_barrier)
def monitored_barrier(
    group: dist.ProcessGroup | None = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
) -> None:
    """PyTorch refuses it unless the back end's name is gloo."""
    used = group or c10d._get_default_group()
    if not isinstance(used, Group):
        return _monitored_barrier(group, timeout, wait_all_ranks)
    if not isinstance(timeout, timedelta):
        timeout = used.members.timeout if timeout is None else timedelta(seconds=timeout)
    used.native.monitored_barrier(timeout, wait_all_ranks=wait_all_ranks)


def extend() -> None:
    for module in dist, c10d:
        for function in batch_isend_irecv, monitored_barrier:
            setattr(module, function.__name__, function)
