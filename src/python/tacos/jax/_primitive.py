"""One run of a schedule on several arrays of one dtype, as a JAX primitive.

JAX types the result of a `ppermute` as varying between devices, and gradients follow the type: each device's copy of a
sum would count as a loss of its own. Only a primitive can say that the copies are one value, as `psum` does.

The arrays are joined only when the primitive is lowered. Joined sooner, one that is batched, differentiated or varying
along another axis would make all the others so.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from .._command import TacosError
from .._rounds import Rounds
from ._execute import Axes, execute

_PRIMITIVE = Primitive("ppermute_rounds")
_PRIMITIVE.multiple_results = True


@dataclass(frozen=True)
class Run:
    collective: str
    rounds: Rounds
    axes: Axes
    merge: str
    transposed: bool = False

    def __call__(self, arrays: Sequence[jax.Array]) -> list[jax.Array]:
        """The arrays must be typed as varying along the axes, unless `check_vma` is off."""
        return list(_PRIMITIVE.bind(*arrays, run=self)) if arrays else []

    @property
    def shares(self) -> tuple[int, int]:
        """How many of them the first axis holds, in an input and in a result."""
        ranks = self.rounds.ranks
        given = ranks if self.collective in ("reduce-scatter", "all-to-all") else 1
        taken = ranks if self.collective in ("all-gather", "all-to-all") else 1
        return (taken, given) if self.transposed else (given, taken)

    def result_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        given, taken = self.shares
        return shape if given == taken else (shape[0] // given * taken, *shape[1:])


def _traced(*arrays: jax.Array, run: Run) -> list[jax.Array]:
    given, _ = run.shares
    rows = [x.reshape(given, x.size // given) for x in arrays]
    # XLA may else fuse what made an array into a device's own sums unrounded, while the others receive it rounded.
    result = _on_shares(jax.lax.optimization_barrier(jnp.concatenate(rows, 1)), run)
    parts = jnp.split(jax.lax.optimization_barrier(result), np.cumsum([it.shape[1] for it in rows[:-1]], dtype=int), 1)
    return [part.reshape(run.result_shape(x.shape)) for part, x in zip(parts, arrays)]


def _on_shares(shares: jax.Array, run: Run) -> jax.Array:
    """Takes and gives a row for each share."""
    _, taken = run.shares
    if run.transposed:
        anywhere = jnp.broadcast_to(shares[0], (taken, shares.shape[1]))
        _, pull_back = jax.vjp(lambda x: _on_shares(x, replace(run, transposed=False)), anywhere)
        cotangent: jax.Array = pull_back(shares)[0]
        return cotangent
    result = execute(run.rounds, shares, taken, run.axes, run.merge)
    if run.collective == "all-to-all":
        rank = jax.lax.axis_index(run.axes)
        return result.at[rank].set(shares[rank])
    return _one_nan(result) if run.collective == "all-reduce" else result


def _one_nan(x: jax.Array) -> jax.Array:
    """The bits of a NaN depend on which operand came first."""
    if jnp.iscomplexobj(x):
        return jax.lax.complex(_one_nan(x.real), _one_nan(x.imag))
    return jnp.where(jnp.isnan(x), jnp.nan, x) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _types(*arrays: Any, run: Run) -> list[Any]:
    def result(x: Any) -> Any:
        # Weak types stay where the native collectives keep them.
        if run.collective != "all-reduce":
            return x.update(shape=run.result_shape(x.shape), weak_type=x.weak_type and run.collective != "all-to-all")
        invariant = x.mat.update(varying=x.mat.varying - set(run.axes))
        return x.update(manual_axis_type=invariant, weak_type=x.weak_type and bool(x.mat.varying))

    return [result(x) for x in arrays]


def _of_nonzero(run: Run, values: Sequence[Any]) -> list[jax.Array | None]:
    results = iter(run([it for it in values if not isinstance(it, ad.Zero)]))
    return [None if isinstance(it, ad.Zero) else next(results) for it in values]


def _jvp(arrays: Sequence[jax.Array], tangents: Sequence[Any], *, run: Run) -> tuple[list[jax.Array], list[Any]]:
    def nonlinear(x: jax.Array, tangent: Any) -> Any:
        if isinstance(tangent, ad.Zero):
            return None
        if run.collective == "all-reduce":
            raise TacosError(
                f"an all-reduce by {run.merge} has no derivative; apply jax.lax.stop_gradient to its input"
            )
        return jax.jvp(lambda x: _traced(x, run=run)[0], (x,), (tangent,))[1]

    results = run(arrays)
    slopes = _of_nonzero(run, tangents) if run.merge == "sum" else list(map(nonlinear, arrays, tangents))
    return results, [ad.Zero(jax.typeof(x).to_tangent_aval()) if it is None else it for x, it in zip(results, slopes)]


def _transpose(cotangents: Sequence[Any], *arrays: Any, run: Run) -> list[Any]:
    if run.merge != "sum":
        raise TacosError(f"a reduction by {run.merge} is not linear, so it has no transpose")
    wanted = [ad.is_undefined_primal(x) for x in arrays]
    cotangents = [it if is_wanted else ad.Zero(jax.typeof(x)) for it, x, is_wanted in zip(cotangents, arrays, wanted)]
    if run.collective != "all-reduce":
        return _of_nonzero(replace(run, transposed=not run.transposed), cotangents)
    if any(x.aval.mat.varying for x in compress(arrays, wanted)):
        return [None if isinstance(it, ad.Zero) else jax.lax.pcast(it, run.axes, to="varying") for it in cotangents]
    # Without `check_vma`, each device has a cotangent of its own.
    return _of_nonzero(run, cotangents)


def _batched(_: Any, arrays: Sequence[jax.Array], dims: Sequence[int | None], *, run: Run) -> tuple[Any, Any]:
    """The first axis must stay the one that holds the shares."""
    moved = [1 if dim == 0 and run.collective != "all-reduce" else dim for dim in dims]
    return run([x if dim == to else jnp.swapaxes(x, 0, 1) for x, dim, to in zip(arrays, dims, moved)]), moved


def _without_unused(used: list[bool], equation: Any) -> tuple[list[bool], Any]:
    inputs, results = list(compress(equation.invars, used)), list(compress(equation.outvars, used))
    return used, equation.replace(invars=inputs, outvars=results) if any(used) else None


_PRIMITIVE.def_abstract_eval(_types)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_traced, multiple_results=True))
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.fancy_primitive_batchers[_PRIMITIVE] = _batched
partial_eval.dce_rules[_PRIMITIVE] = _without_unused
