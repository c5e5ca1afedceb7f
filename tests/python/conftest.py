import datetime
import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

import tacos

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=64"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
for name in "TACOS_TOPOLOGY", "TACOS_CHOICE", "TACOS_REPORT":
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def fabric(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fabrics")

    def write(kind, ranks):
        path = folder / f"{kind}-{ranks}.toml"
        path.write_text(f'kind = "{kind}"\nshape = [{ranks}]\nbandwidth = "10 GB/s"\nlatency = "1 us"')
        return path

    return write


@pytest.fixture(scope="session")
def own_orders():
    """An all-reduce of three ranks, each of which adds in an order of its own."""
    return tacos.Schedule.load(Path(__file__).parents[1] / "fixtures/v1/own-orders.json")


def on_rank(rank, ranks, store, work, arguments):
    os.environ["TACOS_CACHE"] = str(store.parent / "cache")
    limit = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks, timeout=limit)
    torch.manual_seed(rank)
    work(rank, ranks, *arguments)
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture
def spawn(tmp_path):
    multiprocessing.set_forkserver_preload(["tacos.torch", "pytest"])
    return lambda ranks, work, *arguments: torch.multiprocessing.start_processes(
        on_rank, (ranks, tmp_path / "store", work, arguments), ranks, start_method="forkserver"
    )


@pytest.fixture(scope="session")
def crowded(fabric):
    """An all-reduce in which a chunk arrives from all peers at once, each rank's input, and the sum in listed order."""
    schedule = tacos.synth(fabric("full", 4), "all-reduce", size="1MiB", algorithm="direct", chunks=1)
    inputs = np.random.default_rng(2).normal(size=(4, 4, 50)).astype(np.float32)
    values = inputs.copy()
    for messages in schedule._rounds.rounds:
        sent = values.copy()
        for message in messages:
            for index, chunk in enumerate(message.chunks):
                held = values[message.receiver, chunk] if index >= message.copies else 0
                values[message.receiver, chunk] = held + sent[message.sender, chunk]
    return schedule, inputs, values
