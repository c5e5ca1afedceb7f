"""The lines that `tacos step` prints, held against Megatron-Core, torchtitan, PyTorch and JAX themselves."""

import contextlib
import dataclasses
import functools
import itertools
import json
import math
import os
import shlex
import socket
import subprocess
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from torchtitan.config import ParallelismConfig, TrainingConfig
from torchtitan.distributed import DistributedTopology, ParallelismContext, activation_remat

with warnings.catch_warnings(action="ignore"):  # It misses Transformer Engine and Apex.
    from megatron.core import parallel_state
    from megatron.core.transformer.enums import LayerType
    from megatron.core.transformer.transformer_config import MLATransformerConfig, TransformerConfig

TACOS = Path(sys.executable).with_name("tacos")
SMALL = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 8, "vocab_size": 1024}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 4, "tie_word_embeddings": False}
MODELS = {
    "dense": SMALL | {"model_type": "llama"},
    "moe": SMALL | {"model_type": "mixtral", "num_local_experts": 24, "num_experts_per_tok": 2},
}


def orders(model, axes, experts="", flags=""):
    return [(model, ",".join(order) + experts, flags) for order in itertools.permutations(axes.split(","))]


SPLITS = [
    *orders("dense", "tp=2,cp=2,dp=2,pp=2"),
    *orders("dense", "tp=2,dp=3,pp=2", flags="--sharding none"),
    *orders("dense", "tp=2,cp=2,dp=3", flags="--sharding fsdp"),
    *orders("dense", "tp=2,dp=2,pp=2", flags="--sharding fsdp"),
    *orders("dense", "cp=2,dp_shard=3,dp_replicate=2"),
    *orders("dense", "dp_shard=2,dp_replicate=3,pp=2", flags="--sharding zero1"),
    *orders("moe", "tp=2,ep=2,dp=3"),
    *orders("moe", "ep=3,dp=2,pp=2"),
    *orders("moe", "ep=3,dp=2,pp=2", flags="--sharding fsdp"),
    *orders("moe", "tp=2,cp=2,dp=2"),
    *orders("moe", "tp=2,dp=3,pp=2", ",etp=1,ep=3"),
    *orders("moe", "cp=2,dp=2,pp=2", ",etp=1,ep=2"),
    *orders("moe", "tp=4,dp=2,pp=2", ",etp=2,ep=2"),
    *orders("moe", "tp=2,dp_shard=4,dp_replicate=2", ",etp=1,ep=4"),
]


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    """On a full mesh all orders are as fast, so the best is the one that is written. Without relays it is quick."""
    folder = tmp_path_factory.mktemp("steps")
    for name, config in MODELS.items():
        (folder / name).write_text(json.dumps(config))

    @functools.cache
    def run(model, parallel, flags):
        axes = parallel.split(",etp")[0].split(",")
        ranks = math.prod(int(axis.split("=")[1]) for axis in axes)
        (folder / "mesh.toml").write_text(f'kind = "full"\nnpus = {ranks}\ngpu = "h100"\nlatency = "1 ms"')
        line = f"step mesh.toml --model {model} --parallel {parallel} --batch 48 --seq-len 256 {flags}"
        command = [TACOS, *line.split(), "--no-relay", "--effort", "quick", "--format", "json"]
        report = json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
        assert report["best"]["order"].startswith(",".join(axes))
        return report

    return run


@contextlib.contextmanager
def world(ranks, rank=0):
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield
    finally:
        dist.destroy_process_group()


def use_of(row):
    """What a framework uses a line's groups for, by what the line carries."""
    if row["axis"] == "dp_replicate":
        return "replicas"
    if "tokens" in row["name"]:
        return "ep" if row["kind"] == "all-to-all" else "etp"
    named = {"activations": "tp", "keys and values": "cp", "stage outputs": "pp"}
    return named.get(row["name"], "expert shards" if row["name"].startswith("expert") else "shards")


def timed(report):
    """For each use, the first group and the first rank of every group."""
    groups = {it["axis"]: (it["first_group"], it["first_ranks"]) for it in report["best"]["groups"]}
    uses = {use_of(row): groups[row["axis"]] for row in report["rows"]}
    # Experts that all ranks share have no lines of their own.
    if any("tokens" in row["name"] for row in report["rows"]) and "ep" not in uses and "shards" in uses:
        uses.setdefault("expert shards", uses["shards"])
    return uses


