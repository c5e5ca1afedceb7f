"""Rounds, as `tacos export --to rounds` writes them. In a round all sends read, and then all arrivals apply."""

import functools
import hashlib
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ._command import TacosError


class Share(NamedTuple):
    """The data that goes from one rank to another, where None is all ranks."""

    source: int | None
    destination: int | None

    def starts_at(self, rank: int) -> bool:
        return self.source in (None, rank)

    def ends_at(self, rank: int) -> bool:
        return self.destination in (None, rank)


@dataclass(frozen=True)
class Message:
    sender: int
    receiver: int
    chunks: tuple[int, ...]
    copies: int
    """So many of the first chunks replace the receiver's value. The others are merged into it."""


@dataclass(frozen=True, eq=False)
class Rounds:
    ranks: int
    shares: dict[Share, list[int]]
    """The chunks of each, in the order in which they lie in it."""
    chunk_bytes: list[int]
    rounds: list[list[Message]]
    """A round's arrivals apply in the order listed. Any other order may round differently on each rank."""
    same_bits: bool
    digest: str

    def __repr__(self) -> str:
        return f"Rounds({self.digest})"

    @staticmethod
    def parse(text: bytes) -> "Rounds":
        found = json.loads(text)
        shares = defaultdict(list)
        for index, chunk in enumerate(found["chunks"]):
            shares[Share(chunk["source"], chunk["destination"])].append(index)
        rounds = [
            [Message(it["from"], it["to"], (*it["copies"], *it["sums"]), len(it["copies"])) for it in messages]
            for messages in found["rounds"]
        ]
        sizes = [chunk["bytes"] for chunk in found["chunks"]]
        digest = hashlib.sha256(text).hexdigest()[:16]
        return Rounds(found["ranks"], dict(shares), sizes, rounds, found["same_bits"], digest)

    @functools.cached_property
    def repeats_sums(self) -> bool:
        """Whether several ranks may work out the same result, where otherwise one does and the others copy it."""
        sums = Counter(chunk for messages in self.rounds for it in messages for chunk in it.chunks[it.copies :])
        return max(sums.values(), default=0) >= self.ranks

    def cut(self, length: int) -> list[int]:
        """Each chunk's elements when a share has `length`. Proportions are kept, so one schedule serves any size."""
        lengths = [0] * len(self.chunk_bytes)
        for chunks in self.shares.values():
            whole, done = sum(self.chunk_bytes[chunk] for chunk in chunks), 0
            for chunk in chunks:
                before, done = done, done + self.chunk_bytes[chunk]
                lengths[chunk] = length * done // whole - length * before // whole
        return lengths


def check_same_bits(same_bits: bool, dtype: object) -> None:
    """For a reduction that rounds."""
    if not same_bits:
        raise TacosError(
            f"the schedule adds in another order on each rank, so the ranks would end with different {dtype} "
            "values; synthesize it anew"
        )
