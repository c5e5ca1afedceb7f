"""`tacos::runtime`, the Rust communicator. Calls that wait release the GIL, and bad arguments raise `ValueError`."""

from typing import final

class RunError(RuntimeError):
    """A fault of the run. The communicator is then of no more use."""

def unique_id(address: str, timeout: float) -> str:
    """Makes the id that ranks join with. `address` is an IP address or an interface of this host."""

def alike(topology: str, other: str) -> bool:
    """Whether two results of `Communicator.probe` differ only by noise. A text that is no topology is like no other."""

@final
class Plan:
    """A verified schedule, which runs at any length."""

    def __new__(cls, schedule_file: bytes) -> Plan: ...
    @property
    def ranks(self) -> int:
        """With relays."""
    @property
    def same_bits(self) -> bool:
        """Whether all ranks add in one order."""

@final
class Communicator:
    """One rank. All ranks make the same calls in the same order, and each makes one at a time."""

    def __new__(cls, id: str, rank: int, size: int, timeout: float) -> Communicator:
        """Waits for all ranks. `timeout` is the most seconds that any call waits without progress."""
    def agree(self, text: str, flags: int) -> tuple[int, list[str] | None]:
        """The OR of all ranks' 32 flags, and every rank's text if those differ. A difference is no fault."""
    def share(self, text: str) -> list[str]:
        """Every rank's text."""
    def run(
        self, plan: Plan, input: int, input_bytes: int, output: int, output_bytes: int, dtype: str, op: str
    ) -> None:
        """Runs on the memory at two addresses, which must stay valid and untouched until it returns.

        They may overlap in any way. A broadcast reads only the root's input. `dtype` is PyTorch's name, and `op` is
        sum, avg, product, min, max, band, bor or bxor.
        """
    def roll_call(self, wait: float) -> None:
        """Raises, naming them, if ranks are gone or do not call this within `wait` seconds."""
    def set_timeout(self, timeout: float) -> None: ...
    def probe(self) -> str | None:
        """Measures the network, and gives all ranks the same topology file, or None if that would take over 20 s."""
    def close(self) -> None:
        """Any thread may call it, at any time. A call that waits then raises."""
