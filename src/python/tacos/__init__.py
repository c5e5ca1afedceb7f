"""Synthesizes, verifies and simulates collective schedules for ML clusters.

Each function runs the `tacos` command of the same name, and a keyword is its flag: `fail_link="0-1"` is
`--fail-link 0-1`. `True` gives a switch, and a list several values. `tacos.torch` and `tacos.jax` run the schedules.
"""

from ._command import CheckFailed, TacosError, command
from ._reports import (
    Comparison,
    ComparisonRow,
    Placement,
    Prediction,
    PredictionRow,
    compare,
    place,
    predict,
)
from ._schedule import Schedule, synth

__all__ = [
    "CheckFailed",
    "Comparison",
    "ComparisonRow",
    "Placement",
    "Prediction",
    "PredictionRow",
    "Schedule",
    "TacosError",
    "command",
    "compare",
    "place",
    "predict",
    "synth",
]
