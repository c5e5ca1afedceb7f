"""Runs rounds on a device's tensors, over the native sends and receives.

A call copies its input into the workspace, runs its steps there, and copies the output out. The steps so see the same
addresses each time, and a CUDA graph can stand for them.
"""

import functools
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._rounds import Rounds
from ._graphs import Graphs, are_allowed
from ._layout import Layout, Merge, Transfer, layout
from ._reduction import Reduction

_GROWTH = 1.25
"""At least, since growing costs all graphs."""

_layout = functools.lru_cache(maxsize=256)(layout)


class Executor:
    """All ranks make the same calls in the same order, on one device each."""

    def __init__(self, private: dist.ProcessGroup) -> None:
        """`private` is a plain group that nothing else sends on, and on which a collective has run."""
        self._private = private
        self._workspaces: dict[torch.device, _Workspace] = {}

    def run(self, name: str, output: Tensor, input: Tensor, reduction: Reduction | None, rounds: Rounds) -> None:
        """Queues the call on the current stream. The tensors are flat and contiguous, and may overlap."""
        if not input.numel():
            return
        if input.device not in self._workspaces:
            self._workspaces[input.device] = _Workspace(self._private, input.device)
        # Only in this mode can every tensor be written, also one that was made in it.
        with torch.inference_mode():
            self._workspaces[input.device].run(name, output, input, reduction, rounds)

    def close(self) -> None:
        """Before the group is shut down: NCCL waits until all graphs that use it are gone."""
        while self._workspaces:
            self._workspaces.popitem()[1].close()


class _Call(NamedTuple):
    """A call's places in some memory."""

    layout: Layout
    memory: Tensor
    input: Tensor
    """A row for each share, without the padding."""
    output: Tensor

    @staticmethod
    def of(layout: Layout, memory: Tensor, dtype: torch.dtype, share_bytes: int) -> "_Call":
        def rows(place: slice) -> Tensor:
            return memory[place].view(-1, layout.stride)[:, :share_bytes].view(dtype)

        return _Call(layout, memory, rows(layout.input), rows(layout.output))

    def load(self, input: Tensor, reduction: Reduction | None) -> None:
        if reduction:
            reduction.start_in(self.input, input.view_as(self.input))
        else:
            self.input.copy_(input.view_as(self.input))

    def store(self, output: Tensor) -> None:
        output.view_as(self.output).copy_(self.output)


class _Workspace:
    """The memory, streams and graphs of one device. The CPU's streams and events do nothing."""

    def __init__(self, private: dist.ProcessGroup, device: torch.device) -> None:
        self._private, self._rank, self._device = private, private.rank(), device
        self._captures = device.type == "cuda" and are_allowed()
        self._module = torch.get_device_module(device)
        where = {} if device.type == "cpu" else {"device": device}
        self._merging, self._capturing = (self._module.Stream(priority=-1, **where) for _ in range(2))
        self._idle = self._module.Event()
        self._memory = torch.empty(0, dtype=torch.uint8, device=device)
        self._nothing = [torch.empty(0, device=device)]
        self._graphs = Graphs[tuple[torch.cuda.CUDAGraph, _Call]]()
        # Also at exit, where NCCL would wait for the graphs of a program that never destroys its group.
        self.close = weakref.finalize(self, self._graphs.held.clear)

    def run(self, name: str, output: Tensor, input: Tensor, reduction: Reduction | None, rounds: Rounds) -> None:
        share_bytes = input.nbytes // (rounds.ranks if name in ("reduce-scatter", "all-to-all") else 1)
        places = _layout(name, rounds, self._rank, share_bytes)
        stream = self._module.current_stream(self._device)

        def in_memory(memory: Tensor) -> _Call:
            return _Call.of(places, memory, input.dtype, share_bytes)

        def steps(call: _Call) -> None:
            self._queue_steps(call, reduction)
            if reduction:
                reduction.finish(call.output, rounds.repeats_sums)

        if self._device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            # The caller's graph may be replayed at any time, so it gets memory of its own, from its pool.
            call = in_memory(self._memory.new_empty(places.size))
            call.load(input, reduction)
            steps(call)
            call.store(output)
            return

        self._idle.wait(stream)
        self._reserve(places.size, stream)
        key = name, rounds.digest, share_bytes, input.dtype, reduction and reduction.kind
        found = self._captures and self._graphs.get(key, lambda: self._capture(in_memory(self._memory), steps))
        graph, call = found or (None, in_memory(self._memory))
        call.load(input, reduction)
        if graph:
            graph.replay()
            # PyTorch's watchdog does not see a replay. It does see this, which sends nothing but has to wait for it.
            self._private.allreduce(self._nothing)
        else:
            steps(call)
        call.store(output)
        self._idle.record(stream)

    def _reserve(self, size: int, stream: Any) -> None:
        if size <= len(self._memory):
            return
        size = max(size, int(len(self._memory) * _GROWTH))
        self._graphs.held.clear()
        if self._device.type != "cpu":
            self._memory.record_stream(stream)
        # The old memory goes first, so that it can serve if there is no other.
        self._memory = self._memory.new_empty(0)

        def allocate() -> Tensor:
            if self._device.type != "cpu":
                self._module.set_stream(stream)
            return torch.empty(size, dtype=torch.uint8, device=self._device)

        # While `torch.compile` warms a graph up, this thread allocates from that graph's pool, where nothing may stay.
        with ThreadPoolExecutor(1) as elsewhere:
            self._memory = elsewhere.submit(allocate).result()

    def _capture(self, call: _Call, steps: Callable[[_Call], None]) -> tuple[torch.cuda.CUDAGraph, _Call]:
        # The graphs run one after another, so they can share the memory for temporaries.
        pool = next((graph.pool() for graph, _ in self._graphs.held.values()), None)
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would wait for the device, and empty the allocator's cache.
        with self._module.stream(self._capturing):
            # A capture makes tensors for the random generator, which the program's own captures must be able to write.
            with torch.inference_mode(False):
                # Any stricter mode fails calls of other threads, or of the garbage collector.
                graph.capture_begin(pool, capture_error_mode="relaxed")
            try:
                steps(call)
            finally:
                graph.capture_end()
        return graph, call

    def _queue_steps(self, call: _Call, reduction: Reduction | None) -> None:
        stream, memory, dtype = self._module.current_stream(self._device), call.memory, call.input.dtype

        def op(move: Callable[..., Any], it: Transfer) -> dist.P2POp:
            # As bytes, since back ends do not know every type.
            return dist.P2POp(move, memory[it.place], group=self._private, group_peer=it.peer)

        def queue_merges(merges: list[Merge]) -> Any:
            self._merging.wait_stream(stream)
            with self._module.stream(self._merging):
                for it in merges:
                    if reduction and it.is_sum:
                        reduction.merge(memory[it.arrived].view(dtype), memory[it.held].view(dtype))
                    else:
                        memory[it.held].copy_(memory[it.arrived])
            merged = self._module.Event()
            merged.record(self._merging)
            return merged

        last = queue_merges([call.layout.kept]) if call.layout.kept else None
        merged_by: list[Any] = []
        for step in call.layout.steps:
            if step.after is not None and merged_by[step.after]:
                merged_by[step.after].wait(stream)
            for batch in step.batches:
                # Receives go first: gloo announces them on the connection that a send would fill.
                ops = [op(dist.irecv, it) for it in batch.receives] + [op(dist.isend, it) for it in batch.sends]
                for work in dist.batch_isend_irecv(ops):
                    work.wait()
            last = queue_merges(step.merges) if step.merges else last
            merged_by.append(last)
        if last:
            last.wait(stream)
