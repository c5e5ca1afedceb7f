"""A process group whose collectives run as schedules where that wins. All else goes to its native back ends."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._register import NAME
from ._call import Call, is_plain
from ._chooser import NATIVE_ONLY, UNEVEN, Chooser
from ._private import Members, register
from ._streams import Queued

Options = TypeVar("Options")

# A compiled graph cannot hold these calls, and holds PyTorch's functional collectives instead, which make them.
_eager = torch.compiler.disable


class Group(dist.ProcessGroup):
    """It shares its back ends with `native`, a plain group, and so inherits every call that is not named here.

    Calls on CPUs go to the private group of the chooser's peers, since they start on the worker's thread, in no fixed
    order with those that are inherited.
    """

    def __init__(self, native: dist.ProcessGroup, members: Members, chooser: Chooser | None) -> None:
        super().__init__(native.get_group_store(), native.rank(), native.size())
        self.native, self.members, self.chooser = native, members, chooser
        for device, name in members.backends.items():
            register(self, device, name, native._get_backend(torch.device(device)))

    def getBackendName(self) -> str:
        return NAME

    @_eager
    def allreduce(self, tensors: Any, opts: Any = None, *others: Any, **named: Any) -> dist.Work:
        if not (isinstance(tensors, list) and isinstance(opts, dist.AllreduceOptions)):
            return self._convert("allreduce", tensors, opts, others, named)
        if len(tensors) != 1:
            return self.native.allreduce(tensors, opts)
        return self._serve("all-reduce", tensors, tensors, "allreduce", (tensors,), opts)

    @_eager
    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        opts = opts or dist.AllreduceCoalescedOptions()
        return self._serve("all-reduce", tensors, tensors, "allreduce_coalesced", (tensors,), opts)

    @_eager
    def broadcast(self, tensors: Any, opts: Any = None, *others: Any, **named: Any) -> dist.Work:
        if not (isinstance(tensors, list) and isinstance(opts, dist.BroadcastOptions)):
            return self._convert("broadcast", tensors, opts, others, named)
        if len(tensors) != 1 or not tensors[0].is_cpu:
            return self.native.broadcast(tensors, opts)
        return self._serve("broadcast", tensors, tensors, "broadcast", (tensors,), opts)

    @_eager
    def allgather(self, output_tensors: Any, input_tensors: Any, opts: Any = None, **named: Any) -> dist.Work:
        if not (isinstance(input_tensors, list) and isinstance(opts, _AllgatherOptions)):
            return self._convert("allgather", output_tensors, input_tensors, (opts,), named)
        if len(input_tensors) != 1 or len(output_tensors) != 1:
            return self.native.allgather(output_tensors, input_tensors, opts)
        given = ([list(output_tensors[0])], input_tensors)
        return self._serve("all-gather", given[0][0], input_tensors, "allgather", given, opts)

    @_eager
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        opts = opts or _AllgatherOptions()
        return self._serve("all-gather", [output], [input], "all_gather_single", (output, input), opts)

    @_eager
    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> dist.Work:
        opts = opts or _AllgatherOptions()
        return self._serve("all-gather", outputs, inputs, "all_gather_single_coalesced", (outputs, inputs), opts)

    @_eager
    def reduce_scatter(self, output_tensors: Any, input_tensors: Any, opts: Any = None, *others: Any, **named: Any) -> Any:
        if not (isinstance(output_tensors, list) and isinstance(opts, dist.ReduceScatterOptions)):
            return self._convert("reduce_scatter", output_tensors, input_tensors, (opts, *others), named)
        if len(input_tensors) != 1 or len(output_tensors) != 1:
            return self.native.reduce_scatter(output_tensors, input_tensors, opts)
        given = (output_tensors, [list(input_tensors[0])])
        return self._serve("reduce-scatter", output_tensors, given[1][0], "reduce_scatter", given, opts)

    @_eager
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        opts = opts or dist.ReduceScatterOptions()
        return self._serve("reduce-scatter", [output], [input], "reduce_scatter_single", (output, input), opts)

    @_eager
    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Any:
        opts, method = opts or dist.ReduceScatterOptions(), "reduce_scatter_single_coalesced"
        return self._serve("reduce-scatter", outputs, inputs, method, (outputs, inputs), opts)

    @_eager
    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_splits: list[int], input_splits: list[int], opts: Any = None, **named: Any
    ) -> dist.Work:
        given = (output, input, list(output_splits), list(input_splits))
        if not isinstance(opts, dist.AllToAllOptions):
            return self._convert("all_to_all_single", output, input, (*given[2:], opts), named)
        if output_splits or input_splits:
            # Only on CPUs do the ranks hear whether the others' splits are even too.
            if not (self.chooser and input.is_cpu and is_plain(input) and is_plain(output)):
                return self.native.all_to_all_single(*given, opts)
            if not (self._is_even(output, output_splits) and self._is_even(input, input_splits)):
                return self._serve_uneven(given, _copy(opts))
        return self._serve("all-to-all", [output], [input], "all_to_all_single", given, opts)

    @_eager
    def barrier(self, opts: Any = None, **named: Any) -> dist.Work:
        if not isinstance(opts, dist.BarrierOptions):
            return self._convert("barrier", opts, None, (), named)
        if not self.chooser or opts.device.type != "cpu":
            return self.native.barrier(opts)
        # As NCCL's does.
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        return self._in_order("barrier", (), _copy(opts), [])

    def reduce(self, *arguments: Any, **named: Any) -> dist.Work:
        return self._unscheduled("reduce", arguments, named)

    def gather(self, *arguments: Any, **named: Any) -> dist.Work:
        return self._unscheduled("gather", arguments, named)

    def scatter(self, *arguments: Any, **named: Any) -> dist.Work:
        return self._unscheduled("scatter", arguments, named)

    def alltoall(self, *arguments: Any, **named: Any) -> dist.Work:
        return self._unscheduled("alltoall", arguments, named)

    def _convert(self, method: str, first: Any, second: Any, others: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """C++ turns a method's other forms into the usual one and calls back, since this frame has another name."""
        given = [it for it in (first, second, *others) if it is not None]
        return getattr(dist.ProcessGroup, method)(self, *given, **named)

    def _serve(
        self, name: str, outputs: list[Tensor], inputs: list[Tensor], method: str, given: tuple[Any, ...], opts: Any
    ) -> dist.Work:
        """`method` takes `given` and `opts` to make the call natively."""
        chooser, first = self.chooser, inputs[0] if inputs and outputs else None
        if chooser and first is not None and all(map(is_plain, outputs + inputs)):
            is_coalesced, opts = method.endswith("coalesced"), _copy(opts)
            op, root = getattr(opts, "reduceOp", None), getattr(opts, "rootRank", None)
            call = Call(name, outputs, inputs, len(self.members.ranks), op, root, is_coalesced)
            peers = chooser.peers
            if first.is_cpu and "cpu" in self.members.backends:

                def native() -> None:
                    peers.wait(getattr(peers.native, method)(*given, opts))

                return peers.worker.submit(lambda: chooser.serve(call, native), outputs, opts.asyncOp)
            if first.is_cuda and "cuda" in self.members.backends and (program := chooser.program_for_gpu(call)):
                return Queued(call, lambda: peers.run(call, program), opts.asyncOp)
        work: dist.Work = getattr(self.native, method)(*given, opts)
        return work

    def _is_even(self, tensor: Tensor, splits: list[int]) -> bool:
        ranks = len(self.members.ranks)
        return not splits or (tensor.ndim > 0 and splits == [len(tensor) / ranks] * ranks)

    def _serve_uneven(self, given: tuple[Any, ...], opts: Any) -> dist.Work:
        """A rank whose own splits are even must hear that it is a native call. This one need not wait for that."""
        assert self.chooser
        peers = self.chooser.peers

        def task() -> None:
            try:
                work = peers.native.all_to_all_single(*given, opts)
            except (RuntimeError, ValueError) as error:
                peers.compare(f"!{error}", 0)
                raise
            _, texts = peers.compare("all-to-all with uneven splits", NATIVE_ONLY | UNEVEN)
            if texts and not all(text.startswith("all-to-all") for text in texts):
                raise peers.difference(texts)
            peers.wait(work)

        return peers.worker.submit(task, [given[0]], opts.asyncOp)

    def _unscheduled(self, method: str, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        tensors = _tensors([*arguments, *named.values()])
        if not (self.chooser and tensors and all(it.is_cpu and is_plain(it) for it in tensors)):
            return getattr(self.native, method)(*arguments, **named)
        return self._in_order(method, arguments, None, _tensors(arguments[:1]), named)

    def _in_order(
        self, method: str, given: tuple[Any, ...], opts: Any, results: list[Tensor], named: dict[str, Any] | None = None
    ) -> dist.Work:
        """A native call after all earlier ones, whose failure names the rank."""
        assert self.chooser
        peers, given = self.chooser.peers, given if opts is None else (*given, opts)
        start: Callable[..., dist.Work] = getattr(peers.native, method)
        is_async = getattr(given[-1], "asyncOp", True) if given else True
        return peers.worker.submit(lambda: peers.wait(start(*given, **named or {})), results, is_async)


_AllgatherOptions = dist.distributed_c10d.AllgatherOptions
_FIELDS = ("reduceOp", "rootRank", "rootTensor", "device", "timeout", "asyncOp")
_FIELDS_OF: dict[type, list[str]] = {}


def _copy(opts: Options) -> Options:
    """Those that C++ passes end with its call, and a job may start after that."""
    kind = type(opts)
    if kind not in _FIELDS_OF:
        _FIELDS_OF[kind] = [name for name in _FIELDS if hasattr(opts, name)]
    copy = kind()
    for name in _FIELDS_OF[kind]:
        setattr(copy, name, getattr(opts, name))
    return copy


def _tensors(nested: Any) -> list[Tensor]:
    if isinstance(nested, list | tuple):
        return [tensor for part in nested for tensor in _tensors(part)]
    return [nested] if isinstance(nested, Tensor) else []
