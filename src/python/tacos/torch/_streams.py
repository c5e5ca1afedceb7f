"""Asynchronous calls on a GPU, which run on a stream beside the caller's."""

from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from ._call import Call
from ._eager import eager


class Queued(dist.Work):
    """As with NCCL, waiting makes the caller's stream wait, and not the host."""

    def __init__(self, call: Call, run: Callable[[], None], beside: torch.cuda.Stream | None) -> None:
        """Without a stream `beside` the caller's, it runs on that."""
        super().__init__()
        # The tensors' memory must not be used again before the call has ended.
        self.call, self.stream = call, torch.cuda.current_stream(call.device)
        if beside is not None:
            caller, self.stream = self.stream, beside
            self.stream.wait_stream(caller)
            for tensor in call.outputs + call.inputs:
                tensor.record_stream(self.stream)
        with torch.cuda.stream(self.stream):
            run()
            self.ended = self.stream.record_event()

    def is_completed(self) -> bool:
        return bool(self.ended.query())

    @eager
    def wait(self, timeout: timedelta = timedelta()) -> bool:
        torch.cuda.current_stream(self.call.device).wait_event(self.ended)
        return True

    def result(self) -> list[Tensor]:
        return self.call.outputs

    @eager
    def get_future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future(devices=[self.call.device])
        with torch.cuda.stream(self.stream):
            future.set_result(self.call.outputs)
        return future


class Order:
    """NCCL runs a group's calls in the order in which they were made, so programs may wait for the last one only.

    Schedules run on another communicator. Where the two take turns, the caller's stream waits for the call before.
    """

    def __init__(self) -> None:
        self._last: dist.Work | None = None
        self._beside: torch.cuda.Stream | None = None

    def schedule(self, call: Call, run: Callable[[], None], is_async: bool) -> dist.Work:
        if self._beside is None:
            self._beside = torch.cuda.Stream(call.device)
        return self.start(lambda: Queued(call, run, self._beside if is_async else None), is_async, is_scheduled=True)

    def start(self, start: Callable[[], dist.Work], is_async: bool, is_scheduled: bool = False) -> dist.Work:
        # A graph cannot wait for what is outside it, nor the other way round.
        if torch.cuda.is_current_stream_capturing():
            return start()
        if self._last and isinstance(self._last, Queued) != is_scheduled:
            self._last.wait()
        work = start()
        self._last = work if is_async else None
        return work
