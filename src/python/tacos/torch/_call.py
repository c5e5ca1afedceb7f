"""One collective call on one rank: its tensors, and whether a schedule can run it."""

import functools
from collections.abc import Callable, Hashable

import torch
import torch.distributed as dist
from torch import Tensor

from .._command import TacosError
from ._reduction import Op, Reduction

# Whether the input, and the output, hold a share for each rank.
_SHARED = {
    "all-reduce": (False, False),
    "all-gather": (False, True),
    "reduce-scatter": (True, False),
    "all-to-all": (True, True),
    "broadcast": (False, False),
}

# An enum of C++ takes microseconds to tell its name.
_OP_NAMES = {kind.value: name for name, kind in dist.ReduceOp.RedOpType.__members__.items()}


def is_plain(tensor: Tensor) -> bool:
    """Whether its elements are in memory of its own, for all to read."""
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and not tensor._is_zerotensor()


class Call:
    """Several tensors on one side are a share for each rank, or if `is_coalesced` those of several calls."""

    def __init__(
        self,
        name: str,
        outputs: list[Tensor],
        inputs: list[Tensor],
        ranks: int,
        op: Op = None,
        root: int | None = None,
        is_coalesced: bool = False,
    ) -> None:
        self.name, self.outputs, self.inputs, self.ranks, self.op, self.root = name, outputs, inputs, ranks, op, root
        self.is_coalesced = is_coalesced
        self.dtype, self.device = inputs[0].dtype, inputs[0].device
        self.input_length, self.output_length = sum(map(Tensor.numel, inputs)), sum(map(Tensor.numel, outputs))
        is_input_shared, is_output_shared = _SHARED[name]
        self.input_shares, self.output_shares = ranks if is_input_shared else 1, ranks if is_output_shared else 1
        kind = getattr(op, "op", op)
        self.op_name = _OP_NAMES[kind.value] if isinstance(kind, dist.ReduceOp.RedOpType) else None
        self.size_bytes = max(self.input_length, self.output_length) * self.dtype.itemsize
        self.reduction: Reduction | None = None

    def __str__(self) -> str:
        detail = f" ({self.op_name})" if self.op_name else ""
        detail += "" if self.root is None else f" from {self.root}"
        into = (
            "" if self.name in ("all-reduce", "broadcast") else f" into {self.output_length} x {self.outputs[0].dtype}"
        )
        return f"{self.name}{detail} of {self.input_length} x {self.dtype}{into} on {self.device.type}"

    def form(self) -> Hashable:
        """All that `check` and the description depend on, or None if that is too much to list."""
        output, input = self.outputs[0], self.inputs[0]
        if len(self.outputs) + len(self.inputs) > 2 or self.op_name == "PREMUL_SUM" or not output.is_contiguous():
            return None
        sides = self.dtype, self.device, input.shape, output.dtype, output.device, output.shape
        return self.name, self.op_name, self.root, sides

    def check(self) -> None:
        """Raises unless a schedule can run it."""
        for it in self.outputs + self.inputs:
            if it.dtype is not self.dtype or it.device != self.device:
                raise TacosError(f"the input is {self.dtype} on {self.device}; give the output that type and device")
        for it in self.outputs:
            if not it.is_contiguous() and any(size > 1 and not stride for size, stride in zip(it.shape, it.stride())):
                raise TacosError("the output is expanded, so that its elements share memory; give a clone of it")
        shares = self.outputs if len(self.outputs) > 1 else self.inputs
        if self.is_coalesced:
            for output, input in zip(self.outputs, self.inputs):
                self._check_lengths(output.numel(), input.numel())
        elif len(shares) > 1 and [it.numel() for it in shares] != [shares[0].numel()] * self.ranks:
            raise TacosError(f"{self.name} on {self.ranks} ranks takes a share for each, all of one length")
        self._check_lengths(self.output_length, self.input_length)
        if self.name == "all-to-all" and any(it.ndim == 0 or len(it) % self.ranks for it in self.outputs + self.inputs):
            raise TacosError(f"all-to-all splits the first axis, which must divide among {self.ranks} ranks; pad it")
        if self.root is not None and not 0 <= self.root < self.ranks:
            raise TacosError(f"there is no rank {self.root} to broadcast from")
        if self.name in ("all-reduce", "reduce-scatter"):
            if self.op_name in (None, "PREMUL_SUM"):
                self.reduction = Reduction(self.op, self.dtype, self.device, self.ranks)
            else:
                self.reduction = _plain_reduction(self.op_name, self.dtype, self.device, self.ranks)

    def _check_lengths(self, output: int, input: int) -> None:
        share = input // self.input_shares
        if (input, output) != (share * self.input_shares, share * self.output_shares):
            raise TacosError(
                f"{self.name} on {self.ranks} ranks takes {self.input_shares} x n elements and gives "
                f"{self.output_shares} x n, but the tensors have {input} and {output}"
            )

    def run(self, flat: Callable[[Tensor, Tensor], None]) -> None:
        """Calls `flat` with a contiguous output and input, which are copies only where they must be."""
        if _is_flat(self.outputs) and (self.inputs is self.outputs or _is_flat(self.inputs)):
            return flat(self.outputs[0], self.inputs[0])
        # Only in this mode can every tensor be written, also one that was made in it.
        with torch.inference_mode():
            input = self.inputs[0]
            if not _is_flat(self.inputs):
                rows = self.input_shares if self.is_coalesced else 1
                input = torch.cat([it.reshape(rows, it.numel() // rows) for it in self.inputs], 1)
                input = input.resolve_conj().resolve_neg()
            if _is_flat(self.outputs):
                return flat(self.outputs[0], input)
            output = input if self.name in ("all-reduce", "broadcast") else input.new_empty(self.output_length)
            flat(output, input)
            rows = self.output_shares if self.is_coalesced else 1
            parts = output.view(rows, self.output_length // rows).split([it.numel() // rows for it in self.outputs], 1)
            for it, part in zip(self.outputs, parts):
                # As in PyTorch, autograd does not see the call: `data` has a version counter of its own.
                it.data.copy_(part.reshape(it.shape))

    @property
    def is_strided(self) -> bool:
        """In place on a tensor with gaps or in another order, where gloo would take the memory for the elements."""
        return self.outputs is self.inputs and not self.is_coalesced and not self.inputs[0].is_contiguous()

    def on(self, tensor: Tensor) -> "Call":
        """The same call in place on another tensor."""
        return Call(self.name, [tensor], [tensor], self.ranks, self.op, self.root)

    def start_native(self, group: dist.ProcessGroup) -> dist.Work:
        """For a call of one output and one input."""
        [output], [input] = self.outputs, self.inputs
        if self.name == "all-reduce":
            return group.allreduce([output], self.op)
        if self.name == "all-gather":
            return group.all_gather_single(output, input)
        if self.name == "all-to-all":
            return group.all_to_all_single(output, input, [], [])
        if self.root is not None:
            return group.broadcast(output, self.root)
        options = dist.ReduceScatterOptions()
        options.reduceOp = dist.ReduceOp(self.op) if isinstance(self.op, dist.ReduceOp.RedOpType) else self.op
        return group.reduce_scatter_single(output, input, options)


@functools.cache
def _plain_reduction(name: str, dtype: torch.dtype, device: torch.device, ranks: int) -> Reduction:
    return Reduction(getattr(dist.ReduceOp, name), dtype, device, ranks)


def _is_flat(tensors: list[Tensor]) -> bool:
    first = tensors[0]
    is_aligned = first.data_ptr() % first.element_size() == 0
    return len(tensors) == 1 and is_aligned and first.is_contiguous() and not (first.is_conj() or first.is_neg())
