"""A call whose weights are separate arrays, which are joined only once vmap has had its turn.

The PennyLane device can't tell a row's values from weights: in `vmap(jit(model), (None, 0))` both
are scalars when it sees them. Joined at once, they would all be mapped, and each row would carry
every weight. Here the parts that vmap maps move into the rows, and the others stay shared.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.derived import with_some_weights_in_rows
from ketstream._training.function import Function
from ketstream.jax._batching import Axes, by_example
from ketstream.jax._derivatives import define_by
from ketstream.jax._primitives import bind, values, values_type

# Its operands are a table of real rows, and then the parts.
values_of_parts = Primitive("ketstream_values_of_parts")


class Parts(NamedTuple):
    """Weights as real arrays of any shapes, none of them empty, which follow one another."""

    arrays: Sequence[Any]


def _joined_values(rows: Any, *parts: Any, function: Function) -> Any:
    weights = jnp.concatenate([jnp.ravel(each) for each in parts])
    return bind(values, rows, weights, function=function)


def _map_parts(arrays: Any, axes: Axes, *, function: Function) -> Any:
    rows, *parts = arrays
    shared = [part for part, axis in zip(parts, axes[1:], strict=True) if axis is None]
    if len(shared) in (0, len(parts)):
        return jax.vmap(functools.partial(_joined_values, function=function), tuple(axes))(
            *arrays
        ), 0
    mapped = [(part, axis) for part, axis in zip(parts, axes[1:], strict=True) if axis is not None]
    rows, *own = by_example(*zip((rows, axes[0]), *mapped, strict=True))
    own = [each.reshape(len(each), 1, math.prod(each.shape[1:])) for each in own]
    sizes = iter(each.shape[-1] for each in own)
    are_in_row: list[bool] = []
    for part, axis in zip(parts, axes[1:], strict=True):
        are_in_row += [False] * jnp.size(part) if axis is None else [True] * next(sizes)
    circuit = with_some_weights_in_rows(cast(Circuit, function.encoding), tuple(are_in_row))
    columns = [jnp.broadcast_to(each, (*rows.shape[:2], each.shape[-1])) for each in own]
    table = jax.lax.collapse(jnp.concatenate([*columns, rows], -1), 0, 2)
    result = bind(values_of_parts, table, *shared, function=function.of_circuit(circuit))
    return result.reshape(*rows.shape[:2], result.shape[1]), 0


define_by(values_of_parts, _joined_values, lambda *kinds, **own: values_type(*kinds, **own)[0])
batching.primitive_batchers[values_of_parts] = _map_parts
