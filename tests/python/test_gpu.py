"""Real NCCL, with all ranks on one GPU. That tests results and order, and says nothing of speed."""

import datetime
import itertools
import math
import os
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from test_rounds import (
    NAMES,
    equals_native,
    halve_from,
    has_equal_bits,
    native,
    on_four,
    reduction_for,
    scattered,
    tensors_for,
)
from torch.distributed import ReduceOp as Op
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tacos.torch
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
        environment = {"TACOS_CACHE": str(tmp_path / "cache"), **dict(environment)}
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
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        call()
    assert not any(segment["allocated_size"] for segment in pool.snapshot())
    with torch.inference_mode():
        call()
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


def choices(ranks=(0, 1, 2, 3)):
    return [it for it in tacos.torch.report() if it.device == GPU.type and it.ranks == ranks]


def started(name, output, input, op):
    if name == "all-reduce":
        return dist.all_reduce(output.copy_(input), op, async_op=True)
    if name == "reduce-scatter":
        return dist.reduce_scatter_single(output, input, op, async_op=True)
    return (dist.all_gather_single if name == "all-gather" else dist.all_to_all_single)(output, input, async_op=True)


def collectives(nccl):
    for name, (dtype, op) in itertools.product(NAMES, [(torch.float32, Op.SUM), (torch.bfloat16, Op.AVG)]):
        input, output = tensors_for(name, RANKS, 201, dtype, GPU)
        assert torch.equal(native(name, output, input, op), native(name, output, input, op, nccl)), name

    pending = []
    for name in NAMES:
        input, output = tensors_for(name, RANKS, 201, device=GPU)
        expected = native(name, output, input + 1, group=nccl)
        torch.cuda._sleep(CYCLES)
        # The input is late, and freed at once.
        pending.append((started(name, output, input + 1, Op.SUM), output, expected))
        torch.full_like(input, math.nan)
    for work, output, expected in reversed(pending):
        work.wait()
        assert torch.equal(output, expected)


