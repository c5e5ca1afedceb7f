"""Makes bad input on one rank raise on all, before any of them waits for a message."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.distributed as dist

from .._command import TacosError

T = TypeVar("T")
_TEXT_BYTES = 1024


def agree(prepare: Callable[[], tuple[T, str]], group: dist.ProcessGroup | None) -> T:
    """Returns what `prepare` makes, if it works on every rank and all describe their work alike.

    Its small all-reduce is also the collective that NCCL needs on a group before any send.
    """
    made, failure = None, None
    try:
        made, text = prepare()
    except Exception as error:  # noqa: BLE001 - whatever it is, the other ranks must hear of it
        failure, text = error, str(error)
    digest = int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "big")
    extremes = torch.tensor([digest, -digest, failure is not None], device=_device(group))
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    highest, lowest, any_failed = extremes.tolist()
    if highest == -lowest and not any_failed and made is not None:
        return made
    texts = _gather(f"{'!' if failure else ' '}{text}", group)
    if failure:
        raise failure
    for rank, other in enumerate(texts):
        if other.startswith("!"):
            raise TacosError(f"rank {rank}: {other[1:]}")
    rank = next(rank for rank, other in enumerate(texts) if other != texts[0])
    raise TacosError(f"the ranks differ: rank 0 has{texts[0]}, but rank {rank} has{texts[rank]}; give all the same")


def _gather(text: str, group: dist.ProcessGroup | None) -> list[str]:
    padded = text.encode()[:_TEXT_BYTES].ljust(_TEXT_BYTES)
    own = torch.tensor(list(padded), dtype=torch.uint8, device=_device(group))
    every = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(every, own, group)
    return [bytes(each.tolist()).decode(errors="replace").rstrip() for each in every]


def _device(group: dist.ProcessGroup | None) -> torch.device:
    """Not the tensor's, since that may be what is wrong."""
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or "gloo" in dist.get_backend(group):
        return torch.device("cpu")
    return torch.device(accelerator.type, torch.accelerator.current_device_index())
