"""Makes bad input on one rank raise on all, before any of them waits for a message."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist

from .._command import TacosError
from ._private import control_device, private

T = TypeVar("T")
_TEXT_BYTES = 1024


def agree(prepare: Callable[[], tuple[T, Sequence[str]]], groups: Sequence[dist.ProcessGroup | None]) -> T:
    """Returns what `prepare` makes, if it works on every rank and all ranks of each group describe their work alike.

    `prepare` gives a description for each group. A failure that one group finds is passed on to the next.
    """
    failure: Exception | None = None
    try:
        made, texts = prepare()
    except Exception as error:  # noqa: BLE001 - whatever it is, the other ranks must hear of it
        failure = error
    for index, group in enumerate(groups):
        heard = _compare(f"!{failure}" if failure else f" {texts[index]}", private(group))
        failure = failure or heard
    if failure:
        raise failure
    return made


def _compare(text: str, group: dist.ProcessGroup) -> TacosError | None:
    """The text of a failure starts with `!`."""
    digest = int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "big")
    extremes = torch.tensor([digest, -digest], device=control_device(group))
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    highest, lowest = extremes.tolist()
    if highest == -lowest:
        return None
    texts = _gather(text, group)
    for rank, other in enumerate(texts):
        if other.startswith("!"):
            return TacosError(f"rank {rank}: {other[1:]}")
    rank = next((rank for rank, other in enumerate(texts) if other != texts[0]), 1)
    return TacosError(f"the ranks differ: rank 0 has{texts[0]}, but rank {rank} has{texts[rank]}; give all the same")


def _gather(text: str, group: dist.ProcessGroup) -> list[str]:
    padded = text.encode()[:_TEXT_BYTES].ljust(_TEXT_BYTES)
    own = torch.tensor(list(padded), dtype=torch.uint8, device=control_device(group))
    every = [torch.empty_like(own) for _ in range(group.size())]
    dist.all_gather(every, own, group)
    return [bytes(each.tolist()).decode(errors="replace").rstrip() for each in every]
