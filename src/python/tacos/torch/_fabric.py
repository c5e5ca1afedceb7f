"""The network that a group runs on, and the schedules for it."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import _runtime
from .._command import Flag, Path, TacosError, run
from . import _cache
from ._peers import Peers

# The flags of `synth` that `topo` does not have. Those that choose ranks are dealt with apart.
_SEARCH_FLAGS = {"seed", "effort", "threads", "verbose", "algorithm", "engine", "chunks", "round_cost"}
_SEARCH_FLAGS |= {"max_time", "min_efficiency", "max_moves"}
# What every search is, whether or not it is asked for.
_IMPLIED_FLAGS = {"for_": "torch", "no_relay": True}
_FIXED_FLAGS = {"collective", "size", "root", "matrix", "for_", "output", "format"}

# From this size class on, the routing engine's schedule is preferred within this factor of the best one's time.
_STREAMED_FROM, _STREAMED_MARGIN = 1 << 20, 1.05

# So many networks of the same hosts are remembered.
_PROBES = 8

# A fabric that favours no rank.
_SWITCH = 'kind = "switch"\nshape = [{}]\nbandwidth = "25 Gb/s"\nlatency = "15 us"'


class Wanted(NamedTuple):
    """What one schedule serves."""

    device: str
    collective: str
    size_bytes: int
    """The largest of a size class."""
    root: int | None


@dataclasses.dataclass(frozen=True)
class Fabric:
    topology: bytes
    """In a form that needs no flags and no other file."""
    npus: Mapping[int, int]
    """By rank of the default group."""
    is_for_gpus: bool
    flags: Mapping[str, Flag] = dataclasses.field(default_factory=dict)

    @staticmethod
    def open(path: Path, flags: Mapping[str, Flag], described: Sequence[Sequence[int]]) -> "Fabric":
        """It must have an NPU for each rank of one of the lists in `described`."""
        flags = {
            name: value for name, value in flags.items() if _IMPLIED_FLAGS.get(name) != value and value is not None
        }
        if fixed := sorted(_FIXED_FLAGS & set(flags)):
            raise TacosError(f"{fixed[0]} is chosen for each call; leave it out, or give schedules of your own")
        shape = {name: value for name, value in flags.items() if name not in _SEARCH_FLAGS and name != "ranks"}
        found = json.loads(run("topo", [path], shape, b"", "--format=json")[0])
        # The name may be that of the file, which the ranks need not share.
        is_probed = found.pop("name", None) == "probed"
        topology = json.dumps(found).encode()
        npus = [npu for npu in range(found["npus"]) if npu not in found.get("failed_npus", [])]
        if "ranks" in flags:
            # The least of schedules tells them as `synth` reads them.
            least = {"ranks": flags["ranks"], "size": 8, "effort": "quick", "output": "-"}
            npus = json.loads(run("synth", ["-", "broadcast"], least, topology)[0])["collective"].get("groups", [npus])[
                0
            ]
        ranks = next((ranks for ranks in described if len(ranks) == len(npus)), None)
        if ranks is None:
            counts = " or ".join(map(str, sorted({len(ranks) for ranks in described})))
            raise TacosError(f"{path} has {len(npus)} ranks, but there are {counts}; give a topology of the job's NPUs")
        search = {name: value for name, value in flags.items() if name in _SEARCH_FLAGS}
        return Fabric(topology, dict(zip(ranks, npus)), not is_probed, search)

    @staticmethod
    def probe(peers: Peers) -> "Fabric | None":
        """A collective. An earlier probe that differs only by noise takes its place, so that its schedules are found."""
        hosts, found = peers.share(socket.gethostname()), peers.probe()
        if found is None:
            return None
        if peers.members.rank == 0:
            known: list[str] = json.loads(_cache.read(hosts) or "[]")
            found = next((earlier for earlier in known if _runtime.alike(earlier, found)), found)
            if found not in known:
                _cache.write(hosts, json.dumps([found, *known][:_PROBES]).encode())
        return Fabric._of_tcp(peers.spread(found.encode(), "cpu"), peers.members.ranks)

    @staticmethod
    def switch(ranks: Sequence[int]) -> "Fabric":
        return Fabric._of_tcp(_SWITCH.format(len(ranks)).encode(), ranks)

    @staticmethod
    def _of_tcp(topology: bytes, ranks: Sequence[int]) -> "Fabric":
        return Fabric(topology, {rank: npu for npu, rank in enumerate(ranks)}, is_for_gpus=False)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.topology + repr((self.npus, sorted(self.flags.items()))).encode()).hexdigest()[:8]

    def schedule(self, wanted: Wanted, ranks: Sequence[int]) -> tuple[bytes, bool]:
        """A schedule file, or for a GPU its rounds, and whether that was in the cache."""
        npus = [self.npus[rank] for rank in ranks]
        key = [hashlib.sha256(self.topology).hexdigest(), npus, wanted, self.flags]
        if cached := _cache.read(key):
            return cached, True
        # One thread, since the program needs the rest. Only ranks have a process that could relay or reduce.
        flags: dict[str, Flag] = {"threads": 1, **self.flags, "ranks": npus, "root": wanted.root, "no_relay": True}
        flags |= {"size": wanted.size_bytes // 2, "reducing_switches": "none", "output": "-"}
        flags |= {"round_cost": None} if wanted.device == "cpu" else {"for_": "torch"}
        found = run("synth", ["-", wanted.collective], flags, self.topology)[0]
        if wanted.device != "cpu":
            found = run("export", ["-"], {"to": "rounds", "output": "-"}, found)[0]
        elif wanted.size_bytes >= _STREAMED_FROM and not {"engine", "algorithm"} & set(flags):
            found = self._streamed(wanted, flags, found)
        _cache.write(key, found)
        return found, False

    def _streamed(self, wanted: Wanted, flags: Mapping[str, Flag], best: bytes) -> bytes:
        """Through switches, TCP keeps to steady streams of small chunks better than to rounds of large messages."""
        file = json.loads(best)
        if file["topology"]["switches"]:
            with contextlib.suppress(TacosError):
                found = run("synth", ["-", wanted.collective], {**flags, "engine": "routing"}, self.topology)[0]
                if json.loads(found)["time_us"] <= _STREAMED_MARGIN * file["time_us"]:
                    return found
        return best
