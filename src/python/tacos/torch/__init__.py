"""The `"tacos"` back end of torch.distributed, and collectives that run a schedule of your own.

Wherever a schedule is asked for, a list will do: the one for that collective with the nearest size is used.
"""

from .._register import register as _register
from ._collectives import all_gather, all_reduce, all_to_all, reduce_scatter
from ._report import Choice, report
from ._training import enable

__all__ = ["Choice", "all_gather", "all_reduce", "all_to_all", "enable", "reduce_scatter", "report"]

_register()