def other_calls(rank):
    own = torch.full((3, 5), float(rank), device=GPU)
    future = dist.all_reduce(own.clone().t(), async_op=True).get_future().then(lambda it: it.value()[0] + 1)
    assert future.wait().tolist() == [[7] * 3] * 5
    assert funcol.all_reduce(own, "sum", dist.group.WORLD).tolist() == [[6] * 5] * 3
    parts = [torch.empty_like(own) for _ in range(RANKS)]
    dist.all_gather(parts, own)
    assert [it.mean().item() for it in parts] == [0, 1, 2, 3]
    dist.broadcast(first := own.clone(), 2)
    assert first.mean() == 2
    dist.all_gather_object(names := [None] * RANKS, str(rank))
    assert names == list("0123")
    dist.all_reduce(on_cpu := torch.ones(3))
    assert on_cpu.tolist() == [RANKS] * 3

    # A schedule and NCCL take turns, and only the last call is waited for.
    for _ in range(3):
        torch.cuda._sleep(CYCLES)
        dist.broadcast(chained := own.clone(), 2, async_op=True)
        dist.all_reduce(chained, async_op=True)
        dist.reduce(chained, 1, async_op=True)
        dist.broadcast(chained, 1, async_op=True).wait()
        assert chained.mean() == 2 * RANKS * RANKS
    for device in None, GPU:
        pair = own.clone(), own + 1
        with dist._coalescing_manager(device=device):
            for it in pair:
                dist.all_reduce(it)
        assert [it.mean().item() for it in pair] == [6, 10]

    # Too large for NCCL's buffers, so sends that start one by one would wait for each other.
    sent, received = torch.full((1 << 23,), float(rank), device=GPU), torch.empty(1 << 23, device=GPU)
    ring = [dist.P2POp(dist.isend, sent, (rank + 1) % RANKS), dist.P2POp(dist.irecv, received, (rank - 1) % RANKS)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert (received == (rank - 1) % RANKS).all()

    three = dist.new_group([0, 2, 3])
    for _ in range(3 if rank != 1 else 0):
        dist.all_reduce(total := own.clone(), group=three)
        assert total.mean() == 5
    dist.barrier()
    dist.barrier(device_ids=[GPU.index])


def trained(rank, group, is_sharded, prepare=lambda model: None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(20, 37), torch.nn.Tanh(), torch.nn.Linear(37, 5)).to(GPU)
    if is_sharded:
        for module in model[0], model:
            fully_shard(module, mesh=DeviceMesh.from_group(group, GPU.type))
    else:
        model = DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.0005)
    prepare(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(rank)
    for _ in range(6):
        optimizer.zero_grad()
        model(torch.randn(8, 20, device=GPU)).square().mean().backward()
        optimizer.step()
    return torch.cat([(it.to_local() if is_sharded else it).detach().flatten() for it in model.parameters()])


def trains_as_nccl(rank, group, nccl, **options):
    for is_sharded in False, True:
        weights = trained(rank, group, is_sharded, **options)
        torch.testing.assert_close(weights, trained(rank, nccl, is_sharded))
        if not is_sharded:
            every = native("all-gather", weights.repeat(RANKS), weights, group=nccl).view(RANKS, -1)
            assert (every == weights).all()


def as_a_back_end(rank, choice):
    nccl = dist.new_group(backend="nccl")
    for _ in range(3):
        collectives(nccl)
    # All ranks decide in the same call, so they leave together.
    while choice == "auto" and any(it.origin is None for it in choices()):
        for name in NAMES:
            native(name, *reversed(tensors_for(name, RANKS, 201, device=GPU)))
    if choice == "auto":
        assert all(it.schedule_us and it.native_us for it in choices()), choices()
        assert all((it.served_by == "schedule") <= (it.schedule_us < it.native_us) for it in choices())
        collectives(nccl)
    assert {it.collective for it in choices()} == set(NAMES)
    other_calls(rank)
    trains_as_nccl(rank, dist.group.WORLD, nccl)
    if choice == "schedule":
        assert (
            {it.served_by for it in choices()}
            == {it.served_by for it in choices((0, 2, 3)) or choices()}
            == {"schedule"}
        )


@pytest.mark.parametrize("device_id", [None, GPU], ids=["lazy", "device_id"])
@pytest.mark.parametrize("choice", ["schedule", "auto"])
def test_programs_on_the_back_end_get_the_results_of_nccl(launch, fabric, choice, device_id):
    environment = {"TACOS_TOPOLOGY": str(fabric("ring", RANKS)), "TACOS_CHOICE": choice}
    launch(as_a_back_end, choice, backend="tacos", environment=environment, device_id=device_id)


def served_by_nccl(rank):
    # A large call on CPUs makes the ranks probe.
    for _ in range(2):
        dist.all_reduce(torch.ones(1 << 20))
    nccl = dist.new_group(backend="nccl")
    for _ in range(3):
        collectives(nccl)
    assert {(it.collective, it.served_by, it.origin) for it in choices()} == {(name, "nccl", None) for name in NAMES}
    assert all("a probe sees only TCP" in it.reason for it in choices())


@pytest.mark.parametrize("is_given", [False, True], ids=["none", "probed"])
def test_nccl_serves_unless_a_topology_describes_the_gpus(launch, fabric, tmp_path, is_given):
    path = tmp_path / "probed.toml"
    path.write_text('name = "probed"\n' + fabric("ring", RANKS).read_text())
    launch(served_by_nccl, backend="tacos", environment={"TACOS_TOPOLOGY": str(path)} if is_given else {})


def on_a_group_of_nccl(rank, topology, schedule):
    for _ in range(3):
        input, output = tensors_for("all-reduce", RANKS, 1001, device=GPU)
        expected = native("all-reduce", output, input)
        tacos.torch.all_reduce(input, schedule)
        assert torch.equal(input, expected)
    with pytest.raises(tacos.TacosError, match="the ranks differ"):
        tacos.torch.all_reduce(torch.ones(5 + rank, device=GPU), schedule)
    trains_as_nccl(rank, dist.group.WORLD, dist.group.WORLD, prepare=lambda it: tacos.torch.enable(it, topology))
    served = {it.collective for it in choices() if it.served_by == "schedule" and it.calls >= 6}
    assert served == {"all-reduce", "all-gather", "reduce-scatter"}


def test_the_functions_and_enable_work_on_a_group_of_nccl(launch, fabric):
    topology = fabric("ring", RANKS)
    schedule = tacos.synth(topology, "all-reduce", size="1MiB", for_="torch", effort="quick")
    launch(on_a_group_of_nccl, topology, schedule, environment={"TACOS_CHOICE": "schedule"}, device_id=GPU)
