"""The client's calls on tensors, as part of PyTorch's graph."""

import math
from typing import Any, NoReturn

import numpy as np
import torch

from ketstream._client import Client
from ketstream._errors import bad_rows
from ketstream._inputs.catalogue import Encoding
from ketstream._inputs.encoding import state_type
from ketstream._inputs.observables import as_list
from ketstream._training import Function, second_derivative, table_shape

_SINGLE = (torch.float16, torch.bfloat16, torch.float32, torch.complex32, torch.complex64)


def _gpu_of(tensor: Any) -> int | None:
    return tensor.get_device() if tensor.is_cuda else None


def _tensor_of(result: Any) -> Any:
    if isinstance(result, np.ndarray):
        return torch.from_numpy(result)
    return torch.from_dlpack(result.__dlpack__())


def _plain(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach()


class _Values(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, function: Function, rows: Any, weights: Any) -> Any:
        template = function.template(_plain(weights), rows.shape[1])
        context.call = function, template
        context.save_for_backward(rows, weights)
        return _tensor_of(function.values(template, rows.detach(), _gpu_of(rows))).to(rows.device)

    @staticmethod
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        arguments = context, cotangents, *context.saved_tensors
        if torch.is_grad_enabled():
            return None, *_Gradient.apply(*arguments)
        return None, *_Gradient.forward(None, *arguments)


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    """Under create_graph it joins the graph, so that a second derivative fails and isn't zero."""

    @staticmethod
    def forward(_: Any, origin: Any, cotangents: Any, rows: Any, weights: Any) -> tuple[Any, Any]:
        function, template = origin.call
        _, of_rows, of_weights = origin.needs_input_grad
        shares = function.gradient(
            template, rows.detach(), cotangents.detach(), of_rows, _gpu_of(rows)
        )
        row_gradient = weight_gradient = None
        if of_rows:
            parts = [_tensor_of(share.rows) for share in shares]
            row_gradient = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(rows)
        if of_weights:
            first, *rest = [_tensor_of(share.weights) for share in shares]
            weight_gradient = sum(rest, first).to(weights).reshape(weights.shape)
        return row_gradient, weight_gradient

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise second_derivative()


def _as_tensor(values: Any, name: str) -> Any:
    if values is None or isinstance(values, torch.Tensor):
        return values
    try:
        return torch.tensor(np.asarray(values))
    except (RuntimeError, TypeError, ValueError) as error:
        raise bad_rows(f"{name} must be a tensor or an array of numbers: {error}") from None


def _dtype_for(rows: Any, dtype: Any) -> Any:
    if dtype is None:
        return "complex64" if rows.dtype in _SINGLE else "complex128"
    return str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype


def _table(rows: Any, encoding: Encoding) -> tuple[Any, tuple[int, ...]]:
    """The rows in two dimensions, and the dimensions that counted them."""
    leading, columns = table_shape(encoding, tuple(rows.shape))
    return (
        rows if rows.shape[1:] == (columns,) else rows.reshape(math.prod(leading), columns)
    ), leading


def _apply(function: Function, rows: Any, weights: Any) -> Any:
    table, leading = _table(rows, function.encoding)
    values = _Values.apply(function, table, _as_tensor(weights, "weights"))
    return values if len(leading) == 1 else values.reshape(*leading, values.shape[1])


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

    The result is on the rows' device, and has their precision unless `dtype` is given.
    """
    rows = _as_tensor(rows, "rows")
    function = Function(client, encoding, qubits, None, _dtype_for(rows, dtype), **options)
    return _apply(function, rows, weights)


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
    rows = _as_tensor(rows, "rows")
    dtype = _dtype_for(rows, dtype)
    function = Function(client, encoding, qubits, as_list(observables), dtype, **options)
    return _apply(function, rows, weights)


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

    If a gradient is needed, all of the states and their cotangents must fit on the rows' device.
    """
    x = _table(_as_tensor(rows, "rows"), encoding)[0]
    y = None
    if against is not None and against is not rows:
        y = _table(_as_tensor(against, "against"), encoding)[0].to(x.device)
    weights = _as_tensor(weights, "weights")
    dtype = state_type(_dtype_for(x, dtype), for_reals=True)
    function = Function(client, encoding, qubits, None, dtype, **options)
    tracked = any(each is not None and each.requires_grad for each in (x, y, weights))
    if not (tracked and torch.is_grad_enabled()):
        matrix = function.matrix(x.detach(), _plain(y), _plain(weights), _gpu_of(x))
        return _tensor_of(matrix).to(x.device)
    left = _apply(function, x, weights)
    overlaps = left @ (left if y is None else _apply(function, y, weights)).mH
    return overlaps.real.square() + overlaps.imag.square()
