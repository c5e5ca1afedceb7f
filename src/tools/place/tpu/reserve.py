#!/usr/bin/env python3
"""Reserves whole TPU slices on a Ray cluster and runs work() in every bundle. Written by tacos place."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

# SETTINGS
NAME = ""
ACCELERATOR_TYPE = ""
POD_TYPE = ""
TOPOLOGY = ""
HEAD_RESOURCE = ""
TPU_PER_SLICE = 0
TPU_PER_HOST = 0
BUNDLE: dict[str, Any] = {}
SLICE_NAMES: list[str | None] = []
MEGASCALE_PORT = ""
# END OF SETTINGS
TIMEOUT_S = 100
POLL_S = 5


def work(rank: int, world_size: int) -> object:
    """Put the job here. Import JAX inside this function, so that it sees the MEGASCALE variables."""
    return f"rank {rank} of {world_size} runs on {ray.util.get_node_ip_address()}"


def kind_selector() -> dict[str, str]:
    return {"ray.io/accelerator-type": ACCELERATOR_TYPE, "ray.io/tpu-topology": TOPOLOGY}


def pinned(selector: dict[str, str], slice_name: str | None) -> dict[str, str]:
    return selector if slice_name is None else {**selector, "ray.io/tpu-slice-name": slice_name}


def tpu_per_host() -> int:
    """A 2x4 slice is one VM or two, and a bundle larger than a VM would wait for ever. Follow the cluster."""
    sizes = {
        int(node["Resources"].get("TPU", 0))
        for node in ray.nodes()
        if node["Alive"] and kind_selector().items() <= node.get("Labels", {}).items()
    } - {0}
    return max(sizes) if TOPOLOGY == "2x4" and sizes and TPU_PER_HOST not in sizes else TPU_PER_HOST


def hold(held: list[Any], what: str, bundles: list[Any], selectors: list[dict[str, str]], **options: str) -> Any:
    """Creates a placement group, lists it in `held` and waits for it."""
    group = placement_group(bundles=bundles, bundle_label_selector=selectors, **options)
    held.append(group)
    ready, _ = ray.wait([group.ready()], timeout=TIMEOUT_S)
    if not ready:
        raise TimeoutError(f"no room for {what} within {TIMEOUT_S} s: wanted {bundles[0]} on {selectors[0]}")
    return group


def choose_slice(per_host: int, taken: list[str]) -> str | None:
    """The name of a whole idle slice. Failing that, a selector for any slice that an autoscaler may yet add."""
    available = available_resources_per_node()
    idle_hosts: dict[str, int] = {}
    for node in ray.nodes():
        labels, total = node.get("Labels", {}), node["Resources"]
        name = labels.get("ray.io/tpu-slice-name")
        if name and node["Alive"] and kind_selector().items() <= labels.items():
            free = available.get(node["NodeID"], total)  # A node that has not reported yet runs nothing.
            idle = free.get("TPU", 0) >= per_host and free.get(HEAD_RESOURCE, 0) >= total.get(HEAD_RESOURCE, 0)
            idle_hosts[name] = idle_hosts.get(name, 0) + idle
    whole = [name for name, hosts in idle_hosts.items() if hosts * per_host >= TPU_PER_SLICE and name not in taken]
    if whole:
        return min(whole)
    return f"!in({','.join(sorted(idle_hosts))})" if idle_hosts else None


def hold_idle_head(held: list[Any], selector: dict[str, str], per_host: int, taken: list[str]) -> Any:
    """A free head does not make a free slice: a job may hold the chips alone. So choose, and look again as we wait."""
    group, wanted = None, None
    for _ in range(TIMEOUT_S // POLL_S):
        choice = choose_slice(per_host, taken)
        if group is None or choice != wanted:
            if group is not None:
                remove_placement_group(held.pop())
            wanted = choice
            group = placement_group(bundles=[{HEAD_RESOURCE: 1}], bundle_label_selector=[pinned(selector, wanted)])
            held.append(group)
        if ray.wait([group.ready()], timeout=POLL_S)[0]:
            return group
    raise TimeoutError(f"{len(taken)} of {len(SLICE_NAMES)} idle {POD_TYPE} slices found within {TIMEOUT_S} s")


def start(function: Callable[..., object], group: Any, index: int, *arguments: object, **options: Any) -> Any:
    strategy = PlacementGroupSchedulingStrategy(placement_group=group, placement_group_bundle_index=index)
    return ray.remote(function).options(**{"num_cpus": 0, **options}, scheduling_strategy=strategy).remote(*arguments)


def local_slice_name() -> Any:
    from ray.util.tpu import get_current_pod_name

    return get_current_pod_name()


def local_address() -> Any:
    return ray.util.get_node_ip_address()


def reserve(held: list[Any], bundle: dict[str, Any], per_host: int) -> list[tuple[int, Any, int]]:
    """Returns (slice, placement group, bundle index) for each rank."""
    hosts, per_worker = TPU_PER_SLICE // per_host, per_host // bundle["TPU"]
    if hosts == 1:
        # Without a selector a bundle may land on any TPU; without STRICT_PACK, on several hosts.
        places = []
        for slice_id, name in enumerate(SLICE_NAMES):
            selectors = [pinned(kind_selector(), name)] * per_worker
            options = {"strategy": "STRICT_PACK", "name": f"{NAME}-{slice_id}"}
            group = hold(held, f"slice {slice_id}", [bundle] * per_worker, selectors, **options)
            places += [(slice_id, group, index) for index in range(per_worker)]
        return places

    # Phase 1: hold each slice's head. Several shapes share a pod type, so select by topology too.
    head_selector = {"ray.io/tpu-worker-id": "0", "ray.io/tpu-pod-type": POD_TYPE, "ray.io/tpu-topology": TOPOLOGY}
    names: list[str] = []
    selectors = []
    for slice_id, name in enumerate(SLICE_NAMES):
        if name:
            hold(held, f"the head of slice {slice_id}", [{HEAD_RESOURCE: 1}], [pinned(head_selector, name)])
        else:
            head = hold_idle_head(held, head_selector, per_host, names)
            name = ray.get(start(local_slice_name, head, 0), timeout=TIMEOUT_S)
        if not name:
            raise RuntimeError(f"the head of slice {slice_id} knows no slice name; set TPU_NAME on its hosts")
        names.append(name)
        selectors += [
            pinned({"ray.io/tpu-worker-id": str(index // per_worker)}, name) for index in range(hosts * per_worker)
        ]

    # Phase 2: all the workers in one group, which Ray grants whole or not at all.
    # The heads stay held, so that a job which looks only at heads passes these slices by.
    group = hold(held, "the workers", [bundle] * len(selectors), selectors, strategy="SPREAD", name=NAME)
    return [(index // (hosts * per_worker), group, index) for index in range(len(selectors))]


def run_rank(rank: int, world_size: int, variables: dict[str, str]) -> object:
    os.environ.update(variables)
    return work(rank, world_size)


def main() -> None:
    ray.init(address=os.environ.get("RAY_ADDRESS", "auto"))
    per_host = tpu_per_host()
    bundle = {name: amount for name, amount in BUNDLE.items() if amount}
    bundle["TPU"] = min(bundle["TPU"], per_host)
    built_in = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    options: dict[str, Any] = {built_in[name]: amount for name, amount in bundle.items() if name in built_in}
    options["resources"] = {name: amount for name, amount in bundle.items() if name not in built_in}
    held: list[Any] = []
    try:
        places = reserve(held, bundle, per_host)
        coordinator = ray.get(start(local_address, *places[0][1:]), timeout=TIMEOUT_S)
        tasks = []
        for rank, (slice_id, group, index) in enumerate(places):
            megascale = {
                "MEGASCALE_COORDINATOR_ADDRESS": coordinator,
                "MEGASCALE_PORT": MEGASCALE_PORT,
                "MEGASCALE_NUM_SLICES": str(len(SLICE_NAMES)),
                "MEGASCALE_SLICE_ID": str(slice_id),
            }
            variables = megascale if len(SLICE_NAMES) > 1 else {}
            tasks.append(start(run_rank, group, index, rank, len(places), variables, **options))
        for result in ray.get(tasks):
            print(result)
    finally:
        for group in held:
            remove_placement_group(group)


if __name__ == "__main__":
    main()
