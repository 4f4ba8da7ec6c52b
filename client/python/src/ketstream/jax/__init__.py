"""The client's calls on JAX's arrays, which work under all of its transformations."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._errors import InvalidInput, bad_rows, needs_extra, prefixed
from ketstream._inputs.names import names_of
from ketstream._inputs.rows import as_numbers, in_order, is_basis
from ketstream._operations.catalogue import Encoding
from ketstream._operations.observables import as_list
from ketstream._operations.shapes import check_needs_no_rows, check_width, table_shape
from ketstream._operations.template import state_type
from ketstream._operations.weights import (
    check_weight_shape,
    joined_arrays,
    sets_in,
    weights_into_rows,
)
from ketstream._training.coefficients import Combinations, at_least_zero, variances_from
from ketstream._training.function import Function, Method
from ketstream._versions import check_version

with needs_extra("jax", "ketstream.jax"):
    import jax
    import jax.numpy as jnp

    check_version("jax")

    # Importing _batching registers all of the primitives' rules.
    from ketstream.jax import _batching, _meshes, _parts, _primitives  # noqa: F401

__all__ = ["encode", "expect", "gram", "probabilities", "variance"]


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
    if isinstance(encoding, Circuit) and not encoding._reads_rows and array.shape[-1:] == (0,):
        array = jnp.zeros((*array.shape[:-1], 1), array.dtype)
    leading, columns = table_shape(encoding, array.shape)
    check_width(encoding, columns)
    return array.reshape(math.prod(leading), columns), leading


def _weight_array(weights: Any, encoding: Encoding) -> Any:
    """The weights are checked here, since an error inside a compiled program becomes JAX's own."""
    if weights is None or not isinstance(encoding, Circuit):
        return weights
    if isinstance(weights, Mapping):
        array = joined_arrays(jnp, encoding, weights, _as_array)
    else:
        array = _as_array(weights, "weights")
    if jnp.iscomplexobj(array):
        raise bad_rows(f"the weights must be real, not {array.dtype}")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def _flat(weights: Any, function: Function) -> Any:
    """For one set of weights from `_weight_array`."""
    if weights is None or not isinstance(function.encoding, Circuit):
        function.template(weights)
        return jnp.zeros(0, np.float32)
    check_weight_shape(function.encoding, weights.shape)
    return weights.ravel()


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


def _values(
    client: Client,
    method: Method,
    rows: Any,
    encoding: Encoding,
    qubits: int | None,
    weights: Any,
    dtype: Any,
    options: dict[str, Any],
) -> Any:
    """Any method's result but that of `gram`. "moments" gives the variances."""
    parts = weights.arrays if isinstance(weights, _parts.Parts) else ()
    weights = None if parts else _weight_array(weights, encoding)
    if rows is None:
        check_needs_no_rows(encoding)
        rows = jnp.zeros(1, float if weights is None else weights.dtype)
    table, leading = _table(rows, encoding)
    function = _function(client, method, table, encoding, qubits, dtype, options)
    own = table
    if (
        isinstance(encoding, Circuit)
        and weights is not None
        and (sets := sets_in(encoding, weights.shape))
    ):
        own = table.reshape(*leading, table.shape[1])
        flat = weights.reshape(*sets, encoding._weight_count)
        circuit, joined = weights_into_rows(jnp, encoding, own, flat, jnp.iscomplexobj(table))
        function, weights = function.of_circuit(circuit), None
        own, leading = _table(joined, circuit)
    if parts:
        reals = [_weight_array(each, encoding) for each in parts]
        values = _primitives.bind(_parts.values_of_parts, own, *reals, function=function)
    else:
        values = _primitives.bind(
            _primitives.values, own, _flat(weights, function), function=function
        )
    values = values.reshape(*leading, values.shape[1])
    if method == "moments":
        values = variances_from(jnp, values, jax.lax.stop_gradient)
    return values if method == "encode" else _rounded(values, table, dtype)


def _measured(
    method: Method, observables: object, options: dict[str, Any], call: Callable[[Method], Any]
) -> Any:
    """`call` reads `options`, which get the observables whose coefficients aren't traced."""
    options["observables"] = as_list(observables)
    sums = Combinations(options["observables"], lambda each: isinstance(each, jax.core.Tracer))
    if not sums.has_variables:
        return call(method)
    for_variances = method == "moments"
    options["observables"] = tuple(sums.measured(for_variances))
    values = call(method)
    result = sums.combined(jnp, values, for_variances, lambda each: jnp.asarray(each, values.dtype))
    return at_least_zero(jnp, result, jax.lax.stop_gradient) if for_variances else result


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
    return _values(client, "encode", rows, encoding, qubits, weights, dtype, options)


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
    """Client.expect, in the same way as `encode`. Gradients reach the coefficients too."""
    return _measured(
        "expect",
        observables,
        options,
        lambda method: _values(client, method, rows, encoding, qubits, weights, dtype, options),
    )


def variance(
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
    """Client.variance, in the same way as `expect`."""
    return _measured(
        "moments",
        observables,
        options,
        lambda method: _values(client, method, rows, encoding, qubits, weights, dtype, options),
    )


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
    options["of"] = of
    return _values(client, "probabilities", rows, encoding, qubits, weights, dtype, options)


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
        _primitives.matrix,
        x,
        _flat(_weight_array(weights, encoding), function),
        *y,
        function=function,
    )
    return _rounded(matrix, x, dtype)
