"""What a `dist.ReduceOp` does to the values of one dtype."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._command import TacosError

Op = Any
"""A `dist.ReduceOp`, or one of its constants, which have another type."""

_Kind = dist.ReduceOp
_MERGES: dict[Any, Callable[..., Tensor]] = {
    _Kind.SUM: torch.add,
    _Kind.AVG: torch.add,
    _Kind.PREMUL_SUM: torch.add,
    _Kind.PRODUCT: torch.mul,
    _Kind.MIN: torch.minimum,
    _Kind.MAX: torch.maximum,
    _Kind.BAND: torch.bitwise_and,
    _Kind.BOR: torch.bitwise_or,
    _Kind.BXOR: torch.bitwise_xor,
}

_SUMS = (_Kind.SUM, _Kind.AVG, _Kind.PREMUL_SUM)
_EXTREMES = (_Kind.MIN, _Kind.MAX)
_OF_INTEGERS = (_Kind.SUM, _Kind.PRODUCT, *_EXTREMES, _Kind.BAND, _Kind.BOR, _Kind.BXOR)
# What PyTorch's own back ends reduce.
_KINDS: dict[torch.dtype, tuple[Any, ...]] = {
    **dict.fromkeys((torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64), _OF_INTEGERS),
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32, torch.float64), (*_SUMS, _Kind.PRODUCT, *_EXTREMES)),
    **dict.fromkeys((torch.complex64, torch.complex128), _SUMS),
}


class Reduction:
    """Raises unless `op` can reduce `dtype`."""

    def __init__(self, op: Op, dtype: torch.dtype, device: torch.device, ranks: int) -> None:
        self.kind: Op = getattr(op, "op", op)
        self.ranks = ranks
        if not isinstance(self.kind, _Kind.RedOpType):
            raise TacosError(f"{op!r} is no reduction; use one of dist.ReduceOp")
        if self.kind not in _KINDS.get(dtype, ()):
            usable = " or ".join(kind.name for kind in _KINDS.get(dtype, ()))
            fix = f"convert the tensor, or use {usable}" if usable else "convert the tensor"
            raise TacosError(f"{self.kind.name} cannot reduce {dtype}; {fix}")
        self.is_inexact = dtype.is_floating_point or dtype.is_complex
        self.rounds_off = self.is_inexact and self.kind not in _EXTREMES
        # A sum of float16 overflows easily.
        self._divides_first = self.kind == _Kind.AVG and dtype == torch.float16
        self._factor = _factor(op, device) if self.kind == _Kind.PREMUL_SUM else None

    def start(self, input: Tensor) -> Tensor:
        """A rank's terms. `input` is left as it is."""
        if self._factor is not None:
            return input.clone().mul_(self._factor)
        return input / self.ranks if self._divides_first else input

    def start_in(self, terms: Tensor, input: Tensor) -> None:
        """As `start`, into `terms`."""
        if self._factor is not None:
            torch.mul(input, self._factor, out=terms)
        elif self._divides_first:
            torch.div(input, self.ranks, out=terms)
        else:
            terms.copy_(input)

    def merge(self, term: Tensor, total: Tensor) -> None:
        """Into `total`."""
        if self.is_inexact and self.kind in _EXTREMES:
            # With -0 below +0, the result does not depend on the order of the operands.
            ties = (term == total) & (term.signbit() == (self.kind == _Kind.MIN))
            wins = term < total if self.kind == _Kind.MIN else term > total
            torch.where(ties | wins | term.isnan(), term, total, out=total)
        else:
            _MERGES[self.kind](term, total, out=total)

    def finish(self, total: Tensor, is_repeated: bool) -> None:
        """In place. `is_repeated` says that other ranks have worked out the same total for themselves."""
        parts = torch.view_as_real(total) if total.is_complex() else total
        if self.kind == _Kind.AVG and not self._divides_first:
            parts.div_(self.ranks)
        if self.is_inexact and is_repeated:
            # The bits of a NaN depend on which operand came first.
            parts.nan_to_num_(math.nan, math.inf, -math.inf)


def _factor(op: Op, device: torch.device) -> Tensor | float:
    factor: Tensor | float | None = op.__getstate__()[1] if hasattr(op, "op") else None
    if factor is None or (isinstance(factor, Tensor) and (factor.numel() != 1 or factor.is_complex())):
        raise TacosError("PREMUL_SUM needs one real factor; give it as in dist.ReduceOp.PREMUL_SUM(0.5)")
    return factor.detach().reshape(()).to(device) if isinstance(factor, Tensor) else factor
