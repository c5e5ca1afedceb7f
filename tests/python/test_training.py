"""Models under `enable`, held against the same models without it."""

import copy
import itertools
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tacos
import tacos.torch


def trained(wrap, schedules, **flags):
    torch.manual_seed(0)
    model = wrap(torch.nn.Sequential(torch.nn.Linear(7, 33), torch.nn.Tanh(), torch.nn.Linear(33, 3)))
    os.environ["TACOS_CHOICE"], before = "schedule", len(tacos.torch.report())
    if schedules:
        tacos.torch.enable(model, schedules, **flags)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank() + 1)
    for _ in range(5):
        optimizer.zero_grad()
        (model(torch.randn(8, 7)) - torch.randn(8, 3)).square().mean().backward()
        optimizer.step()
    scheduled = {it.collective for it in tacos.torch.report()[before:] if it.served_by == "schedule"}
    return [getattr(weight, "full_tensor", weight.detach)() for weight in model.parameters()], scheduled


def sharded(mesh, **options):
    return lambda model: [fully_shard(part, mesh=mesh, **options) for part in (model[0], model[2], model)][-1]


def train(rank, ranks, topology, schedules):
    def ddp(model):
        return DistributedDataParallel(model, bucket_cap_mb=1e-4)

    expected, _ = trained(ddp, None)
    weights, scheduled = trained(ddp, topology, effort="quick")
    torch.testing.assert_close(weights, expected)
    assert "all-reduce" in scheduled
    own = torch.cat([weight.flatten() for weight in weights])
    replicas = [torch.empty_like(own) for _ in range(ranks)]
    dist.all_gather(replicas, own)
    assert all(torch.equal(replica, own) for replica in replicas)
    weights, scheduled = trained(sharded(init_device_mesh("cpu", (ranks,))), schedules)
    torch.testing.assert_close(weights, expected)
    assert scheduled == {"all-gather", "reduce-scatter"}


@pytest.mark.parametrize("kind, ranks", [("switch", 4), ("full", 5)])
def test_a_model_trains_to_the_same_weights(spawn, fabric, kind, ranks):
    topology = fabric(kind, ranks)
    schedules = [
        tacos.synth(topology, kind, size=size, for_="torch")
        for kind in ("all-gather", "reduce-scatter")
        for size in (64, "1M")
    ]
    spawn(ranks, train, topology, schedules)


def on_parts(rank, ranks, whole, pair, ring, of_four):
    grid, line = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copy", "shard")), init_device_mesh("cpu", (4,))
    of_shards = {"all-gather", "reduce-scatter"}
    for wrap, topology, expected in [
        (sharded(grid), whole, of_shards | {"all-reduce"}),
        (sharded(grid), pair, of_shards),
        (sharded(grid["copy"]), pair, of_shards),
        (sharded(line, reshard_after_forward=2), whole, of_shards),
        (lambda model: DistributedDataParallel(model, process_group=grid.get_group("copy")), whole, {"all-reduce"}),
    ]:
        weights, scheduled = trained(wrap, topology, effort="quick", chunks=1)
        torch.testing.assert_close(weights, trained(wrap, None)[0])
        assert scheduled - {"broadcast"} == expected

    def refused(match, wrap, schedules, **flags):
        model = wrap(torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3))))
        with pytest.raises(tacos.TacosError, match=match):
            tacos.torch.enable(model, schedules, **flags)

    refused("on 2 ranks: the schedule is for 4", sharded(grid), of_four)
    refused("runs all-gather on 2 ranks", sharded(line, reshard_after_forward=2), of_four)
    refused("has 2 ranks, but there are 4", sharded(line), pair)
    refused("no group of the ranks", sharded(line), of_four, group=grid.get_group("copy"))
    refused("invalid value 'qick'", sharded(line), whole, effort="qick")
    # Only the first pair has lost its link, and the second must hear of it.
    refused("NPU 1 cannot be reached", sharded(grid), ring, fail_link="0-1", effort="quick", chunks=1)


def test_a_model_on_parts_of_the_ranks_trains_or_is_refused_at_once(spawn, fabric):
    of_four = [tacos.synth(fabric("full", 4), kind, size=64) for kind in ("all-gather", "reduce-scatter")]
    spawn(4, on_parts, fabric("switch", 4), fabric("full", 2), fabric("ring", 4), of_four)


def joined(rank, ranks, schedule):
    os.environ["TACOS_CHOICE"] = "schedule"

    def slopes(is_enabled, by_initial, options, sparse):
        layer = torch.nn.Embedding(1, 1, sparse=True) if sparse else torch.nn.Linear(1, 1)
        model, found = DistributedDataParallel(layer, **options), []
        if is_enabled:
            tacos.torch.enable(model, schedule)
        with model.join(divide_by_initial_world_size=by_initial):
            for _ in range([2, 4, 3, 4][rank]):
                model.zero_grad()
                (model(torch.tensor([0 if sparse else 1.0])).sum() * (rank + 1)).backward()
                found.append(layer.weight.grad.to_dense().item())
        return found

    kinds = [({}, False), ({"find_unused_parameters": True}, False), ({"gradient_as_bucket_view": True}, False)]
    for by_initial, kind in itertools.product([True, False], [*kinds, ({"static_graph": True}, False), ({}, True)]):
        assert slopes(True, by_initial, *kind) == pytest.approx(slopes(False, by_initial, *kind)), (by_initial, kind)
    assert slopes(True, False, {}, False) == pytest.approx([2.5, 2.5, 3, 3][: [2, 4, 3, 4][rank]])


def test_uneven_inputs_under_join_give_the_native_gradients(spawn, fabric):
    spawn(4, joined, tacos.synth(fabric("ring", 4), "all-reduce", size="1KiB"))


def side_by_side(rank, ranks, schedule):
    groups = [None, None, dist.new_group()]
    models = [DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group) for group in groups]
    for model in models:
        tacos.torch.enable(model, schedule)
    counts = []

    def count(_):
        counts.append(torch.ones(2))
        tacos.torch.all_reduce(counts[-1], schedule)

    # The call comes in the backward pass, while the buckets are on their way.
    x = torch.tensor([rank + 1.0], requires_grad=True)
    x.register_hook(count)
    for _ in range(5):
        sum(scale * model(x).sum() for scale, model in enumerate(models, 1)).backward()
    assert [model.module.weight.grad.item() for model in models] == [12.5, 25, 37.5]
    assert torch.stack(counts).tolist() == [[4, 4]] * 5
    assert torch.equal(copy.deepcopy(models[0]).module.weight, models[0].module.weight)


def test_several_models_and_calls_run_side_by_side(spawn, fabric):
    spawn(4, side_by_side, tacos.synth(fabric("ring", 4), "all-reduce", size="1KiB"))
