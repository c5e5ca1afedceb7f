import datetime
import gc
import itertools
import math

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore

import tacos
import tacos.torch
from tacos.torch._peers import Peers

KINDS = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all"]
Op = dist.ReduceOp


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


def refuse(rank, ranks, good, other, small, gather, relayed, reducing):
    def refused(match, schedule, tensor=None, op=Op.SUM):
        with pytest.raises(tacos.TacosError, match=match):
            tacos.torch.all_reduce(torch.ones(8) if tensor is None else tensor, schedule, op)

    send, Peers.run = Peers.run, None
    refused("for 3 ranks, but there are 4", small)
    refused("for all-gather, not all-reduce", gather if rank == 2 else good)
    refused("the ranks differ.*rank 3", other if rank == 3 else good)
    refused("rank 1 has.*9 x torch.float32", good, torch.ones(8 + rank))
    refused("relays.*no process", relayed)
    refused("switch .* no process", reducing)
    refused("no schedule", "s.json" if rank else good)
    refused("BAND cannot reduce", good, op=Op.BAND)
    refused("AVG cannot reduce torch.int8", good, torch.full((8,), 100, dtype=torch.int8), Op.AVG)
    refused("needs one real factor", good, op=Op.PREMUL_SUM)
    refused("share memory", good, torch.ones(1).expand(8) if rank == 1 else None)
    refused("tensors on meta", good, torch.ones(8, device="meta" if rank == 1 else "cpu"))
    with pytest.raises(tacos.TacosError, match="gives 4 x n"):
        tacos.torch.all_gather(torch.ones(8 + rank), torch.ones(2), gather)
    with pytest.raises(tacos.TacosError, match="the ranks differ"):
        tacos.torch.enable(DistributedDataParallel(torch.nn.Linear(2, 2)), other if rank else good)
    with pytest.raises(tacos.TacosError, match="no collectives"):
        tacos.torch.enable(torch.nn.Linear(2, 2), good)
    Peers.run, tensor = send, torch.ones(8)
    tacos.torch.all_reduce(tensor, good)
    assert tensor.tolist() == [4] * 8


def test_bad_input_raises_on_every_rank_before_anything_is_sent(spawn, fabric):
    def schedule(kind, npus, collective="all-reduce", **flags):
        return tacos.synth(fabric(kind, npus), collective, effort="quick", **flags)

    usual = [schedule("full", 4), schedule("ring", 4), schedule("full", 3), schedule("full", 4, "all-gather")]
    relayed = schedule("mesh", 5, ranks=[0, 2, 3, 4])
    spawn(4, refuse, *usual, relayed, schedule("switch", 4, reducing_switches="all"))


@pytest.fixture(scope="module")
def on_four(fabric):
    return [tacos.synth(fabric("switch", 4), kind, size="1KiB", for_="torch") for kind in KINDS]


