"""Device orders and layouts, held against the frameworks themselves."""

import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import pytest
from jax.experimental import mesh_utils

KINDS = {"v4": "TPU v4", "v5e": "TPU v5 lite", "v5p": "TPU v5p", "v6e": "TPU v6 lite", "v7x": "TPU7x"}


@dataclass(frozen=True)
class Device:
    """What JAX reads of a TPU device."""

    id: int
    device_kind: str
    coords: tuple
    core_on_chip: int
    slice_index: int
    process_index: int = 0
    platform: str = "tpu"


def stand_ins(version, topology, slices=1):
    x, y, z = ([int(size) for size in topology.split("x")] + [1])[:3]
    places = itertools.product(range(slices), range(z), range(y), range(x), range(2 if version == "v7x" else 1))
    return [Device(at, KINDS[version], (x, y, z), core, own) for at, (own, z, y, x, core) in enumerate(places)]


def run(*words):
    command = [Path(sys.executable).with_name("tacos"), *words, "--format", "json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def place(version, topology, shape, *flags):
    axes = ",".join(f"{name}={size}" for name, size in zip("abc", shape))
    slice_ = ["--version", version, "--topology", topology]
    return run("place", *slice_, "--mesh", axes, "--collective", "all-gather", "--size", "64MiB", *flags)["mesh"]


def same_places(order, devices):
    ours = [(it["slice"], (*it["coordinates"], 0)[:3], it.get("core", 0)) for it in order]
    return ours == [(device.slice_index, device.coords, device.core_on_chip) for device in devices.flat]


@pytest.mark.parametrize(
    ("version", "topology", "shapes"),
    [
        ("v4", "2x2x4", [(16,), (4, 4), (2, 2, 4), (8, 2)]),
        ("v4", "4x4x8", [(8, 16), (16, 8), (2, 64)]),
        ("v5p", "2x2x2", [(8,), (2, 4)]),
        ("v5p", "4x4x16", [(16, 16), (4, 8, 8)]),
        ("v5p", "4x8x8", [(32, 8), (16, 16)]),
        ("v5e", "2x4", [(8,)]),
        ("v6e", "2x2", [(4,)]),
        ("v6e", "2x4", [(8,), (2, 4)]),
        ("v6e", "4x4", [(16,), (4, 4), (2, 8)]),
        ("v6e", "4x8", [(32,), (8, 4), (2, 4, 4)]),
        ("v7x", "2x2x1", [(8,), (4, 2)]),
        ("v7x", "2x2x4", [(32,)]),
        ("v7x", "4x4x4", [(64, 2), (16, 8)]),
    ],
)
def test_the_baseline_is_the_order_of_jax(version, topology, shapes):
    devices = stand_ins(version, topology)
    for shape in shapes:
        mesh = place(version, topology, shape)
        if splits := mesh["baseline_splits_axes"]:
            with pytest.raises(NotImplementedError):
                mesh_utils.create_device_mesh(shape, devices)
        theirs = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=splits)
        assert same_places(mesh["baseline_order"], theirs), shape


def test_the_baseline_on_several_slices_is_the_hybrid_mesh():
    theirs = mesh_utils.create_hybrid_device_mesh((4, 4), (2, 1), stand_ins("v6e", "4x4", slices=2))
    assert same_places(place("v6e", "4x4", (8, 4), "--num-slices", "2")["baseline_order"], theirs)


@pytest.mark.parametrize(("version", "topology", "slices"), [("v6e", "4x4", 1), ("v7x", "2x2x1", 2)])
def test_the_printed_python_builds_the_mesh(version, topology, slices, monkeypatch):
    mesh, scope = place(version, topology, (4, 4), "--num-slices", str(slices)), {}
    usual = jax.make_mesh((1, 1), ("a", "b")).axis_types
    monkeypatch.setattr(jax, "devices", lambda: stand_ins(version, topology, slices))
    exec(mesh["python"], scope)  # noqa: S102 - the printed code is what is tested
    assert dict(scope["mesh"].shape) == {"a": 4, "b": 4} and scope["mesh"].axis_types == usual
    assert same_places(mesh["order"], scope["mesh"].devices)
