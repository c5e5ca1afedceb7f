"""Programs that know nothing of tacos. Each returns what must come out the same on any back end."""

import contextlib
import itertools
import signal
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed._composable import replicate
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

Op = dist.ReduceOp


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8))


def train(model, seed=None, steps=6, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(1 + (dist.get_rank() if seed is None else seed))
    for _ in range(steps):
        optimizer.zero_grad()
        (model(torch.randn(8, 8)) - torch.randn(8, 8)).square().mean().backward()
        optimizer.step()
    return weights(model)


def weights(model):
    return [getattr(weight, "full_tensor", weight.detach)() for weight in model.parameters()]


def shard(shape, names=None, **options):
    model, mesh = network(), init_device_mesh("cpu", shape, mesh_dim_names=names)
    return [fully_shard(part, mesh=mesh, **options) for part in (model[0], model[2], model)][-1]


def ddp():
    return train(DDP(network(), bucket_cap_mb=1e-3))


def ddp_with_buffers():
    model = network()
    model.insert(1, nn.BatchNorm1d(64))
    return train(DDP(model, gradient_as_bucket_view=True, static_graph=True))


def ddp_compressed():
    model = DDP(network(), bucket_cap_mb=1e-3)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return [weight.half() for weight in train(model)]


def ddp_power_sgd():
    model = DDP(network())
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    return train(model)


def ddp_joined():
    model = DDP(network(), find_unused_parameters=True)
    with model.join(divide_by_initial_world_size=False):
        train(model, steps=2 + dist.get_rank())
    return weights(model)


def ddp_sparse():
    torch.manual_seed(0)
    model = DDP(nn.Embedding(4, 3, sparse=True))
    model(torch.tensor([dist.get_rank()])).sum().backward()
    return [model.module.weight.grad.to_dense()]


def ddp_in_halves():
    half, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    return train(DDP(network(), process_group=half), seed=dist.get_rank(half))


def replicated():
    return train(replicate(network()))


def zero():
    model = DDP(network())
    return train(model, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1))


def fsdp():
    return train(shard((4,)))


def fsdp_resharded():
    return train(shard((4,), reshard_after_forward=2))


def fsdp_reduced_in_bf16():
    return [it.bfloat16() for it in train(shard((4,), mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16)))]


def hsdp():
    return train(shard((2, 2), ("copy", "shard")))


