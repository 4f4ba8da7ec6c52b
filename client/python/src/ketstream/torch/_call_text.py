"""A call's arguments as JSON, since an operator takes no Python object but text.

The text is complete: it has the circuit, the options, and the client as a pickle would hold it,
without its token. Saved programs hold this text, so a later version must still read it.
"""

import base64
import functools
import json
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._client.base import named_clients
from ketstream._errors import InvalidInput
from ketstream._inputs.frameworks import unwrap
from ketstream.torch._arguments import Arguments
from ketstream.torch._frozen import thawed

_VERSION = 1


def text_of(call: Arguments, options: Any, keeps_client: bool) -> str:
    """For a call that has been checked. `options` are frozen, and replace the call's own.

    With `keeps_client` the graph uses the caller's client while that lives, and otherwise a copy.
    """
    encoding, dtype = call.encoding, call.dtype
    if dtype is not None:
        is_torch = isinstance(dtype, torch.dtype)
        dtype = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
    fields = {
        "version": _VERSION,
        "method": call.method,
        "qubits": None if call.qubits is None else operator.index(call.qubits),
        "dtype": dtype,
        "options": options,
        "client": call.client.__getstate__(),
        "client_name": call.client._name if keeps_client else "",
    }
    if isinstance(encoding, Circuit):
        fields["circuit"] = base64.b64encode(encoding._definition.serialized).decode()
    else:
        fields["encoding"] = encoding
    return json.dumps(fields, default=os.fspath)


@functools.lru_cache(maxsize=64)
def _fields_of(text: str) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(text)
        version = fields["version"]
    except (KeyError, TypeError, ValueError):
        raise InvalidInput(f"the operator's text describes no call: {text[:100]!r}") from None
    if version != _VERSION:
        raise InvalidInput("the program was exported by a later Ketstream; upgrade this one")
    if "circuit" in fields:
        fields["encoding"] = Circuit(base64.b64decode(fields.pop("circuit")))
    fields["client"] = json.dumps(fields["client"])
    return fields


@functools.lru_cache(maxsize=16)
def _copy_of_client(state: str) -> Client:
    client = Client.__new__(Client)
    client.__setstate__(json.loads(state))
    return client


@functools.lru_cache(maxsize=64)
def _options_of(text: str, *arrays: tuple[Any, tuple[int, ...], bytes]) -> dict[str, Any]:
    values = [np.frombuffer(data, dtype).reshape(shape).copy() for dtype, shape, data in arrays]
    options: dict[str, Any] = thawed(_fields_of(text)["options"], values)
    return options


def _call_with(text: str, options: dict[str, Any]) -> Arguments:
    fields = _fields_of(text)
    client = named_clients.get(fields["client_name"]) or _copy_of_client(fields["client"])
    return Arguments(
        client, fields["method"], fields["encoding"], fields["qubits"], fields["dtype"], options
    )


def call_in(text: str, constants: Sequence[Any]) -> Arguments:
    """`constants` are the tensors that freezing the options set aside."""
    arrays = [unwrap(each.detach()) for each in constants]
    contents = [(each.dtype, each.shape, each.tobytes()) for each in arrays]
    return _call_with(text, _options_of(text, *contents))


def outline_in(text: str) -> Arguments:
    """A call whose result has the same shape and type, and which needs none of the constants."""
    _, (_, *names), (_, *values) = _fields_of(text)["options"]
    given, options = dict(zip(names, values, strict=True)), {}
    if "observables" in given:
        _, first, *others = given["observables"]
        is_read = isinstance(first, list | tuple) and first[0] == "observables"
        options["observables"] = ["I"] * (first[1] if is_read else 1 + len(others))
    if "of" in given:
        options["of"] = thawed(given["of"], ())
    return _call_with(text, options)
