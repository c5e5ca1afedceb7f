"""The extension module, with ranks on threads, and in processes where they must die."""

import multiprocessing.connection
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tacos
from tacos._runtime import Communicator, Plan, RunError, alike, unique_id

RANKS = 3
KINDS = "all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast"
NAN = float("nan")


@pytest.fixture(scope="module")
def files(fabric, tmp_path_factory):
    def file(kind):
        path = tmp_path_factory.mktemp("schedules") / "s.json"
        tacos.synth(fabric("ring", RANKS), kind, size="1MiB", effort="quick").save(path)
        return path.read_bytes()

    return {kind: file(kind) for kind in KINDS}


def joined(ranks, timeout=20):
    id = unique_id("127.0.0.1", 20)
    return each(range(ranks), lambda rank: Communicator(id, rank, ranks, timeout))


def each(items, work):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def run(communicator, plan, input, output, op="sum"):
    dtype = str(input.dtype).removeprefix("torch.")
    communicator.run(plan, input.data_ptr(), input.nbytes, output.data_ptr(), output.nbytes, dtype, op)
    return output


@pytest.mark.parametrize("share", [0, 1, 7, 100_003])
@pytest.mark.parametrize("kind", KINDS)
def test_every_collective_runs_at_any_length_wherever_its_tensors_lie(files, kind, share):
    ranks, plan = joined(RANKS), Plan(files[kind])
    assert (plan.ranks, plan.same_bits) == (RANKS, True)
    inputs = torch.randint(1000, (RANKS, share if kind == "all-gather" else RANKS * share))
    expected = {
        "all-reduce": lambda: [inputs.sum(0)] * RANKS,
        "all-gather": lambda: [inputs.flatten()] * RANKS,
        "reduce-scatter": lambda: inputs.sum(0).view(RANKS, share),
        "all-to-all": lambda: inputs.view(RANKS, RANKS, share).transpose(0, 1).flatten(1),
        "broadcast": lambda: [inputs[0]] * RANKS,
    }[kind]()

    def work(rank):
        given, wanted = len(inputs[rank]), len(expected[rank])
        for shift in 0, 1, -1, rank * share, -rank * share, RANKS * share:
            memory = torch.empty(3 * RANKS * share + 2, dtype=torch.int64)
            input, output = memory[max(shift, 0) :][:given], memory[max(-shift, 0) :][:wanted]
            assert run(ranks[rank], plan, input.copy_(inputs[rank]), output).equal(expected[rank])

    each(range(RANKS), work)


@pytest.mark.parametrize(
    "dtype, op, inputs, expected",
    [
        (torch.float16, "avg", [[60000, 1], [60000, 2], [60000, 6]], [60000, 3]),
        (torch.bfloat16, "product", [[2], [-3], [0.5]], [-3]),
        (torch.float32, "min", [[1, 0.0], [NAN, -0.0], [0, 0.0]], [NAN, -0.0]),
        (torch.float64, "max", [[1, -0.0], [NAN, 0.0], [0, -0.0]], [NAN, 0.0]),
        (torch.bool, "sum", [[1, 0, 0], [1, 1, 0], [1, 0, 0]], [1, 1, 0]),
        (torch.bool, "product", [[1, 0], [1, 1], [1, 1]], [1, 0]),
        (torch.int8, "min", [[-1], [1], [0]], [-1]),
        (torch.uint8, "sum", [[255], [2], [0]], [1]),
        (torch.int32, "band", [[7], [14], [6]], [6]),
        (torch.int32, "bor", [[1], [2], [6]], [7]),
        (torch.int64, "bxor", [[1], [3], [6]], [4]),
    ],
)
def test_types_and_ops_are_those_of_pytorch(files, dtype, op, inputs, expected):
    ranks, plan, tensors = joined(RANKS), Plan(files["all-reduce"]), torch.tensor(inputs, dtype=dtype)
    for found in each(range(RANKS), lambda rank: run(ranks[rank], plan, tensors[rank], tensors[rank], op)):
        assert found.view(torch.uint8).equal(torch.tensor(expected, dtype=dtype).view(torch.uint8))


