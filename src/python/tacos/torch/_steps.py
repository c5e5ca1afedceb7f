"""Rounds as each rank's steps on two streams, whatever the tensor's length.

    transfers   | step 0 | step 1 | step 2 | step 3 |
    merges               | 0 |    | 1 |    | 2 |    | 3 |

Every chunk has one place on a rank, which sends read and copies arrive in. The terms of sums arrive in one of two
inboxes, and are merged while the next step's arrive in the other.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .._rounds import Message, Rounds

BATCH = 128
"""About the most sends and receives in a batch. NCCL is reported to hang on several hundred."""


class Run(NamedTuple):
    """Chunks that lie side by side on both ranks, and so take one send."""

    sender: int
    receiver: int
    chunks: range
    is_sum: bool
    batch: int = 0


@dataclass(frozen=True)
class Step:
    sends: list[Run]
    receives: list[tuple[Run, bool]]
    """With whether it goes through the inbox."""
    inbox: int
    after: int | None
    """The last step whose merges must end before these transfers start."""


def arranged(rounds: Rounds, parts: int) -> Rounds:
    """The same rounds, with the chunks numbered in the order in which they lie, and each share cut into `parts`.

    Most rounds send what the round before has summed. Parts take turns, so that one travels while another is summed.
    """
    shares, sizes, numbers = {}, list[int](), {}
    for share in sorted(rounds.shares, key=lambda it: (it.source or 0, it.destination or 0)):
        first = len(sizes)
        for part in range(parts):
            for chunk in rounds.shares[share]:
                numbers[part, chunk] = len(sizes)
                sizes.append(rounds.chunk_bytes[chunk])
        shares[share] = list(range(first, len(sizes)))

    def of_part(message: Message, part: int) -> Message:
        return dataclasses.replace(message, chunks=tuple(numbers[part, chunk] for chunk in message.chunks))

    turns, follows_sums = [], False
    for messages in rounds.rounds:
        each = [[of_part(message, part) for message in messages] for part in range(parts)]
        has_sums = any(message.copies < len(message.chunks) for message in messages)
        turns += each if has_sums or follows_sums else [[message for part in each for message in part]]
        follows_sums = has_sums
    return dataclasses.replace(rounds, shares=shares, chunk_bytes=sizes, rounds=turns)


def steps(rounds: Rounds) -> list[list[Step]]:
    """Each rank's, for arranged rounds. A rank has no step for a round that it sits out."""
    # The shares of an all-to-all have other neighbours on each rank.
    breaks = {chunks[0] for share, chunks in rounds.shares.items() if None not in share}
    own: list[list[list[Run]]] = [[] for _ in range(rounds.ranks)]
    for messages in rounds.rounds:
        runs = [
            Run(it.sender, it.receiver, neighbours, is_sum)
            for it in messages
            for is_sum, chunks in ((False, it.chunks[: it.copies]), (True, it.chunks[it.copies :]))
            for neighbours in _ranges(chunks, breaks)
        ]
        by_rank = defaultdict(list)
        for run in _in_batches(runs):
            by_rank[run.sender].append(run)
            by_rank[run.receiver].append(run)
        for rank, found in by_rank.items():
            own[rank].append(found)
    return [list(_steps_of(rank, runs)) for rank, runs in enumerate(own)]


def _in_batches(runs: list[Run]) -> Iterator[Run]:
    """Each pair of ranks spreads its runs over the round's batches, so that no link rests."""
    busiest = max(Counter(rank for run in runs for rank in (run.sender, run.receiver)).values(), default=0)
    batches = -(-busiest // BATCH)
    totals, done = Counter((run.sender, run.receiver) for run in runs), Counter[tuple[int, int]]()
    for run in runs:
        pair = run.sender, run.receiver
        yield run._replace(batch=done[pair] * batches // totals[pair])
        done[pair] += 1


def _steps_of(rank: int, rounds: list[list[Run]]) -> Iterator[Step]:
    merged_in: dict[int, int] = {}
    merging: list[int] = []
    for index, runs in enumerate(rounds):
        sends = [run for run in runs if run.sender == rank]
        receives, taken = [], {chunk for run in sends for chunk in run.chunks}
        for run in runs:
            if run.receiver == rank:
                # A copy must not overwrite what is being sent, nor overtake an earlier arrival.
                receives.append((run, run.is_sum or not taken.isdisjoint(run.chunks)))
                taken.update(run.chunks)
        direct = sends + [run for run, is_merged in receives if not is_merged]
        merged = [chunk for run, is_merged in receives if is_merged for chunk in run.chunks]
        waits = [merged_in[chunk] for run in direct for chunk in run.chunks if chunk in merged_in]
        inbox_freed_by = merging[-2:-1] if merged else []
        yield Step(sends, receives, len(merging) % 2, max(waits + inbox_freed_by, default=None))
        if merged:
            merged_in.update(dict.fromkeys(merged, index))
            merging.append(index)


def _ranges(chunks: Iterable[int], breaks: set[int]) -> list[range]:
    found: list[range] = []
    for chunk in sorted(chunks):
        if found and found[-1].stop == chunk and chunk not in breaks:
            found[-1] = range(found[-1].start, chunk + 1)
        else:
            found.append(range(chunk, chunk + 1))
    return found
