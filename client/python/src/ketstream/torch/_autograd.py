"""The client's calls as nodes of PyTorch's graph.

All that depends on the tensors' shapes and types happens inside `forward`, which torch.jit.trace
records as one step. So a traced model works with other rows than those it was traced with.
"""

import warnings
from typing import Any, NoReturn

import torch

from ketstream._training import second_derivative
from ketstream.torch import _tensors
from ketstream.torch._arguments import Arguments
from ketstream.torch._transforms import (
    check_backward,
    is_ordinary,
    is_vectorized,
    never_compiled,
    no_forward_mode,
    untraced,
)


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """A subclass's `forward` sets `context.differentiate`, and saves that function's arguments."""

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
        return origin.differentiate(origin.prepared, wanted, cotangents, *tensors)

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise second_derivative()


class Values(_Call):
    """States, expectations or probabilities."""

    @staticmethod
    @untraced
    def forward(context: Any, call: Arguments, rows: Any, weights: Any) -> Any:
        prepared = call.prepared_for(rows, weights)
        context.differentiate, context.prepared = _tensors.value_gradients, prepared
        context.client = call.client  # `prepared` doesn't keep the client alive.
        context.save_for_backward(rows, weights)
        return call.rounded(_tensors.values(prepared, rows, weights), rows)


class OrdinaryValues(torch.autograd.Function):  # type: ignore[misc]
    """`Values` for plain tensors where `is_ordinary` holds, without the cost of its checks."""

    @staticmethod
    def forward(context: Any, call: Arguments, rows: Any, weights: Any) -> Any:
        context.client = call.client
        context.prepared = prepared = call.prepared_for(rows, weights)
        context.save_for_backward(rows, weights)
        values = _tensors.values(prepared, rows, weights)
        return values if values.dtype is rows.dtype else call.rounded(values, rows)

    @staticmethod
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        if (
            torch.compiler.is_dynamo_compiling()
            or torch.is_grad_enabled()
            or not is_ordinary(cotangents)
            or is_vectorized(cotangents)
        ):
            context.differentiate = _tensors.value_gradients
            return _Call.backward(context, cotangents)
        rows, weights = context.saved_tensors
        wanted = context.needs_input_grad[1:]
        return None, *_tensors.value_gradients(context.prepared, wanted, cotangents, rows, weights)


# Function.apply only prepares for torch.func, and then calls this.
ordinary_values = super(torch.autograd.Function, OrdinaryValues).apply


class Matrix(_Call):
    @staticmethod
    @untraced
    def forward(context: Any, call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
        function = call.function_for(rows)
        context.differentiate, context.prepared = _tensors.matrix_gradients, function
        context.save_for_backward(rows, against, weights)
        return call.rounded(_tensors.matrix(function, rows, against, weights), rows)
