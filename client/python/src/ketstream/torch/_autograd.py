"""The client's calls as nodes of PyTorch's graph, for a first derivative in reverse mode.

These nodes cost less than those of _derivatives.py, and hand any other derivative over to those.
All that depends on the tensors' shapes and types happens inside `forward`, which torch.jit.trace
records as one step. So a traced model works with other rows than those it was traced with.
"""

from typing import Any

import torch

from ketstream._operations.shapes import table_shape
from ketstream.torch import _derivatives, _tensors
from ketstream.torch._arguments import Arguments
from ketstream.torch._transforms import (
    is_ordinary,
    is_transformed,
    is_vectorized,
    never_compiled,
    shapes_as_constants,
    untraced,
)


def _is_plain_backward(cotangents: Any) -> bool:
    return not (
        torch.compiler.is_dynamo_compiling()
        or torch.is_grad_enabled()
        or not is_ordinary(cotangents)
        or is_vectorized(cotangents)
    )


@never_compiled
def _other_backward(
    context: Any, function: Any, wanted: Any, cotangents: Any, *tensors: Any
) -> Any:
    return _derivatives.gradients(context.call.frozen(function), wanted, cotangents, *tensors)


class OrdinaryValues(torch.autograd.Function):  # type: ignore[misc]
    """States, expectations, moments or probabilities."""

    @staticmethod
    def forward(context: Any, call: Arguments, rows: Any, weights: Any) -> Any:
        context.call = call  # This also keeps the client alive, which `prepared` doesn't.
        context.prepared = prepared = call.prepared_for(rows, weights)
        context.save_for_backward(rows, weights)
        values = _tensors.values(prepared, rows, weights)
        return values if values.dtype is rows.dtype else call.rounded(values, rows)

    @staticmethod
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        rows, weights = context.saved_tensors
        wanted, prepared = context.needs_input_grad[1:], context.prepared
        if _is_plain_backward(cotangents):
            return None, *_tensors.value_gradients(prepared, wanted, cotangents, rows, weights)
        each = wanted[0], False, wanted[1]
        found = _other_backward(context, prepared.function, each, cotangents, rows, None, weights)
        return None, found[0], found[2]


# Function.apply only prepares for torch.func, and then calls this.
ordinary_values = super(torch.autograd.Function, OrdinaryValues).apply


class _TracedValues(OrdinaryValues):
    forward = staticmethod(untraced(OrdinaryValues.forward))


class _TracedMatrix(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    @untraced
    def forward(context: Any, call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
        context.call, context.function = call, call.function_for(rows)
        context.save_for_backward(rows, against, weights)
        return call.rounded(_tensors.matrix(context.function, rows, against, weights), rows)

    @staticmethod
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        arguments = (
            context.function,
            context.needs_input_grad[1:],
            cotangents,
            *context.saved_tensors,
        )
        if _is_plain_backward(cotangents):
            return None, *_tensors.matrix_gradients(*arguments)
        return None, *_other_backward(context, *arguments)


def watched(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
    """Any call, while PyTorch may be tracing or transforming it."""
    if is_transformed():
        own = call.frozen(call.function_for(rows))
        x, w = _derivatives.table_of(own, rows), _derivatives.flat_weights(own, weights)
        if call.method == "gram":
            y = None if against is None else _derivatives.table_of(own, against)
            return _derivatives.Matrix.apply(own, x, y, w)
        values = _derivatives.Values.apply(own, x, w)
        return values.reshape(*table_shape(call.encoding, tuple(rows.shape))[0], values.shape[1])
    if torch._C._is_tracing():
        # The tracer doesn't show inside `forward`. So a tensor among the options, which would be
        # frozen, is found and refused here.
        with shapes_as_constants():
            call.function_for(rows)
    if call.method == "gram":
        return _TracedMatrix.apply(call, rows, against, weights)
    return _TracedValues.apply(call, rows, weights)
