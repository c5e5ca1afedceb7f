"""One rank's connections to the others of its group: the runtime's communicator, and a private native group."""

import contextlib
import os
import pathlib
import re
import socket
import sys
import weakref
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from .. import _runtime
from .._command import TacosError
from .._rounds import Rounds
from . import _private
from ._call import Call
from ._device import Executor
from ._private import Members
from ._worker import Worker

T = TypeVar("T")

Program = _runtime.Plan | Rounds
"""A schedule made ready for tensors on the CPU, or on a GPU."""

# Finding out who hangs takes a roll call, which must end within the group's timeout too.
_ROLL_CALL = timedelta(seconds=2.2)


class Peers:
    """Making it is a collective of `group`, a native one. Its methods need a turn of `worker`."""

    def __init__(self, group: dist.ProcessGroup, members: Members) -> None:
        self.members, self.timeout = members, members.timeout
        timeout = self.timeout - self._roll_call
        self.native = _private.private(group, members._replace(timeout=timeout))
        with self._naming():
            self.communicator = _join(self.native.get_group_store(), members, timeout.total_seconds())
        self.worker = Worker()
        self._executor: Executor | None = None
        self._leave = weakref.finalize(self, _leave, self.communicator, self.worker, os.getpid())

    @property
    def _roll_call(self) -> timedelta:
        return min(_ROLL_CALL, self.timeout / 4)

    def set_timeout(self, timeout: timedelta) -> None:
        if timeout != self.timeout:
            self.timeout = timeout
            # One that is closed says so at its next call.
            with contextlib.suppress(_runtime.RunError):
                self.communicator.set_timeout((timeout - self._roll_call).total_seconds())
            self.native.set_timeout(timeout - self._roll_call)

    def agree(self, text: str, flags: int = 0) -> int:
        """Raises on all ranks unless they give one text. That of a failure starts with `!`. Returns all their flags."""
        flags, texts = self.compare(text, flags)
        if texts:
            raise self.difference(texts)
        return flags

    def compare(self, text: str, flags: int) -> tuple[int, list[str] | None]:
        try:
            return self.communicator.agree(text, flags)
        except _runtime.RunError as error:
            raise self._named(error) from None

    def difference(self, texts: list[str]) -> TacosError:
        ranks = self.members.ranks
        for rank, text in zip(ranks, texts):
            if text.startswith("!"):
                return TacosError(f"rank {rank}: {text[1:]}")
        other = next((at for at, text in enumerate(texts) if text != texts[0]), 1)
        return TacosError(
            f"the ranks differ: rank {ranks[0]} has {texts[0]}, but rank {ranks[other]} has {texts[other]}; "
            "give all the same"
        )

    def agree_on(self, prepare: Callable[[], tuple[T, str]]) -> T:
        """Returns what `prepare` makes, if it works on every rank and all describe it alike."""
        try:
            made, text = prepare()
        except Exception as error:
            self.compare(f"!{error}", 0)
            raise
        self.agree(text)
        return made

    def share(self, text: str) -> list[str]:
        with self._naming():
            return self.communicator.share(text)

    def spread(self, data: bytes | None, device: torch.device | str) -> bytes:
        """The first rank's bytes."""
        length = int(self.share(str(len(data or b"")))[0])
        buffer = bytearray(data if data and self.members.rank == 0 else length)
        here = torch.frombuffer(buffer, dtype=torch.uint8)
        there = here.to(device)
        self.wait(self.native.broadcast(there, 0))
        here.copy_(there)
        return bytes(buffer)

    def probe(self) -> str | None:
        with self._naming():
            return self.communicator.probe()

    def wait(self, work: dist.Work) -> None:
        """For a native call, whose own errors name no rank."""
        try:
            work.wait()
        except RuntimeError as cause:
            # Any other error is this rank's own.
            if "transport" not in str(cause):
                raise
            try:
                self.communicator.roll_call(self._roll_call.total_seconds() * 2 / 3)
            except _runtime.RunError as error:
                raise self._named(error) from cause
            raise

    def run(self, call: Call, program: Program) -> None:
        """On a GPU it only queues the work."""
        if isinstance(program, Rounds):
            call.run(lambda output, input: self._run_rounds(call, program, output, input))
        else:
            call.run(lambda output, input: self._run_plan(call, program, output, input))

    def _run_plan(self, call: Call, plan: _runtime.Plan, output: Tensor, input: Tensor) -> None:
        dtype, op = "uint8", "sum"
        if call.reduction and call.op_name:
            dtype, op = str(call.dtype.to_real()).removeprefix("torch."), call.op_name.lower()
            if op == "premul_sum":
                input, op = call.reduction.start(input.detach()), "sum"
        try:
            self.communicator.run(plan, input.data_ptr(), input.nbytes, output.data_ptr(), output.nbytes, dtype, op)
        except _runtime.RunError as error:
            raise self._named(error) from None

    def _run_rounds(self, call: Call, rounds: Rounds, output: Tensor, input: Tensor) -> None:
        if not self._executor:
            # NCCL's first call needs every rank.
            self.native.allreduce([torch.zeros(1, device=call.device)]).wait()
            self._executor = Executor(self.native)
        self._executor.run(call.name, output.data.view(-1), input.data.view(-1), call.reduction, rounds)

    def close(self, is_orderly: bool = True) -> None:
        """If `is_orderly`, calls that are under way end first."""
        with self.worker if is_orderly and not self.worker.is_interrupted else contextlib.nullcontext():
            if self._executor:
                self._executor.close()
        if self._leave.alive:
            self._leave.detach()
            self.communicator.close()
            self.worker.close()
            _private.close(self.native, is_orderly)

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except _runtime.RunError as error:
            raise self._named(error) from None

    def _named(self, error: Exception) -> dist.DistBackendError:
        """Ranks as the launcher's logs number them."""
        ranks = self.members.ranks
        return dist.DistBackendError(re.sub(r"\brank (\d+)", lambda it: f"rank {ranks[int(it[1])]}", str(error)))


