"""The client's calls on JAX's arrays, which work under jit, grad and vmap."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._errors import InvalidInput, bad_rows, needs_extra, prefixed
from ketstream._inputs.names import names_of
from ketstream._inputs.rows import as_numbers, in_order, is_basis
from ketstream._operations.catalogue import Encoding
from ketstream._operations.observables import as_list
from ketstream._operations.shapes import table_shape
from ketstream._operations.template import state_type
from ketstream._operations.weights import check_weight_shape
from ketstream._training import Function, Method
from ketstream._versions import check_version

with needs_extra("jax", "ketstream.jax"):
    import jax
    import jax.numpy as jnp

    check_version("jax")

    from ketstream.jax import _meshes, _primitives

__all__ = ["encode", "expect", "gram", "probabilities"]


def _as_array(values: Any, name: str, exact: bool = False) -> Any:
    """Without jax_enable_x64, JAX would wrap large integers, and round the `exact` indices."""
    if isinstance(values, jax.Array):
        if jnp.issubdtype(values.dtype, jax.dtypes.extended):
            raise bad_rows(f"{name} must hold numbers, not {values.dtype}")
        return _meshes.gathered(values)
    if isinstance(values, list | tuple) and any(
        isinstance(each, jax.Array) for each in jax.tree.leaves(values)
    ):
        try:
            return _meshes.gathered(jnp.asarray(values))
        except (OverflowError, TypeError, ValueError) as error:
            raise bad_rows(f"{name} must be an array of numbers: {error}") from None
    with prefixed(f"{name}: "):
        given = as_numbers(values)
    # Half precision is kept, which `as_numbers` widens.
    own = jnp.bfloat16 if getattr(values, "dtype", None) is np.dtype(jnp.bfloat16) else given.dtype
    dtype = np.dtype(own).newbyteorder("=")
    if dtype.itemsize > (16 if dtype.kind == "c" else 8):
        dtype = np.dtype(complex if dtype.kind == "c" else float)
    narrowed = given.astype(jax.dtypes.canonicalize_dtype(dtype), copy=False)
    if (exact or given.dtype.kind in "iu") and not np.array_equal(narrowed, given, equal_nan=True):
        raise InvalidInput(
            f"{name}: a value doesn't fit JAX's {narrowed.dtype}; set jax_enable_x64"
        )
    return jnp.asarray(narrowed)


def _table(rows: Any, encoding: Encoding, name: str = "rows") -> tuple[Any, tuple[int, ...]]:
    """The rows in two dimensions, and the dimensions that counted them."""
    array = _as_array(rows, name, exact=is_basis(encoding))
    leading, columns = table_shape(encoding, array.shape)
    return array.reshape(math.prod(leading), columns), leading


def _flat(weights: Any, function: Function) -> Any:
    """The weights are checked here, since an error inside a compiled program becomes JAX's own."""
    if weights is None or not isinstance(function.encoding, Circuit):
        function.template(weights)
        return jnp.asarray(np.empty(0, np.float32))
    array = _as_array(weights, "weights")
    check_weight_shape(function.encoding, array.shape)
    if jnp.iscomplexobj(array):
        raise bad_rows(f"the weights must be real, not {array.dtype}")
    return (array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)).ravel()


def _function(
    client: Client,
    method: Method,
    table: Any,
    encoding: Encoding,
    qubits: int | None,
    dtype: Any,
    options: dict[str, Any],
) -> Function:
    if dtype is None:
        single = jnp.issubdtype(table.dtype, jnp.inexact) and jnp.finfo(table.dtype).bits < 64
        dtype = "complex64" if single else "complex128"
    dtype = jax.dtypes.canonicalize_dtype(state_type(dtype, for_reals=method != "encode"))
    return Function(client, method, encoding, qubits, table.shape[1], dtype, options)


def _rounded(result: Any, table: Any, dtype: Any) -> Any:
    """A real result in the precision of rows that have less than the server's least."""
    is_narrow = dtype is None and table.dtype in (jnp.float16, jnp.bfloat16)
    return result.astype(table.dtype) if is_narrow else result


def _values(function: Function, table: Any, leading: tuple[int, ...], weights: Any) -> Any:
    values = _primitives.bind(
        _primitives.values, table, _flat(weights, function), function=function
    )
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

    The result is on the rows' device, and has their precision unless `dtype` is given. States
    have at least single precision.
    """
    table, leading = _table(rows, encoding)
    function = _function(client, "encode", table, encoding, qubits, dtype, options)
    return _values(function, table, leading, weights)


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
    options["observables"] = as_list(observables)
    function = _function(client, "expect", table, encoding, qubits, dtype, options)
    return _rounded(_values(function, table, leading, weights), table, dtype)


def probabilities(
    client: Client,
    rows: Any,
    encoding: Encoding,
    qubits: int | None = None,
    *,
    of: int | Iterable[int] | None = None,
    weights: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Any:
    """Client.probabilities, in the same way as `encode`."""
    table, leading = _table(rows, encoding)
    options["of"] = of
    function = _function(client, "probabilities", table, encoding, qubits, dtype, options)
    return _rounded(_values(function, table, leading, weights), table, dtype)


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
    x = _table(in_order(rows, names_of(against)), encoding)[0]
    y = [] if against is None or against is rows else [_table(against, encoding, "against")[0]]
    function = _function(client, "gram", x, encoding, qubits, dtype, options)
    matrix = _primitives.bind(
        _primitives.matrix, x, _flat(weights, function), *y, function=function
    )
    return _rounded(matrix, x, dtype)
