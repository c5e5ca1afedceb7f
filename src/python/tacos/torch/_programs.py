"""Makes schedules ready to run: the caller's own, and those that a search finds in the background."""

import concurrent.futures
import hashlib
import json
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from .. import _runtime
from .._command import TacosError
from .._rounds import Rounds, check_same_bits
from .._schedule import Schedule, Schedules, nearest
from ._call import Call
from ._fabric import Fabric, Wanted
from ._peers import Program


class Found(NamedTuple):
    file: bytes
    is_cached: bool


Search = concurrent.futures.Future[Found]

# Searches run one at a time, to leave the program its cores.
_SEARCHING = threading.Lock()

_PLANS: weakref.WeakKeyDictionary[Schedule, tuple[_runtime.Plan, str]] = weakref.WeakKeyDictionary()


def search(fabric: Fabric, wanted: Wanted, ranks: Sequence[int]) -> Search:
    """Returns at once. An executor's thread would not do, since a program that crashes would wait for it."""
    future = Search()

    def work() -> None:
        try:
            with _SEARCHING:
                future.set_result(Found(*fabric.schedule(wanted, ranks)))
        except Exception as error:  # noqa: BLE001 - the report tells it
            future.set_exception(error)

    threading.Thread(target=work, name="tacos-search", daemon=True).start()
    return future


def parse(file: bytes, device: str) -> Program:
    return _runtime.Plan(file) if device == "cpu" else Rounds.parse(file)


def given(schedules: Schedules, call: Call) -> tuple[Program, str]:
    """The one that suits a call, and its digest."""
    program, digest = ready(nearest(schedules, call.name, call.ranks, call.size_bytes), call.device.type)
    if call.reduction and call.reduction.rounds_off:
        check_same_bits(program.same_bits, call.dtype)
    return program, digest


def ready(schedule: Schedule, device: str) -> tuple[Program, str]:
    if device != "cpu":
        return schedule._rounds, schedule._rounds.digest
    if schedule not in _PLANS:
        file = schedule._contents()
        plan = _runtime.Plan(file)
        if len(json.loads(file)["collective"].get("groups", [()])) > 1:
            raise TacosError("the schedule is for several groups; make one for each with ranks=")
        if plan.ranks != schedule.ranks:
            raise TacosError(
                "an NPU or a switch relays or reduces in this schedule, but is no rank and so has no process; "
                'synthesize it with no_relay=True and reducing_switches="none"'
            )
        _PLANS[schedule] = plan, hashlib.sha256(file).hexdigest()[:16]
    return _PLANS[schedule]
