"""Rounds as permutes: tables that tell each device which rows of its state to send, and where to put what arrives."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._rounds import Message, Rounds

Table = NDArray[np.int32]


@dataclass(frozen=True)
class Permute:
    """Tables have a line for each device. Row 0 of the state is a spare one, which pads short lines."""

    pairs: list[tuple[int, int]]
    sent: Table


@dataclass(frozen=True)
class Update:
    """Applies arrivals, one at most to each row of the state."""

    arrived: Table
    """Rows of the results of the round's permutes, joined."""
    places: Table
    merged: Table


@dataclass(frozen=True)
class Program:
    rounds: list[tuple[list[Permute], list[Update]]]
    rows: list[dict[int, int]]
    """For each device, the row of each chunk that it ever holds."""


@functools.lru_cache(maxsize=64)
def program(rounds: Rounds) -> Program:
    rows: list[dict[int, int]] = [{} for _ in range(rounds.ranks)]
    for rank, own in enumerate(rows):
        chunks = [chunk for share, chunks in rounds.shares.items() if share.starts_at(rank) for chunk in chunks]
        own.update((chunk, row) for row, chunk in enumerate(chunks, 1))
    return Program([_round(messages, rows) for messages in rounds.rounds], rows)


def _round(messages: list[Message], rows: list[dict[int, int]]) -> tuple[list[Permute], list[Update]]:
    permutes, starts, joined = [], {}, 0
    for together in _colour(messages):
        sent = _table({it.sender: [rows[it.sender][chunk] for chunk in it.chunks] for it in together}, len(rows))
        permutes.append(Permute([(it.sender, it.receiver) for it in together], sent))
        starts.update(dict.fromkeys(together, joined))
        joined += sent.shape[1]
    # The permutes come in another order than the messages, whose order the sums must keep. So update k takes the
    # k-th arrival of each chunk at each device.
    earlier = Counter[tuple[int, int]]()
    steps = defaultdict[int, dict[int, list[tuple[int, int, bool]]]](lambda: defaultdict(list))
    for message in messages:
        device, held = message.receiver, rows[message.receiver]
        for index, chunk in enumerate(message.chunks):
            merged = index >= message.copies and chunk in held
            place = held.setdefault(chunk, len(held) + 1)
            steps[earlier[device, chunk]][device].append((starts[message] + index, place, merged))
            earlier[device, chunk] += 1
    return permutes, [Update(*np.moveaxis(_table(step, len(rows)), -1, 0)) for step in steps.values()]


def _table(lines: Mapping[int, Sequence[Any]], devices: int) -> Table:
    table = np.zeros((devices, *max(map(np.shape, lines.values()))), np.int32)
    for device, line in lines.items():
        table[device, : len(line)] = line
    return table


def _colour(messages: list[Message]) -> list[list[Message]]:
    """Splits a round into as many permutes as its busiest device has messages, by König's edge colouring."""
    at: dict[tuple[bool, int, int], Message] = {}  # by whether it sends, device and colour

    def free(sends: bool, device: int) -> int:
        return next(colour for colour in range(len(messages)) if (sends, device, colour) not in at)

    # Long messages first, so that those of like length share a permute and need little padding.
    for message in sorted(messages, key=lambda it: -len(it.chunks)):
        own, other = free(True, message.sender), free(False, message.receiver)
        # Swapping the two colours along their path frees `own` at the receiver too.
        path, step = [], (False, message.receiver, own)
        while step in at:
            found, swapped = at[step], own + other - step[2]
            path.append((found, step[2]))
            step = (not step[0], found.receiver if step[0] else found.sender, swapped)
        for found, colour in path:
            del at[True, found.sender, colour], at[False, found.receiver, colour]
        for found, colour in [*path, (message, other)]:
            at[True, found.sender, own + other - colour] = at[False, found.receiver, own + other - colour] = found
    colours: dict[int, list[Message]] = {}
    for (sends, _, colour), message in at.items():
        if sends:
            colours.setdefault(colour, []).append(message)
    return list(colours.values())
