"""Times the PyTorch back end beside gloo, on loopback or on the shaped fabrics of fabrics.py. It is given no topology.

It needs the installed package, PyTorch, transformers and iproute2.
"""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from fabrics import FABRICS, confine, on_all_hosts, shell, wired
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tacos
import tacos.torch

COLLECTIVES = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast"]
# The back ends take so many turns at least, and then more until so many seconds are spent.
LEAST_TURNS, SECONDS = 3, 3.0
# Short calls are timed in batches of about so many seconds.
BATCH_SECONDS = 0.02

Work = Callable[[], object]


def collective(name: str, size: int, group: dist.ProcessGroup) -> Work:
    share = torch.zeros(size // 4 // group.size())
    whole, other = share.repeat(group.size()), share.repeat(group.size())
    return {
        "all-reduce": lambda: dist.all_reduce(whole, group=group),
        "all-gather": lambda: dist.all_gather_single(whole, share, group),
        "reduce-scatter": lambda: dist.reduce_scatter_single(share, whole, group=group),
        "all-to-all": lambda: dist.all_to_all_single(other, whole, group=group),
        "broadcast": lambda: dist.broadcast(whole, 0, group),
    }[name]


def step(name: str, group: dist.ProcessGroup) -> Work:
    """A GPT-2 of 4.2 million parameters, which are 16 MiB, on 64 tokens a rank."""
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=4000, n_positions=64, n_embd=256, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config)
    if name == "DDP":
        model = DistributedDataParallel(model, process_group=group)
    else:
        for part in *model.transformer.h, model:
            fully_shard(part, mesh=DeviceMesh.from_group(group, "cpu"))
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(4000, (1, 64))

    def work() -> None:
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    return work


def seconds(work: Work, calls: int) -> float:
    """For one call, on the slowest rank."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        work()
    own, every = time.perf_counter() - began, torch.zeros(dist.get_world_size())
    dist.gather(torch.tensor(own), list(every) if dist.get_rank() == 0 else None)
    dist.scatter(longest := torch.zeros(()), [every.max()] * len(every) if dist.get_rank() == 0 else None)
    return longest.item() / calls


def compare(own: Work, native: Work) -> list[float]:
    """The medians, once the back end has chosen."""

    def is_choosing() -> bool:
        called = [it for it in tacos.torch.report() if it.calls > before.get(str(it), 0)]
        return any(it.reason == "while the search runs" for it in called)

    while True:
        before = {str(it): it.calls for it in tacos.torch.report()}
        first = seconds(own, 1)
        if not is_choosing():
            break
    calls, turns = max(int(BATCH_SECONDS / first), 1), list[list[float]]()
    while len(turns) <= LEAST_TURNS or calls * sum(map(sum, turns)) < SECONDS:
        turns.append([seconds(own, calls), seconds(native, calls)])
    return [statistics.median(times) for times in zip(*turns[1:])]


def on_rank(arguments: argparse.Namespace) -> None:
    dist.init_process_group("tacos")
    groups, rows = [dist.group.WORLD, dist.new_group(backend="gloo")], []
    for name in arguments.collectives:
        for size in arguments.kib:
            times = compare(*(collective(name, size << 10, group) for group in groups))
            served_by = [it for it in tacos.torch.report() if it.collective == name and it.size_bytes >= size << 10]
            rows.append([name, size << 10, min(served_by, key=lambda it: it.size_bytes).served_by, *times])
    for name in arguments.steps:
        rows.append([f"{name} step", None, "", *compare(*(step(name, group) for group in groups))])
    if dist.get_rank() == 0:
        print(json.dumps(rows))
    dist.destroy_process_group()


def measure(place: str) -> Iterator[str]:
    line = [__file__, *sys.argv[1:], "--rank"]
    if place not in FABRICS:
        shell("ip link set lo up")
        launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={place}"]
        variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        label = f"{place} ranks on loopback"
        printed = subprocess.run([*launch, *line], env=variables, stdout=subprocess.PIPE, check=True, text=True).stdout
    else:
        with wired(FABRICS[place]):
            label, printed = FABRICS[place].label, on_all_hosts(FABRICS[place], sys.executable, *line)
        pathlib.Path("cables.toml").write_text(FABRICS[place].topology())
    for name, size, served_by, own, native in json.loads(printed.splitlines()[-1]):
        simulated = (
            f"{tacos.synth('cables.toml', name, size=size).time_us / 1e3:.3f}" if size and place in FABRICS else ""
        )
        cells = [label, name, f"{size >> 10}" if size else "", served_by, simulated, f"{own * 1e3:.3f}"]
        yield f"| {' | '.join(cells)} | {native * 1e3:.3f} | {own / native:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", nargs="+", default=["2", "4"], help=f"ranks on loopback, or {', '.join(FABRICS)}")
    parser.add_argument("--collectives", nargs="*", choices=COLLECTIVES, default=COLLECTIVES)
    parser.add_argument("--kib", nargs="+", type=int, default=[4, 64, 1024, 16384, 65536])
    parser.add_argument("--steps", nargs="*", choices=["DDP", "FSDP2"], default=["DDP", "FSDP2"])
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank:
        return on_rank(arguments)
    confine()
    print("| Fabric | Call | KiB | Served by | Simulated, ms | tacos, ms | gloo, ms | Ratio |")
    print("|---|---|--:|---|--:|--:|--:|--:|")
    for place in arguments.on:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["TACOS_CACHE"] = folder
            print("\n".join(measure(place)), flush=True)
            os.chdir("/")


if __name__ == "__main__":
    main()
