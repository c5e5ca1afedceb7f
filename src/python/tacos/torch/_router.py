"""Sends each call of a group its way: to the worker if it is on CPUs, to a stream on a GPU, or straight to the native group.

The worker's native calls go to a private group, since they start in no fixed order with the program's own.
"""

import collections
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as dist
from torch import Tensor

from ._call import Call, is_plain
from ._chooser import NATIVE_ONLY, UNEVEN, Chooser
from ._streams import Order

_OPTIONS = ("reduceOp", "rootRank", "rootTensor", "device", "timeout", "asyncOp")
_HELD_COUNTS = 256


class Native(NamedTuple):
    """A call as the native group takes it."""

    method: str
    arguments: list[Any]
    options: Any

    def start(self, group: dist.ProcessGroup) -> dist.Work:
        return cast(dist.Work, getattr(group, self.method)(*self.arguments, self.options))

    def kept(self) -> "Native":
        """The options that C++ passes end with its call, and the worker may start after that."""
        if not self.options.asyncOp:
            return self
        copy = type(self.options)()
        for name in _fields(cast(Hashable, type(copy))):
            setattr(copy, name, getattr(self.options, name))
        return Native(self.method, self.arguments, copy)


class Router:
    """Without a chooser, all goes to `group`."""

    def __init__(self, group: dist.ProcessGroup, chooser: Chooser | None) -> None:
        self._group, self._chooser, self._ranks = group, chooser, group.size()
        self._devices = chooser.peers.members.backends if chooser else {}
        self._counts: collections.deque[dist.Work] = collections.deque(maxlen=_HELD_COUNTS)
        # It holds the last call's tensors, so only where a schedule may ever run on a GPU.
        self._order = (
            Order() if chooser and (chooser.given or (chooser.fabric and chooser.fabric.is_for_gpus)) else None
        )
        self._is_coalescing = False

    def collective(self, name: str, outputs: list[Tensor], inputs: list[Tensor], native: Native) -> dist.Work:
        chooser, device = self._chooser, self._device(outputs + inputs) if outputs and inputs else None
        if not chooser or not device:
            return native.start(self._group)
        # Rounds have no broadcast.
        if device == "cuda" and (name == "broadcast" or self._is_coalescing):
            return self._on_gpu(lambda: native.start(self._group), native.options.asyncOp)
        native, peers = native.kept() if device == "cpu" else native, chooser.peers
        op, root = getattr(native.options, "reduceOp", None), getattr(native.options, "rootRank", None)
        call = Call(name, outputs, inputs, self._ranks, op, root, native.method.endswith("coalesced"))
        if device == "cpu":
            task = functools.partial(chooser.serve, call, lambda: peers.wait(native.start(peers.native)))
            work: dist.Work = peers.worker.submit(task, outputs, native.options.asyncOp)
        elif (program := chooser.program_for_gpu(call)) and self._order:
            work = self._order.schedule(call, lambda: peers.run(call, program), native.options.asyncOp)
        else:
            return self._on_gpu(lambda: native.start(self._group), native.options.asyncOp)
        # DDP's `join` counts the ranks, and hands that work to C++, which does not keep its Python half alive.
        if call.input_length == 1 and native.options.asyncOp:
            self._counts.append(work)
        return work

    def all_to_all(self, native: Native) -> dist.Work:
        output, input, receives, sends = native.arguments
        # Only on CPUs do the ranks hear whether the others' splits are even too.
        if (receives or sends) and (device := self._device([output, input])) != "cpu":
            start = functools.partial(native.start, self._group)
            return self._on_gpu(start, native.options.asyncOp) if device else start()
        if self._is_even(output, receives) and self._is_even(input, sends):
            return self.collective("all-to-all", [output], [input], native)
        assert self._chooser
        native, peers = native.kept(), self._chooser.peers

        def task() -> None:
            """A rank whose own splits are even must hear that the call is native. This one need not wait for that."""
            try:
                work = native.start(peers.native)
            except (RuntimeError, ValueError) as error:
                peers.compare(f"!{error}", 0)
                raise
            _, texts = peers.compare("all-to-all with uneven splits", NATIVE_ONLY | UNEVEN)
            if texts and not all(text.startswith("all-to-all") for text in texts):
                raise peers.difference(texts)
            peers.wait(work)

        return peers.worker.submit(task, [output], native.options.asyncOp)

    def barrier(self, native: Native) -> dist.Work:
        device = native.options.device or torch.device("cuda" if native.options.device_ids else "cpu")
        if not self._chooser or device.type != "cpu" or "cpu" not in self._devices:
            return native.start(self._group)
        native.options.device = device
        # As NCCL's does.
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        native, peers = native.kept(), self._chooser.peers
        return peers.worker.submit(lambda: peers.wait(native.start(peers.native)), [], native.options.asyncOp)

    def unscheduled(self, method: str, given: tuple[Any, ...], named: dict[str, Any]) -> dist.Work:
        """It takes its turn too, so that a barrier waits for it and a failure names the rank."""
        device = self._device(_tensors([*given, *named.values()]))
        is_async = not given or getattr(given[-1], "asyncOp", True)
        if not self._chooser or device != "cpu":
            start = functools.partial(getattr(self._group, method), *given, **named)
            return self._on_gpu(start, is_async) if device else cast(dist.Work, start())
        peers = self._chooser.peers
        start = functools.partial(getattr(peers.native, method), *given, **named)
        return peers.worker.submit(lambda: peers.wait(start()), _tensors(given[:1]), is_async)

    def start_coalescing(self, device: torch.device) -> None:
        """NCCL now holds all sends back, also those that a schedule's sums would need. So none runs until the end."""
        self._group._start_coalescing(device)
        self._is_coalescing = True

    def end_coalescing(self, device: torch.device) -> dist.Work:
        self._is_coalescing = False
        return self._on_gpu(lambda: self._group._end_coalescing(device), is_async=True)

    def _on_gpu(self, start: Callable[[], dist.Work], is_async: bool) -> dist.Work:
        # The work of a call that is being coalesced cannot be waited for.
        return self._order.start(start, is_async and not self._is_coalescing) if self._order else start()

    def _device(self, tensors: list[Tensor]) -> str | None:
        """None unless a schedule could reach their elements."""
        if not tensors or not all(map(is_plain, tensors)):
            return None
        device = "cpu" if tensors[-1].is_cpu else "cuda" if tensors[-1].is_cuda else None
        return device if device in self._devices else None

    def _is_even(self, tensor: Tensor, splits: list[int]) -> bool:
        return not splits or (tensor.ndim > 0 and splits == [len(tensor) / self._ranks] * self._ranks)


@functools.cache
def _fields(options: Any) -> list[str]:
    return [name for name in _OPTIONS if hasattr(options, name)]


def _tensors(nested: Any) -> list[Tensor]:
    if isinstance(nested, list | tuple):
        return [tensor for part in nested for tensor in _tensors(part)]
    return [nested] if isinstance(nested, Tensor) else []
