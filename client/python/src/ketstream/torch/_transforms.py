"""What happens to a call under PyTorch's compilers, tracers and other kinds of derivative.

None of them can see into a call. So each holds it as an operator, or is given its rules, or is
refused by name. Otherwise it would keep the first result as a constant.
"""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar, cast

import torch
import torch.fx

from ketstream._errors import Error, InvalidInput
from ketstream._inputs.frameworks import has_tangent, is_captured_by_fx

Wrapped = TypeVar("Wrapped", bound=Callable[..., Any])

_NOT_IN_A_GRAPH = "this part of ketstream.torch runs outside any graph"


def unsupported(transform: str, remedy: str) -> Error:
    return InvalidInput(
        f"ketstream.torch doesn't work under {transform}; {remedy}", cause="unsupported_transform"
    )


_compiler_hook = torch._C._dynamo.eval_frame.get_eval_frame_callback
dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack
has_transform = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing
is_vectorized = torch._C._functorch.is_legacy_batchedtensor
_forward_ad = torch.autograd.forward_ad


def is_ordinary(tensor: Any) -> bool:
    """Whether nothing watches this thread's operations, so that the checks below would pass."""
    return not (
        _compiler_hook()
        or dispatch_modes()
        or _function_modes()
        or has_transform()
        or _is_tracing()
        or _forward_ad._current_level >= 0
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def is_transformed() -> bool:
    """Whether torch.vmap, torch.func or forward mode is at work."""
    return bool(has_transform() or _forward_ad._current_level >= 0)


def is_recorded(rows: Any) -> bool:
    """Whether torch.export or make_fx is making a graph, or the rows have no values."""
    return is_captured_by_fx(torch) or isinstance(rows, torch._subclasses.FakeTensor)


def not_in_a_graph(*_: Any) -> NoReturn:
    raise unsupported(
        "torch.vmap, torch.func or forward mode once it is in a recorded graph, nor under a second "
        "derivative that is being recorded",
        "call the model itself",
    )


def is_variable(value: Any) -> bool:
    """Whether PyTorch follows a tensor, so that reading it as a constant would be wrong."""
    return isinstance(value, torch.Tensor) and (
        value.requires_grad
        or torch._C._functorch.is_functorch_wrapped_tensor(value)
        or has_tangent(torch, value)
        or _is_tracing()
    )


def unvectorized(function: Callable[..., tuple[Any, ...]], *tensors: Any) -> tuple[Any, ...]:
    """Calls a rule on cotangents or tangents, which may be None, as its results may be.

    `vectorize=True` and `is_grads_batched` batch those by an older vmap, which asks for no rule of
    ours. So its batches are taken out, and mapped by torch.vmap.
    """
    if not any(each is not None and is_vectorized(each) for each in tensors):
        return function(*tensors)
    # The innermost of the older vmaps has the highest level. Another thread can't ask for that.
    level = max(_highest_level(each) for each in tensors if each is not None)
    axes = [0 if each is not None and _highest_level(each) == level else None for each in tensors]
    plain = [
        each if axis is None else torch._remove_batch_dim(each, level, 0, 0)
        for each, axis in zip(tensors, axes, strict=True)
    ]
    is_given: list[bool] = []

    def for_one(*own: Any) -> list[Any]:
        results = unvectorized(function, *own)
        is_given.extend(each is not None for each in results)
        return [each for each in results if each is not None]

    results = iter(torch.vmap(for_one, tuple(axes))(*plain))
    return tuple(
        torch._add_batch_dim(next(results), 0, level) if each else None for each in is_given
    )


def _highest_level(tensor: Any) -> int:
    level = 0
    while is_vectorized(tensor):
        level += 1
        tensor = torch._remove_batch_dim(tensor, level, 1, 0)
    return level


def check_no_onnx() -> None:
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        raise unsupported("an export to ONNX", "export the layers around it separately")


def check_no_capture(rows: Any) -> None:
    if getattr(rows, "is_cuda", False) and torch.cuda.is_current_stream_capturing():
        raise unsupported("a CUDA graph's capture", "call it outside the graph")


def check_forward(*arguments: Any) -> None:
    if any(isinstance(each, torch.fx.Proxy) for each in arguments):
        raise unsupported(
            "torch.fx.symbolic_trace, which doesn't know the rows' type", "use torch.export"
        )
    check_no_onnx()
    check_no_capture(arguments[0])


def check_backward(cotangents: Any) -> None:
    """For the backward call of an eager forward call."""
    check_forward(cotangents)
    if is_captured_by_fx(torch):
        raise unsupported("torch.fx for only the backward call", "trace the forward call too")


def never_compiled(function: Wrapped) -> Wrapped:
    """torch.compile ends its graph at the function, and runs it and all that it calls as they are.

    torch.compiler.disable alone would import the compiler, which takes over a second.
    """
    disabled = None

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **keywords)
        # After a graph break, PyTorch 2.11's compiler reads the variable's earlier value.
        call = disabled
        if call is None:
            torch._dynamo.graph_break(msg=_NOT_IN_A_GRAPH)  # The error under fullgraph quotes this.
            call = disabled = torch.compiler.disable(function, reason=_NOT_IN_A_GRAPH)
        return call(*arguments, **keywords)

    return cast(Wrapped, wrapper)


@contextlib.contextmanager
def shapes_as_constants() -> Iterator[None]:
    """torch.jit.trace warns whenever a tensor's shape is compared, even only to check it."""
    with warnings.catch_warnings() if _is_tracing() else contextlib.nullcontext():
        if _is_tracing():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
        yield


def untraced(forward: Wrapped) -> Wrapped:
    """Hides the inside of a node from torch.jit.trace, which has already recorded the node."""

    @functools.wraps(forward)
    def wrapper(*arguments: Any) -> Any:
        if (state := torch._C._get_tracing_state()) is None:
            return forward(*arguments)
        torch._C._set_tracing_state(None)
        try:
            result = forward(*arguments)
        finally:
            torch._C._set_tracing_state(state)
        # The tracer wants to have seen the node's result being made.
        return result.detach()

    return cast(Wrapped, wrapper)
