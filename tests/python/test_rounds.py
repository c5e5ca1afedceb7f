"""The executor of GPU tensors, as far as a CPU can test it: on symbols, on recorded streams, and over gloo."""

import contextlib
import functools
import itertools
import math
import random
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp as Op
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

import tacos
from tacos._rounds import Message, Rounds, Share
from tacos.torch import _device, _layout
from tacos.torch._device import Executor
from tacos.torch._graphs import MOST_GRAPHS, Graphs, are_allowed
from tacos.torch._reduction import Reduction
from tacos.torch._streams import Order, Queued

NAMES = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all"]
UNIT = 16


def rounds_of(topology, name, **flags):
    return tacos.synth(topology, name, effort="quick", **flags)._rounds


def on_four(fabric):
    """Each collective on a damaged mesh and on a line, and an all-reduce in which all ranks work out every sum."""
    damaged = {"size": "16MiB", "fail_link": "0-1", "slow_link": "2-3=0.1", "for_": "torch"}
    found = [(name, rounds_of(fabric("full", 4), name, **damaged)) for name in NAMES]
    found += [(name, rounds_of(fabric("mesh", 4), name, size="1MiB", for_="torch")) for name in NAMES]
    swaps = rounds_of(fabric("switch", 4), "all-reduce", size=8, for_="torch")
    assert swaps.repeats_sums
    return [*found, ("all-reduce", swaps)]


@pytest.fixture(scope="module")
def of_four(fabric):
    return on_four(fabric)


@pytest.fixture(scope="module")
def synthesized(of_four):
    return of_four + [(name, rounds_of("dgx1", name, size="96MiB", fail_link="0-1")) for name in NAMES]


def scattered(chunks):
    """An all-reduce of four in two rounds, where no two chunks of a message are neighbours."""
    pairs, own = list(itertools.permutations(range(4), 2)), [tuple(range(rank, chunks, 4)) for rank in range(4)]
    sums = [Message(sender, receiver, own[receiver], 0) for sender, receiver in pairs]
    copies = [Message(sender, receiver, own[sender], len(own[sender])) for sender, receiver in pairs]
    return Rounds(4, {Share(None, None): list(range(chunks))}, [1] * chunks, [sums, copies], True, f"of {chunks}")


def tangled(seed):
    """Rounds that no search would give: chunks are copied over, summed and sent, all in one round."""
    rng, rounds = random.Random(seed), []
    for _ in range(8):
        pairs = rng.sample(list(itertools.permutations(range(3), 2)), rng.randint(1, 4))
        chunks = [tuple(rng.sample(range(6), rng.randint(1, 3))) for _ in pairs]
        rounds.append([Message(*pair, it, rng.randint(0, len(it))) for pair, it in zip(pairs, chunks)])
    sizes = [rng.randint(1, 9) for _ in range(6)]
    return "all-reduce", Rounds(3, {Share(None, None): rng.sample(range(6), 6)}, sizes, rounds, False, str(seed))


def halve_from(size):
    _layout.HALVED_FROM = size
    _device._layout.cache_clear()


@pytest.fixture(params=["whole", "halved"])
def is_halved(request):
    before = _layout.HALVED_FROM
    halve_from(1e-9 if request.param == "halved" else math.inf)
    yield request.param == "halved"
    halve_from(before)