def test_bad_arguments_and_different_texts_leave_it_usable(files):
    ranks, plan, tensor = joined(RANKS), Plan(files["all-gather"]), torch.ones(6, dtype=torch.int32)
    for call, message in [
        (lambda: Plan(b"{}"), "the schedule"),
        (lambda: Plan(files["all-reduce"].replace(b'"reduce"', b'"copy"')), "not valid"),
        (lambda: unique_id("no-such-nic", 1), "127.0.0.1"),
        (lambda: unique_id("lo", float("nan")), "cannot wait"),
        (lambda: Communicator("tacos1-00", 0, 1, 1), "damaged"),
        (lambda: run(ranks[0], plan, tensor[:1], tensor), "has 1 elements; give it 2"),
        (lambda: run(ranks[0], plan, tensor[:1], tensor[:4]), "give it"),
        (lambda: run(ranks[0], plan, tensor[:2], tensor, "avg"), "avg cannot reduce"),
        (lambda: run(ranks[0], plan, tensor[:2].short(), tensor), "no dtype"),
        (lambda: ranks[0].run(plan, 0, 8, 0, 24, "int32", "sum"), "no buffer"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert each(range(RANKS), lambda rank: ranks[rank].agree("aab"[rank], 1 << rank)) == [(7, list("aab"))] * RANKS
    assert each(ranks, lambda rank: (rank.agree("a", 0), rank.roll_call(20))) == [((0, None), None)] * RANKS
    assert each(range(RANKS), lambda rank: ranks[rank].share("é" * rank))[0] == ["", "é", "éé"]


def test_close_ends_a_call_that_waits_and_frees_everything():
    def held():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    before, ranks = held(), joined(2)
    each(ranks, lambda rank: rank.agree("", 0))
    threading.Timer(0.5, ranks[0].close).start()
    cpu = time.thread_time()
    with pytest.raises(RunError, match="closed"):
        ranks[0].agree("", 0)
    assert time.thread_time() - cpu < 0.1
    with pytest.raises(RunError, match="rank 0 .* is gone"):
        ranks[1].agree("", 0), ranks[1].agree("", 0)
    ranks[0].close()
    deadline = time.monotonic() + 10
    while any(now > then for now, then in zip(held(), before)):
        assert time.monotonic() < deadline, (held(), before)
        time.sleep(0.01)


def test_ctrl_c_ends_a_call_that_waits():
    ranks = joined(2)
    # A shell's background job starts with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        ranks[0].share("")
    with pytest.raises(RunError, match="rank 0 .* is gone"):
        ranks[1].roll_call(20)


def test_a_forked_child_leaves_the_sockets_alone():
    ranks = joined(2)
    each(ranks, lambda rank: rank.agree("", 0))
    child = multiprocessing.get_context("fork").Process(target=ranks[0].close)
    child.start()
    child.join()
    assert each(ranks, lambda rank: (rank.agree("", 0), rank.share(""))) == [((0, None), ["", ""])] * 2


def broadcast_and_exit(ids, file):
    id = unique_id("lo", 20)
    ids.put(id)
    communicator, tensor = Communicator(id, 0, RANKS, 20), torch.arange(1000)
    run(communicator, Plan(file), tensor, tensor)
    os._exit(0)


def test_the_maker_of_the_id_may_exit_while_the_others_still_receive(files):
    context = multiprocessing.get_context("fork")
    ids = context.SimpleQueue()
    maker = context.Process(target=broadcast_and_exit, args=(ids, files["broadcast"]))
    maker.start()
    id = ids.get()

    def work(rank):
        communicator, tensor = Communicator(id, rank, RANKS, 20), torch.zeros(1000, dtype=torch.int64)
        assert multiprocessing.connection.wait([maker.sentinel], 60)
        assert run(communicator, Plan(files["broadcast"]), tensor, tensor).equal(torch.arange(1000))
        with pytest.raises(RunError, match=rf"rank 0 \(pid {maker.pid} .* is gone"):
            communicator.agree("", 0)

    each([1, 2], work)
    maker.join()


def test_ranks_of_one_host_probe_one_even_switch(files, tmp_path):
    ranks = joined(RANKS, timeout=5)
    (first,), (second,) = ({*each(ranks, Communicator.probe)} for _ in range(2))
    assert '{ from = "0-2", to = "node0.sw" }' in first
    assert alike(first, second) and not alike(first, first[:-4]) and not alike(first, joined(1)[0].probe())
    (tmp_path / "probed.toml").write_text(first)
    assert tacos.synth(tmp_path / "probed.toml", "all-reduce").ranks == RANKS
    # The probe has left nothing on the connections.
    plan = Plan(files["all-reduce"])
    sums = each(ranks, lambda communicator: run(communicator, plan, torch.ones(5), torch.empty(5)).tolist())
    assert sums == [[RANKS] * 5] * RANKS


def test_a_probe_names_a_rank_that_stays_away():
    ranks = joined(RANKS, timeout=0.5)
    with pytest.raises(RunError, match="rank 1"):
        each([ranks[0], ranks[2]], Communicator.probe)
