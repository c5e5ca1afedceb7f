import datetime
import multiprocessing
import threading

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tacos
import tacos.torch

KINDS = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all"]
Op = dist.ReduceOp


def on_rank(rank, ranks, store, work, arguments):
    limit = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks, timeout=limit)
    torch.manual_seed(rank)
    work(rank, ranks, *arguments)
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture
def spawn(tmp_path):
    multiprocessing.set_forkserver_preload(["tacos.torch", "pytest"])
    return lambda ranks, work, *arguments: torch.multiprocessing.start_processes(
        on_rank, (ranks, tmp_path / "store", work, arguments), ranks, start_method="forkserver"
    )


@pytest.fixture
def fabric(tmp_path):
    def write(kind, ranks):
        path = tmp_path / f"{kind}-{ranks}.toml"
        path.write_text(f'kind = "{kind}"\nshape = [{ranks}]\nbandwidth = "10 GB/s"\nlatency = "1 us"')
        return path

    return write


def equal_native(rank, ranks, families):
    cases = [(torch.float32, Op.SUM), (torch.bfloat16, Op.SUM), (torch.int64, Op.MAX), (torch.float64, Op.PRODUCT)]
    cases += [(torch.float16, Op.MIN), (torch.int32, Op.BXOR), (torch.float32, Op.AVG), (torch.bfloat16, Op.AVG)]
    for schedules in families:
        for (dtype, op), length in zip(cases, [1009, 64, 1, 0, 3, 250, 77, 12]):
            # Small whole numbers are exact in any order.
            data = torch.randint(-8, 8, (ranks, length)).to(dtype)
            expected = data.clone()
            dist.all_reduce(expected, Op.SUM if op == Op.AVG else op)
            expected = expected / ranks if op == Op.AVG else expected
            found, before = data.t().contiguous().t(), data.clone()
            found = found.clone(memory_format=torch.preserve_format)
            tacos.torch.all_reduce(found, schedules, op)
            assert torch.equal(found, expected), (dtype, op)

            share = torch.empty(length, dtype=dtype)
            tacos.torch.reduce_scatter(share, data, schedules, op)
            assert torch.equal(share, expected[rank]), (dtype, op)

            dist.all_gather(list(expected), data[0])
            tacos.torch.all_gather(found, data[0], schedules)
            assert torch.equal(found, expected) and torch.equal(data, before)

            dist.all_to_all_single(expected, data)
            tacos.torch.all_to_all(data, data, schedules)
            assert torch.equal(data, expected)
    large = torch.full((5,), 60000.0, dtype=torch.float16)
    tacos.torch.all_reduce(large, families[0], Op.AVG)
    torch.testing.assert_close(large, torch.full_like(large, 60000.0))
    ones = torch.ones(5)
    tacos.torch.all_reduce(ones, families[0], dist._make_nccl_premul_sum(0.5))
    assert ones.tolist() == [ranks / 2] * 5


@pytest.mark.parametrize("ranks", [4, 5])
def test_collectives_equal_the_native_ones(spawn, fabric, ranks):
    jobs = [
        (fabric("full", ranks), {"size": "1KiB"}),
        (fabric("full", ranks), {"size": "16MiB", "fail_link": "0-1", "slow_link": "2-3=0.1", "for_": "torch"}),
        (fabric("ring", ranks + 1), {"size": "1MiB", "fail_npu": 2}),
        (fabric("switch", ranks), {"size": "1MiB", "algorithm": "direct"}),
    ]
    families = [[tacos.synth(path, kind, effort="quick", **flags) for kind in KINDS] for path, flags in jobs]
    for schedules in families:
        assert all(schedule._rounds.ranks == ranks for schedule in schedules)
    spawn(ranks, equal_native, families)


def in_a_subgroup(rank, ranks, schedule):
    tensor = torch.tensor([float(rank)])
    tacos.torch.all_reduce(tensor, schedule, group=dist.new_group([1, 2, 3]))
    assert tensor.item() == (6 if rank else 0)


