"""`init_process_group("tacos")`, held against gloo."""

import contextlib
import datetime
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import programs
import pytest
import torch
import torch.distributed as dist

import tacos
import tacos.torch
from tacos.torch import _fabric
from tacos.torch._peers import Peers

STARTS = itertools.count()


@contextlib.contextmanager
def started(backend="tacos", timeout=60, **variables):
    """A default group in place of the one that `spawn` has made, which is made anew afterwards."""

    def start(name, seconds):
        store = Path(os.environ["TACOS_CACHE"]).parent / f"store-{next(STARTS)}"
        limit = datetime.timedelta(seconds=seconds)
        dist.init_process_group(name, f"file://{store}", rank=rank, world_size=ranks, timeout=limit)

    rank, ranks, before = dist.get_rank(), dist.get_world_size(), len(tacos.torch.report())
    dist.barrier()
    dist.destroy_process_group()
    variables = {f"TACOS_{name.upper()}": str(value) for name, value in variables.items()}
    os.environ.update(variables)
    try:
        start(backend, timeout)
        yield lambda: tacos.torch.report()[before:]
    finally:
        for name in variables:
            del os.environ[name]
        if dist.is_initialized():
            dist.destroy_process_group()
        start("gloo", 60)


def until_decided(choices, call):
    """All ranks hear of a choice in the same call, so they leave the loop together."""
    call()
    while choices()[-1].reason == "while the search runs":
        time.sleep(0.01)
        call()
    return choices()[-1]


def sum_ones(length=1000, group=None):
    ones = torch.ones(length)
    dist.all_reduce(ones, group=group)
    assert ones.tolist() == [dist.get_world_size(group)] * length


def as_on_gloo(rank, ranks, variables):
    every = [*programs.REPLICATED, programs.every_call]
    expected = [program() for program in every]
    with started(**variables) as choices:
        assert dist.get_backend() == "tacos"
        found = [program() for program in every]
        served = {(it.collective, len(it.ranks)) for it in choices() if it.served_by == "schedule"}
    for program, own, native in zip(every, found, expected):
        slack = {"rtol": 0.02, "atol": 2e-3} if own[0].itemsize == 2 and program in programs.REPLICATED else {}
        torch.testing.assert_close(own, native, msg=lambda text, name=program.__name__: f"{name}: {text}", **slack)
    replicas = [None] * ranks
    dist.all_gather_object(replicas, [[it.flatten().view(torch.uint8).tolist() for it in own] for own in found[:-1]])
    assert all(replica == replicas[0] for replica in replicas)
    if variables.get("choice") == "schedule":
        assert served >= set(itertools.product(["all-reduce", "all-gather", "reduce-scatter"], [2, 4]))
        assert served >= {("all-to-all", 4), ("broadcast", 4)}


@pytest.mark.parametrize("choice", ["schedule", "auto"])
def test_programs_give_what_gloo_gives_with_equal_bits_on_all_ranks(spawn, tmp_path, choice):
    slowed = tmp_path / "slowed.toml"
    full = 'kind = "full"\nshape = [4]\nbandwidth = "1 GB/s"\nlatency = "1 ns"'
    slowed.write_text(full)
    slowed.write_bytes(tacos._command.run("topo", [slowed], {"slow_link": "0-1=0.1"}, b"", "--format=toml")[0])
    spawn(4, as_on_gloo, {"choice": choice, **({"topology": slowed} if choice == "schedule" else {})})


