"""Real NCCL, with all ranks on one GPU. That tests results and order, and says nothing of speed."""

import datetime
import math
import os
import time

import pytest
import torch
import torch.distributed as dist
from test_rounds import (
    equals_native,
    halve_from,
    has_equal_bits,
    native,
    on_four,
    reduction_for,
    scattered,
    tensors_for,
)

from tacos.torch import _graphs
from tacos.torch._device import Executor

pytestmark = pytest.mark.skipif(not (torch.cuda.is_available() and dist.is_nccl_available()), reason="needs a GPU")

RANKS = 4
GPU = torch.device("cuda", 0)
CYCLES = 50_000_000
"""Of the GPU's clock: long enough for the host to queue the next call."""


def on_rank(rank, store, work, arguments, backend, environment, options):
    # NCCL refuses two ranks on one GPU only if it takes them to be on one host.
    os.environ.update(environment, NCCL_HOSTID=f"host-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(GPU)
    torch.manual_seed(rank)
    options = {"timeout": datetime.timedelta(seconds=60), **options}
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=RANKS, **options)
    if work(rank, *arguments) != "without destroying":
        dist.barrier()
        dist.destroy_process_group()


@pytest.fixture
def launch(tmp_path):
    def launch(work, *arguments, backend="nccl", environment=(), **options):
        environment = {"XDG_CACHE_HOME": str(tmp_path), **dict(environment)}
        # Unlike a forked process, a spawned one ends as a program does.
        given = (tmp_path / "store", work, arguments, backend, environment, options)
        ranks = torch.multiprocessing.start_processes(on_rank, given, RANKS, join=False, start_method="spawn")
        deadline = time.monotonic() + 150
        try:
            while not ranks.join(1, grace_period=1):
                assert time.monotonic() < deadline, "the ranks hang"
        finally:
            for process in ranks.processes:
                process.kill()

    return launch


@pytest.fixture(scope="module")
def schedules(fabric):
    return on_four(fabric)


def new_executor():
    group = dist.new_group()
    dist.all_reduce(torch.ones(1, device=GPU), group=group)
    return Executor(group)


def graphs_of(executor):
    return len(executor._workspaces[GPU]._graphs.held)


def prepared(executor, name, rounds, length):
    """A call's function, its input and its output."""
    input, output = tensors_for(name, RANKS, length, device=GPU)
    return lambda: executor.run(name, output, input, reduction_for(name, input, RANKS), rounds), input, output


def in_loop_capture_and_replay(rank, schedules, halved_from):
    executor = new_executor()
    halve_from(halved_from)
    equals_native(executor, schedules[:4], GPU, 3)
    has_equal_bits(executor, [schedules[0], schedules[-1], ("all-reduce", scattered(200))], GPU, 3)
    assert graphs_of(executor)
    executor.close()


@pytest.mark.parametrize("halved_from", [math.inf, 1e-9], ids=["whole", "halved"])
def test_the_executor_gives_the_results_of_nccl_with_equal_bits(launch, schedules, halved_from):
    launch(in_loop_capture_and_replay, schedules, halved_from)


def on_changing_streams(rank, schedules):
    executor, streams, calls = new_executor(), [torch.cuda.Stream() for _ in range(3)], []
    _graphs.MOST_GRAPHS = 3
    for length in 1000, 100_003, 50, 5_000_001, 1000:
        calls += [
            (name, *prepared(executor, name, rounds, length)) for name, rounds in schedules[4:8] for _ in range(3)
        ]
    torch.cuda.synchronize()
    # Nothing waits in between, so graphs are evicted and the workspace grows while they are in use.
    for index, (_, call, input, _) in enumerate(calls):
        with torch.cuda.stream(streams[index % 3]):
            if index % 4 == rank:
                torch.cuda._sleep(CYCLES)
            input += 1
            call()
        assert graphs_of(executor) <= 3
    torch.cuda.synchronize()
    for name, _, input, output in calls:
        assert torch.equal(output, native(name, output, input)), (name, len(input))
    executor.close()


def test_the_workspace_is_safe_on_changing_streams_and_as_it_grows(launch, schedules):
    launch(on_changing_streams, schedules)


def among_the_programs_own(rank, schedules):
    executor = new_executor()
    name, rounds = schedules[0]

    call, input, output = prepared(executor, name, rounds, 999)
    with torch.inference_mode():
        call(), call()
    assert graphs_of(executor) == 1
    # A replay sends nothing from Python, and does not wait for the GPU.
    send, dist.batch_isend_irecv = dist.batch_isend_irecv, None
    torch.cuda._sleep(20 * CYCLES)
    call()
    assert not torch.cuda.current_stream().query()
    dist.batch_isend_irecv = send

    # The last three were never run before.
    calls = [(name, *prepared(executor, name, rounds, 999)) for name, rounds in schedules[:4]]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _, call, _, _ in calls:
            call()
    for length in 10_000, 100_000:
        prepared(executor, name, rounds, length)[0]()
        for _, _, input, _ in calls:
            input.random_(4)
        graph.replay()
        for each, _, input, output in calls:
            assert torch.equal(output, native(each, output, input)), each
    del graph

    def summed(gradient):
        total = torch.empty_like(gradient)
        executor.run(name, total, gradient, reduction_for(name, gradient, RANKS), rounds)
        return total

    for step in range(4):
        leaf = torch.ones(77, device=GPU, requires_grad=True)
        leaf.register_hook(summed)
        (leaf * (rank + step)).sum().backward()
        assert leaf.grad.tolist() == [6 + RANKS * step] * 77
    assert graphs_of(executor) == 1
    # The program ends with that graph alive.
    dist.kept_to_the_end = executor
    return "without destroying"


def test_it_works_in_the_callers_graph_and_on_autograds_thread(launch, schedules):
    launch(among_the_programs_own, schedules)


def with_a_hung_rank(rank, schedules, reached):
    executor = new_executor()
    call, _, _ = prepared(executor, *schedules[0], 1000)
    for _ in range(3):
        call()
    torch.cuda.synchronize()
    executor._private._get_backend(GPU)._set_default_timeout(datetime.timedelta(seconds=3))
    reached.touch()
    if rank == 2:
        time.sleep(600)
    call()
    torch.cuda.synchronize()


def test_a_replay_that_waits_for_a_hung_rank_ends_as_a_call_of_nccl_does(launch, schedules, tmp_path, capfd):
    with pytest.raises(torch.multiprocessing.ProcessExitedException, match="SIGABRT"):
        launch(with_a_hung_rank, schedules, tmp_path / "reached", environment={"TORCH_NCCL_DUMP_ON_TIMEOUT": "0"})
    assert (tmp_path / "reached").exists() and "Timeout(ms)=3000" in capfd.readouterr().err
