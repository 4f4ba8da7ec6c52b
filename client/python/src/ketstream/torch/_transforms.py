"""What happens to a call under PyTorch's compilers, tracers and other kinds of derivative.

None of them can see into a call. So each holds it as an operator, or runs it as it is, or is
refused by name. Otherwise it would keep the first result as a constant.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import torch
import torch.fx

from ketstream._errors import Error, InvalidInput
from ketstream._inputs.frameworks import has_tangent, is_captured_by_fx
from ketstream._training import forward_mode

Wrapped = TypeVar("Wrapped", bound=Callable[..., Any])

_NOT_IN_A_GRAPH = "this part of ketstream.torch runs outside any graph"


def unsupported(transform: str, remedy: str) -> Error:
    return InvalidInput(
        f"ketstream.torch doesn't work under {transform}; {remedy}", cause="unsupported_transform"
    )


def no_forward_mode(*_: Any) -> NoReturn:
    raise forward_mode("backward or torch.autograd.grad")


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


def is_recorded(rows: Any) -> bool:
    """Whether torch.export or make_fx is making a graph, or the rows have no values."""
    return is_captured_by_fx(torch) or isinstance(rows, torch._subclasses.FakeTensor)


def no_transform(*_: Any) -> NoReturn:
    raise unsupported(
        "torch.vmap and torch.func",
        "give it all of the rows at once, and use backward or torch.autograd.grad",
    )


def check_no_transform() -> None:
    if has_transform():
        no_transform()


def check_no_onnx() -> None:
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        raise unsupported("an export to ONNX", "export the layers around it separately")


def check_no_capture(rows: Any) -> None:
    if getattr(rows, "is_cuda", False) and torch.cuda.is_current_stream_capturing():
        raise unsupported("a CUDA graph's capture", "call it outside the graph")


def check_forward(*arguments: Any) -> None:
    check_no_transform()
    if any(isinstance(each, torch.fx.Proxy) for each in arguments):
        raise unsupported(
            "torch.fx.symbolic_trace, which doesn't know the rows' type", "use torch.export"
        )
    check_no_onnx()
    check_no_capture(arguments[0])


def check_cotangents(cotangents: Any) -> None:
    if is_vectorized(cotangents):
        raise unsupported("is_grads_batched and vectorize=True", "leave that option out")
    check_forward(cotangents)
    if has_tangent(torch, cotangents):
        no_forward_mode()


def check_backward(cotangents: Any) -> None:
    """For the backward call of an eager forward call."""
    check_cotangents(cotangents)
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
