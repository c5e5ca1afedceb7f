"""Rounds as permutes: tables that tell each device which rows of its state to send, and where to put what arrives."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._rounds import Message, Rounds

Table = NDArray[np.int32]


@dataclass(frozen=True)
class Permute:
    """Its tables have a line for each device. Row 0 of the state is a spare one, which pads short messages."""

    pairs: list[tuple[int, int]]
    sent: Table
    received: Table
    merged: NDArray[np.bool_]


@dataclass(frozen=True)
class Program:
    rounds: list[list[Permute]]
    rows: list[dict[int, int]]
    """For each device, the row of each chunk that it ever holds."""


@functools.lru_cache(maxsize=64)
def program(rounds: Rounds) -> Program:
    rows: list[dict[int, int]] = [{} for _ in range(rounds.ranks)]
    for rank, own in enumerate(rows):
        chunks = [chunk for share, chunks in rounds.shares.items() if share.starts_at(rank) for chunk in chunks]
        own.update((chunk, row) for row, chunk in enumerate(chunks, 1))
    return Program([[_permute(it, rows) for it in _colour(messages)] for messages in rounds.rounds], rows)


def _permute(messages: list[Message], rows: list[dict[int, int]]) -> Permute:
    shape = (len(rows), max(len(message.chunks) for message in messages))
    sent, received, merged = np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.bool_)
    for message in messages:
        held = rows[message.receiver]
        for index, chunk in enumerate(message.chunks):
            sent[message.sender, index] = rows[message.sender][chunk]
            merged[message.receiver, index] = index >= message.copies and chunk in held
            received[message.receiver, index] = held.setdefault(chunk, len(held) + 1)
    return Permute([(message.sender, message.receiver) for message in messages], sent, received, merged)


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
