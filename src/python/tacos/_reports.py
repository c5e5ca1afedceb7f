"""`compare`, `predict` and `place`. The fields are the keys of their JSON, all of which is in `json`."""

from dataclasses import dataclass, field

from ._command import Flag, Json, Path, TacosError, report, typed
from ._schedule import Schedule, report_with_file, schedule_of


@dataclass(frozen=True)
class ComparisonRow:
    """One algorithm at one size, simulated."""

    size_bytes: int
    algorithm: str
    time_us: float
    lower_bound_us: float
    algbw_gb_per_s: float
    busbw_gb_per_s: float


@dataclass(frozen=True)
class Comparison:
    collective: str
    npus: int
    rows: tuple[ComparisonRow, ...]
    json: Json = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True)
class PredictionRow:
    """What the library is predicted to take at one size."""

    size_bytes: int
    time_us: float
    lower_bound_us: float
    algbw_gb_per_s: float
    busbw_gb_per_s: float
    algorithm: str
    protocol: str
    limit: str
    p95_us: float | None
    healthy_time_us: float | None
    loss_percent: float | None
    best_order_us: float


@dataclass(frozen=True)
class Prediction:
    collective: str
    library: str
    ranks: int
    rows: tuple[PredictionRow, ...]
    json: Json = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True)
class Placement:
    """A job on TPU slices."""

    version: str
    topology: str
    pod_type: str
    num_slices: int
    chips: int
    hosts: int
    chips_per_host: int
    wraparound: list[bool]
    bundles: list[Json] = field(repr=False)
    collectives: list[Json] = field(repr=False)
    mesh: Json | None = field(repr=False)
    schedule: Schedule | None = field(repr=False)
    json: Json = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)


def compare(topology: Path, collective: Path | None = None, **flags: Flag) -> Comparison:
    """Compares synthesized schedules with the textbook algorithms and the bound."""
    if flags.get("each_link_failure"):
        raise TacosError('link failures have rows of their own; use tacos.command("compare", ...)')
    found, notes = report("compare", [topology, collective], flags)
    rows = tuple(typed(ComparisonRow, row) for row in found["rows"])
    return typed(Comparison, found, rows=rows, json=found, notes=notes)


def predict(topology: Path, collective: Path | None = None, **flags: Flag) -> Prediction:
    """Predicts the time that NCCL or RCCL takes."""
    found, notes = report("predict", [topology, collective], flags)
    rows = tuple(typed(PredictionRow, row) for row in found["rows"])
    return typed(Prediction, found, rows=rows, json=found, notes=notes)


def place(*, schedule: bool = False, **flags: Flag) -> Placement:
    """Plans a job on TPU slices. With `schedule=True` it also synthesizes `collective`, for `tacos.jax`."""
    found, notes, file = report_with_file("place", [], flags, schedule)
    if "bundles" not in found:
        raise TacosError('the pod type has several shapes; give a topology, or rank them: tacos.command("place", ...)')
    kept = schedule_of(found["collectives"][0]["schedule"], notes, file) if schedule else None
    return typed(Placement, found, schedule=kept, json=found, notes=notes)
