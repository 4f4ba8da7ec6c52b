"""The primitives under vmap. The examples become more rows of one call.

If the examples have weights of their own, or need their own gradients of shared ones, each row
carries its example's weights. Only a matrix takes a call for each example.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.interpreters import batching

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.derived import with_weights_in_rows
from ketstream._operations.weights import joined_rows
from ketstream._training.function import Function
from ketstream.jax import _derivatives, _meshes
from ketstream.jax._derivatives import Moved, bind_linear, hessian, tangent, with_gaps
from ketstream.jax._primitives import bind, gradient, matrix, values

Axes = Sequence[int | None]


def by_example(arrays: Sequence[Any], axes: Axes) -> list[Any]:
    """Each array with the examples as its first axis."""
    size = next(
        each.shape[axis] for each, axis in zip(arrays, axes, strict=True) if axis is not None
    )
    return [
        jnp.broadcast_to(each, (size, *each.shape)) if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(map(_meshes.gathered, arrays), axes, strict=True)
    ]


def _table(array: Any) -> Any:
    return None if array is None else jax.lax.collapse(array, 0, 2)


def _split(table: Any, rows: Any) -> Any:
    return table.reshape(*rows.shape[:2], table.shape[1])


def _joined(function: Function, rows: Any, weights: Any) -> Any:
    """One table for (examples, rows, values) and (examples, weights)."""
    circuit = cast(Circuit, function.encoding)
    return _table(joined_rows(jnp, circuit, rows, weights[:, None], jnp.iscomplexobj(rows)))


def _carrying(function: Function, rows: Any, weights: Any) -> tuple[Function, tuple[Any, Any]]:
    """The function whose rows carry their weights, and its two operands."""
    circuit = with_weights_in_rows(cast(Circuit, function.encoding), jnp.iscomplexobj(rows))
    return function.of_circuit(circuit), (_joined(function, rows, weights), jnp.zeros(0))


def _map_values(arrays: Any, axes: Axes, *, function: Function) -> Any:
    rows, weights = by_example(arrays, axes)
    operands = _table(rows), arrays[1] if weights.shape[1] else jnp.zeros(0)
    if axes[1] is not None and weights.shape[1]:
        function, operands = _carrying(function, rows, weights)
    return _split(bind(values, *operands, function=function), rows), 0


def _map_gradient(arrays: Any, axes: Axes, *, function: Function, of_rows: bool) -> Any:
    rows, weights, cotangents = by_example(arrays, axes)
    count, operands = weights.shape[1], (_table(rows), jnp.zeros(0))
    if count:
        function, operands = _carrying(function, rows, weights)
    elif not of_rows:
        return [weights], [0]
    found = bind(gradient, *operands, _table(cotangents), function=function, of_rows=True)[1]
    found = _split(found, rows)
    results, own = [found[..., :count].real.sum(1).astype(weights.dtype)], found[..., count:]
    if of_rows:
        is_in_pairs = count and jnp.iscomplexobj(rows)
        results.append(
            (own[..., ::2] + 1j * own[..., 1::2] if is_in_pairs else own).astype(rows.dtype)
        )
    return results, [0] * len(results)


def _map_shifts(run: Callable[..., Any], arrays: Any, axes: Axes, **parameters: Any) -> Any:
    """Examples that differ only in their tangents share one call's shifted rows."""
    return jax.vmap(functools.partial(run, **parameters), tuple(axes))(*arrays)


def _map_tangent(arrays: Any, axes: Axes, *, function: Function, moved: Moved) -> Any:
    if axes[0] is None and axes[1] is None:
        run = _derivatives.shifted_tangent
        return _map_shifts(run, arrays, axes, function=function, moved=moved), 0
    # The result is again a `tangent`, so that reverse mode can still transpose it.
    rows, weights, *present = by_example(arrays, axes)
    of_rows, of_weights = with_gaps(present, moved)
    if not _derivatives.real_weights(function, weights).shape[1]:
        operands, tangents = (_table(rows), jnp.zeros(0)), (_table(of_rows), None)
        if of_rows is None:
            tangents = None, jnp.zeros(0)
    elif axes[1] is None and with_gaps(axes[2:], moved)[1] is None:
        operands = _table(rows), arrays[1]
        tangents = _table(of_rows), with_gaps(arrays[2:], moved)[1]
    else:
        if of_rows is None:
            of_rows = jnp.zeros_like(rows, jnp.result_type(rows, weights))
        joined = _joined(
            function, of_rows, jnp.zeros_like(weights) if of_weights is None else of_weights
        )
        function, operands = _carrying(function, rows, weights)
        tangents = joined.astype(operands[0].dtype), None
    return _split(bind_linear(tangent, operands, tangents, function=function), rows), 0


def _map_hessian(arrays: Any, axes: Axes, **parameters: Any) -> Any:
    results = _map_shifts(_derivatives.shifted_hessian, arrays, axes, **parameters)
    return results, [0] * len(results)


def _map_matrix(arrays: Any, axes: Axes, *, function: Function) -> Any:
    operands = [
        jnp.expand_dims(each, 0) if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(arrays, axes, strict=True)
    ]
    return bind(matrix, *operands, function=function), 0


batching.primitive_batchers[values] = _map_values
batching.primitive_batchers[gradient] = _map_gradient
batching.primitive_batchers[tangent] = _map_tangent
batching.primitive_batchers[hessian] = _map_hessian
batching.primitive_batchers[matrix] = _map_matrix
