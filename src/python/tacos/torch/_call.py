"""One collective call on one rank: its checks, and its rounds."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._command import TacosError
from .._rounds import Message
from .._schedule import Schedules, choose
from ._private import backends
from ._reduction import Op, Reduction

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
        self.name, self.rank, self.ranks = name, dist.get_rank(group), dist.get_world_size(group)
        _check_tensors(name, output, input, group)
        # As in PyTorch, autograd does not see the call: `data` has a version counter of its own.
        self.output, self.input = output.data, input.data
        self.inputs, self.outputs = (self.ranks if is_shared else 1 for is_shared in _SHARED[name])
        self.length = input.numel() // self.inputs
        if (input.numel(), output.numel()) != (self.length * self.inputs, self.length * self.outputs):
            raise TacosError(
                f"{name} on {self.ranks} ranks takes {self.inputs} x n elements and gives {self.outputs} x n, "
                f"but the tensors have {input.numel()} and {output.numel()}"
            )
        if name == "all-to-all" and any(it.ndim == 0 or len(it) % self.ranks for it in (input, output)):
            raise TacosError(f"all-to-all splits the first axis, which must divide among {self.ranks} ranks; pad it")
        reduces = name in ("all-reduce", "reduce-scatter")
        self.reduction = Reduction(op, input.dtype, input.device, self.ranks) if reduces else None
        self.rounds = choose(schedules, name, self.ranks, max(input.nbytes, output.nbytes))
        if self.reduction and self.reduction.rounds_off:
            self.rounds.check_same_bits(input.dtype)

    def __str__(self) -> str:
        kind = f" ({self.reduction.kind.name})" if self.reduction else ""
        what = f"{self.input.numel()} x {self.input.dtype} on {self.input.device.type}"
        return f"{self.name}{kind} of {what} by schedule {self.rounds.digest}"

    def run(self, private: dist.ProcessGroup) -> None:
        """`private` is a copy of the call's group."""
        # Only in this mode can every tensor be written, also one that was made in it.
        with torch.inference_mode():
            lengths, values, inputs = self.rounds.cut(self.length), dict[int, Tensor](), self._shares()
            for share, chunks in self.rounds.shares.items():
                if share.starts_at(self.rank):
                    values.update(zip(chunks, inputs[share.destination or 0].split([lengths[it] for it in chunks])))
            for messages in self.rounds.rounds:
                own = [it for it in messages if self.rank in (it.sender, it.receiver)]
                filled = [it for it in own if any(lengths[chunk] for chunk in it.chunks)]
                self._exchange(filled, lengths, values, private)
            whole = _flat(self.output)
            outputs = whole.view(self.outputs, self.length)
            if self.name == "all-to-all":
                outputs[self.rank] = inputs[self.rank]
            for share, chunks in self.rounds.shares.items():
                if share.ends_at(self.rank):
                    for chunk, place in zip(chunks, outputs[share.source or 0].split([lengths[it] for it in chunks])):
                        if lengths[chunk]:
                            place.copy_(values[chunk])
            if self.reduction:
                self.reduction.finish(whole, self.rounds.repeats_sums)
            if whole.data_ptr() != self.output.data_ptr():
                self.output.copy_(whole.view(self.output.shape))

    def _shares(self) -> Tensor:
        """The input, a row for each share, where writing the output cannot change what is still to be read."""
        flat = _flat(self.reduction.start(self.input) if self.reduction else self.input)
        start = self.output.data_ptr()
        overlaps = flat.data_ptr() < start + self.output.nbytes and start < flat.data_ptr() + flat.nbytes
        in_place = self.inputs == self.outputs and flat.data_ptr() == start
        return (flat.clone() if overlaps and not in_place else flat).view(self.inputs, self.length)

    def _exchange(
        self, messages: list[Message], lengths: list[int], values: dict[int, Tensor], private: dist.ProcessGroup
    ) -> None:
        """One round. No value is ever changed in place, so a send may read it without a copy."""
        arrivals, batch = [], []
        # Receives go first: gloo announces them on the connection that a send would fill. The sort keeps their order.
        for message in sorted(messages, key=lambda it: it.sender == self.rank):
            if message.receiver == self.rank:
                buffer = self.input.new_empty(sum(lengths[chunk] for chunk in message.chunks))
                arrivals.append((message, buffer))
                batch.append(_op(dist.irecv, buffer, message.sender, private))
            else:
                pieces = [values[chunk] for chunk in message.chunks if lengths[chunk]]
                buffer = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
                batch.append(_op(dist.isend, buffer, message.receiver, private))
        for work in dist.batch_isend_irecv(batch) if batch else []:
            work.wait()
        for message, buffer in arrivals:
            for index, piece in enumerate(buffer.split([lengths[chunk] for chunk in message.chunks])):
                chunk = message.chunks[index]
                if self.reduction and index >= message.copies and chunk in values:
                    self.reduction.merge(values[chunk], piece)
                values[chunk] = piece


def check_device(device: torch.device, group: dist.ProcessGroup | None) -> None:
    backend = backends(group).get(device.type)
    if backend is None or (backend == "gloo" and device.type != "cpu"):
        name = backend or dist.get_backend(group)
        raise TacosError(f"{name} cannot send tensors on {device.type} to a peer; move them, or use another back end")


def _check_tensors(name: str, output: Tensor, input: Tensor, group: dist.ProcessGroup | None) -> None:
    for it in input, output:
        if not isinstance(it, Tensor) or it.layout != torch.strided or it.is_nested or it.is_quantized:
            raise TacosError(f"{name} takes dense tensors, with the ranks' shares one after another")
        if type(it).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise TacosError(f"{name} takes plain tensors, not a {type(it).__name__}; give the tensor that it holds")
    if (input.dtype, input.device) != (output.dtype, output.device):
        raise TacosError(f"the input is {input.dtype} on {input.device}; give the output that type and device")
    check_device(input.device, group)
    if output.numel() and any(size > 1 and stride == 0 for size, stride in zip(output.shape, output.stride())):
        raise TacosError("the output is expanded, so that its elements share memory; give a clone of it")


def _flat(tensor: Tensor) -> Tensor:
    """The elements side by side, as they are to be read. It is a copy only where it must be."""
    return tensor.resolve_conj().resolve_neg().contiguous().as_strided([tensor.numel()], [1])


def _op(move: Callable[..., Any], buffer: Tensor, peer: int, private: dist.ProcessGroup) -> dist.P2POp:
    # As bytes, since back ends do not know every type.
    return dist.P2POp(move, buffer.view(torch.uint8), group=private, group_peer=peer)
