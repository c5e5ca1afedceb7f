"""Schedules: from a search or a file, to a file, a notebook or rounds."""

import dataclasses
import functools
import html
import pathlib
import tempfile
from collections.abc import Mapping, Sequence

from ._command import Flag, Json, Path, TacosError, report, run, typed
from ._rounds import Rounds


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A verified schedule. Its times and bandwidths are simulated."""

    topology: str
    collective: str
    size_bytes: int
    npus: int
    ranks: int
    time_us: float
    lower_bound_us: float
    bottleneck: str
    algbw_gb_per_s: float
    busbw_gb_per_s: float
    json: Json = dataclasses.field(repr=False, compare=False)
    """The command's whole report."""
    notes: tuple[str, ...] = dataclasses.field(repr=False, compare=False)
    _file: bytes | None = dataclasses.field(repr=False)
    _round_cost: Flag = dataclasses.field(repr=False, compare=False)
    """In place of the file's."""

    @staticmethod
    def load(path: Path, *, round_cost: str | None = None) -> "Schedule":
        """Verifies and simulates a file of `tacos synth -o`. `round_cost` overrides the file's."""
        found, notes = report("sim", [path], {})
        return schedule_of(found, notes, pathlib.Path(path).read_bytes(), round_cost)

    def save(self, path: Path) -> None:
        """Writes the schedule file, whole or not at all."""
        run("sim", ["-"], {"output": path}, self._contents())

    def export(self, to: str, path: Path, **flags: Flag) -> None:
        """As `tacos export --to TO -o PATH`."""
        own = {"round_cost": self._round_cost} if to == "rounds" else {}
        run("export", ["-"], {"to": to, "output": path, **own, **flags}, self._contents())

    def _repr_html_(self) -> str | None:
        if self._file is None:
            return None
        page = run("export", ["-"], {"to": "html", "output": "-"}, self._file)[0].decode()
        # A frame keeps the page's styles out of the notebook.
        return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:48em;border:0"></iframe>'

    @functools.cached_property
    def _rounds(self) -> Rounds:
        flags = {"to": "rounds", "output": "-", "round_cost": self._round_cost}
        return Rounds.parse(run("export", ["-"], flags, self._contents())[0])

    def _contents(self) -> bytes:
        if self._file is None:
            raise TacosError("this schedule has only its report; synthesize it without transfers=False")
        return self._file


Schedules = Schedule | Sequence[Schedule]


def synth(topology: Path, collective: Path | None = None, *, transfers: bool = True, **flags: Flag) -> Schedule:
    """Synthesizes, verifies and simulates a schedule.

    `for_="torch"` searches for the fastest rounds. `transfers=False` keeps only the report, as large fabrics need.
    """
    found, notes, file = report_with_file("synth", [topology, collective], flags, transfers)
    return schedule_of(found, notes, file)


def report_with_file(
    name: str, arguments: Sequence[Path | None], flags: Mapping[str, Flag], is_wanted: bool
) -> tuple[Json, tuple[str, ...], bytes | None]:
    """A command's JSON, its notes, and the schedule file if that is wanted."""
    if not is_wanted:
        return *report(name, arguments, flags), None
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(str(flags.get("output") or pathlib.Path(folder, "schedule.json")))
        return *report(name, arguments, {**flags, "output": path}), path.read_bytes()


def schedule_of(found: Json, notes: tuple[str, ...], file: bytes | None, round_cost: Flag = None) -> Schedule:
    return typed(Schedule, found, json=found, notes=notes, _file=file, _round_cost=round_cost)


def listed(schedules: Schedules) -> Sequence[Schedule]:
    every = schedules if isinstance(schedules, Sequence) else [schedules]
    if not every or not all(isinstance(schedule, Schedule) for schedule in every):
        raise TacosError(f"{schedules!r} is no schedule; use tacos.synth or tacos.Schedule.load")
    return every


def choose(schedules: Schedules, collective: str, ranks: int, size_bytes: int) -> Rounds:
    return nearest(schedules, collective, ranks, size_bytes)._rounds


def nearest(schedules: Schedules, collective: str, ranks: int, size_bytes: int) -> Schedule:
    """The schedule for this collective and these ranks whose size is nearest."""
    every = listed(schedules)
    same_kind = [schedule for schedule in every if schedule.collective == collective]
    if not same_kind:
        raise TacosError(f"the schedule is for {every[0].collective}, not {collective}; synthesize one for that")
    fitting = [schedule for schedule in same_kind if schedule.ranks == ranks]
    if not fitting:
        raise TacosError(f"the schedule is for {same_kind[0].ranks} ranks, but there are {ranks}; synthesize it anew")
    size = max(size_bytes, 1)
    return min(fitting, key=lambda schedule: max(schedule.size_bytes / size, size / schedule.size_bytes))
