"""Sends each call of a group its way: to the worker if it is on CPUs, to a stream on a GPU, or straight to the native group.

The worker's native calls go to a private group, since they start in no fixed order with the program's own.
"""

import collections
import functools
from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from ._call import Call, is_plain
from ._chooser import NATIVE_ONLY, UNEVEN, Chooser
from ._peers import Peers
from ._streams import Order
from ._worker import Ended, Task

_OPTIONS = ("reduceOp", "rootRank", "rootTensor", "timeout", "asyncOp")
_HELD_COUNTS = 256
_NO_TIME = timedelta()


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
        # PyTorch changes a group's timeout here.
        self._settings = (
            getattr(group._get_backend(torch.device("cpu")), "options", None) if "cpu" in self._devices else None
        )
        self._counts: collections.deque[dist.Work] = collections.deque(maxlen=_HELD_COUNTS)
        # It holds the last call's tensors, so only where a schedule may ever run on a GPU.
        has_gpu_schedules = chooser and (chooser.given or (chooser.fabric and chooser.fabric.is_for_gpus))
        self._order = Order() if has_gpu_schedules else None
        self._is_coalescing = False

    def collective(
        self, name: str, outputs: list[Tensor], inputs: list[Tensor], native: Native, flags: int = 0
    ) -> dist.Work:
        tensors = inputs if inputs is outputs else outputs + inputs
        is_watched = _is_watched(tensors)
        chooser, device = self._chooser, self._device(tensors, is_watched) if outputs and inputs else None
        if not chooser or not device:
            return native.start(self._group)
        is_async = native.options.asyncOp
        # Rounds have no broadcast.
        if device == "cuda" and (name == "broadcast" or self._is_coalescing or is_watched):
            return self._on_gpu(lambda: native.start(self._group), is_async)
        native, peers = native.kept() if device == "cpu" else native, chooser.peers
        op, root = getattr(native.options, "reduceOp", None), getattr(native.options, "rootRank", None)
        call = Call(name, outputs, inputs, self._ranks, op, root, native.method.endswith("coalesced"))
        if device == "cpu":
            flags |= NATIVE_ONLY if is_watched else 0
            task = functools.partial(chooser.serve, call, lambda: peers.wait(native.start(peers.native)), flags)
            work = self._on_cpu(name, task, outputs, native.options, is_watched)
        elif (program := chooser.program_for_gpu(call)) and self._order:
            work = self._order.schedule(call, lambda: peers.run(call, program), is_async)
        else:
            return self._on_gpu(lambda: native.start(self._group), is_async)
        # DDP's `join` counts the ranks, and hands that work to C++, which does not keep its Python half alive.
        if is_async and call.input_length == 1 and (is_watched or inputs[0]._base is None):
            self._counts.append(work)
        return work

    def all_to_all(self, native: Native) -> dist.Work:
        output, input, receives, sends = native.arguments
        if not (receives or sends):
            return self.collective("all-to-all", [output], [input], native)
        # Only on CPUs do the ranks hear whether the others' splits are even too.
        if (device := self._device([output, input])) != "cpu":
            start = functools.partial(native.start, self._group)
            return self._on_gpu(start, native.options.asyncOp) if device else start()
        is_even = True
        for tensor, splits in (output, receives), (input, sends):
            rows = len(tensor) if tensor.ndim else -1
            if splits and (len(splits), sum(splits)) != (self._ranks, rows):
                text = f"!the splits {splits} do not cut {rows} rows for {self._ranks} ranks; make them add up"
                return self._on_cpu("all-to-all", functools.partial(self._refuse, text), [output], native.options)
            is_even &= len(set(splits)) <= 1
        return self.collective("all-to-all", [output], [input], native, 0 if is_even else NATIVE_ONLY | UNEVEN)

    def barrier(self, native: Native) -> dist.Work:
        device = native.options.device or torch.device("cuda" if native.options.device_ids else "cpu")
        if device.type != "cpu" or "cpu" not in self._devices:
            return native.start(self._group)
        # As NCCL's does.
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        return self._on_cpu("barrier", lambda: self._peers.agree("a barrier"), [], native.options)

    def unscheduled(self, method: str, given: tuple[Any, ...], named: dict[str, Any]) -> dist.Work:
        """It takes its turn too, so that a barrier waits for it and a failure names the rank."""
        tensors, options = _tensors([*given, *named.values()]), given[-1] if given else None
        if (device := self._device(tensors)) != "cpu":
            start = functools.partial(getattr(self._group, method), *given, **named)
            return self._on_gpu(start, getattr(options, "asyncOp", True)) if device else cast(dist.Work, start())
        peers = self._peers
        start = functools.partial(getattr(peers.native, method), *map(_copied, given), **named)
        return self._on_cpu(method, lambda: peers.wait(start()), _tensors(given[:1]), options, _is_watched(tensors))

    def start_coalescing(self, device: torch.device) -> None:
        """NCCL now holds all sends back, also those that a schedule's sums would need. So none runs until the end."""
        self._group._start_coalescing(device)
        self._is_coalescing = True

    def end_coalescing(self, device: torch.device) -> dist.Work:
        self._is_coalescing = False
        return self._on_gpu(lambda: self._group._end_coalescing(device), is_async=True)

    @property
    def _peers(self) -> Peers:
        assert self._chooser
        return self._chooser.peers

    def _refuse(self, text: str) -> None:
        peers = self._peers
        raise peers.difference(peers.compare(text, 0)[1] or [text])

    def _on_cpu(
        self, name: str, task: Task, results: list[Tensor], options: Any, is_watched: bool = False
    ) -> dist.Work:
        peers, own = self._peers, getattr(options, "timeout", _NO_TIME)
        usual = self._settings._timeout if self._settings else peers.members.timeout

        def timed() -> None:
            peers.set_timeout(own if own > _NO_TIME else usual)
            try:
                if torch.autograd.profiler._is_profiler_enabled and not is_watched:
                    with torch.profiler.record_function(f"tacos:{name}"):
                        task()
                else:
                    task()
            finally:
                peers.set_timeout(usual)

        if not is_watched:
            return peers.worker.submit(timed, results, getattr(options, "asyncOp", True))
        # What watches it belongs to this thread.
        with peers.worker:
            timed()
        return Ended(peers.worker, results, None)

    def _on_gpu(self, start: Callable[[], dist.Work], is_async: bool) -> dist.Work:
        # The work of a call that is being coalesced cannot be waited for.
        return self._order.start(start, is_async and not self._is_coalescing) if self._order else start()

    def _device(self, tensors: list[Tensor], is_watched: bool = True) -> str | None:
        """None for sparse tensors, and for those that a compiler traces with."""
        if not tensors or (is_watched and any(it.layout is not torch.strided or is_fake(it) for it in tensors)):
            return None
        device = "cpu" if tensors[-1].is_cpu else "cuda" if tensors[-1].is_cuda else None
        return device if device in self._devices else None


def _is_watched(tensors: list[Tensor]) -> bool:
    """Whether the call must pass PyTorch's dispatcher, as for selective checkpointing, `torch.func` or a subclass."""
    has_modes = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    return bool(has_modes) or not all(map(is_plain, tensors))


@functools.cache
def _fields(options: Any) -> list[str]:
    return [name for name in _OPTIONS if hasattr(options, name)]


def _tensors(nested: Any) -> list[Tensor]:
    if isinstance(nested, list | tuple):
        return [tensor for part in nested for tensor in _tensors(part)]
    return [nested] if isinstance(nested, Tensor) else []


def _copied(nested: Any) -> Any:
    """The program may use its lists again before the worker starts."""
    return [_copied(part) for part in nested] if isinstance(nested, list) else nested