def every_pair(rank, ranks, schedules):
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float8_e5m2]
    dtypes += [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
    ops = [Op.SUM, Op.AVG, Op.PRODUCT, Op.MIN, Op.MAX, Op.BAND, Op.BOR, Op.BXOR]
    for dtype, op in itertools.product(dtypes, ops):
        data = torch.randint(-3, 4, (ranks, 6)) * (1 if dtype.is_floating_point or dtype.is_complex else 40)
        expected = (data + 1j * data.flip(1) if dtype.is_complex else data).to(dtype)
        found, share = expected.clone(), expected[0].clone()
        try:
            dist.all_reduce(expected, op)
        except (RuntimeError, ValueError):
            with pytest.raises(tacos.TacosError, match=f"{op.name} cannot reduce"):
                tacos.torch.all_reduce(found, schedules, op)
        else:
            tacos.torch.reduce_scatter(share, found, schedules, op)
            tacos.torch.all_reduce(found, schedules, op)
            assert (found.tolist(), share.tolist()) == (expected.tolist(), expected[rank].tolist()), (dtype, op)


def odd_tensors(rank, ranks, schedules):
    for start in range(0, 10, 3):
        whole = torch.arange(12.0) + 100 * rank
        tacos.torch.all_gather(whole, whole[start : start + 3], schedules)
        assert whole.tolist() == [100 * other + start + at for other in range(4) for at in range(3)]
    whole = torch.arange(14) + 100 * rank
    tacos.torch.all_to_all(whole[2:], whole[:12], schedules)
    assert whole[2:].tolist() == [100 * other + 3 * rank + at for other in range(4) for at in range(3)]
    whole = torch.arange(12)
    tacos.torch.reduce_scatter(whole[1:4], whole, schedules)
    assert whole[1:4].tolist() == [4 * (3 * rank + at) for at in range(3)]

    table = torch.ones(3, 3)
    for part in table[:, 0], table[1:2, 1], table[2, 2]:
        tacos.torch.all_reduce(part, schedules)
    assert table.tolist() == [[4, 1, 1], [4, 4, 1], [4, 1, 4]]
    mirrored = torch.full((5,), 1 + 2j).conj()
    tacos.torch.all_reduce(mirrored, schedules)
    assert mirrored.tolist() == [4 - 8j] * 5
    with torch.inference_mode():
        frozen = torch.ones(5)
    tacos.torch.all_reduce(frozen, schedules)
    assert frozen.tolist() == [4] * 5

    slopes = []
    for all_reduce in dist.all_reduce, lambda tensor: tacos.torch.all_reduce(tensor, schedules):
        leaf = torch.zeros(3, requires_grad=True)
        loss = leaf.exp()
        all_reduce(loss)
        slopes.append((loss.tolist(), torch.autograd.grad(loss.sum(), leaf)[0].tolist()))
    assert slopes[0] == slopes[1]


def assert_same_bits(schedule, op, dtype, group=None):
    odd = torch.tensor([0.0, -0.0, 0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf])
    data = torch.cat([torch.randn(300), odd[torch.randint(8, (300,))]]).to(dtype)
    tacos.torch.all_reduce(data, schedule, op, group)
    every = [torch.empty_like(data.view(torch.uint8)) for _ in range(dist.get_world_size(group))]
    dist.all_gather(every, data.view(torch.uint8), group)
    assert all(torch.equal(each, every[0]) for each in every), (op, dtype)


def same_bits(rank, ranks, schedule):
    for op, dtype in itertools.product([Op.SUM, Op.AVG, Op.PRODUCT, Op.MIN, Op.MAX], [torch.float32, torch.bfloat16]):
        assert_same_bits(schedule, op, dtype)


def in_own_orders(rank, ranks, schedule):
    three = dist.new_group([0, 1, 2])
    if rank == 3:
        return
    for op, dtype in (Op.SUM, torch.complex64), (Op.AVG, torch.bfloat16), (Op.PRODUCT, torch.float32):
        with pytest.raises(tacos.TacosError, match="another order.*synthesize it anew"):
            assert_same_bits(schedule, op, dtype, three)
    with pytest.raises(tacos.TacosError, match="another order"):
        tacos.torch.enable(DistributedDataParallel(torch.nn.Linear(2, 2), process_group=three), schedule)
    for op in Op.MIN, Op.MAX:
        assert_same_bits(schedule, op, torch.float32, three)
    count = torch.tensor([rank])
    tacos.torch.all_reduce(count, schedule, group=three)
    assert count.item() == 3


def beside_own_messages(rank, ranks, schedules):
    inbox, gathered = torch.zeros(1), torch.zeros(ranks)
    pending = dist.irecv(inbox, (rank - 1) % ranks)
    tacos.torch.all_gather(gathered, torch.tensor([float(rank)]), schedules)
    dist.send(torch.tensor([50.0 + rank]), (rank + 1) % ranks)
    pending.wait()
    assert (gathered.tolist(), inbox.item()) == ([0, 1, 2, 3], 50 + (rank - 1) % ranks)


def compiled(rank, ranks, schedules):
    @torch.compile(backend="eager")
    def total(x):
        doubled = 2 * x
        tacos.torch.all_reduce(doubled, schedules)
        return doubled + 1

    assert total(torch.tensor([float(rank)])).item() == 13


def one_after_another(rank, ranks, works):
    for work, *arguments in works:
        work(rank, ranks, *arguments)


def test_every_operator_dtype_and_view_is_as_in_the_native_call(spawn, on_four):
    spawn(4, one_after_another, [(compiled, on_four), (every_pair, on_four), (odd_tensors, on_four)])


def test_all_ranks_end_with_the_same_bits(spawn, fabric, own_orders):
    swaps = tacos.synth(fabric("switch", 4), "all-reduce", size=8, for_="torch")
    assert swaps._rounds.repeats_sums, "only then do ranks add the same values the other way round"
    spawn(4, one_after_another, [(same_bits, swaps), (in_own_orders, own_orders)])


def in_changing_groups(rank, ranks, schedules, of_two, store):
    halves = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    if rank < 2:
        ones = torch.ones(3)
        tacos.torch.all_reduce(ones, of_two, group=halves[0])
        assert ones.tolist() == [2] * 3
    # Such a group is named by how many each process has, so the ranks that ran a schedule must not have more.
    dist.barrier(dist.new_group(timeout=datetime.timedelta(seconds=20), use_local_synchronization=True))
    beside_own_messages(rank, ranks, schedules)

    dist.barrier()
    dist.destroy_process_group()
    del halves
    gc.collect()
    assert not tacos.torch._backend._PEERS
    dist.init_process_group("gloo", f"file://{store}", rank=3 - rank, world_size=ranks)
    beside_own_messages(3 - rank, ranks, schedules)


def test_schedules_travel_on_private_groups(spawn, fabric, on_four, tmp_path):
    spawn(4, in_changing_groups, on_four, tacos.synth(fabric("full", 2), "all-reduce"), tmp_path / "second")


def test_the_fake_back_end_needs_no_peers(on_four):
    dist.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
    try:
        gathered = torch.zeros(4)
        tacos.torch.all_gather(gathered, torch.tensor([7.0]), on_four)
        assert gathered[1] == 7
    finally:
        dist.destroy_process_group()