def tensor_parallel():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model = parallelize_module(network(), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return train(fully_shard(model, mesh=mesh["dp"]), seed=mesh["dp"].get_local_rank())


def compiled():
    torch.compiler.reset()

    @torch.compile(fullgraph=True, backend="aot_eager")
    def whole(x):
        x = 2 * x
        dist.all_reduce(x)
        return functional.all_gather_single(x + 1, 0, dist.group.WORLD) + 1

    @torch.compile(backend="eager")
    def broken(x):
        x = 2 * x
        dist.all_reduce(x, async_op=True).wait()
        return x + 1

    own = torch.arange(4.0) + dist.get_rank()
    return [whole(own), broken(own), *train(torch.compile(DDP(network()), backend="eager"))]


def asynchronous():
    """No call waits for another rank, though the ranks use two groups in different orders."""
    rank, other = dist.get_rank(), dist.new_group()
    tensors = [[torch.arange(length * 1.0) + rank for length in (1, 5000, 3, 70000) * 3] for _ in range(2)]
    queues = list(zip(tensors, [None, other]))
    token = torch.zeros(1)
    if rank == 1:
        dist.recv(token, 0)
    works = [dist.all_reduce(it, group=group, async_op=True) for own, group in queues[:: (-1) ** rank] for it in own]
    if rank == 0:
        dist.send(token, 1)
    doubled = works[0].get_future().then(lambda done: 2 * done.value()[0])
    for work in reversed(works):
        work.wait()
    assert all(work.is_completed() for work in works)
    unwaited = torch.ones(100000)
    dist.all_reduce(unwaited, async_op=True)
    dist.barrier()
    return [*itertools.chain(*tensors), doubled.wait(), unwaited]


def watched():
    """These need PyTorch's dispatcher, and the last two need it on one rank only."""
    rank, found = dist.get_rank(), []

    def summed(x):
        y = x @ torch.eye(2)
        dist.all_reduce(y)
        return y.sin()

    saved = [torch.ops.aten.mm.default, torch.ops.c10d.allreduce_.default]
    x = torch.full((2, 2), rank + 1.0, requires_grad=True)
    checkpoint(
        summed, x, use_reentrant=False, context_fn=lambda: create_selective_checkpoint_contexts(saved)
    ).sum().backward()
    found += [x.grad, torch.func.grad(lambda it: (it * summed(it.detach())).sum())(x.detach())]
    with CommDebugMode() if rank == 1 else contextlib.nullcontext():
        found.append(summed(x.detach()))
    total = functional.all_reduce(x.detach(), "sum", dist.group.WORLD)
    found.append(total if rank == 0 else torch.zeros_like(total.wait()))
    dist.broadcast(found[-1], 0)
    return [it + 0 for it in found]


def signalled():
    """The signal comes while rank 0 waits, and its handler makes a call of its own."""
    first, second = torch.ones(3), torch.ones(5)
    if dist.get_rank() == 0:
        signal.signal(signal.SIGALRM, lambda *_: started.wait() and dist.all_reduce(second))
        started = dist.all_reduce(first, async_op=True)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        started.wait()
        while signal.getitimer(signal.ITIMER_REAL)[0] or second[0] == 1:
            time.sleep(0.01)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    else:
        time.sleep(0.5)
        dist.all_reduce(first)
        dist.all_reduce(second)
    return [first, second]


def every_call():
    rank, found = dist.get_rank(), []

    def own(*shape, dtype=torch.float32):
        return (torch.arange(torch.Size(shape).numel()).reshape(shape) % 5 + rank).to(dtype)

    def keep(*tensors):
        found.extend(tensors)
        return tensors[0] if len(tensors) == 1 else list(tensors)

    for length in 0, 1, 6, 1001:
        for dtype, op in (
            (torch.bfloat16, Op.SUM),
            (torch.float64, Op.AVG),
            (torch.int8, Op.MAX),
            (torch.cfloat, Op.SUM),
        ):
            dist.all_reduce(keep(own(length, dtype=dtype)), op)
        dist.broadcast(keep(own(length)), 2)
        dist.all_gather_single(keep(own(4 * length)), own(length))
        dist.all_gather(keep(*own(4, length, 2)), own(length, 2))
        dist.reduce_scatter_single(keep(own(length)), own(4 * length), Op.MIN)
        dist.reduce_scatter(keep(own(length)), list(own(4, length)))
        dist.all_to_all_single(keep(own(4, length)), own(4, length))
        dist.all_to_all_single(keep(own(8, length)), own(8, length), [2] * 4, [2] * 4)
    dist.all_reduce(keep(own(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)))
    for calls in (
        lambda length: dist.all_reduce(keep(own(length))),
        lambda length: dist.all_gather_single(keep(own(4 * length)), own(length)),
        lambda length: dist.reduce_scatter_single(keep(own(length)), own(4 * length)),
    ):
        with dist._coalescing_manager():
            for length in 3, 1, 7:
                calls(length)
    # Only ranks 2 and 3 see that it is uneven, and rank 0 gives no splits at all.
    sends = [[1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 3], [1, 1, 2, 1]]
    splits = [[row[rank] for row in sends], sends[rank]]
    dist.all_to_all_single(keep(own(sum(splits[0]))), own(sum(splits[1])), *splits if rank else [])
    dist.all_to_all(keep(*own(4, 2)), list(own(4, 2)))
    dist.scatter(keep(own(3)), list(own(4, 3)) if rank == 1 else None, 1)
    dist.gather(own(3), keep(*own(4, 3)) if rank == 1 else None, 1)
    dist.reduce(keep(own(3)) if rank == 3 else own(3), 3)
    ring = [dist.P2POp(dist.isend, own(3), (rank + 1) % 4), dist.P2POp(dist.irecv, keep(own(3)), (rank - 1) % 4)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    dist.group.WORLD.allreduce(keep(own(3))).wait()
    dist.group.WORLD.allreduce([keep(own(3))], Op.MAX).wait()
    dist.group.WORLD.broadcast(keep(own(3)), 1).wait()
    dist.group.WORLD.barrier().wait()
    dist.monitored_barrier()
    objects = [None] * 4
    dist.all_gather_object(objects, "x" * rank)
    assert objects == ["", "x", "xx", "xxx"]
    alone = dist.new_group([0])
    if rank == 0:
        dist.all_reduce(keep(own(3)), group=alone)
    return found


REPLICATED = [ddp, ddp_with_buffers, ddp_compressed, ddp_power_sgd, ddp_joined, ddp_sparse, ddp_in_halves, replicated]
REPLICATED += [zero, fsdp, fsdp_resharded, fsdp_reduced_in_bf16, hsdp, tensor_parallel, compiled, asynchronous]
REPLICATED += [watched, signalled]
"""Those whose results are the same on all ranks."""
