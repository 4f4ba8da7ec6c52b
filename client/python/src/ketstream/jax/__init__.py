"""The client's calls on JAX's arrays, which work under jit, grad and vmap."""

import functools
import math
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._errors import needs_extra
from ketstream._inputs.catalogue import Encoding
from ketstream._inputs.encoding import check_weight_shape, real_type, state_type
from ketstream._inputs.observables import as_list
from ketstream._training import Function, table_shape

with needs_extra("jax", "ketstream.jax"):
    import jax
    import jax.numpy as jnp

    from ketstream.jax import _primitives

__all__ = ["encode", "expect", "gram"]


def _dtype_for(rows: Any, dtype: Any, for_reals: bool = False) -> Any:
    if dtype is None:
        single = jnp.issubdtype(rows.dtype, jnp.inexact) and jnp.finfo(rows.dtype).bits < 64
        dtype = "complex64" if single else "complex128"
    return jax.dtypes.canonicalize_dtype(state_type(dtype, for_reals))


def _table(rows: Any, encoding: Encoding) -> tuple[Any, tuple[int, ...]]:
    """The rows in two dimensions, and the dimensions that counted them."""
    array = jnp.asarray(rows)
    leading, columns = table_shape(encoding, array.shape)
    return array.reshape(math.prod(leading), columns), leading


def _flat(weights: Any, encoding: Encoding) -> Any:
    array = jnp.asarray(np.empty(0) if weights is None else weights)
    if weights is not None and isinstance(encoding, Circuit):
        check_weight_shape(encoding, array.shape)
    return array.ravel()


def _apply(function: Function, table: Any, leading: tuple[int, ...], weights: Any) -> Any:
    values = _primitives.values.bind(table, _flat(weights, function.encoding), function=function)
    return values.reshape(*leading, values.shape[1])


def encode(
    client: Client,
    rows: Any,
    encoding: Encoding,
    qubits: int | None = None,
    *,
    weights: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Any:
    """Client.encode for an array of shape (..., values). Gradients reach the rows and the weights.

    The result is on the rows' device, and has their precision unless `dtype` is given.
    """
    table, leading = _table(rows, encoding)
    function = Function(client, encoding, qubits, None, _dtype_for(table, dtype), **options)
    return _apply(function, table, leading, weights)


def expect(
    client: Client,
    rows: Any,
    encoding: Encoding,
    qubits: int | None = None,
    *,
    observables: object,
    weights: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Any:
    """Client.expect, in the same way as `encode`."""
    table, leading = _table(rows, encoding)
    dtype = _dtype_for(table, dtype, for_reals=True)
    function = Function(client, encoding, qubits, as_list(observables), dtype, **options)
    return _apply(function, table, leading, weights)


def gram(
    client: Client,
    rows: Any,
    encoding: Encoding,
    qubits: int | None = None,
    *,
    against: Any = None,
    weights: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Any:
    """Client.gram, in the same way as `encode`.

    For a gradient, all of the states and their cotangents must fit on the rows' device.
    """
    x = _table(rows, encoding)[0]
    y = None if against is None or against is rows else _table(against, encoding)[0]
    dtype = _dtype_for(x, dtype, for_reals=True)
    function = Function(client, encoding, qubits, None, dtype, **options)
    return _matrix(function, x, y, _flat(weights, encoding))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _matrix(function: Function, x: Any, y: Any, weights: Any) -> Any:
    def call(x: Any, y: Any, weights: Any) -> Any:
        return function.matrix(x, y, _primitives.given(weights), _primitives.gpu_of(x))

    if not any(isinstance(each, jax.core.Tracer) for each in (x, y, weights)):
        return _primitives.beside(x, call(x, y, weights))
    shape = len(x), len(x if y is None else y)
    result = jax.ShapeDtypeStruct(shape, real_type(np.dtype(function.dtype)))
    return _primitives.on_host(call, result, x, y, weights)


@_matrix.defjvp  # type: ignore[untyped-decorator]
def _matrix_tangent(function: Function, primals: Any, tangents: Any) -> Any:
    def from_states(x: Any, y: Any, weights: Any) -> Any:
        left = _primitives.values.bind(x, weights, function=function)
        right = left if y is None else _primitives.values.bind(y, weights, function=function)
        overlaps = jnp.matmul(left, right.conj().T, precision="highest")
        return overlaps.real**2 + overlaps.imag**2

    return jax.jvp(from_states, primals, tangents)