def outputs_in_symbols(name, rounds, units):
    """A unit of input is (rank, index), and a sum the set of its two terms."""
    layouts = [_layout.layout(name, rounds, rank, units * UNIT) for rank in range(rounds.ranks)]
    assert len({it.size for it in layouts}) == 1
    memories = [[None] * (it.size // UNIT) for it in layouts]

    def cells(place):
        assert place.start % UNIT == place.stop % UNIT == 0 and place.start < place.stop <= layouts[0].size
        return slice(place.start // UNIT, place.stop // UNIT)

    def merge(memory, it):
        pairs = zip(memory[cells(it.held)], memory[cells(it.arrived)], strict=True)
        memory[cells(it.held)] = [frozenset(pair) if it.is_sum else pair[1] for pair in pairs]

    def exchange(rank, batch, memory):
        for it in batch.sends:
            wires[rank, it.peer].append(memory[cells(it.place)])
        for it in batch.receives:
            while not wires[it.peer, rank]:
                yield
            assert len(wires[it.peer, rank][0]) * UNIT == it.place.stop - it.place.start
            memory[cells(it.place)] = wires[it.peer, rank].pop(0)
        # A send ends only when it is received.
        while any(wires[rank, it.peer] for it in batch.sends):
            yield

    def run(rank, layout, memory):
        memory[cells(layout.input)] = [(rank, at) for at in range(len(memory[cells(layout.input)]))]
        if layout.kept:
            merge(memory, layout.kept)
        for step in layout.steps:
            for batch in step.batches:
                yield from exchange(rank, batch, memory)
            for it in step.merges:
                merge(memory, it)

    wires = {pair: [] for pair in itertools.permutations(range(rounds.ranks), 2)}
    running = [run(rank, *it) for rank, it in enumerate(zip(layouts, memories))]
    for _ in range(1 + sum(len(batch.sends) + 1 for it in layouts for step in it.steps for batch in step.batches)):
        running = [it for it in running if next(it, "ended") != "ended"]
    assert not running, "deadlock"
    return [memory[cells(layout.output)] for layout, memory in zip(layouts, memories)]


def terms(symbol):
    return [symbol] if isinstance(symbol, tuple) else sorted(term for it in symbol for term in terms(it))


@pytest.mark.parametrize("units", [1, 7, 101])
def test_every_rank_ends_with_the_right_terms_in_one_order(synthesized, is_halved, units):
    for name, rounds in synthesized:
        outputs, ranks = outputs_in_symbols(name, rounds, units), range(rounds.ranks)
        for rank, output in enumerate(outputs):
            own = range(rank * units, (rank + 1) * units)
            expected = {
                "all-reduce": [[(it, at) for it in ranks] for at in range(units)],
                "all-gather": [[(it, at)] for it in ranks for at in range(units)],
                "reduce-scatter": [[(it, at) for it in ranks] for at in own],
                "all-to-all": [[(it, at)] for it in ranks for at in own],
            }
            assert [terms(it) for it in output] == expected[name], (name, rounds)
            assert name != "all-reduce" or output == outputs[0]


def test_sends_read_before_arrivals_apply_in_the_order_listed(is_halved):
    for name, rounds in map(tangled, range(150)):
        # At this length, each half of a chunk has as many units as the chunk has bytes.
        chunks = [it for it in rounds.shares[Share(None, None)] for _ in range(rounds.chunk_bytes[it])]
        chunks *= 2 if is_halved else 1
        values = [[(rank, at) for at in range(len(chunks))] for rank in range(3)]
        for messages in rounds.rounds:
            sent = [list(it) for it in values]
            for it, (at, chunk) in itertools.product(messages, enumerate(chunks)):
                if chunk in it.chunks:
                    held, arrived = values[it.receiver][at], sent[it.sender][at]
                    values[it.receiver][at] = arrived if chunk in it.chunks[: it.copies] else frozenset((held, arrived))
        assert outputs_in_symbols(name, rounds, len(chunks)) == values, rounds


@pytest.mark.parametrize("units", [300, 2000])
def test_a_round_of_many_messages_goes_in_several_batches(units):
    rounds = scattered(999)
    outputs = outputs_in_symbols("all-reduce", rounds, units)
    assert [terms(it) for it in outputs[0]] == [[(rank, at) for rank in range(4)] for at in range(units)]
    assert outputs == [outputs[0]] * 4
    for step in _layout.layout("all-reduce", rounds, 0, units * UNIT).steps:
        assert all(len(it.sends) + len(it.receives) <= 128 + 6 for it in step.batches)
        assert all({it.peer for it in batch.sends} == {1, 2, 3} for batch in step.batches)


def test_copies_arrive_in_place_and_large_sums_hide_behind_transfers(fabric):
    gather = _layout.layout("all-gather", rounds_of(fabric("ring", 8), "all-gather", for_="torch"), 0, 1 << 20)
    assert gather.size == 8 << 20 and not any(step.merges for step in gather.steps)

    ring = rounds_of(fabric("ring", 8), "all-reduce", algorithm="ring", chunks=1)
    small, large = (_layout.layout("all-reduce", ring, 0, size) for size in (1 << 20, 1 << 30))
    stalls = [sum(step.after == index - 1 for index, step in enumerate(it.steps)) for it in (small, large)]
    assert stalls == [7, 0] and len(small.steps) == 14
    assert large.size < 1.13 * (1 << 30)


class Races(TorchDispatchMode):
    """Stands for a device's module. A stream knows which accesses come before its next one; others must not clash."""

    def __init__(self):
        super().__init__()
        self.accesses, self.overlaps = [], 0
        self.current = self.Stream()

    class Stream:
        def __init__(self, priority=0):
            self.before = set()

        def wait_stream(self, other):
            self.before |= other.before

    class Event:
        before = frozenset()

        def record(self, stream):
            self.before = set(stream.before)

        def wait(self, stream):
            stream.before |= self.before

    def current_stream(self, device):
        return self.current

    @contextlib.contextmanager
    def stream(self, stream):
        outer, self.current = self.current, stream
        yield
        self.current = outer

    def launch(self, reads, writes):
        """Those of one launch have no order either."""
        first = len(self.accesses)
        for is_write, tensor in [*((False, it) for it in reads), *((True, it) for it in writes)]:
            start = tensor.data_ptr()
            last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
            end = start + (last + 1) * tensor.itemsize
            for index in set(range(len(self.accesses))) - self.current.before:
                other_start, other_end, other_is_write, _ = self.accesses[index]
                assert not ((is_write or other_is_write) and start < other_end and other_start < end), "a race"
                self.overlaps += index < first
            # The tensor is kept, so that its address is not used again.
            self.accesses.append((start, end, is_write, tensor))
        self.current.before |= set(range(first, len(self.accesses)))

    def batch(self, ops):
        self.launch(*([it.tensor for it in ops if it.op is move] for move in (dist.isend, dist.irecv)))
        return []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function._schema.is_mutable:
            written = (kwargs or {}).get("out", args[0])
            self.launch([it for it in args if isinstance(it, torch.Tensor) and it is not written], [written])
        return function(*args, **kwargs or {})


def test_no_two_streams_touch_the_same_bytes_without_an_order(synthesized, is_halved, monkeypatch):
    overlaps = 0
    for name, rounds in [*synthesized, *map(tangled, range(40))]:
        dist.init_process_group("fake", rank=1, world_size=rounds.ranks, store=FakeStore())
        try:
            executor, races = Executor(dist.group.WORLD), Races()
            monkeypatch.setattr(torch, "get_device_module", lambda device, races=races: races)
            monkeypatch.setattr(dist, "batch_isend_irecv", races.batch)
            for length in 1001, 998:
                input, output = tensors_for(name, rounds.ranks, length)
                with races, races.stream(races.Stream()):
                    executor.run(name, output, input, reduction_for(name, input, rounds.ranks), rounds)
                    assert len(races.current.before) == len(races.accesses), "the caller's stream must wait for all"
            overlaps += races.overlaps
        finally:
            monkeypatch.undo()
            dist.destroy_process_group()
    assert overlaps, "else nothing ran beside anything"


def tensors_for(name, ranks, length, dtype=torch.float32, device="cpu"):
    """Small whole numbers, whose sums do not depend on the order."""
    inputs = ranks if name in ("reduce-scatter", "all-to-all") else 1
    outputs = ranks if name in ("all-gather", "all-to-all") else 1
    input = torch.randint(0, 4, (inputs * length,), device=device).to(dtype)
    return input, input.new_empty(outputs * length)


def reduction_for(name, input, ranks, op=Op.SUM):
    return Reduction(op, input.dtype, input.device, ranks) if "reduce" in name else None


def native(name, output, input, op=Op.SUM, group=None):
    output = torch.empty_like(output)
    if name == "all-reduce":
        dist.all_reduce(output.copy_(input), op, group)
    elif name == "reduce-scatter":
        dist.reduce_scatter_single(output, input, op, group)
    else:
        (dist.all_gather_single if name == "all-gather" else dist.all_to_all_single)(output, input, group=group)
    return output


def equals_native(executor, schedules, device, repeats):
    ranks = dist.get_world_size()
    cases = [(0, torch.float32, Op.SUM), (1, torch.int64, Op.MAX), (7, torch.float16, Op.AVG)]
    cases += [(4096, torch.bfloat16, Op.AVG), (1001, torch.float64, Op.MIN), (333, torch.uint8, Op.PRODUCT)]
    for (name, rounds), (length, dtype, op) in itertools.product(schedules, cases):
        for _ in range(repeats):
            input, output = tensors_for(name, ranks, length, dtype, device)
            expected, before = native(name, output, input, op) if length else output, input.clone()
            executor.run(name, output, input, reduction_for(name, input, ranks, op), rounds)
            assert torch.equal(output, expected) and torch.equal(input, before), (name, length, dtype, op)

    for (name, rounds), shift in itertools.product(schedules, [0, 3]):
        input, output = tensors_for(name, ranks, 50, device=device)
        expected, both = native(name, output, input), input.new_zeros(50 * ranks + shift)
        input, output = both[: len(input)].copy_(input), both[shift : shift + len(output)]
        executor.run(name, output, input, reduction_for(name, input, ranks), rounds)
        assert torch.equal(output, expected), (name, shift)

    name, rounds = schedules[0]
    for factor in 0.5, 3.0, torch.tensor([2.0], device=device):
        ones = torch.ones(5, device=device)
        executor.run(name, ones, ones, reduction_for(name, ones, ranks, dist._make_nccl_premul_sum(factor)), rounds)
        assert ones.tolist() == [ranks * float(factor)] * 5
    for dtype, value, total in (torch.complex64, 1 + 2j, ranks * (1 + 2j)), (torch.bool, True, True):
        same = torch.full((5,), value, dtype=dtype, device=device)
        executor.run(name, same, same, reduction_for(name, same, ranks), rounds)
        assert same.tolist() == [total] * 5


def has_equal_bits(executor, schedules, device, repeats):
    ranks, odd = dist.get_world_size(), torch.tensor([0.0, -0.0, 0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf])
    every_rounds = [rounds for name, rounds in schedules if name == "all-reduce"]
    ops, dtypes = [Op.SUM, Op.AVG, Op.PRODUCT, Op.MIN, Op.MAX], [torch.float64, torch.bfloat16]
    for rounds, op, dtype in itertools.product(every_rounds, ops, dtypes):
        input = torch.cat([torch.randn(300), odd[torch.randint(8, (301,))], odd]).to(device, dtype)
        outputs = input.new_empty(repeats, len(input))
        for output in outputs:
            executor.run("all-reduce", output, input, Reduction(op, dtype, input.device, ranks), rounds)
        bits = outputs.view(torch.uint8).flatten()
        every = native("all-gather", bits.repeat(ranks), bits).view(ranks * repeats, -1)
        assert (every == every[0]).all(), (rounds, op, dtype)
        assert outputs[:, -4:-2].isnan().all() and outputs[:, -2:].isinf().all()


def over_gloo(rank, ranks, schedules):
    executor = Executor(dist.new_group())
    for size in math.inf, 1e-9:
        halve_from(size)
        equals_native(executor, schedules, "cpu", 1)
        has_equal_bits(executor, schedules, "cpu", 1)
    executor.close()


def test_results_are_the_native_ones_with_equal_bits_on_all_ranks(spawn, of_four):
    spawn(4, over_gloo, of_four)


class Tape:
    """Stands for a CUDA graph: a capture runs nothing, and a replay runs the same operators on the same memory."""

    recording, replays = None, 0

    def pool(self):
        return None

    def capture_begin(self, pool, capture_error_mode):
        Tape.recording, self.launches, self.send = self, [], dist.batch_isend_irecv
        dist.batch_isend_irecv = lambda ops: self.launches.append(lambda: [it.wait() for it in self.send(ops)]) or []

    def capture_end(self):
        Tape.recording, dist.batch_isend_irecv = None, self.send

    def replay(self):
        Tape.replays += 1
        for launch in self.launches:
            launch()


class Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        launch = functools.partial(function, *args, **kwargs or {})
        if not Tape.recording or function.is_view:
            return launch()
        if function._schema.is_mutable:
            Tape.recording.launches.append(launch)
            return (kwargs or {}).get("out", args[0])
        result = launch()
        Tape.recording.launches.append(lambda: result.copy_(launch()))
        return result


def on_tape(rank, ranks, schedules):
    executor, torch.cuda.CUDAGraph = Executor(dist.new_group()), Tape
    name, rounds = schedules[0]
    executor.run(name, *tensors_for(name, ranks, 1), None, rounds)
    executor._workspaces[torch.device("cpu")]._captures = True
    with Recorder():
        equals_native(executor, schedules[:4], "cpu", 3)
        has_equal_bits(executor, schedules[-1:], "cpu", 3)
    assert Tape.replays > 2 * 4 * 5
    executor.close()


def test_a_replay_serves_other_tensors_and_factors(spawn, of_four):
    spawn(4, on_tape, of_four)


def test_a_call_waits_for_the_one_before_only_where_a_schedule_and_nccl_take_turns(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    order, kinds = Order(), [Queued, Queued, dist.Work, dist.Work, Queued, dist.Work, Queued]
    works = [mock.Mock(spec=kind) for kind in kinds]
    for index, (work, kind) in enumerate(zip(works, kinds)):
        assert order.start(lambda work=work: work, is_async=index != 5, is_scheduled=kind is Queued) is work
    assert [work.wait.call_count for work in works] == [0, 1, 0, 1, 1, 0, 0]


def captures_in(calls):
    """The positions of the calls that captured, and the number that had a graph."""
    graphs, captures, served = Graphs(), [], 0
    for at, call in enumerate(calls):
        found = graphs.get(call, lambda at=at, call=call: captures.append(at) or f"graph of {call}")
        assert found in (None, f"graph of {call}") and len(graphs.held) <= MOST_GRAPHS
        served += found is not None
    return captures, served


def test_a_call_is_captured_once_and_never_the_first_time():
    assert captures_in("abacabab") == ([2, 5], 5)
    assert captures_in(range(5000)) == ([], 0)


def test_captures_die_out_where_lengths_keep_changing():
    captures, _ = captures_in(length for length in range(5000) for _ in range(10))
    assert len(captures) == 3 * MOST_GRAPHS

    captures, served = captures_in(list(range(2 * MOST_GRAPHS)) * 1000)
    assert len(captures) < 12 * MOST_GRAPHS and served > 900 * MOST_GRAPHS


def test_settings_under_which_a_graph_would_fail_turn_graphs_off(monkeypatch):
    for name, safe, unsafe in ("TORCH_NCCL_BLOCKING_WAIT", "0", "1"), ("NCCL_GRAPH_MIXING_SUPPORT", "1", "0"):
        monkeypatch.setenv(name, unsafe)
        assert not are_allowed()
        monkeypatch.setenv(name, safe)
        assert are_allowed()


def test_a_call_that_keeps_coming_keeps_its_graph():
    calls = [call for length in range(1000) for call in ("steady", length, length)]
    captures, _ = captures_in(calls)
    assert [calls[at] for at in captures].count("steady") == 1
