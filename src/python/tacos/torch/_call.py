"""One collective call on one rank: its checks, and its rounds."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._command import TacosError
from .._rounds import Message
from .._schedule import Schedules, choose

Op = Any
"""A `dist.ReduceOp`, or one of its constants, which have another type."""

_Kind = dist.ReduceOp
_MERGES: dict[Any, Callable[..., Tensor]] = {
    _Kind.SUM: torch.add,
    _Kind.AVG: torch.add,
    _Kind.PREMUL_SUM: torch.add,
    _Kind.PRODUCT: torch.mul,
    _Kind.MIN: torch.minimum,
    _Kind.MAX: torch.maximum,
    _Kind.BAND: torch.bitwise_and,
    _Kind.BOR: torch.bitwise_or,
    _Kind.BXOR: torch.bitwise_xor,
}

# Whether the input, and the output, hold a share for each rank.
_SHARED = {
    "all-reduce": (False, False),
    "all-gather": (False, True),
    "reduce-scatter": (True, False),
    "all-to-all": (True, True),
}


class Call:
    """Raises on bad input, and sends nothing until `run`."""

    def __init__(
        self, name: str, output: Tensor, input: Tensor, schedules: Schedules, op: Op, group: dist.ProcessGroup | None
    ) -> None:
        self.name, self.output, self.input, self.op, self.group = name, output, input, op, group
        self.rank, self.ranks = dist.get_rank(group), dist.get_world_size(group)
        if not all(isinstance(it, Tensor) and it.layout == torch.strided for it in (input, output)):
            raise TacosError(f"{name} takes dense tensors, with the ranks' shares one after another")
        if (input.dtype, input.device) != (output.dtype, output.device):
            raise TacosError(f"the input is {input.dtype} on {input.device}; give the output that type and device")
        self.inputs, self.outputs = (self.ranks if is_shared else 1 for is_shared in _SHARED[name])
        self.length = input.numel() // self.inputs
        if (input.numel(), output.numel()) != (self.length * self.inputs, self.length * self.outputs):
            raise TacosError(
                f"{name} on {self.ranks} ranks takes {self.inputs} x n elements and gives {self.outputs} x n, "
                f"but the tensors have {input.numel()} and {output.numel()}"
            )
        self.kind = op.op if isinstance(op, dist.ReduceOp) and hasattr(op, "op") else op
        if self.kind not in _MERGES:
            raise TacosError(f"{op!r} is no reduction; use one of dist.ReduceOp")
        if name in ("all-reduce", "reduce-scatter"):
            try:
                self._average(_MERGES[self.kind](*[self._scale(input.new_zeros(1))] * 2))
            except RuntimeError as error:
                raise TacosError(f"{self.kind.name} cannot reduce {input.dtype}: {error}") from None
        self.rounds = choose(schedules, name, self.ranks, max(input.nbytes, output.nbytes))

    def __str__(self) -> str:
        what = f"{self.input.numel()} x {self.input.dtype}"
        return f"{self.name} ({self.kind.name}) of {what} by schedule {self.rounds.digest}"

    @torch.no_grad()
    def run(self, tag: int = 0) -> None:
        """`tag` keeps calls of different threads apart on gloo. NCCL has no tags, and matches messages by order."""
        lengths, values = self.rounds.cut(self.length), dict[int, Tensor]()
        inputs = self._scale(self.input).contiguous().view(self.inputs, self.length)
        for share, chunks in self.rounds.shares.items():
            if share.starts_at(self.rank):
                values.update(zip(chunks, inputs[share.destination or 0].split([lengths[it] for it in chunks])))
        for messages in self.rounds.rounds:
            own = [it for it in messages if self.rank in (it.sender, it.receiver)]
            self._exchange([it for it in own if any(lengths[chunk] for chunk in it.chunks)], lengths, values, tag)
        whole = self.output.contiguous()
        outputs = whole.view(self.outputs, self.length)
        if self.name == "all-to-all":
            outputs[self.rank] = inputs[self.rank]
        for share, chunks in self.rounds.shares.items():
            if share.ends_at(self.rank):
                for chunk, place in zip(chunks, outputs[share.source or 0].split([lengths[it] for it in chunks])):
                    if lengths[chunk]:
                        place.copy_(values[chunk])
        self.output.copy_(self._average(whole))

    def _exchange(self, messages: list[Message], lengths: list[int], values: dict[int, Tensor], tag: int) -> None:
        """One round. No value is ever changed in place, so a send may read it without a copy."""
        arrivals, batch = [], []
        # Receives go first: gloo announces them on the connection that a send would fill.
        for message in sorted(messages, key=lambda it: it.sender == self.rank):
            if message.receiver == self.rank:
                buffer = self.input.new_empty(sum(lengths[chunk] for chunk in message.chunks))
                arrivals.append((message, buffer))
                batch.append(self._op(dist.irecv, buffer, message.sender, tag))
            else:
                pieces = [values[chunk] for chunk in message.chunks if lengths[chunk]]
                buffer = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
                batch.append(self._op(dist.isend, buffer, message.receiver, tag))
        for work in dist.batch_isend_irecv(batch) if batch else []:
            work.wait()
        for message, buffer in arrivals:
            for index, piece in enumerate(buffer.split([lengths[chunk] for chunk in message.chunks])):
                chunk = message.chunks[index]
                if index >= message.copies and chunk in values:
                    _MERGES[self.kind](values[chunk], piece, out=piece)
                values[chunk] = piece

    def _op(self, move: Callable[..., Any], buffer: Tensor, peer: int, tag: int) -> dist.P2POp:
        # As bytes, since back ends do not know every type.
        return dist.P2POp(move, buffer.view(torch.uint8), group=self.group, tag=tag, group_peer=peer)

    def _scale(self, input: Tensor) -> Tensor:
        if self.kind == _Kind.PREMUL_SUM:
            factor: Tensor | float = self.op.__getstate__()[1]
            return input.clone().mul_(factor)
        return input / self.ranks if self._divides_first() else input

    def _average(self, total: Tensor) -> Tensor:
        if self.kind != _Kind.AVG or self._divides_first():
            return total
        return total.div_(
            self.ranks, rounding_mode=None if total.is_floating_point() or total.is_complex() else "trunc"
        )

    def _divides_first(self) -> bool:
        """A sum of float16 overflows easily."""
        return bool(self.kind == _Kind.AVG and self.input.dtype == torch.float16)