def _leave(communicator: _runtime.Communicator, worker: Worker, process: int) -> None:
    """For a program that ends without destroying its group."""
    # A forked child shares the sockets.
    if os.getpid() == process:
        # The others may wait for its last calls, unless it ends by an exception.
        with contextlib.nullcontext() if hasattr(sys, "last_value") or worker.is_interrupted else worker:
            communicator.close()
        worker.close()


def _join(store: Store, members: Members, timeout: float) -> _runtime.Communicator:
    size, network = len(members.ranks), _network()
    store.set(f"network/{members.rank}", network)
    if members.rank == 0:
        is_local = all(store.get(f"network/{rank}").decode() == network for rank in range(size))
        try:
            store.set("id", _runtime.unique_id("127.0.0.1" if is_local else _address(), timeout))
        except (OSError, ValueError, _runtime.RunError) as error:
            store.set("id", f"!{error}")
    id = store.get("id").decode()
    if id.startswith("!"):
        fix = "name an interface in GLOO_SOCKET_IFNAME"
        raise TacosError(f"rank {members.ranks[0]} cannot listen for the others: {id[1:]}; {fix}")
    communicator = _runtime.Communicator(id, members.rank, size, timeout)
    if members.rank == 0:
        # The store admits anyone, so the secret stays there no longer than it must.
        store.set("id", "used")
    return communicator


def _network() -> str:
    """The same for ranks that share a loopback interface."""
    boot = pathlib.Path("/proc/sys/kernel/random/boot_id")
    return f"{boot.read_text()} {os.readlink('/proc/self/ns/net')}" if boot.exists() else socket.gethostname()


def _address() -> str:
    """Where gloo listens."""
    return os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0] or socket.gethostbyname(socket.gethostname())
