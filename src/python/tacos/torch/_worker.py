"""Runs a group's calls one at a time, in the order in which they were made."""

import signal
import threading
from collections import deque
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from ._eager import eager

Task = Callable[[], object]

# Those by which a scheduler or a person asks a job to save its state and end.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
# The public function makes an enum of each answer, which takes as long as a small collective.
_handler_of = signal._signal.getsignal  # type: ignore[attr-defined]


def _may_be_interrupted() -> bool:
    """A handler of the program's may call a collective, and so must not run in the middle of one."""
    handlers = filter(callable, map(_handler_of, _SIGNALS))
    has_own = any(handler is not signal.default_int_handler for handler in handlers)
    return has_own and threading.current_thread() is threading.main_thread()


class Job(dist.Work):
    """What a collective returns."""

    def __init__(self, worker: "Worker", results: list[Tensor], task: Task | None) -> None:
        super().__init__()
        self.worker, self.results, self.task = worker, results, task
        self.error: Exception | None = None
        self.ended: Future[None] | None = None

    def is_completed(self) -> bool:
        return self.task is None

    def is_success(self) -> bool:
        return self.error is None

    def exception(self) -> Exception | None:
        return self.error

    @eager
    def wait(self, timeout: timedelta | float = 0) -> bool:
        if self.task:
            self.worker.wait(self, timeout.total_seconds() if isinstance(timeout, timedelta) else timeout)
        if self.error:
            raise self.error
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self.results

    @eager
    def get_future(self) -> Future[list[Tensor]]:
        # C++ sees an error only if a callback raises it.
        return self.worker.future(self).then(lambda _: self.result())


class Ended(Job):
    """A call that has succeeded already."""

    def wait(self, timeout: timedelta | float = 0) -> bool:
        return True


class Worker:
    """An asynchronous call waits for the worker's thread, unless another thread needs it first and runs it itself."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._has_work, self._is_free = threading.Condition(self._lock), threading.Condition(self._lock)
        self._queue: deque[Job] = deque()
        self._is_closed = False
        self._runner: int | None = None
        """The thread whose turn it is."""
        self._thread = threading.Thread(target=self._serve, name="tacos", daemon=True)
        self._thread.start()

    def submit(self, task: Task, results: list[Tensor], is_async: bool) -> Job:
        if self._is_closed or not (is_async or _may_be_interrupted()):
            with self:
                task()
            return Ended(self, results, None)
        job = Job(self, results, task)
        with self._lock:
            self._queue.append(job)
            self._has_work.notify()
        if not is_async:
            job.wait()
        return job

    @property
    def is_interrupted(self) -> bool:
        """Whether a signal's handler is running in the middle of this thread's turn."""
        return self._runner == threading.get_ident()

    def __enter__(self) -> None:
        """A turn begins when all earlier calls have ended, and holds the later ones back."""
        self._help(self._is_idle, takes_turn=True)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._runner = None
            self._is_free.notify_all()

    def _is_idle(self) -> bool:
        return not (self._queue or self._runner)

    def wait(self, job: Job, seconds: float) -> None:
        """Zero seconds are no limit but the group's."""
        if not (seconds or _may_be_interrupted()) or threading.current_thread() is self._thread:
            return self._help(job.is_completed)
        with self._lock:
            if not self._is_free.wait_for(job.is_completed, seconds or None):
                raise dist.DistBackendError(f"the collective did not end within {seconds:g} s")

    def future(self, job: Job) -> Future[None]:
        # A callback may wait for the future of a call that it makes, as PowerSGD's do.
        if threading.current_thread() is self._thread:
            self._help(job.is_completed)
        with self._lock:
            if not job.ended:
                job.ended = Future()
                if job.is_completed():
                    job.ended.set_result(None)
            return job.ended

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._has_work.notify()
        if threading.current_thread() is not self._thread:
            # A thread that returns into an interpreter that is ending would abort the process.
            self._thread.join(timeout=1)

    def _serve(self) -> None:
        while True:
            with self._lock:
                self._has_work.wait_for(lambda: self._queue or self._is_closed)
                if not self._queue:
                    return
            self._help(lambda: not self._queue)

    def _help(self, is_done: Callable[[], bool], takes_turn: bool = False) -> None:
        if self.is_interrupted:
            raise dist.DistBackendError("a collective was called in the middle of another; call it after the handler")
        while True:
            with self._lock:
                while not (has_ended := is_done()) and (self._runner or not self._queue):
                    self._is_free.wait()
                if has_ended:
                    self._runner = threading.get_ident() if takes_turn else self._runner
                    return
                job, self._runner = self._queue.popleft(), threading.get_ident()
            self._run(job)

    def _run(self, job: Job) -> None:
        job.error = dist.DistBackendError("the collective was interrupted")
        try:
            assert job.task
            # The dispatch modes of a thread that happens to wait are not those of the call.
            with torch._C._DisableTorchDispatch():
                job.task()
            job.error = None
        except Exception as error:  # noqa: BLE001 - whoever waits for the job gets it
            job.error = error
        finally:
            with self._lock:
                job.task, self._runner, ended = None, None, job.ended
                self._is_free.notify_all()
            if ended:
                ended.set_result(None)
