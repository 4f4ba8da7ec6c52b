"""The client's calls as nodes of PyTorch's graph.

All that depends on the tensors' shapes and types happens inside `forward`, which torch.jit.trace
records as one step. So a traced model works with other rows than those it was traced with.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from ketstream._client import Client
from ketstream._operations.catalogue import Encoding
from ketstream._operations.template import Template
from ketstream._training import Function, Method, second_derivative, table_shape
from ketstream.torch._transforms import check_backward, never_compiled, no_forward_mode, untraced


@dataclass(slots=True)
class Arguments:
    """A call's arguments other than its tensors."""

    client: Client
    method: Method
    encoding: Encoding
    qubits: int | None
    dtype: Any
    options: dict[str, Any]

    def function_for(self, rows: Any) -> Function:
        dtype = self.dtype
        if dtype is None:
            is_single = rows.dtype.is_floating_point or rows.dtype.is_complex
            is_single = is_single and rows.dtype not in (torch.float64, torch.complex128)
            dtype = "complex64" if is_single else "complex128"
        elif isinstance(dtype, torch.dtype):
            dtype = str(dtype).removeprefix("torch.")
        columns = int(table_shape(self.encoding, tuple(rows.shape))[1])
        return Function(
            self.client, self.method, self.encoding, self.qubits, columns, dtype, self.options
        )

    def rounded(self, result: Any, rows: Any) -> Any:
        """A real result in the precision of rows that have less than the server's least."""
        is_narrow = self.dtype is None and rows.dtype in (torch.float16, torch.bfloat16)
        return result.to(rows.dtype) if is_narrow and not result.is_complex() else result

    def __repr__(self) -> str:
        """torch.jit.trace compares two traces as text, so this holds no address in memory."""
        return f"ketstream.torch.{self.method}"


def _gpu_of(tensor: Any) -> int | None:
    return tensor.get_device() if tensor.is_cuda else None


def _tensor_of(result: Any) -> Any:
    if isinstance(result, np.ndarray):
        return torch.from_numpy(result)
    return torch.from_dlpack(result.__dlpack__())


def _plain(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach()


def _table(function: Function, rows: Any) -> Any:
    """The rows in two dimensions, outside the graph."""
    leading, columns = table_shape(function.encoding, tuple(rows.shape))
    if rows.shape[1:] == (columns,):
        return rows.detach()
    return rows.detach().reshape(math.prod(leading), columns)


def _values(function: Function, template: Template, table: Any) -> Any:
    return _tensor_of(function.values(template, table, _gpu_of(table))).to(table.device)


def _gradients(
    function: Function, template: Template, table: Any, cotangents: Any, of_rows: bool
) -> tuple[Any, list[Any]]:
    """The table's gradient if `of_rows`, and the terms of the weights' gradient."""
    shares = function.gradient(template, table, cotangents, of_rows, _gpu_of(table))
    parts = [_tensor_of(share[1]) for share in shares if of_rows]
    rows = None if not parts else torch.cat(parts) if len(parts) > 1 else parts[0]
    return rows, [_tensor_of(share[0]) for share in shares]


def _like(tensor: Any, gradient: Any) -> Any:
    if gradient is not None and gradient.shape != tensor.shape:
        gradient = gradient.reshape(tensor.shape)
    return None if gradient is None else gradient.to(tensor)


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """A subclass's `forward` sets `context.differentiate`, and saves that function's tensors."""

    jvp = staticmethod(no_forward_mode)

    @classmethod
    def run(cls, call: Arguments, rows: Any, *others: Any) -> Any:
        if torch._C._is_tracing() or torch.autograd.forward_ad._current_level >= 0:
            # Neither the tracer nor a tangent shows inside `forward`. So a tensor among the
            # options or the coefficients, which would be frozen, is found and refused here.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", torch.jit.TracerWarning)
                call.function_for(rows)
        return cls.apply(call, rows, *others)

    @staticmethod
    @never_compiled
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        check_backward(cotangents)
        arguments = context, cotangents, *context.saved_tensors
        if torch.is_grad_enabled():
            return None, *_Gradient.apply(*arguments)
        return None, *_Gradient.forward(None, *arguments)


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    """Under create_graph it joins the graph, so that a second derivative fails and isn't zero."""

    @staticmethod
    def forward(_: Any, origin: Any, cotangents: Any, *tensors: Any) -> Any:
        wanted = origin.needs_input_grad[1:]
        return origin.differentiate(*origin.call, wanted, cotangents.detach(), *tensors)

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise second_derivative()


class Values(_Call):
    """States, expectations or probabilities, of rows with the shape (..., values)."""

    @staticmethod
    @untraced
    def forward(context: Any, call: Arguments, rows: Any, weights: Any) -> Any:
        function = call.function_for(rows)
        template = function.template(_plain(weights))
        context.differentiate, context.call = _differentiate_values, (function, template)
        context.save_for_backward(rows, weights)
        values = _values(function, template, _table(function, rows))
        leading = table_shape(function.encoding, tuple(rows.shape))[0]
        if len(leading) != 1:
            # PyTorch would refuse to change a view in place.
            values = values.reshape(*leading, values.shape[1]).detach()
        return call.rounded(values, rows)


def _differentiate_values(
    function: Function, template: Template, wanted: Any, cotangents: Any, rows: Any, weights: Any
) -> tuple[Any, Any]:
    table = _table(function, rows)
    if cotangents.ndim != 2:
        cotangents = cotangents.reshape(len(table), cotangents.shape[-1])
    of_rows, (first, *rest) = _gradients(function, template, table, cotangents, wanted[0])
    return _like(rows, of_rows), _like(weights, sum(rest, first) if wanted[1] else None)


class Matrix(_Call):
    """The server's own Gram matrix, so its values are the same with and without a gradient."""

    @staticmethod
    @untraced
    def forward(context: Any, call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
        function = call.function_for(rows)
        context.differentiate, context.call = _differentiate_matrix, (function,)
        context.save_for_backward(rows, against, weights)
        x = _table(function, rows)
        y = None if against is None else _table(function, against).to(x.device)
        matrix = _tensor_of(function.matrix(x, y, _plain(weights), _gpu_of(x)))
        return call.rounded(matrix.to(x.device), rows)


def _differentiate_matrix(
    function: Function, wanted: Any, cotangents: Any, rows: Any, against: Any, weights: Any
) -> tuple[Any, Any, Any]:
    """With the states L and R, K = |O|^2 for O = L R^H.

    So for K's cotangent G and M = 2 G * O, the cotangent of L is M R, and that of R is M^H L.
    """
    function.check_matrix_has_gradient()
    template = function.template(_plain(weights))
    x = _table(function, rows)
    y = x if against is None else _table(function, against).to(x.device)
    left = _values(function, template, x)
    right = left if against is None else _values(function, template, y)
    cotangents = cotangents.to(left.real.dtype)
    if against is None:
        # The diagonal is constant, so its cotangent is dropped. In sqrt(1 - K) that is infinite.
        cotangents = (cotangents + cotangents.T).fill_diagonal_(0)
    factors = (left @ right.mH).mul_(cotangents).mul_(2)
    of_rows = of_against = None
    terms: list[Any] = []
    if wanted[0] or wanted[2]:
        of_rows, terms = _gradients(function, template, x, factors @ right, wanted[0])
    if against is not None and (wanted[1] or wanted[2]):
        of_against, more = _gradients(function, template, y, factors.mH @ left, wanted[1])
        terms += more
    of_weights = sum(terms[1:], terms[0]) if wanted[2] else None
    return _like(rows, of_rows), _like(against, of_against), _like(weights, of_weights)
