"""What serves each class of calls, and what that gains."""

import dataclasses
import logging
import os

from .._command import TacosError

log = logging.getLogger("tacos")


@dataclasses.dataclass
class Choice:
    """For one group, collective and size class. The times are measured, and None before a trial or without one."""

    ranks: tuple[int, ...]
    device: str
    collective: str
    size_bytes: int
    """The largest of the class, which starts above a quarter of that."""
    root: int | None
    served_by: str
    """`schedule`, or the native back end's name."""
    reason: str
    origin: str | None = None
    """Of the schedule: `search`, `cache` or `given`."""
    schedule_us: float | None = None
    native_us: float | None = None
    calls: int = 0

    @property
    def gain(self) -> float | None:
        """How many times as fast as the native call the one that serves is."""
        if self.schedule_us is None or self.native_us is None:
            return None
        return self.native_us / self.schedule_us if self.served_by == "schedule" else 1.0

    def __str__(self) -> str:
        ranks, root = self.ranks, "" if self.root is None else f" from rank {self.ranks[self.root]}"
        is_range = len(ranks) > 2 and ranks == tuple(range(ranks[0], ranks[-1] + 1))
        group = f"{ranks[0]}-{ranks[-1]}" if is_range else ",".join(map(str, ranks))
        served_by = f"schedule ({self.origin})" if self.served_by == "schedule" else self.served_by
        what = f"{self.device} {self.collective}{root} up to {_size(self.size_bytes)}"
        return f"ranks {group}, {what}: {served_by}, {self.reason}"


CHOICES: list[Choice] = []


def report() -> list[Choice]:
    """The choices of this process's groups so far, also of those that were destroyed. Print each for a line of text."""
    return [dataclasses.replace(choice) for choice in CHOICES]


def duration(seconds: float) -> str:
    unit, scale = next((it for it in (("s", 1), ("ms", 1e3)) if seconds * it[1] >= 0.9995), ("us", 1e6))
    return f"{seconds * scale:.3g} {unit}"


def _size(size: int) -> str:
    return next(f"{size >> bits} {unit}" for bits, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")) if size >> bits)


def start_logging() -> None:
    """As TACOS_REPORT says."""
    wanted = os.environ.get("TACOS_REPORT", "").strip()
    if wanted not in ("", "0", "1"):
        raise TacosError(f"TACOS_REPORT is {wanted!r}; set it to 1 for a line on each choice, or to 0")
    if wanted == "1" and not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("tacos: %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
