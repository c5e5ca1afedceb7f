"""Probes, synthesizes and runs a 16 MiB all-reduce on the shaped fabrics of fabrics.py.

It needs the installed package, PyTorch, iproute2 and Open MPI.
"""

import argparse
import json
import os
import pathlib
import statistics
import sys
import tempfile
import time

from fabrics import FABRICS, Fabric, address, confine, on_all_hosts, shell, wired

import tacos

SIZE = 16 << 20
RUNS = 3

# mpirun calls this in place of ssh. Open MPI tells hosts apart by their names.
REMOTE_SHELL = """#!/bin/sh
host=host${1##*.}; shift
exec ip netns exec $host unshare --uts sh -c "hostname $host; $*"
"""


def in_pytorch() -> None:
    import torch
    import torch.distributed as dist

    import tacos.torch

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=ranks)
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
            assert bool((tensor == ranks).all())
        medians[label] = statistics.median(times[1:])
    print(json.dumps(medians))
    dist.destroy_process_group()


def open_mpi(fabric: Fabric, binary: str) -> float:
    agent = pathlib.Path("remote-shell").absolute()
    agent.write_text(REMOTE_SHELL)
    agent.chmod(0o700)
    hosts = ",".join(map(address, fabric.hosts))
    report = shell(
        f"ip netns exec host1 mpirun --allow-run-as-root --bind-to none --host {hosts} "
        f"--mca plm_rsh_agent {agent} --mca plm_rsh_no_tree_spawn 1 --mca pml ob1 --mca btl self,tcp "
        "--mca btl_tcp_if_include nic --mca oob_tcp_if_include nic --mca mpi_yield_when_idle 1 --mca rtc ^hwloc "
        f"{binary} run run.json --transport mpi --iterations {RUNS} --format json"
    )
    return float(json.loads(report)["mpi_time_us"]) / 1e6


def measure(fabric: Fabric, binary: str) -> None:
    rows = json.loads(on_all_hosts(fabric, binary, "probe", "-o", "probed.toml", "--format", "json"))["rows"]
    error = max(abs(row["bandwidth_gb_per_s"] * 8e3 / fabric.speed(row["from"], row["to"]) - 1) for row in rows)
    tacos.synth("probed.toml", "all-reduce", size=SIZE).save("run.json")
    schedule = tacos.synth("probed.toml", "all-reduce", size=SIZE, for_="torch", round_cost="1ms", output="torch.json")
    torch = json.loads(on_all_hosts(fabric, sys.executable, __file__, "--rank"))
    run = json.loads(on_all_hosts(fabric, binary, "run", "run.json", f"--iterations={RUNS}", "--format=json"))
    seconds = [schedule.time_us / 1e6, torch["tacos"], torch["gloo"], run["time_us"] / 1e6, open_mpi(fabric, binary)]
    print(f"| {fabric.label} | {error:.1%} | {' | '.join(f'{each:.2f}' for each in seconds)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tacos", type=os.path.abspath, help="a build with `--features mpi`")
    parser.add_argument("--fabrics", nargs="+", choices=FABRICS, default=list(FABRICS))
    arguments = parser.parse_args()
    confine()
    print("| Fabric | Worst probe error | Simulated, s | `tacos.torch` | `dist.all_reduce` | `tacos run` | Open MPI |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for fabric in (FABRICS[each] for each in arguments.fabrics):
        with wired(fabric), tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            measure(fabric, arguments.tacos)
            os.chdir("/")


if __name__ == "__main__":
    if sys.argv[1:] == ["--rank"]:
        in_pytorch()
    else:
        main()
