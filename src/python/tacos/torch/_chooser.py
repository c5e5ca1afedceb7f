"""Chooses between a schedule and the native call, for each collective and size class of a group.

All ranks must choose alike, so a choice changes only where they compare their calls anyway:

    first call             each later call                     the first call after that
    rank 0 starts a search ─► the native call serves, until ─► rank 0 hands the schedule out,
                              rank 0 says that it has ended    and a trial decides for good
"""

import concurrent.futures
import dataclasses
import logging
import os
import weakref
from collections.abc import Callable, Hashable
from typing import Literal, cast

import torch

from .._command import TacosError
from .._schedule import Schedules
from . import _programs
from ._call import Call
from ._fabric import Fabric, Wanted
from ._peers import Peers, Program
from ._reduction import Reduction
from ._report import CHOICES, Choice, duration, log
from ._trial import trial

Mode = Literal["auto", "schedule", "native"]

# What a rank tells the others beside its call.
SEARCHED, NATIVE_ONLY, UNEVEN = 1, 2, 4

_SMALLEST_CLASS = 4 << 10
_MOST_FORMS = 4096
# Every rank verifies the whole schedule, which grows with the square of the ranks.
_MOST_RANKS = 256
# A schedule must win by more than a trial's noise.
_MARGIN = 0.98
# A job on GPUs is not held up by a probe for the few bytes that it sends from its CPUs.
_PROBED_FROM = 1 << 20
# On a GPU, comparing calls makes the host wait for the others. So only the first calls do it, and then one in so many.
_FIRST_CALLS, _STRIDE = 4, 32
# How long an ending program waits for its searches, so that the next start finds them in the cache.
_LAST_WAIT_SECONDS = 5


def mode_of_environment() -> Mode:
    mode = os.environ.get("TACOS_CHOICE", "").strip().lower() or "auto"
    if mode not in ("auto", "schedule", "native"):
        raise TacosError(f"TACOS_CHOICE is {mode!r}; set it to auto, schedule or native")
    return cast(Mode, mode)


@dataclasses.dataclass
class SizeClass:
    wanted: Wanted
    choice: Choice
    is_decided: bool = False
    program: Program | None = None
    search: _programs.Search | None = None
    """Only on the first rank."""


