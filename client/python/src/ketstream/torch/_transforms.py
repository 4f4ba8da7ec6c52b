"""What happens to a call under PyTorch's compilers, tracers and other kinds of derivative.

None of them can see into a call, which leaves the process. So each either runs the call as it is,
every time, or is refused by name. Otherwise it would keep the first result as a constant.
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

_NOT_IN_A_GRAPH = "ketstream.torch calls a server, which no graph can hold"


def _unsupported(transform: str, remedy: str) -> Error:
    return InvalidInput(
        f"ketstream.torch doesn't work under {transform}; {remedy}", cause="unsupported_transform"
    )


def no_forward_mode(*_: Any) -> NoReturn:
    raise forward_mode("backward or torch.autograd.grad")


_compiler_hook = torch._C._dynamo.eval_frame.get_eval_frame_callback
dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack
_has_transform = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing
is_vectorized = torch._C._functorch.is_legacy_batchedtensor
_forward_ad = torch.autograd.forward_ad


def is_ordinary(tensor: Any) -> bool:
    """Whether nothing watches this thread's operations, so that the checks below would pass."""
    return not (
        _compiler_hook()
        or dispatch_modes()
        or _function_modes()
        or _has_transform()
        or _is_tracing()
        or _forward_ad._current_level >= 0
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def check_forward(*arguments: Any) -> None:
    if torch._C._are_functorch_transforms_active():
        raise _unsupported(
            "torch.vmap and torch.func",
            "give it all of the rows at once, and use backward or torch.autograd.grad",
        )
    if is_captured_by_fx(torch) or any(isinstance(each, torch.fx.Proxy) for each in arguments):
        raise _unsupported(
            "torch.export and torch.fx, whose graphs can't hold a call to a server",
            "use torch.compile without fullgraph, or torch.jit.trace",
        )
    if torch._C._is_tracing() and torch.onnx.is_in_onnx_export():
        raise _unsupported("an export to ONNX", "export the layers around it separately")
    if getattr(arguments[0], "is_cuda", False) and torch.cuda.is_current_stream_capturing():
        raise _unsupported("a CUDA graph's capture", "call it outside the graph")


def check_backward(cotangents: Any) -> None:
    if is_vectorized(cotangents):
        raise _unsupported("is_grads_batched and vectorize=True", "leave that option out")
    check_forward(cotangents)
    if has_tangent(torch, cotangents):
        no_forward_mode()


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
