"""Holds a schedule against the native call, on made-up data."""

import json
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ._call import Call
from ._peers import Peers, Program

# A larger call is limited by the same bandwidths, and a trial needs five times its memory.
_MOST_BYTES = 64 << 20
# A prime, so that a chunk in the wrong place shows.
_PERIOD = 4093

# The two take turns until so many seconds are spent, within so many turns. A win by so much then needs no more.
_ENOUGH_SECONDS = 0.25
_LEAST_TURNS, _MOST_TURNS = 4, 32
_CLEAR_RATIO = 1.5
# Programs make short calls in a row, where one's end overlaps the next one's start. So a turn has several, if they fit.
_TURN_SECONDS, _MOST_CALLS = 0.08, 4


class Outcome(NamedTuple):
    """The same on all ranks. Each time is the median of the slowest rank's."""

    schedule_seconds: float | None = None
    native_seconds: float | None = None
    fault: str | None = None


def trial(peers: Peers, like: Call, program: Program) -> Outcome:
    """A collective. It leaves the tensors of `like`, and the program's random numbers, alone."""
    with torch.inference_mode():
        try:
            data = _data(like, peers.members.rank)
            own, native = _call(like, data), _call(like, data)
            is_short = False
        except (torch.OutOfMemoryError, MemoryError):
            is_short = True
        if peers.agree("a trial", is_short):
            return Outcome(fault="there was no memory for a trial")
        times: list[tuple[float, float]] = []
        calls, spent = 1, 0.0
        while not _is_settled(times, spent):
            mine = _time(peers, own, data, calls, lambda: peers.run(own, program))
            theirs = _time(peers, native, data, calls, lambda: peers.wait(native.start_native(peers.native)))
            is_right = bool(times) or _is_close(own, native)
            every = [json.loads(text) for text in peers.share(json.dumps([mine, theirs, is_right]))]
            if not all(it[2] for it in every):
                return Outcome(fault="the schedule's result was not the native one")
            times.append((max(it[0] for it in every), max(it[1] for it in every)))
            spent += calls * sum(times[-1])
            calls = min(max(int(_TURN_SECONDS / max(times[-1])), 1), _MOST_CALLS)
    return Outcome(*_medians(times))


def _medians(times: list[tuple[float, float]]) -> tuple[float, float]:
    """The first turn makes connections and touches memory, so it counts only where it is the only one."""
    own, native = zip(*times[1:] or times)
    return statistics.median(own), statistics.median(native)


def _is_settled(times: list[tuple[float, float]], spent: float) -> bool:
    if spent < _ENOUGH_SECONDS:
        return len(times) >= _MOST_TURNS
    own, native = _medians(times)
    # The native call is warm by now and the schedule is not, so only a win counts at once.
    return native > _CLEAR_RATIO * own or len(times) >= _LEAST_TURNS


def _data(like: Call, rank: int) -> Tensor:
    """Small whole numbers, whose sums are all but exact in any order."""
    dtype = like.dtype.to_real() if like.reduction else torch.uint8
    shares = max(like.input_shares, like.output_shares)
    length = max(min(like.size_bytes, _MOST_BYTES) // dtype.itemsize // shares, 1) * like.input_shares
    generator = torch.Generator().manual_seed(rank)
    period = torch.randint(3 if like.reduction else 256, (_PERIOD,), generator=generator, device="cpu")
    return period.to(like.device, dtype).repeat(length // _PERIOD + 1)[:length]


def _call(like: Call, data: Tensor) -> Call:
    inputs, op = [data.clone()], like.op
    length = len(data) // like.input_shares * like.output_shares
    outputs = inputs if like.name in ("all-reduce", "broadcast") else [data.new_zeros(length)]
    if like.reduction:
        kind = like.reduction.kind
        op = dist.ReduceOp(dist.ReduceOp.SUM if kind == dist.ReduceOp.PREMUL_SUM else kind)
    call = Call(like.name, outputs, inputs, like.ranks, op, like.root)
    call.check()
    return call


def _time(peers: Peers, call: Call, data: Tensor, calls: int, run: Callable[[], None]) -> float:
    """The seconds for one of so many calls."""

    def drain() -> float:
        if call.device.type != "cpu":
            torch.accelerator.current_stream(call.device).synchronize()
        return time.perf_counter()

    call.inputs[0].copy_(data)
    drain()
    peers.agree("a trial")
    began = time.perf_counter()
    for index in range(calls):
        # On CPUs the ranks compare every call.
        if index and call.device.type == "cpu":
            peers.agree("a trial")
        run()
    return (drain() - began) / calls


def _is_close(own: Call, native: Call) -> bool:
    [found], [expected] = own.outputs, native.outputs
    if torch.equal(found, expected) or not own.dtype.is_floating_point:
        return torch.equal(found, expected)
    return torch.allclose(found, expected, rtol=own.ranks * torch.finfo(own.dtype).eps, atol=0, equal_nan=True)