def test_trainer_under_torchrun_needs_only_the_name(tmp_path):
    environment = {**os.environ, "TACOS_CACHE": str(tmp_path), "TACOS_CHOICE": "schedule", "TACOS_REPORT": "1"}
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", Path(__file__).with_name("trainer.py")]
    for backend in "gloo", "tacos":
        done = subprocess.run(
            [*launch, backend, tmp_path], env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
    assert "tacos: ranks 0-2, cpu all-reduce up to 1 MiB: schedule (search), as TACOS_CHOICE says" in done.stderr
    first, *others = (torch.load(tmp_path / f"tacos-{rank}.pt") for rank in range(3))
    torch.testing.assert_close(first, torch.load(tmp_path / "gloo-0.pt"))
    torch.testing.assert_close(others, [first] * 2, rtol=0, atol=0)


def test_installing_changes_nothing_for_other_back_ends():
    program = """
import torch.distributed as dist
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
print(dist.is_backend_available("tacos"), dist.group.WORLD.name())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split()[-2:] == ["True", "gloo"]


@contextlib.contextmanager
def replaced(owner, name, wrap):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments: wrap(original, *arguments))
    yield
    setattr(owner, name, original)


def choosing(rank, ranks, topology):
    def slowed(original, *arguments):
        time.sleep(0.2 * (rank == 1))
        return original(*arguments)

    def wrong(original, peers, call, program):
        original(peers, call, program)
        call.outputs[0][-1] += rank == 2

    with started(topology=topology) as choices:
        state = torch.get_rng_state()
        with replaced(Peers, "wait", slowed):
            won = until_decided(choices, sum_ones)
        with replaced(Peers, "run", slowed):
            lost = until_decided(choices, lambda: sum_ones(2000))
        with replaced(Peers, "run", wrong):
            refuted = until_decided(choices, lambda: sum_ones(5000))
        assert torch.equal(state, torch.get_rng_state())
        with replaced(Peers, "wait", None):
            sum_ones(1024)
        with replaced(Peers, "run", None):
            sum_ones(1025)
        every = [None] * ranks
        dist.all_gather_object(every, [won, lost, refuted])
    assert every == [every[0]] * ranks
    assert (won.served_by, won.size_bytes, won.gain) == ("schedule", 4096, won.native_us / won.schedule_us)
    assert str(won).startswith(
        f"ranks 0-2, cpu all-reduce up to 4 KiB: schedule (search), {won.gain:.2f} times as fast"
    )
    assert (lost.served_by, lost.size_bytes, lost.gain) == ("gloo", 16384, 1) and lost.schedule_us >= 2e5
    assert (refuted.served_by, refuted.reason) == ("gloo", "since the schedule's result was not the native one")

    with started(topology=topology, choice="Native") as choices, replaced(Peers, "run", None):
        assert until_decided(choices, sum_ones).served_by == "gloo"


def test_a_schedule_is_kept_only_where_it_is_right_and_wins_on_the_slowest_rank(spawn, fabric):
    spawn(3, choosing, fabric("switch", 3))


def caching(rank, ranks, topology, other):
    def origin(**variables):
        searches = []
        with (
            started(**variables) as choices,
            replaced(_fabric, "run", lambda run, name, *rest: searches.append(name) or run(name, *rest)),
        ):
            found = until_decided(choices, sum_ones).origin
        assert searches == (["synth"] if rank == 0 and found == "search" else [])
        return found

    assert [origin(topology=it) for it in (topology, topology, other)] == ["search", "cache", "search"]
    assert [origin(), origin()] == ["search", "cache"], "a probe's noise must not cause a search"
    cache = Path(os.environ["TACOS_CACHE"])
    for damage in lambda data: data[: len(data) // 2], lambda data: data.replace(b"[0]", b"[1]"), lambda _: b"":
        for file in cache.iterdir() if rank == 0 else []:
            file.write_bytes(damage(file.read_bytes()))
        assert [origin(topology=topology), origin(topology=topology)] == ["search", "cache"]
    assert origin() == "search"
    os.environ["TACOS_CACHE"] = str(cache.with_name("store"))
    assert origin(topology=topology) == "search", "a file is in the way of the cache"


def test_one_rank_searches_once_and_a_damaged_cache_is_rebuilt(spawn, fabric):
    spawn(3, caching, fabric("switch", 3), fabric("ring", 3))


def in_parts(rank, ranks, ring):
    with started(topology=ring, choice="schedule") as choices:
        for members, served_by in ([1, 2], "schedule"), ([0, 2], "gloo"), ([3, 0, 1], "schedule"):
            group = dist.new_group(members)
            if rank in members:
                sum_ones(group=group)
                assert (choices()[-1].ranks, choices()[-1].served_by) == (tuple(sorted(members)), served_by)
                assert served_by == "schedule" or "cannot be reached" in choices()[-1].reason
    os.environ.update(TACOS_TOPOLOGY=str(ring), TACOS_CHOICE="schedule")
    group = dist.new_group([2, 3], backend="tacos")
    if rank >= 2:
        sum_ones(group=group)
        assert tacos.torch.report()[-1].served_by == "schedule"


def test_each_group_gets_schedules_for_its_own_ranks(spawn, fabric):
    spawn(4, in_parts, fabric("ring", 4))


def refusing(rank, ranks, right, other, small):
    def uneven(sends, dtype=torch.float32):
        dist.all_to_all_single(torch.ones(3 * rank + 3, dtype=dtype), torch.ones(6, dtype=dtype), [rank + 1] * 3, sends)

    for match, variables in [
        ("TACOS_TOPOLOGY: .*ring-2.toml has 2 ranks, but there are 3", {"topology": small}),
        ("TACOS_TOPOLOGY: .*missing.toml", {"topology": "missing.toml" if rank == 1 else right}),
        ("the ranks differ: rank 0 has .* topology .* but rank 2", {"topology": other if rank == 2 else right}),
        ("rank 1 has .* no TACOS_TOPOLOGY", {"topology": "" if rank else right}),
        ("rank 1 has TACOS_CHOICE=native", {"choice": "native" if rank else "auto"}),
        ("TACOS_CHOICE is 'fast'; set it to", {"choice": "fast" if rank == 2 else "auto"}),
        ("TACOS_REPORT is 'yes'", {"report": "yes"}),
    ]:
        with pytest.raises(tacos.TacosError, match=match), started(**variables):
            pass
    for choice in "native", "schedule":
        with started(topology=right, choice=choice):
            sum_ones()
            for match, call in [
                ("rank 2 has .* 1001 x", lambda: sum_ones(1000 + rank // 2)),
                (
                    "rank 1 has .* 99999 x",
                    lambda: dist.all_reduce(torch.ones(99999 if rank else 1), async_op=True).wait(),
                ),
                ("torch.int32", lambda: dist.all_reduce(torch.ones(3, dtype=torch.int32 if rank else torch.float32))),
                ("MAX", lambda: dist.all_reduce(torch.ones(3), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)),
                ("broadcast from 1", lambda: dist.broadcast(torch.ones(3), 1) if rank else sum_ones(3)),
                ("into 4 x", lambda: dist.all_gather_single(torch.ones(3 + rank), torch.ones(1))),
                ("a barrier", lambda: dist.barrier() if rank else sum_ones(3)),
                ("uneven splits", lambda: uneven([1, 2, 3], torch.int32 if rank else torch.float32)),
            ]:
                with pytest.raises(tacos.TacosError, match=f"the ranks differ.*{match}"):
                    call()
            with pytest.raises(tacos.TacosError, match=r"rank 1: the splits \[1, 2, 4\] do not cut 6 rows"):
                uneven([1, 2, 3 + rank % 2])
            with pytest.raises(RuntimeError, match="the ranks differ"):
                dist.all_reduce(torch.ones(rank + 1), async_op=True).get_future().wait()
            with pytest.raises((RuntimeError, ValueError), match="BAND"):
                dist.all_reduce(torch.ones(3), dist.ReduceOp.BAND)
            sum_ones()


def test_bad_input_raises_on_every_rank_and_leaves_the_group_usable(spawn, fabric):
    spawn(3, refusing, fabric("switch", 3), fabric("ring", 3), fabric("ring", 2))


def waiting(rank, ranks):
    def slow(original, *arguments):
        time.sleep(5)
        return original(*arguments)

    for choice in "native", "schedule":
        with started(choice=choice):
            table = torch.ones(2, 4)
            dist.all_reduce(table[:, :2])
            assert table.tolist() == [[2, 2, 1, 1]] * 2, "gloo alone takes the gaps for elements"
    with started(choice="schedule", timeout=4):
        with replaced(_fabric.Fabric, "schedule", slow):
            sum_ones()
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=60))
        time.sleep(5 * rank)
        sum_ones()
        time.sleep(3 * rank)
        with pytest.raises(dist.DistBackendError, match="rank 1 did not answer"):
            dist.barrier(timeout=datetime.timedelta(seconds=1))
            sum_ones()


def test_strides_long_searches_and_changed_timeouts(spawn):
    spawn(2, waiting)


def failing(rank, store, victim, fault, call, choice):
    os.environ.update(TACOS_CACHE=str(store.parent), TACOS_CHOICE=choice)
    dist.init_process_group("tacos", f"file://{store}", rank=rank, world_size=4)
    group = dist.new_group([1, 2, 3], datetime.timedelta(seconds=4))
    if rank == 0:
        return
    sum_ones(group=group)
    if rank == victim:
        return os.kill(os.getpid(), signal.SIGKILL) if fault == "dies" else time.sleep(600)
    with pytest.raises(dist.DistBackendError, match=f"rank {victim}") as raised:
        sum_ones(group=group) if call == "all-reduce" else dist.barrier(group)
    assert fault == "dies" or f"rank {victim} did not answer" in str(raised.value)
    store.with_name(f"named-by-{rank}").touch()
    # Or the other one could blame this.
    time.sleep(600)


@pytest.mark.parametrize(
    "case",
    [
        (2, "dies", "all-reduce", "schedule"),
        (1, "dies", "all-reduce", "native"),
        (3, "dies", "barrier", "native"),
        (1, "hangs", "all-reduce", "schedule"),
        (2, "hangs", "barrier", "native"),
    ],
)
def test_a_dead_or_hung_rank_is_named(spawn, tmp_path, case):
    context = torch.multiprocessing.get_context("forkserver")
    ranks = [context.Process(target=failing, args=(rank, tmp_path / "store", *case)) for rank in range(4)]
    others = [it for rank, it in enumerate(ranks) if rank not in (0, case[0])]
    try:
        for rank in ranks:
            rank.start()
        end = time.monotonic() + 90
        while len(list(tmp_path.glob("named-by-*"))) < 2:
            assert all(it.is_alive() for it in others) and time.monotonic() < end
            time.sleep(0.05)
    finally:
        for rank in ranks:
            rank.kill()


def leaving(rank, store):
    os.environ.update(TACOS_CACHE=str(store.parent), TACOS_CHOICE="schedule")
    dist.init_process_group("tacos", f"file://{store}", rank=rank, world_size=4)
    ones = torch.full((4 << 20,), float(rank == 0))
    dist.broadcast(ones, 0)
    os._exit(0 if ones.all() else 1)


def not_waiting(rank, store):
    program = f"""
import time, torch, torch.distributed as dist
dist.init_process_group("tacos", "file://{store}", rank={rank}, world_size=2)
time.sleep({2 * rank})
ones = torch.ones(3)
work = dist.all_reduce(ones, async_op=True)
assert {rank} == 0 or work.wait(60.0) and ones.tolist() == [2] * 3
"""
    return subprocess.Popen([sys.executable, "-c", program], env={**os.environ, "TACOS_CACHE": str(store.parent)})


def test_a_program_that_ends_finishes_its_calls_first(tmp_path):
    assert [it.wait(100) for it in [not_waiting(rank, tmp_path / "store") for rank in range(2)]] == [0, 0]


def test_a_rank_may_end_while_the_others_finish_its_last_call(spawn, tmp_path):
    torch.multiprocessing.start_processes(leaving, (tmp_path / "store",), 4, start_method="forkserver")
