"""A call's arguments other than its tensors, and what is prepared from them only once."""

import dataclasses
import os
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import torch

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._operations.catalogue import Encoding, Options
from ketstream._operations.keys import NoKey, key_of
from ketstream._operations.shapes import table_shape
from ketstream._training.function import Function, Method
from ketstream.torch._shortcut import Shortcut

# For each client. A model has one for each of its layers and shapes of batch.
_MAX_PREPARED = 128
# Rows of these types are computed in single precision, and their real results are rounded.
NARROW_TYPES = (torch.float16, torch.bfloat16)
# The options of `gram` through which it writes or reports.
OUTLETS = ("out", "progress")


class Prepared(NamedTuple):
    """A call's checked arguments. The client is held only weakly, so the caller must keep it."""

    function: Function
    shortcut: Shortcut | None


_prepared: "weakref.WeakKeyDictionary[Client, dict[Hashable, Prepared]]" = (
    weakref.WeakKeyDictionary()
)


@dataclasses.dataclass(slots=True)
class Arguments:
    client: Client
    method: Method
    encoding: Encoding
    qubits: int | None
    dtype: Any
    options: dict[str, Any]

    def function_for(self, rows: Any) -> Function:
        return self.function_of(rows.dtype, int(table_shape(self.encoding, tuple(rows.shape))[1]))

    def dtype_for(self, row_type: Any) -> Any:
        """The caller's `dtype`, or else the states' type of the rows' precision."""
        if self.dtype is not None:
            return self.dtype
        is_inexact = row_type.is_floating_point or row_type.is_complex
        is_single = is_inexact and row_type not in (torch.float64, torch.complex128)
        return "complex64" if is_single else "complex128"

    def function_of(self, row_type: Any, columns: int) -> Function:
        dtype = self.dtype_for(row_type)
        if isinstance(dtype, torch.dtype):
            dtype = str(dtype).removeprefix("torch.")
        return Function(
            self.client, self.method, self.encoding, self.qubits, columns, dtype, self.options
        )

    def prepared_for(self, rows: Any, weights: Any) -> Prepared:
        """For any method but `gram`."""
        known = _prepared.get(self.client) if isinstance(self.client, Client) else None
        function, options = None, self.options
        try:
            given: Hashable = (
                self.method,
                key_of(self.encoding),
                self.qubits is None or key_of(self.qubits),
                self.dtype is None or key_of(self.dtype),
                *options,
                *map(key_of, options.values()),
            )
        except (NoKey, RecursionError):
            function = self.function_for(rows)
            given = function.content(), function._engine, function._timeout
        of_weights = None if weights is None else (weights.shape, weights.dtype, weights.device)
        # A forked child has a host of its own.
        key = given, rows.shape, rows.dtype, rows.device, of_weights, os.getpid()
        if known is not None and (found := known.get(key)):
            return found
        function = function or self.function_for(rows)
        function.client = cast(Client, weakref.proxy(self.client))
        known = _prepared.setdefault(self.client, {})
        if len(known) >= _MAX_PREPARED:
            known.clear()
        return known.setdefault(key, Prepared(function, Shortcut.of(function, rows, weights)))

    def frozen(self, function: Function) -> "Arguments":
        """The arguments as `function` has read them, with an explicit precision."""
        template = function.unweighted
        outlets = {name: each for name, each in function._outlets.items() if each is not None}
        options = function.plain_options() | outlets
        return Arguments(
            self.client, self.method, self.encoding, template.qubits, template.state_type, options
        )

    def of_circuit(self, circuit: Circuit) -> "Arguments":
        """For frozen arguments: the same call with another circuit."""
        kept = {
            name: each for name, each in self.options.items() if name not in Options.__annotations__
        }
        return dataclasses.replace(self, encoding=circuit, options=kept)

    def of_states(self) -> "Arguments":
        """For the frozen arguments of `gram`: the call that gives its rows' states."""
        kept = {name: each for name, each in self.options.items() if name not in OUTLETS}
        return dataclasses.replace(self, method="encode", options=kept)

    def rounded(self, result: Any, rows: Any) -> Any:
        """A real result in the precision of rows that have less than the server's least."""
        is_narrow = self.dtype is None and rows.dtype in NARROW_TYPES
        # Moments are rounded only once they have been subtracted.
        is_real = not result.is_complex() and self.method != "moments"
        return result.to(rows.dtype) if is_narrow and is_real else result

    def __repr__(self) -> str:
        """torch.jit.trace compares two traces as text, so this holds no address in memory."""
        return f"ketstream.torch.{self.method}"
