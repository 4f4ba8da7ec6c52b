"""The operators `ketstream::compute` and `ketstream::compute_backward`, which graphs can hold.

Each takes the call as text, then the rows, `against` and the weights, and then the arrays that are
among the call's options. Eager calls don't use them, since the dispatcher costs more than a small
circuit does.
"""

import math
from typing import Any

import torch

from ketstream._inputs.constants import refuse_trainable
from ketstream._inputs.frameworks import has_tangent
from ketstream._operations.operation import real_type
from ketstream._operations.shapes import table_shape
from ketstream.torch import _derivatives, _tensors
from ketstream.torch._call_text import call_in, outline_in
from ketstream.torch._shortcut import TORCH_TYPES
from ketstream.torch._transforms import (
    check_forward,
    check_no_capture,
    has_transform,
    is_recorded,
    is_vectorized,
    never_compiled,
    not_in_a_graph,
)

_TENSORS = "Tensor rows, Tensor? against, Tensor? weights, Tensor[] constants"
# A CUDA graph can't hold either, since the host waits for the GPU or for a server.
_TAGS = torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag

_library = torch.library.Library("ketstream", "DEF")
_library.define(f"compute(str call, {_TENSORS}) -> Tensor", tags=_TAGS)
# `wanted` has a flag for each of the three tensors. The result has a gradient for each that is set.
_library.define(
    f"compute_backward(str call, {_TENSORS}, Tensor cotangents, bool[] wanted) -> Tensor[]",
    tags=_TAGS,
)
compute = torch.ops.ketstream.compute.default
compute_backward = torch.ops.ketstream.compute_backward.default


@never_compiled
def _compute(text: str, rows: Any, against: Any, weights: Any, constants: list[Any]) -> Any:
    check_no_capture(rows)
    call = call_in(text, constants)
    if call.method == "gram":
        result = _tensors.matrix(call.function_for(rows), rows, against, weights)
    else:
        result = _tensors.values(call.prepared_for(rows, weights), rows, weights)
    return call.rounded(result, rows).contiguous()


@never_compiled
def _compute_backward(
    text: str,
    rows: Any,
    against: Any,
    weights: Any,
    constants: list[Any],
    cotangents: Any,
    wanted: list[bool],
) -> list[Any]:
    check_no_capture(rows)
    call = call_in(text, constants)
    gradients: tuple[Any, ...]
    if call.method == "gram":
        function = call.function_for(rows)
        gradients = _tensors.matrix_gradients(function, wanted, cotangents, rows, against, weights)
    else:
        # A compiler drops a forward call whose result is unused, so this one checks the rows too.
        gradients = _tensors.value_gradients(
            call.prepared_for(rows, weights), wanted[::2], cotangents, rows, weights, False
        )
    return [each.contiguous() for each in gradients if each is not None]


def _fake_result(text: str, rows: Any, against: Any, *_: Any) -> Any:
    call = outline_in(text)
    template = call.function_for(rows).unweighted
    leading = table_shape(call.encoding, tuple(rows.shape))[0]
    (result,) = template.operation.arrays.outputs
    shape, dtype = (*leading, result.columns), result.dtype
    if call.method == "gram":
        others = leading if against is None else table_shape(call.encoding, tuple(against.shape))[0]
        shape, dtype = (math.prod(leading), math.prod(others)), real_type(template.state_type)
    assert dtype is not None
    return call.rounded(rows.new_empty(shape, dtype=TORCH_TYPES[dtype]), rows)


def _fake_gradients(_: str, *arguments: Any) -> list[Any]:
    pairs = zip(arguments[:3], arguments[-1], strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, is_wanted in pairs if is_wanted]


class _Compute(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, text: str, rows: Any, against: Any, weights: Any, *rest: Any) -> Any:
        context.text = text
        context.save_for_backward(rows, against, weights, *rest)
        with torch._C._AutoDispatchBelowAutograd():
            return compute(text, rows, against, weights, list(rest))

    @staticmethod
    @never_compiled
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        check_forward(cotangents)
        rows, against, weights, *constants = context.saved_tensors
        wanted = list(context.needs_input_grad[1:4])
        is_plain = not (torch.is_grad_enabled() or has_transform() or is_vectorized(cotangents))
        if not (is_plain and not has_tangent(torch, cotangents)) and not is_recorded(rows):
            call = call_in(context.text, constants)
            call = call.frozen(call.function_for(rows))
            found = _derivatives.gradients(call, wanted, cotangents, rows, against, weights)
            return None, *found, *[None] * len(constants)
        gradients = iter(
            compute_backward(context.text, rows, against, weights, constants, cotangents, wanted)
        )
        return tuple(next(gradients) if each else None for each in context.needs_input_grad)


class _ComputeBackward(torch.autograd.Function):  # type: ignore[misc]
    """Under create_graph it joins the graph, so that a second derivative fails and isn't zero."""

    @staticmethod
    def forward(_: Any, arguments: tuple[Any, ...], *__: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(compute_backward(*arguments))

    backward = staticmethod(not_in_a_graph)


def _check_reverse_mode(*tensors: Any) -> None:
    """torch.library.register_autograd has no such check, and would drop a tangent silently."""
    if has_transform() or any(each is not None and has_tangent(torch, each) for each in tensors):
        not_in_a_graph()


@never_compiled
def _compute_in_graph(text: str, *tensors: Any) -> Any:
    *variables, constants = tensors
    _check_reverse_mode(*variables)
    refuse_trainable(constants, "detach it")
    return _Compute.apply(text, *variables, *constants)


@never_compiled
def _compute_backward_in_graph(*arguments: Any) -> list[Any]:
    variables = *arguments[1:4], arguments[5]
    _check_reverse_mode(*variables)
    return list(_ComputeBackward.apply(arguments, *variables))


for _name, _kernel, _fake, _in_graph in [
    ("compute", _compute, _fake_result, _compute_in_graph),
    ("compute_backward", _compute_backward, _fake_gradients, _compute_backward_in_graph),
]:
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    _library.impl(_name, _in_graph, "Autograd")
    _library.impl(_name, not_in_a_graph, "FuncTorchBatched")
    torch.library.register_fake(f"ketstream::{_name}", _fake, lib=_library)
