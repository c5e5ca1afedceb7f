"""A process group whose collectives run as schedules where that wins. All else goes to its native back ends."""

from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import AllgatherOptions, Store

from .._register import NAME
from ._chooser import Chooser
from ._eager import eager
from ._private import Members, register
from ._router import Native, Router


class Group(dist.ProcessGroup):
    """It shares its back ends with `native`, a plain group, and so inherits every call that is not named here."""

    def __init__(self, native: dist.ProcessGroup, members: Members, chooser: Chooser | None) -> None:
        # The form that takes a store cannot make a subclass.
        super().__init__(native.rank(), native.size())  # type: ignore[call-arg]
        self.native, self.members, self.chooser = native, members, chooser
        self._router = Router(native, chooser)
        for device, name in members.backends.items():
            register(self, device, name, native._get_backend(torch.device(device)))

    def getBackendName(self) -> str:
        return NAME

    def get_group_store(self) -> Store:
        return self.native.get_group_store()

    @eager
    def allreduce(self, *given: Any, **named: Any) -> dist.Work:
        match given:
            case [Tensor() as tensor], dist.AllreduceOptions() as opts:
                tensors = [tensor]
                return self._router.collective("all-reduce", tensors, tensors, Native("allreduce", [tensors], opts))
        return self._other_form("allreduce", given, named)

    @eager
    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        tensors, opts = list(tensors), opts or dist.AllreduceCoalescedOptions()
        return self._router.collective("all-reduce", tensors, tensors, Native("allreduce_coalesced", [tensors], opts))

    @eager
    def broadcast(self, *given: Any, **named: Any) -> dist.Work:
        match given:
            case [Tensor() as tensor], dist.BroadcastOptions() as opts:
                tensors = [tensor]
                return self._router.collective("broadcast", tensors, tensors, Native("broadcast", [tensors], opts))
        return self._other_form("broadcast", given, named)

    @eager
    def allgather(self, *given: Any, **named: Any) -> dist.Work:
        match given:
            case [[*outputs]], [Tensor() as input], AllgatherOptions() as opts:
                native = Native("allgather", [[outputs], [input]], opts)
                return self._router.collective("all-gather", outputs, [input], native)
        return self._other_form("allgather", given, named)

    @eager
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        native = Native("all_gather_single", [output, input], opts or AllgatherOptions())
        return self._router.collective("all-gather", [output], [input], native)

    @eager
    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> dist.Work:
        native = Native("all_gather_single_coalesced", [list(outputs), list(inputs)], opts or AllgatherOptions())
        return self._router.collective("all-gather", list(outputs), list(inputs), native)

    @eager
    def reduce_scatter(self, *given: Any, **named: Any) -> dist.Work:
        match given:
            case [Tensor() as output], [[*inputs]], dist.ReduceScatterOptions() as opts:
                native = Native("reduce_scatter", [[output], [inputs]], opts)
                return self._router.collective("reduce-scatter", [output], inputs, native)
        return self._other_form("reduce_scatter", given, named)

    @eager
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        native = Native("reduce_scatter_single", [output, input], opts or dist.ReduceScatterOptions())
        return self._router.collective("reduce-scatter", [output], [input], native)

    @eager
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> dist.Work:
        given = [list(outputs), list(inputs)]
        native = Native("reduce_scatter_single_coalesced", given, opts or dist.ReduceScatterOptions())
        return self._router.collective("reduce-scatter", list(outputs), list(inputs), native)

    @eager
    def all_to_all_single(self, *given: Any, **named: Any) -> dist.Work:
        match given:
            case Tensor() as output, Tensor() as input, [*receives], [*sends], dist.AllToAllOptions() as opts:
                return self._router.all_to_all(Native("all_to_all_single", [output, input, receives, sends], opts))
        return self._other_form("all_to_all_single", given, named)

    @eager
    def barrier(self, *given: Any, **named: Any) -> dist.Work:
        match [*given, *named.values()]:
            case [dist.BarrierOptions() as opts]:
                return self._router.barrier(Native("barrier", [], opts))
        return self._other_form("barrier", given, named)

    def reduce(self, *given: Any, **named: Any) -> dist.Work:
        return self._unscheduled("reduce", given, named)

    def gather(self, *given: Any, **named: Any) -> dist.Work:
        return self._unscheduled("gather", given, named)

    def scatter(self, *given: Any, **named: Any) -> dist.Work:
        return self._unscheduled("scatter", given, named)

    def alltoall(self, *given: Any, **named: Any) -> dist.Work:
        return self._unscheduled("alltoall", given, named)

    def _start_coalescing(self, device: torch.device) -> None:
        self._router.start_coalescing(device)

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        return self._router.end_coalescing(device)

    def _other_form(self, method: str, given: tuple[Any, ...], named: dict[str, Any]) -> dist.Work:
        """C++ turns it into the usual form and calls back. What then still does not match has several tensors."""
        if given and not named and type(given[-1]).__name__.endswith("Options"):
            return cast(dist.Work, getattr(self.native, method)(*given))
        return cast(dist.Work, getattr(dist.ProcessGroup, method)(self, *given, **named))

    @eager
    def _unscheduled(self, method: str, given: tuple[Any, ...], named: dict[str, Any]) -> dist.Work:
        return self._router.unscheduled(method, given, named)