def test_ranks_are_positions_in_the_group(spawn, fabric):
    spawn(4, in_a_subgroup, tacos.synth(fabric("ring", 3), "all-reduce"))


def trained(wrap, schedules, **flags):
    torch.manual_seed(0)
    model = wrap(torch.nn.Sequential(torch.nn.Linear(7, 33), torch.nn.Tanh(), torch.nn.Linear(33, 3)))
    threads, send = set(), dist.batch_isend_irecv
    dist.batch_isend_irecv = lambda batch: threads.add(threading.current_thread()) or send(batch)
    if schedules:
        tacos.torch.enable(model, schedules, **flags)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank() + 1)
    for _ in range(5):
        optimizer.zero_grad()
        (model(torch.randn(8, 7)) - torch.randn(8, 3)).square().mean().backward()
        optimizer.step()
    dist.batch_isend_irecv = send
    return [getattr(weight, "full_tensor", weight.detach)() for weight in model.parameters()], threads


def train(rank, ranks, topology, schedules):
    def ddp(model):
        return DistributedDataParallel(model, bucket_cap_mb=1e-4)

    def fsdp(model):
        mesh = init_device_mesh("cpu", (ranks,))
        return [fully_shard(part, mesh=mesh) for part in (model[0], model[2], model)][-1]

    expected, _ = trained(ddp, None)
    weights, threads = trained(ddp, topology, fail_link="0-1", effort="quick")
    torch.testing.assert_close(weights, expected)
    assert len(threads) == 1 and threading.current_thread() not in threads, "the hook must not block backward"
    weights, threads = trained(fsdp, schedules)
    torch.testing.assert_close(weights, expected)
    assert threads


@pytest.mark.parametrize("ranks", [4, 5])
def test_a_model_trains_to_the_same_weights(spawn, fabric, ranks):
    topology = fabric("full", ranks)
    schedules = [tacos.synth(topology, kind, size=size, fail_link="0-1") for kind in KINDS[1:3] for size in (64, "1M")]
    spawn(ranks, train, topology, schedules)


def refuse(rank, ranks, good, other, small, gather, relayed, reducing):
    def refused(match, schedule, tensor=None, op=Op.SUM):
        with pytest.raises(tacos.TacosError, match=match):
            tacos.torch.all_reduce(torch.ones(8) if tensor is None else tensor, schedule, op)

    send, dist.batch_isend_irecv = dist.batch_isend_irecv, None
    refused("for 3 ranks, but there are 4", small)
    refused("for all-gather, not all-reduce", gather if rank == 2 else good)
    refused("the ranks differ.*rank 3", other if rank == 3 else good)
    refused("rank 1 has.*9 x torch.float32", good, torch.ones(8 + rank))
    refused("NPU 1 relays.*no process", relayed)
    refused("switch .* no process", reducing)
    refused("no schedule", "s.json" if rank else good)
    refused("BAND cannot reduce", good, op=Op.BAND)
    with pytest.raises(tacos.TacosError, match="gives 4 x n"):
        tacos.torch.all_gather(torch.ones(8 + rank), torch.ones(2), gather)
    with pytest.raises(tacos.TacosError, match="the ranks differ"):
        tacos.torch.enable(DistributedDataParallel(torch.nn.Linear(2, 2)), other if rank else good)
    with pytest.raises(tacos.TacosError, match="no collectives"):
        tacos.torch.enable(torch.nn.Linear(2, 2), good)
    dist.batch_isend_irecv, tensor = send, torch.ones(8)
    tacos.torch.all_reduce(tensor, good)
    assert tensor.tolist() == [4] * 8


def test_bad_input_raises_on_every_rank_before_anything_is_sent(spawn, fabric):
    def schedule(kind, npus, collective="all-reduce", **flags):
        return tacos.synth(fabric(kind, npus), collective, effort="quick", **flags)

    usual = [schedule("full", 4), schedule("ring", 4), schedule("full", 3), schedule("full", 4, "all-gather")]
    relayed = schedule("mesh", 5, ranks=[0, 2, 3, 4])
    spawn(4, refuse, *usual, relayed, schedule("switch", 4, reducing_switches="all"))
