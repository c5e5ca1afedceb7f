"""All-reduce as a JAX primitive.

JAX types the result of a `ppermute` as varying between devices, and gradients follow the type: each device's copy of a
sum would count as a loss of its own. Only a primitive can say that the copies are one value, as `psum` does.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._command import TacosError
from .._rounds import Rounds
from ._execute import Axes, execute

_PRIMITIVE = Primitive("ppermute_rounds")


def reduce_everywhere(x: jax.Array, rounds: Rounds, axes: Axes, merge: str) -> jax.Array:
    """`x` must be typed as varying along `axes`, unless `check_vma` is off."""
    total: jax.Array = _PRIMITIVE.bind(x, rounds=rounds, axes=axes, merge=merge)
    return total


def _traced(x: jax.Array, *, rounds: Rounds, axes: Axes, merge: str) -> jax.Array:
    # XLA may else fuse what made `x` into a device's own sums unrounded, while the others receive it rounded.
    x = jax.lax.optimization_barrier(x)
    return _one_nan(execute(rounds, x.reshape(1, x.size), 1, axes, merge).reshape(x.shape))


def _one_nan(x: jax.Array) -> jax.Array:
    """The bits of a NaN depend on which operand came first."""
    if jnp.iscomplexobj(x):
        return jax.lax.complex(_one_nan(x.real), _one_nan(x.imag))
    return jnp.where(jnp.isnan(x), jnp.nan, x) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _type(x: Any, *, axes: Axes, **_: Any) -> Any:
    return x.update(manual_axis_type=x.mat.update(varying=x.mat.varying - set(axes)))


def _jvp(tangent: jax.Array, _: jax.Array, *, rounds: Rounds, axes: Axes, merge: str) -> jax.Array:
    if merge != "sum":
        raise TacosError(f"an all-reduce by {merge} has no derivative; apply jax.lax.stop_gradient to its input")
    return reduce_everywhere(tangent, rounds, axes, merge)


def _transpose(cotangent: Any, x: Any, *, rounds: Rounds, axes: Axes, merge: str) -> list[Any]:
    if merge != "sum":
        raise TacosError(f"an all-reduce by {merge} is not linear, so it has no transpose")
    if isinstance(cotangent, ad.Zero):
        return [None]
    if x.aval.mat.varying:
        return [jax.lax.pcast(cotangent, axes, to="varying")]
    # Without `check_vma`, each device has a cotangent of its own.
    return [reduce_everywhere(cotangent, rounds, axes, merge)]


_PRIMITIVE.def_abstract_eval(_type)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_traced, multiple_results=False))
ad.defjvp(_PRIMITIVE, _jvp)
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.defvectorized(_PRIMITIVE)
