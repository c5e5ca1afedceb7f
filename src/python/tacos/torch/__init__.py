"""Runs schedules in PyTorch, over `batch_isend_irecv`. Only the gloo back end has run this.

Wherever a schedule is asked for, a list will do: the one for that collective with the nearest size is used.
"""

from ._collectives import all_gather, all_reduce, all_to_all, reduce_scatter
from ._training import enable

__all__ = ["all_gather", "all_reduce", "all_to_all", "enable", "reduce_scatter"]
