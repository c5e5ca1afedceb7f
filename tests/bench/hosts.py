"""Probes, synthesizes and runs a 16 MiB all-reduce on four hosts in network namespaces, with `tc tbf` on each link.

    python tests/bench/hosts.py TACOS

It needs the installed package, PyTorch, iproute2 and Open MPI. TACOS is a build with `--features mpi`.
"""

import json
import os
import pathlib
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import tacos

HOSTS = range(4)
SIZE = 16 << 20
RUNS = 3
FAST = 100
Speeds = dict[tuple[int, int], int]
"""The Mb/s from host to host."""

# mpirun calls this in place of ssh. Open MPI tells hosts apart by their names.
REMOTE_SHELL = """#!/bin/sh
host=host${1##*.}; shift
exec ip netns exec $host unshare --uts sh -c "hostname $host; $*"
"""


def shell(script: str) -> str:
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def name(host: int) -> str:
    return f"host{host + 1}"


def address(host: int) -> str:
    return f"10.9.0.{host + 1}"


def cable(ends: Sequence[tuple[str, str]], speed: int) -> None:
    """Each end is a namespace and an interface."""
    (near, port), (far, other) = ends
    shell(f"ip link add name {port} netns {near} type veth peer name {other} netns {far}")
    for space, device in ends:
        shell(f"ip -n {space} link set {device} up")
        shell(f"tc -n {space} qdisc add dev {device} root tbf rate {speed}mbit burst 16kb latency 20ms")


def bridge(space: str, device: str) -> None:
    shell(f"ip -n {space} link add name {device} type bridge; ip -n {space} link set {device} up")


def fully_linked(slowest: int) -> Speeds:
    speeds = {(a, b): slowest if a + b == 1 else FAST for a in HOSTS for b in HOSTS if a != b}
    for host in HOSTS:
        bridge(name(host), "nic")
        shell(f"ip -n {name(host)} address add {address(host)}/24 dev nic")
    for a, b in filter(lambda pair: pair[0] < pair[1], speeds):
        cable([(name(a), f"to{b}"), (name(b), f"to{a}")], speeds[a, b])
    for a, b in speeds:
        shell(f"ip -n {name(a)} route add {address(b)}/32 dev to{b} src {address(a)}")
    return speeds


def two_racks(uplink: int) -> Speeds:
    """Hosts 0 and 2 are in one rack, as a scheduler may well leave them."""
    shell("ip netns add net")
    cable([("net", "up0"), ("net", "up1")], uplink)
    for rack in range(2):
        bridge("net", f"leaf{rack}")
        shell(f"ip -n net link set up{rack} master leaf{rack}")
    for host in HOSTS:
        cable([(name(host), "nic"), ("net", f"port{host}")], FAST)
        shell(f"ip -n net link set port{host} master leaf{host % 2}")
        shell(f"ip -n {name(host)} address add {address(host)}/24 dev nic")
    return {(a, b): uplink if (a + b) % 2 else FAST for a in HOSTS for b in HOSTS if a != b}


def on_all_hosts(*line: str) -> dict[str, object]:
    """Starts a rank on each host as torchrun would, and returns the JSON of rank 0."""
    shared = {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": address(0), "MASTER_PORT": "29500"}
    shared |= {"TACOS_SECRET": secrets.token_hex(), "GLOO_SOCKET_IFNAME": "nic", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            ["ip", "netns", "exec", name(host), *line],
            env={**os.environ, **shared, "RANK": str(host)},
            stdout=subprocess.PIPE,
        )
        for host in HOSTS
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    assert all(rank.returncode == 0 for rank in ranks), line
    return dict(json.loads(outputs[0]))


def in_pytorch() -> None:
    import torch
    import torch.distributed as dist

    import tacos.torch

    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=int(os.environ["RANK"]), world_size=4)
    schedule, medians = tacos.Schedule.load("torch.json"), {}
    for label, reduce in ("tacos", lambda it: tacos.torch.all_reduce(it, schedule)), ("gloo", dist.all_reduce):
        times = []
        for _ in range(1 + RUNS):
            tensor = torch.ones(SIZE // 4)
            dist.barrier()
            began = time.perf_counter()
            reduce(tensor)
            dist.barrier()
            times.append(time.perf_counter() - began)
            assert bool((tensor == 4).all())
        medians[label] = statistics.median(times[1:])
    print(json.dumps(medians))
    dist.destroy_process_group()


def open_mpi(binary: str) -> float:
    agent = pathlib.Path("remote-shell").absolute()
    agent.write_text(REMOTE_SHELL)
    agent.chmod(0o700)
    report = shell(
        f"ip netns exec host1 mpirun --allow-run-as-root --bind-to none --host {','.join(map(address, HOSTS))} "
        f"--mca plm_rsh_agent {agent} --mca plm_rsh_no_tree_spawn 1 --mca pml ob1 --mca btl self,tcp "
        "--mca btl_tcp_if_include nic --mca oob_tcp_if_include nic --mca mpi_yield_when_idle 1 --mca rtc ^hwloc "
        f"{binary} run run.json --transport mpi --iterations {RUNS} --format json"
    )
    return float(json.loads(report)["mpi_time_us"]) / 1e6


def measure(label: str, speeds: Speeds, binary: str) -> None:
    rows = on_all_hosts(binary, "probe", "-o", "probed.toml", "--format", "json")["rows"]
    assert isinstance(rows, list)
    error = max(abs(row["bandwidth_gb_per_s"] * 8e3 / speeds[row["from"], row["to"]] - 1) for row in rows)
    tacos.synth("probed.toml", "all-reduce", size=SIZE).save("run.json")
    schedule = tacos.synth("probed.toml", "all-reduce", size=SIZE, for_="torch", round_cost="1ms", output="torch.json")
    torch = on_all_hosts(sys.executable, __file__, "--rank")
    run = on_all_hosts(binary, "run", "run.json", f"--iterations={RUNS}", "--format=json")
    seconds = [
        schedule.time_us / 1e6,
        torch["tacos"],
        torch["gloo"],
        float(str(run["time_us"])) / 1e6,
        open_mpi(binary),
    ]
    print(f"| {label} | {error:.1%} | {' | '.join(f'{each:.2f}' for each in seconds)} |", flush=True)


def main(binary: str) -> None:
    print("| Fabric | Worst probe error | Simulated, s | `tacos.torch` | `dist.all_reduce` | `tacos run` | Open MPI |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    fabrics = [
        ("Fully linked at 100 Mb/s", fully_linked, FAST),
        ("One link at 10 Mb/s", fully_linked, 10),
        ("Two racks, 50 Mb/s between them", two_racks, 50),
    ]
    shell("mount -t tmpfs none /run")
    for label, wire, slowest in fabrics:
        for host in HOSTS:
            shell(f"ip netns add {name(host)}; ip -n {name(host)} link set lo up")
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            measure(label, wire(slowest), binary)
            os.chdir("/")
        # Only those made here, since /run is this process's own.
        shell("ip -all netns delete")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--rank"]:
            in_pytorch()
        case ["--confined", path]:
            main(path)
        case [path]:
            unshare = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", "--mount"]
            os.environ["PATH"] += ":/usr/sbin"
            os.execvp("unshare", [*unshare, sys.executable, __file__, "--confined", os.path.abspath(path)])
        case _:
            sys.exit(__doc__)