class Chooser:
    """Schedules are `given`, or searched for on `fabric`. With neither, a large call on CPUs probes first."""

    def __init__(self, peers: Peers, mode: Mode, fabric: Fabric | None, given: Schedules | None = None) -> None:
        self.peers, self.mode, self.fabric, self.given = peers, mode, fabric, given
        self.is_probed = False
        self._classes: dict[Wanted, SizeClass] = {}
        self._seen: dict[Hashable, tuple[SizeClass | None, str, Reduction | None]] = {}
        self._searches: list[_programs.Search] = []
        self.close = weakref.finalize(self, _wait_for, self._searches, os.getpid())

    def probe(self) -> None:
        self.fabric, self.is_probed = Fabric.probe(self.peers), True

    def serve(self, call: Call, native: Callable[[], None], flags: int = 0) -> None:
        """A whole call on CPUs. It needs a turn of the worker."""
        if flags:
            size_class, text = None, f"{call.name} of {call.dtype}, with uneven splits" if flags & UNEVEN else str(call)
        else:
            size_class, text = self._look_up(call)
        flags, texts = self.peers.compare(text, self._news(size_class) if size_class else flags | NATIVE_ONLY)
        # A rank cannot see that the others' splits are uneven, and the lengths then differ.
        if texts and not (flags & UNEVEN and all(it.startswith(call.name) and str(call.dtype) in it for it in texts)):
            raise self.peers.difference(texts)
        if flags & NATIVE_ONLY or not size_class:
            return native()
        size_class.choice.calls += 1
        if not size_class.is_decided:
            self._advance(size_class, call, flags)
        if size_class.program:
            self.peers.run(call, size_class.program)
        elif call.is_strided:
            call.run(lambda flat, _: self.peers.wait(call.on(flat).start_native(self.peers.native)))
        else:
            native()

    def program_for_gpu(self, call: Call) -> Program | None:
        size_class, text = self._look_up(call)
        if not size_class:
            return None
        size_class.choice.calls += 1
        calls = size_class.choice.calls
        is_due = calls <= _FIRST_CALLS or calls % _STRIDE == 0 or self.mode == "schedule"
        if is_due and not size_class.is_decided:
            # Nothing can be timed while a graph is captured.
            if self.mode == "auto" and torch.cuda.is_current_stream_capturing():
                return None
            with self.peers.worker:
                self._advance(size_class, call, self.peers.agree(text, self._news(size_class)))
        return size_class.program

    def _look_up(self, call: Call) -> tuple[SizeClass | None, str]:
        """Its class and its description. Working those out takes as long as a small collective, and calls repeat."""
        form = call.form()
        if form in self._seen:
            size_class, text, call.reduction = self._seen[form]
            return size_class, text
        size_class, text = self._size_class(call), str(call)
        if form:
            if len(self._seen) >= _MOST_FORMS:
                self._seen.clear()
            self._seen[form] = size_class, text, call.reduction
        return size_class, text

    def _size_class(self, call: Call) -> SizeClass | None:
        """None if no schedule can run the call, which may well be wrong: the native one will say."""
        try:
            call.check()
        except TacosError:
            return None
        bits = (max(call.size_bytes, _SMALLEST_CLASS) - 1).bit_length()
        wanted = Wanted(call.device.type, call.name, 1 << (bits + bits % 2), call.root)
        found = self._classes.get(wanted)
        if not found:
            members = self.peers.members
            choice = Choice(tuple(members.ranks), *wanted, members.backends[wanted.device], "while the search runs")
            found = self._classes[wanted] = SizeClass(wanted, choice)
            CHOICES.append(choice)
            if obstacle := self._obstacle(wanted):
                self._decide(found, None, obstacle)
        return found

    def _obstacle(self, wanted: Wanted) -> str | None:
        if self.mode == "native":
            return "as TACOS_CHOICE says"
        if wanted.device != "cpu" and self.peers.members.backends[wanted.device] == "gloo":
            return f"which cannot send tensors on {wanted.device} to a peer"
        if self.given:
            return None
        if len(self.peers.members.ranks) > _MOST_RANKS:
            return f"since schedules are for at most {_MOST_RANKS} ranks"
        if wanted.device != "cpu" and not (self.fabric and self.fabric.is_for_gpus):
            return "since a probe sees only TCP; name the GPUs' fabric in TACOS_TOPOLOGY"
        if not self.fabric and self.is_probed:
            return "since the ranks are too many to probe; name the fabric in TACOS_TOPOLOGY"
        return None

    def _news(self, size_class: SizeClass) -> int:
        if size_class.is_decided or not self.fabric or self.peers.members.rank != 0:
            return 0
        if not size_class.search:
            size_class.search = _programs.search(self.fabric, size_class.wanted, self.peers.members.ranks)
            self._searches.append(size_class.search)
            # A collective that is called only once pays for no trial.
            if self.mode == "auto":
                return 0
        if self.mode == "schedule":
            # No longer, or the others would take this rank for hung.
            concurrent.futures.wait([size_class.search], self.peers.timeout.total_seconds() / 4)
        return SEARCHED if size_class.search.done() else 0

    def _advance(self, size_class: SizeClass, call: Call, flags: int) -> None:
        """All ranks have agreed on `call`."""
        while self.mode == "schedule" and self.fabric and not flags & SEARCHED:
            flags = self.peers.agree("a search", self._news(size_class))
        if self.given:
            self._try_given(size_class, call)
        elif flags & SEARCHED:
            self._try_found(size_class, call)
        elif not (self.fabric or self.is_probed) and size_class.wanted.size_bytes < _PROBED_FROM:
            size_class.choice.reason = "until a call is large enough to probe for"
        elif not self.fabric:
            if not self.is_probed:
                self.probe()
            if obstacle := self._obstacle(size_class.wanted):
                self._decide(size_class, None, obstacle)

    def _try_given(self, size_class: SizeClass, call: Call) -> None:
        assert self.given
        try:
            program, _ = _programs.given(self.given, call)
        except TacosError as error:
            return self._decide(size_class, None, f"since {error}")
        size_class.choice.origin = "given"
        self._try(size_class, call, program)

    def _try_found(self, size_class: SizeClass, call: Call) -> None:
        file, word = None, ""
        if search := size_class.search:
            error = search.exception()
            file = None if error else search.result().file
            word = f"!{error}"[:500] if error else "cache" if search.result().is_cached else "search"
        word = self.peers.share(word)[0]
        if word.startswith("!"):
            level = logging.WARNING if self.mode == "schedule" else logging.INFO
            return self._decide(size_class, None, f"since there is no schedule: {word[1:]}", level)
        size_class.choice.origin = word
        self._try(size_class, call, _programs.parse(self.peers.spread(file, call.device), call.device.type))

    def _try(self, size_class: SizeClass, call: Call, program: Program) -> None:
        if self.mode == "schedule":
            return self._decide(size_class, program, "as TACOS_CHOICE says")
        own, native, fault = trial(self.peers, call, program)
        if own is None or native is None:
            return self._decide(size_class, None, f"since {fault}", logging.WARNING)
        choice = size_class.choice
        choice.schedule_us, choice.native_us = own * 1e6, native * 1e6
        if own < _MARGIN * native:
            times = f"{duration(own)} for {duration(native)}"
            self._decide(size_class, program, f"{native / own:.2f} times as fast as {choice.served_by}: {times}")
        else:
            self._decide(size_class, None, f"which takes {duration(native)}, and the schedule {duration(own)}")

    def _decide(self, size_class: SizeClass, program: Program | None, reason: str, level: int = logging.INFO) -> None:
        size_class.is_decided, size_class.program, size_class.choice.reason = True, program, reason
        if program:
            size_class.choice.served_by = "schedule"
        if self.peers.members.rank == 0:
            log.log(level, "%s", size_class.choice)


def _wait_for(searches: list[_programs.Search], process: int) -> None:
    if os.getpid() == process:
        concurrent.futures.wait(searches, _LAST_WAIT_SECONDS)
