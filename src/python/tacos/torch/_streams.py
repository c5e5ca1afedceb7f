"""Asynchronous calls on a GPU, which run on a stream beside the caller's."""

import functools
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from ._call import Call


class Queued(dist.Work):
    """As with NCCL, waiting makes the caller's stream wait, and not the host."""

    def __init__(self, call: Call, run: Callable[[], None], is_async: bool) -> None:
        super().__init__()
        # The tensors' memory must not be used again before the call has ended.
        self.call, self.stream = call, torch.cuda.current_stream(call.device)
        if is_async:
            caller, self.stream = self.stream, _side_stream(call.device)
            self.stream.wait_stream(caller)
            for tensor in call.outputs + call.inputs:
                tensor.record_stream(self.stream)
        with torch.cuda.stream(self.stream):
            run()
            self.ended = self.stream.record_event()

    def is_completed(self) -> bool:
        return bool(self.ended.query())

    def wait(self, timeout: timedelta = timedelta()) -> bool:
        torch.cuda.current_stream(self.call.device).wait_event(self.ended)
        return True

    def result(self) -> list[Tensor]:
        return self.call.outputs

    def get_future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future(devices=[self.call.device])
        with torch.cuda.stream(self.stream):
            future.set_result(self.call.outputs)
        return future


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
