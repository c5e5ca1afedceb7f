"""Probes shaped fabrics again and again, and counts how often the topology is right and alike the first.

    python tests/bench/probe.py TACOS [RUNS [FABRIC...]]

It needs the installed package and iproute2.
"""

import itertools
import json
import os
import pathlib
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from fabrics import FABRICS, FAST, GOODPUT, Fabric, address, confine, fully_linked, name, ring, switch, two_racks, wired

from tacos._runtime import alike

TOLERANCE = 0.1
MORE = {
    "slow-links": Fabric(
        "Eight fully linked, four links at 10 to 50 Mb/s",
        fully_linked(8, 10) | {(0, 5): 50, (2, 3): 20, (6, 7): 20},
    ),
    "far-host": Fabric("Three linked, two links at 10 Mb/s", fully_linked(3, 100, 10)),
    "slow-ring": Fabric("A ring of eight, one link at 20 Mb/s", ring(8) | {(2, 3): 20}),
    "cube": Fabric("A cube of eight", {(a, b): FAST for a, b in fully_linked(8) if int(a) ^ int(b) in (1, 2, 4)}),
    "many": Fabric("24 on a switch at 20 Mb/s", switch(24, 20, 20)),
    "big-racks": Fabric("Racks of ten and six, 20 Mb/s between them", two_racks([0, 1, 0] * 5 + [1], 20)),
}
CASES = {key: (fabric, 1) for key, fabric in (FABRICS | MORE).items()}
CASES |= {
    f"{key}-x{each}": (CASES[key][0], each) for key, each in [("slow-link", 2), ("ring", 2), ("racks", 3), ("many", 4)]
}


def probe(binary: str, fabric: Fabric, each: int, file: pathlib.Path) -> float:
    """With `each` ranks on a host. Returns the seconds from the start of the last process to the end of all."""
    size = len(fabric.hosts) * each
    shared = {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(each), "TACOS_SECRET": secrets.token_hex()}
    shared |= {"MASTER_ADDR": address(0), "MASTER_PORT": "29500"}
    ranks = [
        subprocess.Popen(
            ["ip", "netns", "exec", name(rank // each), binary, "probe", "-o", file],
            env={**os.environ, **shared, "RANK": str(rank)},
            stdout=subprocess.DEVNULL,
        )
        for rank in range(size)
    ]
    began = time.perf_counter()
    assert [rank.wait() for rank in ranks] == [0] * size
    return time.perf_counter() - began


def error(topology: dict[str, Any], fabric: Fabric, each: int) -> float:
    """The worst error of a speed between hosts, or infinity if the wiring is wrong or equal cables are not equal."""
    npus, switches = topology["npus"], [it for it in topology["switches"] if not it.startswith("node")]
    links = {(link["from"], link["to"]): link["bytes_per_second"] * 8e-6 / GOODPUT for link in topology["links"]}

    def route(start: int, end: int) -> list[int]:
        routes = [[start]]
        while (route := routes.pop(0))[-1] != end:
            onward = [b for a, b in links if a == route[-1] and b not in route and (b == end or b >= npus)]
            routes += [[*route, node] for node in onward]
        return route

    found = {
        (a, b): min(map(links.__getitem__, itertools.pairwise(route(a * each, b * each))))
        for a, b in itertools.permutations(fabric.hosts, 2)
        if fabric.switches or b in fabric.neighbours(a)
    }
    # Two racks are joined by way of a spine.
    is_right = len(switches) == len(fabric.switches) + (len(fabric.switches) > 1)
    is_right &= bool(fabric.switches) or each > 1 or len(links) == 2 * len(fabric.cables)
    is_right &= len(set(found.values())) == len(set(fabric.cables.values()))
    return max(abs(speed / fabric.speed(*pair) - 1) for pair, speed in found.items()) if is_right else float("inf")


def measure(binary: str, fabric: Fabric, each: int, runs: int, file: pathlib.Path) -> str:
    seconds, texts, errors = [], [], []
    for _ in range(runs):
        seconds.append(probe(binary, fabric, each, file))
        texts.append(file.read_text())
        topology = json.loads(subprocess.check_output([binary, "topo", file, "--format", "json"]))
        errors.append(error(topology, fabric, each))
        if errors[-1] > TOLERANCE:
            print(texts[-1], file=sys.stderr)
    right = [it for it in errors if it <= TOLERANCE]
    label = fabric.label + (f", {each} ranks on each" if each > 1 else "")
    cells = [f"{statistics.median(seconds):.1f}", f"{len(right)} of {runs}", f"{max(right, default=0):.1%}"]
    return f"| {label} | {' | '.join(cells)} | {sum(alike(texts[0], it) for it in texts[1:])} of {runs - 1} |"


def main(binary: str, runs: str = "10", *keys: str) -> None:
    confine()
    print("| Fabric | Seconds | Right | Worst error | Alike |\n|---|--:|--:|--:|--:|")
    for fabric, each in map(CASES.__getitem__, keys or CASES):
        with wired(fabric), tempfile.TemporaryDirectory() as folder:
            print(measure(os.path.abspath(binary), fabric, each, int(runs), pathlib.Path(folder, "probed.toml")))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