def are_timed(report, made):
    return all(
        sorted(made[use]) == [[start + rank for rank in first] for start in starts]
        for use, (first, starts) in timed(report).items()
    )


def degrees(report):
    sizes = {name: int(size) for name, size in (axis.split("=") for axis in report["best"]["order"].split(","))}
    return {"tp": 1, "cp": 1, "pp": 1, "ep": 1, "dp_replicate": 1, "etp": sizes.get("tp", 1)} | sizes


def parsed(flags):
    """By the names that argparse gives."""
    words, values = shlex.split(flags), {}
    for word in words:
        if word.startswith("--"):
            own = values[word[2:].replace("-", "_")] = []
        else:
            own.append(int(word) if word.isdigit() else word)
    return {name: own if name == "recompute_modules" else own[0] if own else True for name, own in values.items()}


def megatron_sizes(report):
    names = {
        "tensor_model": "tp",
        "pipeline_model": "pp",
        "context": "cp",
        "expert_model": "ep",
        "expert_tensor": "etp",
    }
    sizes = {f"{name}_parallel_size": degrees(report)[axis] for name, axis in names.items()}
    return sizes | {"num_distributed_optimizer_instances": degrees(report)["dp_replicate"]}


def megatron_groups(order, sizes):
    """Those that initialize_model_parallel gets from its two RankGenerators, if its assertions hold."""
    made = defaultdict(list)

    def create_group(ranks, group_desc, **_):
        made[group_desc].append([int(rank) for rank in ranks])
        return dist.group.WORLD

    try:
        with mock.patch.object(parallel_state, "create_group", create_group):
            parallel_state.initialize_model_parallel(order=order, create_gloo_process_groups=False, **sizes)
    finally:
        parallel_state.destroy_model_parallel()
    return {
        "tp": made["TENSOR_MODEL_PARALLEL_GROUP"],
        "cp": made["CONTEXT_PARALLEL_GROUP"],
        "pp": made["PIPELINE_MODEL_PARALLEL_GROUP"],
        "shards": made["INTRA_PARTIAL_DATA_PARALLEL_GROUP_WITH_CP"] or made["DATA_PARALLEL_GROUP_WITH_CP"],
        "replicas": made["HIERARCHICAL_EXPERT_DATA_PARALLEL_GROUP_L1"],
        "etp": made["EXPERT_TENSOR_PARALLEL_GROUP"],
        "ep": made["EXPERT_MODEL_PARALLEL_GROUP"],
        "expert shards": made["HIERARCHICAL_EXPERT_DATA_PARALLEL_GROUP_L0"] or made["EXPERT_DATA_PARALLEL_GROUP"],
    }


def megatron_takes(report, order):
    try:
        return are_timed(report, megatron_groups(order, megatron_sizes(report)))
    except AssertionError:
        return False


def megatron_config(flags, model):
    fields = {field.name for field in dataclasses.fields(TransformerConfig)}
    given = {name: value for name, value in flags.items() if name in fields and name != "attention_backend"}
    given["virtual_pipeline_model_parallel_size"] = flags.get("num_virtual_stages_per_pipeline_rank")
    shape = {"hidden_size": 256, "num_layers": 8, "num_attention_heads": 8, "num_query_groups": 4}
    shape |= {"num_moe_experts": 24, "moe_ffn_hidden_size": 512} if model == "moe" else {}
    kind = TransformerConfig
    if model == "deepseek-v3":
        kind, shape = MLATransformerConfig, {"hidden_size": 7168, "num_layers": 61, "num_attention_heads": 128}
        shape |= {"num_moe_experts": 256, "moe_ffn_hidden_size": 2048}
    with warnings.catch_warnings(action="ignore"):
        return kind(**shape, **given, add_bias_linear=False, pipeline_dtype=torch.bfloat16)


