"""Hosts in network namespaces, joined by cables that `tc tbf` limits. It needs iproute2."""

import contextlib
import dataclasses
import itertools
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence

Node = int | str
"""A host's number, or a switch's name."""
Cables = dict[tuple[Node, Node], int]
"""The Mb/s between two nodes, each way."""

FAST = 100
GOODPUT = 1448 / 1514
"""What TCP's headers and Ethernet's leave of a frame."""


@dataclasses.dataclass(frozen=True)
class Fabric:
    """Either every host has one cable, to a tree of switches, or there are no switches and the hosts forward."""

    label: str
    cables: Cables

    @property
    def hosts(self) -> range:
        return range(len({node for ends in self.cables for node in ends if isinstance(node, int)}))

    @property
    def switches(self) -> list[str]:
        return sorted({node for ends in self.cables for node in ends if isinstance(node, str)})

    def neighbours(self, node: Node) -> dict[Node, int]:
        return {b if a == node else a: speed for (a, b), speed in self.cables.items() if node in (a, b)}

    def route(self, start: int, end: int) -> list[Node]:
        routes: list[list[Node]] = [[start]]
        while (route := routes.pop(0))[-1] != end:
            routes += [[*route, node] for node in self.neighbours(route[-1]) if node not in route]
        return route

    def speed(self, start: int, end: int) -> int:
        """The Mb/s from host to host."""
        return min(self.neighbours(a)[b] for a, b in itertools.pairwise(self.route(start, end)))

    def topology(self) -> str:
        """The topology file of one who knows the cables."""
        links = (
            f"{{ from = {a!r}, to = {b!r}, bandwidth = '{speed * GOODPUT:.2f} Mb/s' }}"
            for (a, b), speed in self.cables.items()
        )
        return f"npus = {len(self.hosts)}\nswitches = {self.switches}\nlatency = '20 us'\nlink = [{', '.join(links)}]\n"


def fully_linked(hosts: int, first: int = FAST, others: int = FAST) -> Cables:
    return {(a, b): first if a + b == 1 else others for a, b in itertools.combinations(range(hosts), 2)}


def ring(hosts: int) -> Cables:
    return {(host, (host + 1) % hosts): FAST for host in range(hosts)}


def switch(hosts: int, first: int = FAST, others: int = FAST) -> Cables:
    return {(host, "leaf0"): others if host else first for host in range(hosts)}


def two_racks(rack_of: Sequence[int], uplink: int) -> Cables:
    ports: Cables = {(host, f"leaf{rack}"): FAST for host, rack in enumerate(rack_of)}
    return ports | {("leaf0", "leaf1"): uplink}


FABRICS = {
    "full": Fabric("Fully linked at 100 Mb/s", fully_linked(4)),
    "slow-link": Fabric("One link at 10 Mb/s", fully_linked(4, 10)),
    # Neighbouring ranks lie in different racks, as a scheduler may well leave them.
    "racks": Fabric("Two racks, 50 Mb/s between them", two_racks([0, 1, 0, 1], 50)),
    "five": Fabric("Five fully linked, one link at 20 Mb/s", fully_linked(5, 20)),
    "switch": Fabric("Four on a switch", switch(4)),
    "big-switch": Fabric("Eight on a switch", switch(8)),
    "slow-port": Fabric("Five on a switch, one port at 50 Mb/s", switch(5, 50)),
    "ring": Fabric("A ring of six", ring(6)),
    "uneven-racks": Fabric("Racks of four and two, 40 Mb/s between them", two_racks([0, 1, 0, 0, 1, 0], 40)),
    "triangle": Fabric("Three linked at 400 Mb/s, one link at 100", fully_linked(3, 100, 400)),
}


def shell(script: str) -> str:
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def name(host: int) -> str:
    return f"host{host + 1}"


def address(host: int) -> str:
    return f"10.9.0.{host + 1}"


def confine() -> None:
    """Starts this program anew with a network and mounts of its own, unless it has them already."""
    if "FABRICS_CONFINED" not in os.environ:
        os.environ.update(FABRICS_CONFINED="1", PATH=os.environ["PATH"] + ":/usr/sbin")
        unshare = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", "--mount"]
        os.execvp("unshare", [*unshare, "sh", "-ec", 'mount -t tmpfs none /run; exec "$@"', "sh", *sys.orig_argv])


def commands(fabric: Fabric) -> Iterator[str]:
    """Each host has its address on the interface `nic`. The switches are bridges in the namespace `net`."""

    def port(near: Node, far: Node) -> tuple[str, str]:
        if isinstance(near, str):
            return "net", f"{near}-{far}"
        return name(near), "nic" if fabric.switches else f"to{far}"

    for space in "net", *map(name, fabric.hosts):
        yield f"ip netns add {space}; ip -n {space} link set lo up"
    bridges = [("net", each) for each in fabric.switches] or [(name(host), "nic") for host in fabric.hosts]
    for space, device in bridges:
        yield f"ip -n {space} link add name {device} type bridge; ip -n {space} link set {device} up"
    for (a, b), speed in fabric.cables.items():
        (space, device), (far_space, far_device) = port(a, b), port(b, a)
        yield f"ip link add name {device} netns {space} type veth peer name {far_device} netns {far_space}"
        for near, far in (a, b), (b, a):
            space, device = port(near, far)
            yield f"ip -n {space} link set {device} up" + (f" master {near}" if isinstance(near, str) else "")
            yield f"tc -n {space} qdisc add dev {device} root tbf rate {speed}mbit burst 16kb latency 20ms"
    for host in fabric.hosts:
        yield f"ip -n {name(host)} address add {address(host)}/24 dev nic"
    for a, b in itertools.permutations([] if fabric.switches else fabric.hosts, 2):
        step = int(fabric.route(a, b)[1])
        yield f"ip netns exec {name(a)} sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'"
        via = "" if step == b else f"via {address(step)} onlink"
        yield f"ip -n {name(a)} route add {address(b)}/32 dev to{step} {via} src {address(a)}"


@contextlib.contextmanager
def wired(fabric: Fabric) -> Iterator[None]:
    assert "FABRICS_CONFINED" in os.environ, "call confine() first"
    try:
        shell("\n".join(commands(fabric)))
        yield
    finally:
        # Only those made here, since /run is this process's own.
        shell("ip -all netns delete")


def on_all_hosts(fabric: Fabric, *line: str, env: Mapping[str, str] = {}) -> str:
    """Starts a rank on each host as torchrun would, and returns what rank 0 prints."""
    shared = {"WORLD_SIZE": str(len(fabric.hosts)), "LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}
    shared |= {"MASTER_ADDR": address(0), "MASTER_PORT": "29500", "TACOS_SECRET": secrets.token_hex()}
    shared |= {"GLOO_SOCKET_IFNAME": "nic", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            ["ip", "netns", "exec", name(host), *line],
            env={**os.environ, **shared, **env, "RANK": str(host)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for host in fabric.hosts
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    assert all(rank.returncode == 0 for rank in ranks), line
    return outputs[0]
