"""The client's calls on tensors, as part of PyTorch's graph."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from ketstream._client import Client
from ketstream._errors import InvalidInput, bad_rows, prefixed
from ketstream._inputs.constants import leaves
from ketstream._inputs.names import names_of
from ketstream._inputs.rows import as_numbers, in_order
from ketstream._operations.catalogue import Encoding
from ketstream._operations.measured import measured_qubits
from ketstream._operations.observables import as_list
from ketstream._operations.template import MAX_WIDE_QUBITS
from ketstream._training.coefficients import Combinations, at_least_zero, variances_from
from ketstream._types import wire_type
from ketstream.torch import _autograd, _graphs
from ketstream.torch._arguments import NARROW_TYPES, Arguments
from ketstream.torch._arranging import arranged, carrying
from ketstream.torch._autograd import ordinary_values
from ketstream.torch._shortcut import PLAIN
from ketstream.torch._transforms import (
    check_forward,
    is_ordinary,
    is_recorded,
    is_variable,
    never_compiled,
    shapes_as_constants,
)


def _as_tensor(values: Any, name: str) -> Any:
    if isinstance(values, torch.Tensor):
        if values.is_nested or values.is_meta:
            raise bad_rows(f"{name} can't be a {'nested' if values.is_nested else 'meta'} tensor")
        return values if values.layout is torch.strided else values.to_dense()
    if isinstance(values, list | tuple) and any(map(torch.is_tensor, leaves(values))):
        parts = [_as_tensor(each, name) for each in values]
        try:
            return torch.stack(parts)
        except RuntimeError as error:
            raise bad_rows(f"{name} can't be stacked into one tensor: {error}") from None
    with prefixed(f"{name}: "):
        array = as_numbers(values)
    # Small integers aren't made float32, which would ask for single precision.
    dtype = np.dtype(np.int64) if np.can_cast(array.dtype, np.int64) else wire_type(array.dtype)
    return torch.from_numpy(np.array(array, dtype, order="C"))


def _optional(values: Any, name: str) -> Any:
    return None if values is None else _as_tensor(values, name)


def _is_plain(tensor: Any) -> bool:
    return (
        type(tensor) in PLAIN
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta)
    )


def _is_simple(call: Arguments, rows: Any, weights: Any) -> bool:
    """Whether the tensors need no arranging, and nothing watches the call."""
    return bool(
        _is_plain(rows)
        and is_ordinary(rows)
        and (
            weights is None
            or (
                _is_plain(weights)
                and (
                    weights.ndim < 2 or weights.shape == getattr(call.encoding, "weight_shape", ())
                )
            )
        )
    )


def _result(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        result = _graphs.compiled(call, rows, against, weights)
        if result is not None:
            return _finished(call, result)
    elif call.method != "gram" and _is_simple(call, rows, weights) and rows.numel():
        try:
            return _finished(call, ordinary_values(call, rows, weights))
        except InvalidInput as error:
            # Looking for trainable coefficients beforehand would slow every other call.
            if error.cause != "requires_gradient":
                raise
    return _checked_result(call, rows, against, weights)


def _finished(call: Arguments, values: Any) -> Any:
    return variances_from(torch, values, torch.detach) if call.method == "moments" else values


@never_compiled
def _checked_result(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
    check_forward(rows, against, weights)
    if "observables" in call.options and call.method in ("expect", "moments"):
        sums = Combinations(call.options["observables"], is_variable)
        if sums.has_variables:
            return _combined(call, sums, rows, weights)
    x = _optional(rows if against is None else in_order(rows, names_of(against)), "rows")
    if not isinstance(weights, Mapping):
        weights = _optional(weights, "weights")
    with shapes_as_constants():
        table, weights, in_rows = arranged(call, x, weights, _as_tensor)
    x, y = table if x is None else x, _optional(against, "against")
    own = carrying(call, in_rows, x.dtype)
    if is_recorded(table):
        result = _graphs.recorded(own, table, y, weights)
    elif call.method != "gram" and _is_simple(own, table, weights):
        result = ordinary_values(own, table, weights)
    else:
        result = _autograd.watched(own, table, y, weights)
    return _finished(call, call.rounded(result, x))


def _combined(call: Arguments, sums: Combinations, rows: Any, weights: Any) -> Any:
    for_variances = call.method == "moments"
    call.options["observables"] = tuple(sums.measured(for_variances))
    values = _result(call, rows, None, weights)

    def scalar(coefficient: Any) -> Any:
        return (
            coefficient.to(values)
            if torch.is_tensor(coefficient)
            else values.new_full((), coefficient)
        )

    result = sums.combined(torch, values, for_variances, scalar)
    return at_least_zero(torch, result, torch.detach) if for_variances else result


_listed_qubits = never_compiled(measured_qubits)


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
    """Client.encode for a tensor of shape (..., values). Gradients reach the rows and the weights.

    The result is on the rows' device, and has their precision unless `dtype` is given. States
    have at least single precision.
    """
    return _result(
        Arguments(client, "encode", encoding, qubits, dtype, options), rows, None, weights
    )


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
    options["observables"] = as_list(observables)
    return _result(
        Arguments(client, "expect", encoding, qubits, dtype, options), rows, None, weights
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
    options["observables"] = as_list(observables)
    call = Arguments(client, "moments", encoding, qubits, dtype, options)
    result = _result(call, rows, None, weights)
    is_narrow = dtype is None and isinstance(rows, torch.Tensor) and rows.dtype in NARROW_TYPES
    return result.to(rows.dtype) if is_narrow else result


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
    # A trace reads `of` again, so it gets a copy.
    if isinstance(of, (list, tuple)):
        of = list(of)
    elif not (of is None or isinstance(of, (int, range))):
        of = _listed_qubits(of, MAX_WIDE_QUBITS)
    options["of"] = of
    return _result(
        Arguments(client, "probabilities", encoding, qubits, dtype, options), rows, None, weights
    )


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

    In the backward pass, all of the states and their cotangents must fit on the rows' device.
    """
    call = Arguments(client, "gram", encoding, qubits, dtype, options)
    return _result(call, rows, None if against is rows else against, weights)
