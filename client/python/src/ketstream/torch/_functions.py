"""The client's calls on tensors, as part of PyTorch's graph."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ketstream._client import Client
from ketstream._errors import bad_rows, prefixed
from ketstream._inputs.constants import leaves
from ketstream._inputs.names import names_of
from ketstream._inputs.rows import as_numbers, in_order
from ketstream._operations.catalogue import Encoding
from ketstream._operations.measured import measured_qubits
from ketstream._operations.observables import as_list
from ketstream._operations.template import MAX_QUBITS
from ketstream._types import wire_type
from ketstream.torch import _graphs
from ketstream.torch._arguments import Arguments
from ketstream.torch._autograd import Matrix, Values, ordinary_values
from ketstream.torch._shortcut import PLAIN
from ketstream.torch._transforms import check_forward, is_ordinary, is_recorded, never_compiled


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


def _result(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        result = _graphs.compiled(call, rows, against, weights)
        if result is not None:
            return result
    elif (
        call.method != "gram"
        and _is_plain(rows)
        and (weights is None or _is_plain(weights))
        and is_ordinary(rows)
    ):
        return ordinary_values(call, rows, weights)
    return _checked_result(call, rows, against, weights)


@never_compiled
def _checked_result(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
    check_forward(rows, against, weights)
    x = _as_tensor(rows if against is None else in_order(rows, names_of(against)), "rows")
    y, weights = _optional(against, "against"), _optional(weights, "weights")
    if is_recorded(x):
        return _graphs.recorded(call, x, y, weights)
    return (
        Matrix.run(call, x, y, weights) if call.method == "gram" else Values.run(call, x, weights)
    )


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
    """Client.expect, in the same way as `encode`."""
    options["observables"] = as_list(observables)
    return _result(
        Arguments(client, "expect", encoding, qubits, dtype, options), rows, None, weights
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
    # A trace reads `of` again, so it gets a copy.
    if isinstance(of, (list, tuple)):
        of = list(of)
    elif not (of is None or isinstance(of, (int, range))):
        of = _listed_qubits(of, MAX_QUBITS)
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
