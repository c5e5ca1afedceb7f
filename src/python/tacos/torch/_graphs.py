"""Which calls get a CUDA graph.

NCCL needs all ranks to capture, and to replay, in the same calls. So every choice here follows from the sequence of
calls alone, never from a clock, an address or the free memory.
"""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

G = TypeVar("G")

MOST_GRAPHS = 64
_MOST_COUNTS = 1024


def are_allowed() -> bool:
    """Not if a wait blocks the host, which fails a capture, nor if NCCL cannot mix replays with other calls."""
    blocking = (os.environ.get(name, "0") for name in ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"))
    never_blocks = all(it.lower() in ("0", "n", "no", "f", "false") for it in blocking)
    return never_blocks and os.environ.get("NCCL_GRAPH_MIXING_SUPPORT") != "0"


class Graphs(Generic[G]):
    def __init__(self) -> None:
        self.held: OrderedDict[Hashable, G] = OrderedDict()
        self._counts: OrderedDict[Hashable, int] = OrderedDict()
        self._captures = 0

    def get(self, call: Hashable, capture: Callable[[], G]) -> G | None:
        """None until the call has come often enough. Never the first time, in which NCCL connects to the peers."""
        if call in self.held:
            self.held.move_to_end(call)
            return self.held[call]
        count = self._counts.pop(call, 0) + 1
        # The bar doubles with each full set of graphs, so captures die out where lengths keep changing.
        if count < 2 << self._captures // MOST_GRAPHS:
            self._counts[call] = count
            if len(self._counts) > _MOST_COUNTS:
                self._counts.popitem(last=False)
            return None
        if len(self.held) == MOST_GRAPHS:
            self.held.popitem(last=False)
        self._captures += 1
        self.held[call] = capture()
        return self.held[call]
