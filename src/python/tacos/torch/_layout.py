"""Where one rank's steps read and write in the workspace, for shares of one length.

    | the input's and the output's shares | chunks that pass through | inbox 0 | inbox 1 |

Input and output have the same place, but for an all-to-all.
"""

import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from .._rounds import Rounds
from ._steps import Run, Step, arranged, steps

_ALIGNMENT = 16
"""Bytes. NCCL's kernels and PyTorch's move so many at a time, if the address allows."""

HALVED_FROM = 4 << 20
"""The bytes that a rank sums in a round, from which hiding the sum should be worth a second launch."""


class Transfer(NamedTuple):
    peer: int
    place: slice


class Batch(NamedTuple):
    sends: list[Transfer]
    receives: list[Transfer]


class Merge(NamedTuple):
    arrived: slice
    held: slice
    is_sum: bool


class PlacedStep(NamedTuple):
    batches: list[Batch]
    merges: list[Merge]
    after: int | None
    """The last step whose merges must end before these transfers start."""


@dataclass(frozen=True)
class Layout:
    """All places are in bytes."""

    size: int
    """The same on all ranks, so that their workspaces grow in the same call."""
    stride: int
    """A share with its padding."""
    input: slice
    output: slice
    kept: Merge | None
    """The share that an all-to-all leaves on its rank."""
    steps: list[PlacedStep]


def layout(name: str, rounds: Rounds, rank: int, share_bytes: int) -> Layout:
    units = -(-share_bytes // _ALIGNMENT)
    stride, ranks = units * _ALIGNMENT, rounds.ranks
    plan = _plan(rounds, rank, 2 if _summed_in_a_round(rounds) * stride >= HALVED_FROM else 1)
    lengths = [length * _ALIGNMENT for length in plan.rounds.cut(units)]

    def rows(first: int, count: int = 1) -> slice:
        return slice(first * stride, (first + count) * stride)

    input, output = {
        "all-reduce": (rows(0), rows(0)),
        "all-gather": (rows(rank), rows(0, ranks)),
        "reduce-scatter": (rows(0, ranks), rows(rank)),
        "all-to-all": (rows(0, ranks), rows(ranks, ranks)),
    }[name]
    starts, shares_end = dict[int, int](), max(input.stop, output.stop)
    for share, chunks in plan.rounds.shares.items():
        if share.starts_at(rank):
            first = input.start + (share.destination or 0) * stride
        elif share.ends_at(rank):
            first = output.start + (share.source or 0) * stride
        else:
            continue
        starts.update(zip(chunks, itertools.accumulate((lengths[it] for it in chunks), initial=first)))
    end = shares_end
    for chunk in plan.passing:
        starts[chunk], end = end, end + lengths[chunk]

    def place(run: Run) -> slice:
        return slice(starts[run.chunks[0]], starts[run.chunks[-1]] + lengths[run.chunks[-1]])

    passing, *inboxes = (room.units(units) * _ALIGNMENT for room in plan.rooms)
    placed = []
    for step in plan.steps:
        batches = defaultdict[int, Batch](lambda: Batch([], []))
        for run in step.sends:
            if (at := place(run)).start < at.stop:
                batches[run.batch].sends.append(Transfer(run.receiver, at))
        merges, free = [], shares_end + passing + step.inbox * inboxes[0]
        for run, is_merged in step.receives:
            if (at := place(run)).start < at.stop:
                if is_merged:
                    merges.append(Merge(slice(free, free + at.stop - at.start), at, run.is_sum))
                    at = merges[-1].arrived
                    free = at.stop
                batches[run.batch].receives.append(Transfer(run.sender, at))
        placed.append(PlacedStep([batches[it] for it in sorted(batches)], merges, step.after))
    kept = Merge(rows(rank), rows(ranks + rank), False) if name == "all-to-all" else None
    return Layout(shares_end + passing + sum(inboxes), stride, input, output, kept, placed)


class _Room(NamedTuple):
    """What the fullest rank needs for some of its chunks: `bytes` for each `of` in a share."""

    bytes: int
    of: int
    chunks: int

    def units(self, share_units: int) -> int:
        # Cutting rounds each chunk up by less than a unit.
        return share_units * self.bytes // self.of + self.chunks


class _Plan(NamedTuple):
    """All that does not depend on the length."""

    rounds: Rounds
    steps: list[Step]
    passing: list[int]
    rooms: list[_Room]
    """For the chunks that pass through, and for each inbox."""


@functools.lru_cache(maxsize=256)
def _plan(rounds: Rounds, rank: int, parts: int) -> _Plan:
    rounds = arranged(rounds, parts)
    every = steps(rounds)
    share_of = {chunk: share for share, chunks in rounds.shares.items() for chunk in chunks}
    share_bytes = min((sum(rounds.chunk_bytes[it] for it in chunks) for chunks in rounds.shares.values()), default=1)

    def passing(rank: int) -> list[int]:
        arrivals = {chunk for step in every[rank] for run, _ in step.receives for chunk in run.chunks}
        return sorted(it for it in arrivals if not share_of[it].starts_at(rank) and not share_of[it].ends_at(rank))

    def room(uses: list[list[int]]) -> _Room:
        most = max((sum(rounds.chunk_bytes[it] for it in chunks) for chunks in uses), default=0)
        return _Room(most, share_bytes, max(map(len, uses), default=0))

    inboxes: list[list[list[int]]] = [[], []]
    for step in itertools.chain(*every):
        inboxes[step.inbox].append([chunk for run, is_merged in step.receives if is_merged for chunk in run.chunks])
    passes = [passing(it) for it in range(rounds.ranks)]
    return _Plan(rounds, every[rank], passes[rank], [room(uses) for uses in (passes, *inboxes)])


@functools.lru_cache(maxsize=256)
def _summed_in_a_round(rounds: Rounds) -> float:
    """In shares: the mean over the ranks, and over the rounds that sum."""
    sums = [sum(rounds.chunk_bytes[c] for it in each for c in it.chunks[it.copies :]) for each in rounds.rounds]
    if not any(sums):
        return 0
    return sum(sums) / sum(map(bool, sums)) / rounds.ranks / (sum(rounds.chunk_bytes) / len(rounds.shares))