@pytest.mark.parametrize("split", SPLITS, ids=" ".join)
def test_megatron_has_an_order_exactly_where_it_makes_the_timed_groups(step, split):
    report = step(*split)
    best = report["best"]
    with world(report["ranks"]):
        if best["megatron"]:
            assert megatron_takes(report, best["megatron"])
        elif "FSDP" not in best["megatron_caveat"]:
            all_orders = map("-".join, itertools.permutations(["tp", "cp", "ep", "dp", "pp"]))
            assert not any(megatron_takes(report, order) for order in all_orders)
        if best["megatron_flags"]:
            flags = parsed(best["megatron_flags"])
            sizes = {name: flags[name] for name in megatron_sizes(report) if name in flags}
            order = "tp-cp-ep-pp-dp" if "use_tp_pp_dp_mapping" in flags else "tp-cp-ep-dp-pp"
            assert order == best["megatron"] and are_timed(report, megatron_groups(order, sizes))
            megatron_config(flags, split[0])
    assert bool(best["megatron_caveat"]) != bool(best["megatron_flags"])


@pytest.mark.parametrize(
    ("model", "parallel", "flags", "counts"),
    [
        ("dense", "tp=2,dp=1,pp=2", "--virtual-stages 2 --recompute", None),
        ("dense", "tp=8,dp=1", "--recompute=selective --no-flash-attention --precision fp16", None),
        ("dense", "dp=1,pp=5", "", [1, 2, 2, 2, 1]),
        ("dense", "dp=1,pp=3", "--uneven-stages", [3, 3, 2]),
        ("dense", "dp=1,pp=2", "--virtual-stages 5", [0, *[1] * 8, 0]),
        ("moe", "ep=2,dp=1,pp=2", "--virtual-stages 2 --recompute=selective", None),
        ("deepseek-v3", "ep=2,dp=1,pp=4", "--virtual-stages 4 --recompute=selective", [3, *[4] * 14, 2]),
    ],
)
def test_megatron_takes_the_settings_and_the_stages(step, model, parallel, flags, counts):
    config = megatron_config(parsed(step(model, parallel, flags)["best"]["megatron_flags"]), model)
    layout = config.pipeline_model_parallel_layout
    if counts is None:
        assert layout is None
        assert config.virtual_pipeline_model_parallel_size == (2 if "--virtual-stages" in flags else None)
        assert config.recompute_granularity == ("selective" if "selective" in flags else "full")
    else:
        chunks = itertools.chain.from_iterable(zip(*layout.layout))
        assert [chunk.count(LayerType.decoder) for chunk in chunks] == counts


def recipe(code):
    scope = {"ParallelismConfig": ParallelismConfig, "TrainingConfig": TrainingConfig, **vars(activation_remat)}
    exec(code, scope)  # noqa: S102 - the printed code is what is tested
    return scope


def groups_on(mesh, *names):
    axes = [mesh.mesh_dim_names.index(name) for name in mesh.mesh_dim_names if name in names]
    ranks = np.moveaxis(mesh.mesh.numpy(), axes, range(-len(axes), 0))
    return ranks.reshape(-1, math.prod(mesh.shape[axis] for axis in axes)).tolist()


def torchtitan_groups(config, ranks):
    with world(ranks), mock.patch("torchtitan.distributed.parallelism_context.device_type", "cpu"):
        context = ParallelismContext.from_config(config, DistributedTopology(ranks), dump_folder="")
        context.build_mesh()
        dense, sparse = context._global_meshes["dense"], context._global_meshes["sparse"]
        # Without sharding, its replicas are the only data-parallel ranks.
        shards = ("dp_shard", "cp") if context.dp_shard * context.cp > 1 else ("dp_replicate",)
        made = {axis: groups_on(dense, axis) for axis in ("tp", "cp", "pp")}
        made |= {"shards": groups_on(dense, *shards), "replicas": groups_on(dense, "dp_replicate")}
        return made | {"ep": groups_on(sparse, "ep"), "expert shards": groups_on(sparse, "edp_shard")}


@pytest.mark.parametrize("split", [split for split in SPLITS if split[2] or "dp_shard" in split[1]], ids=" ".join)
def test_torchtitan_has_a_line_exactly_where_it_makes_the_timed_groups(step, split):
    report = step(*split)
    best, ranks = report["best"], report["ranks"]
    if best["torchtitan"]:
        assert are_timed(report, torchtitan_groups(recipe(best["torchtitan"])["parallelism"], ranks))
    elif fallback := best["torchtitan_fallback"]:
        assert not are_timed(report, torchtitan_groups(recipe(fallback["torchtitan"])["parallelism"], ranks))
    else:
        assert "zero1" in split[2] and "ZeRO-1" in best["torchtitan_caveat"]


