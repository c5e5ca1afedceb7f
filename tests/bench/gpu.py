"""The host's time for one all-reduce of GPU tensors, with eight ranks on one GPU: python tests/bench/gpu.py

The ranks talk over TCP and take turns on the GPU, so the time until a call's result is ready means nothing here.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

import tacos
from tacos._rounds import Rounds
from tacos.torch._device import Executor
from tacos.torch._reduction import Reduction

RANKS, CALLS = 8, 15


def host_us(call: Callable[[], object]) -> float:
    """The median, with the GPU idle at the start of each call."""
    times = []
    for _ in range(CALLS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def measure(group: dist.ProcessGroup, size: int, rounds: Rounds) -> str:
    tensor = torch.zeros(size // 4, device="cuda")
    executor, reduction = Executor(group), Reduction(dist.ReduceOp.SUM, tensor.dtype, tensor.device, RANKS)

    def call() -> None:
        executor.run("all-reduce", tensor, tensor, reduction, rounds)

    def first_call() -> None:
        executor._workspaces[tensor.device]._graphs._counts.clear()
        call()

    call()
    loop = host_us(first_call)
    start = time.perf_counter()
    call()
    capture = (time.perf_counter() - start) * 1e6
    graph, native = host_us(call), host_us(lambda: dist.all_reduce(tensor))
    executor.close()
    return f"{size >> 20:>4}{len(rounds.rounds):>8}{loop:>10.0f}{capture:>13.0f}{graph:>11.0f}{native:>10.0f}"


def on_rank(rank: int, store: str, schedules: dict[int, Rounds]) -> None:
    os.environ.update(NCCL_HOSTID=f"host-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=RANKS)
    group = dist.new_group()
    dist.all_reduce(torch.ones(1, device="cuda"), group=group)
    rows = [measure(group, size, rounds) for size, rounds in schedules.items()]
    if rank == 0:
        print(" MiB  rounds  loop, us  capture, us  graph, us  NCCL, us", *rows, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    found = {
        size: tacos.synth("dgx1", "all-reduce", size=size, fail_link="0-1", for_="torch", round_cost="12us")._rounds
        for size in (1 << 20, 96 << 20)
    }
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(on_rank, (f"{folder}/store", found), RANKS)
