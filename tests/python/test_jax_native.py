"""Types, derivatives and bits, held against JAX's own collectives."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import tacos
import tacos.jax

NATIVE = {
    ("all_reduce", "sum"): lax.psum,
    ("all_reduce", "mean"): lax.pmean,
    ("all_reduce", "min"): lax.pmin,
    ("all_reduce", "max"): lax.pmax,
    ("reduce_scatter", "sum"): functools.partial(lax.psum_scatter, tiled=True),
    ("all_gather", None): functools.partial(lax.all_gather, tiled=True),
    ("all_to_all", None): functools.partial(lax.all_to_all, split_axis=0, concat_axis=0, tiled=True),
}
LINEAR = [case for case in NATIVE if case[1] not in ("min", "max")]


@pytest.fixture(scope="module")
def schedules(fabric):
    kinds = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all"]
    return [tacos.synth(fabric("switch", 4), kind, size="1KiB", for_="jax") for kind in kinds]


def both(case, schedules):
    name, op = case
    return lambda x, axis: getattr(tacos.jax, name)(x, schedules, axis, **({"op": op} if op else {})), NATIVE[case]


def mesh(**sizes):
    shape = list(sizes.values())
    return jax.sharding.Mesh(np.reshape(jax.devices()[: np.prod(shape)], shape), tuple(sizes))


def on_four(function, x, out_specs=None, **options):
    out_specs = P("ranks") if out_specs is None else out_specs
    return jax.shard_map(function, mesh=mesh(ranks=4), in_specs=P("ranks"), out_specs=out_specs, **options)(x)


def whole_numbers(*shape):
    return jnp.asarray(np.random.default_rng(0).integers(-4, 5, shape), jnp.float32)


def assert_same(found, expected):
    for ours, native in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, native, strict=True)


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("case", LINEAR, ids=str)
def test_types_derivatives_and_batches_are_the_native_ones(schedules, case, check_vma):
    def results(collective):
        types = []

        def inside(x):
            types.append(jax.typeof(collective(x, "a")))
            loss = lambda x: (collective(x, "a") ** 2).sum()
            batch = jax.vmap(lambda x: collective(x, "a"), 1, 1)(jnp.stack([x, 2 * x], 1))
            return collective(x, "a"), jax.grad(loss)(x), batch

        def run(x, in_specs):
            options = {"mesh": mesh(a=4, b=2), "in_specs": in_specs, "out_specs": P(("a", "b")), "check_vma": check_vma}
            outside = jax.shard_map(lambda x: collective(x, "a"), **options)
            slope = jax.grad(lambda x: (outside(x) ** 2).sum())
            return jax.shard_map(inside, **options)(x), jax.jvp(slope, (x,), (x[::-1],))

        # The second input is the same along the collective's axis.
        return jax.jit(lambda x: [run(x, P(("a", "b"))), run(x[:8], P("b"))])(whole_numbers(32, 3)), types

    (found, our_types), (expected, native_types) = map(results, both(case, schedules))
    assert our_types == native_types
    assert_same(found, expected)


def test_a_mean_loss_is_one_value_with_one_gradient(schedules):
    def loss(weight):
        return on_four(lambda x: tacos.jax.all_reduce((weight * x).sum(), schedules, op="mean"), jnp.arange(4.0), P())

    assert jax.value_and_grad(loss)(2.0) == (3, 1.5)
    text = jax.jit(loss).lower(2.0).as_text()
    assert "collective_permute" in text and "all_reduce" not in text


@pytest.mark.parametrize("case", NATIVE, ids=str)
def test_every_dtype_gives_the_native_result(schedules, case):
    x = whole_numbers(16, 5)
    tree = {"wraps": (x + 100).astype(jnp.int8), "short": x.astype(jnp.bfloat16), "empty": x[:, :0]}
    tree |= {"flags": x > 0} if case[0] != "reduce_scatter" else {}
    tree |= {"complex": x + 1j * x[::-1]} if case in LINEAR else {}
    run = lambda collective: jax.jit(lambda tree: on_four(lambda it: collective(it, "ranks"), tree))(tree)
    assert_same(*map(run, both(case, schedules)))


@pytest.mark.parametrize("case", [case for case in NATIVE if case[1] in ("sum", "max", None)], ids=str)
def test_ranks_follow_the_order_in_which_axes_are_named(schedules, case):
    def run(collective):
        each = lambda x: [collective(x, axes) for axes in [("a", "c"), ("c", "a")]]
        specs = P(("a", "b", "c"))
        return jax.jit(jax.shard_map(each, mesh=mesh(a=2, b=3, c=2), in_specs=specs, out_specs=specs))(data)

    data = whole_numbers(48, 3)
    assert_same(*map(run, both(case, schedules)))


def test_an_extreme_is_one_value_and_has_no_derivative(schedules):
    def highest(x):
        return on_four(lambda x: tacos.jax.all_reduce(x.sum(), schedules, op="max"), x, P())

    assert jax.grad(lambda x: highest(lax.stop_gradient(x)) * x.sum())(jnp.arange(4.0)).tolist() == [3] * 4
    with pytest.raises(tacos.TacosError, match="no derivative"):
        jax.grad(highest)(jnp.arange(4.0))


def bits_on_each_device(schedule, op, dtype):
    ranks, random = schedule.ranks, np.random.default_rng(1)
    odd = random.choice([0.0, -0.0, 0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf], (ranks, 300))
    data = jnp.asarray(np.concatenate([random.normal(size=(ranks, 300)), odd], 1), dtype)
    # The compiler must not fuse the product into a device's own sums, while it rounds what is sent.
    total = lambda x: tacos.jax.all_reduce(x * 1.7, schedule, op=op)
    found = jax.jit(jax.shard_map(total, mesh=mesh(ranks=ranks), in_specs=P("ranks"), out_specs=P("ranks")))(data)
    return {row.tobytes() for row in np.asarray(found)}


@pytest.mark.parametrize("kind, ranks", [("switch", 4), ("full", 5)])
def test_all_devices_end_with_the_same_bits(fabric, kind, ranks):
    schedule = tacos.synth(fabric(kind, ranks), "all-reduce", size=64, for_="jax")
    for op, dtype in [("sum", jnp.float32), ("mean", jnp.bfloat16), ("sum", jnp.complex64), ("prod", jnp.float16)]:
        assert len(bits_on_each_device(schedule, op, dtype)) == 1, (op, dtype)


def test_a_schedule_of_several_orders_runs_only_what_does_not_round(own_orders):
    for op, dtype in [("sum", jnp.float32), ("mean", jnp.complex64), ("prod", jnp.bfloat16)]:
        with pytest.raises(tacos.TacosError, match="another order.*synthesize it anew"):
            bits_on_each_device(own_orders, op, dtype)
    for op in "min", "max":
        assert len(bits_on_each_device(own_orders, op, jnp.float32)) == 1
    total = jax.shard_map(
        lambda x: tacos.jax.all_reduce(x, own_orders), mesh=mesh(ranks=3), in_specs=P("ranks"), out_specs=P()
    )
    assert total(jnp.arange(3)).tolist() == [3]


def test_arrivals_are_added_in_the_order_listed(crowded):
    schedule, inputs, expected = crowded
    assert_same(jax.jit(lambda x: on_four(lambda x: tacos.jax.all_reduce(x, schedule), x))(inputs), expected)


Layer = collections.namedtuple("Layer", "weight bias")


def mixed_tree(x, case):
    tree = {"layers": [Layer(x, x[:, 0]), Layer(x[:4, :, None] * x[0], None)], "none": None, "empty": ({}, x[:, :0])}
    tree |= {"short": (x.astype(jnp.bfloat16), x[4:].astype(jnp.bfloat16)), "counts": x.astype(int)}
    tree |= {"table": np.arange(8, dtype=np.int8), "weak": jnp.full(4, 2.0)}
    if case[0] == "all_reduce":
        tree |= {"scalars": [1, 2.5, True, np.float32(3), x[0, 0]]}
    if case[1] is None:
        tree |= {"keys": jax.vmap(jax.random.key)(x[:, 0].astype(int))}
    return tree


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("case", NATIVE, ids=str)
def test_a_tree_gives_the_native_values_and_types(schedules, case, check_vma):
    def results(collective):
        types = []

        def inside(x, same_along_b):
            found = collective([mixed_tree(x, case), same_along_b], "a")
            types.append(
                (jax.tree.map(lambda it: repr(jax.typeof(it)), found), [collective(it, "a") for it in (None, {}, [()])])
            )
            if "keys" in found[0]:
                found[0]["keys"] = jax.random.key_data(found[0]["keys"])
            return jax.tree.map(jnp.atleast_1d, found)

        specs = {"in_specs": (P(("a", "b")), P("a")), "out_specs": P(("a", "b"))}
        run = jax.shard_map(inside, mesh=mesh(a=4, b=2), check_vma=check_vma, **specs)
        return jax.jit(run)(whole_numbers(64, 3), whole_numbers(16)), types

    (found, our_types), (expected, native_types) = map(results, both(case, schedules))
    assert our_types == native_types
    assert_same(found, expected)


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("case", LINEAR, ids=str)
def test_a_leaf_is_batched_and_differentiated_apart_from_the_others(schedules, case, check_vma):
    def results(collective):
        def loss(weights, x):
            found = collective(
                {"weights": weights, "unused": 2 * weights[0], "data": x, "count": x.astype(int)}, "ranks"
            )
            # A maximum has no derivative, so the data must not get a tangent from the weights.
            return sum((it**2).sum() for it in found["weights"]) * lax.pmax(found["data"].max(), "ranks")

        def step(x, _):
            return x + jax.grad(jax.checkpoint(loss))([x, x[:, 0]], lax.stop_gradient(x))[0] % 3, None

        def inside(x):
            batch = jnp.stack([x, 2 * x, -x])
            batched = jax.vmap(lambda *it: collective(it, "ranks"), (0, None, 2), (0, None, 0))(
                batch, x, jnp.moveaxis(batch, 0, 2)
            )
            tangents = jax.jvp(lambda it: loss(it, x), ([x, x[:, 1]],), ([x[::-1], x[:, 0]],))[1]
            return batched, tangents[None], lax.scan(step, x, length=2)[0]

        return jax.jit(lambda x: on_four(inside, x, check_vma=check_vma))(whole_numbers(16, 4))

    assert_same(*map(results, both(case, schedules)))


@pytest.mark.parametrize("case", NATIVE, ids=str)
def test_the_leaves_of_a_dtype_share_one_run(schedules, case):
    def permutes(tree, pick=lambda it: it):
        run = lambda tree: on_four(lambda it: pick(both(case, schedules)[0](it, "ranks")), tree)
        return jax.jit(run).lower(tree).as_text().count("collective_permute")

    floats = [whole_numbers(16, width) for width in range(1, 30)]
    mixed = [floats, [x.astype(int) for x in floats]]
    one = permutes(floats[0])
    assert one > 0 and (permutes(floats), permutes(mixed), permutes(mixed, lambda it: it[1])) == (one, 2 * one, one)


def test_the_sum_of_a_constant_is_a_constant(schedules):
    def inside(x):
        count, total = tacos.jax.all_reduce((1, x), schedules)
        return jnp.broadcast_to(total, count)

    assert jax.jit(lambda x: on_four(inside, x, P()))(jnp.arange(4)).tolist() == [6] * 4


def test_a_scattered_maximum_has_a_derivative(schedules):
    x = jnp.asarray(np.random.default_rng(3).permutation(32).reshape(16, 2), jnp.float32)
    ours = lambda x: on_four(lambda x: tacos.jax.reduce_scatter([x, x > 9], schedules, op="max")[0], x)
    slopes = [
        jax.jit(jax.grad(lambda x, it=it: (it(x) ** 2).sum()))(x) for it in (ours, lambda x: x.reshape(4, 8).max(0))
    ]
    assert_same(*slopes)


def test_an_error_names_the_leaf(schedules):
    for match, function, leaf in [
        ("does not divide", tacos.jax.reduce_scatter, lambda x: x[1:]),
        ("does not divide", tacos.jax.all_to_all, lambda x: 1.0),
        ("booleans", tacos.jax.reduce_scatter, lambda x: x > 0),
        ("complex64", functools.partial(tacos.jax.all_reduce, op="min"), lambda x: x * 1j),
        ("'relu', which no JAX array", tacos.jax.all_gather, lambda x: "relu"),
        ("no JAX array", tacos.jax.all_reduce, lambda x: 2**70),
        ("random keys", tacos.jax.all_reduce, lambda x: jax.random.key(0)),
        ("gradient of an integer", tacos.jax.all_reduce, lambda x: np.zeros(4, jax.dtypes.float0)),
    ]:
        run = lambda x, function=function, leaf=leaf: function({"layers": [x, Layer(x, leaf(x))]}, schedules)
        with pytest.raises(tacos.TacosError, match=match) as raised:
            jax.jit(lambda x, run=run: on_four(run, x))(whole_numbers(16))
        assert "x['layers'][1].bias" in str(raised.value)
