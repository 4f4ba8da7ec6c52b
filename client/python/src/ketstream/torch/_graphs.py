"""Puts a call into the graph that torch.compile, torch.export or make_fx is recording."""

from typing import Any

import numpy as np
import torch

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._client.base import named_clients
from ketstream._errors import Error
from ketstream._operations.shapes import table_shape
from ketstream._training.function import Method
from ketstream.torch._arguments import OUTLETS, Arguments
from ketstream.torch._arranging import arranged, carrying
from ketstream.torch._call_text import outline_in, text_of
from ketstream.torch._frozen import frozen, specialized, thawed
from ketstream.torch._operators import compute
from ketstream.torch._transforms import check_no_onnx, unsupported


def recorded(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
    """For the tracers that run Python as it is, and so can read any argument now."""
    if any(call.options.get(name) is not None for name in OUTLETS):
        raise unsupported("torch.export with out or progress", "leave them out")
    columns = int(table_shape(call.encoding, tuple(rows.shape))[1])
    options = frozen(call.function_of(rows.dtype, columns).plain_options(), [], [])
    return compute(text_of(call, options, keeps_client=False), rows, against, weights, [])


def compiled(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
    """For TorchDynamo, which traces this function and watches each value that it reads.

    It ends the graph and returns None if the call must run eagerly, or is an error.
    """
    constants: list[Any] = []
    refused: list[str] = []
    if torch._C._are_functorch_transforms_active():
        refused.append("a call under torch.vmap or torch.func")
    if torch.autograd.forward_ad._current_level >= 0:
        refused.append("a call in forward mode")
    refused.extend([name for name in OUTLETS if call.options.get(name) is not None])
    client, encoding, dtype = call.client, call.encoding, call.dtype
    if not (isinstance(client, Client) and isinstance(encoding, (str, Circuit))):
        refused.append("a call without a Client and an encoding")
    if not (dtype is None or isinstance(dtype, (str, type, torch.dtype, np.dtype))):
        refused.append("this dtype")
    qubits = frozen(call.qubits, constants, refused)
    frozen(call.options.get("of"), constants, refused)
    if constants:
        refused.append("an array as qubits or of, which decide the result's shape")
    options = frozen(call.options, constants, refused)
    rows, against, weights = [
        {name: _tensor_of(one, refused) for name, one in each.items()}
        if isinstance(each, dict)
        else None
        if each is None
        else _tensor_of(each, refused)
        for each in (rows, against, weights)
    ]
    if refused:
        reason = f"no graph can hold {refused[0]}"
    else:
        given = rows
        rows, weights, in_rows = arranged(call, rows, weights, lambda each, _: each)
        given = rows if given is None else given
        text, reason = _text_or_error(
            client._name,
            call.method,
            encoding if isinstance(encoding, str) else encoding._definition.serialized,
            qubits,
            dtype,
            options,
            len(constants) > 0,
            given.dtype,
            specialized(rows.shape[-1] if in_rows else table_shape(encoding, tuple(rows.shape))[1]),
            in_rows,
        )
        if text:
            return call.rounded(compute(text, rows, against, weights, constants), given)
    torch._dynamo.graph_break(msg=f"ketstream.torch: {reason}")  # fullgraph's error quotes this.
    return None


def _tensor_of(values: Any, refused: list[str]) -> Any:
    if isinstance(values, np.ndarray):
        tensor = torch.as_tensor(values)
        return tensor.float() if tensor.dtype is torch.float16 else tensor
    if isinstance(values, (int, float)):
        return torch.tensor(values, dtype=torch.int64 if isinstance(values, int) else torch.float64)
    if isinstance(values, (list, tuple)) and values:
        parts = [_tensor_of(each, refused) for each in values]
        return None if refused else torch.stack(parts)
    if not isinstance(values, torch.Tensor):
        refused.append(f"rows or weights of the type {type(values).__name__}")
    elif values.is_nested or values.is_meta or values.layout is not torch.strided:
        refused.append("a nested, meta or sparse tensor")
    return values


def _text_or_error(
    client: str,
    method: Method,
    encoding: str | bytes,
    qubits: Any,
    dtype: Any,
    options: Any,
    has_constants: bool,
    row_type: Any,
    columns: int,
    in_rows: str,
) -> tuple[str, str]:
    """TorchDynamo runs this once, untraced, and keeps the result. One of the two texts is empty."""
    try:
        check_no_onnx()
        own = encoding if isinstance(encoding, str) else Circuit(encoding)
        call = carrying(
            Arguments(named_clients[client], method, own, qubits, dtype, {}), in_rows, row_type
        )
        keeps_client = not torch.compiler.is_exporting()
        if has_constants:  # The options can be checked only when the graph runs.
            outline_in(text := text_of(call, options, keeps_client)).function_of(row_type, columns)
            return text, ""
        call.options = thawed(options, ())
        options = frozen(call.function_of(row_type, columns).plain_options(), [], [])
        return text_of(call, options, keeps_client), ""
    except (Error, TypeError, ValueError) as error:
        return "", str(error)


# torch.compiler.assume_constant_result does the same, but imports the compiler.
_text_or_error._dynamo_marked_constant = True  # type: ignore[attr-defined]