def test_torchtitan_takes_the_batch_and_the_stages(step):
    scope = recipe(step("dense", "dp=2,pp=3", "--sharding fsdp --uneven-stages --recompute")["best"]["torchtitan"])
    parallelism, training = scope["parallelism"], scope["training"]
    assert parallelism.pipeline_parallel_module_fqns_per_model_part == [
        ["tok_embeddings", "layers.0", "layers.1", "layers.2"],
        ["layers.3", "layers.4", "layers.5"],
        ["layers.6", "layers.7", "norm", "lm_head"],
    ]
    in_pipeline = training.num_tokens_per_microbatch_per_dp_rank * parallelism.num_pp_microbatches
    assert 2 * in_pipeline == training.num_tokens_per_train_step == 48 * 256
    assert isinstance(scope["activation_remat"], activation_remat.FullActivationRematConfig)


@pytest.mark.parametrize("split", SPLITS, ids=" ".join)
def test_a_fallback_has_the_lines_of_its_own_order(step, split):
    best = step(*split)["best"]
    for key, caveat, fallback in [
        ("megatron_flags", best["megatron_caveat"], best["megatron_fallback"]),
        ("torchtitan", best["torchtitan_caveat"], best["torchtitan_fallback"]),
    ]:
        if fallback:
            assert fallback[key] == step(split[0], fallback["order"], split[2])["best"][key]
        else:
            # Only a rule, which comes with its fix, rules out every order.
            assert best[key] or "; " in caveat


@pytest.mark.parametrize("split", SPLITS, ids=" ".join)
def test_the_meshes_of_pytorch_and_jax_have_the_timed_groups(step, split):
    report = step(*split)
    best, ranks = report["best"], report["ranks"]
    for groups in best["groups"]:
        names = groups["axis"].split(",")
        part = "_experts" if best["pytorch_experts"] and names[0] in ("etp", "ep", "edp") else ""
        with world(ranks, ranks - 1):
            scope = {"init_device_mesh": init_device_mesh, "DeviceMesh": DeviceMesh, "torch": torch}
            mesh = eval(best["pytorch" + part].replace("cuda", "cpu"), scope)
            made = sorted(groups_on(mesh, *names))
            if len(names) == 1:
                assert dist.get_process_group_ranks(mesh.get_group(names[0])) in made
        assert (made[0], [group[0] for group in made]) == (groups["first_group"], groups["first_ranks"])
        if line := best["jax" + part]:
            with mock.patch.object(jax, "devices", return_value=jax.devices()[:ranks][::-1]):
                theirs = eval(line, {"jax": jax, "np": np})
            assert theirs.axis_names == mesh.mesh_dim_names and np.array_equal(theirs.device_ids, mesh.mesh)
        else:
            assert best["pytorch_experts"].startswith("DeviceMesh")


ON_A_HOST = """
import functools
import sys
import jax
import numpy as np
from jaxlib import _jax
from jax.sharding import NamedSharding, PartitionSpec as P

address, host, line = sys.argv[1:]
# Gloo would listen on the address of the host's name.
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
jax.distributed.initialize(
    address, 2, int(host), cluster_detection_method="deactivate", coordinator_bind_address=address
)
mesh = eval(line)
assert list(mesh.devices.reshape(2, 4)[int(host)]) == jax.local_devices()
whole = P(*mesh.axis_names)
ranks = jax.make_array_from_callback((4, 2), NamedSharding(mesh, whole), np.arange(8).reshape(4, 2).__getitem__)
sums = jax.shard_map(lambda own: jax.lax.psum(own, "dp"), mesh=mesh, in_specs=whole, out_specs=whole)(ranks)
print([shard.data.item() for shard in sums.addressable_shards])
"""


def test_the_jax_mesh_spans_hosts(step):
    line = step("dense", "tp=2,dp=4", "")["best"]["jax"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    start = functools.partial(subprocess.Popen, env=environment, stdout=subprocess.PIPE, text=True)
    hosts = [start([sys.executable, "-c", ON_A_HOST, address, str(host), line]) for host in range(2)]
    try:
        assert [host.communicate(timeout=90)[0].splitlines()[-1] for host in hosts] == ["[12, 16, 12, 16]"] * 2
    finally:
        for host in hosts:
            host.kill()
