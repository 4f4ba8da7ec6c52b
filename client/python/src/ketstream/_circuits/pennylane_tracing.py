"""Calls a PennyLane function with symbols, and records the operations that it applies."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from ketstream._circuits.symbols import Symbol
from ketstream._errors import Error, bad_circuit, needs_extra

with needs_extra("pennylane", "a PennyLane function"):
    import autoray
    import pennylane as qml

# So that qml.math takes a symbol as it takes a NumPy scalar.
autoray.register_backend(Symbol, "numpy")

_patching = threading.RLock()


def has_symbols(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(has_symbols, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(map(has_symbols, value.flat))
    return isinstance(value, Symbol)


@contextmanager
def _unchecked_states() -> Iterator[None]:
    """Two embeddings check their values as they are made. With numbers, they still do."""
    preprocess, check_bits = qml.StatePrep._preprocess, qml.BasisState.__init__

    def amplitudes(state: Any, *others: Any, **named: Any) -> Any:
        return np.array(state) if has_symbols(state) else preprocess(state, *others, **named)

    def bits(self: Any, state: Any, wires: Any, id: str | None = None) -> None:
        if has_symbols(state):
            qml.operation.StatePrepBase.__init__(self, np.array(state), wires=wires, id=id)
        else:
            check_bits(self, state, wires, id)

    with (
        _patching,
        mock.patch.object(qml.StatePrep, "_preprocess", staticmethod(amplitudes)),
        mock.patch.object(qml.BasisState, "__init__", bits),
    ):
        yield


def trace(function: Callable[..., object], arguments: list[Any]) -> list[Any]:
    try:
        with _unchecked_states():
            tape = qml.tape.make_qscript(
                function.func if isinstance(function, qml.QNode) else function
            )(*arguments)
    except Exception as error:
        # NumPy puts a message of its own in front of a symbol's.
        raise bad_circuit(f"the function can't be traced: {reason(error)}") from error
    for each in tape.measurements:
        if type(each) is not qml.measurements.StateMP:
            name = repr(each).partition("(")[0]
            raise bad_circuit(f"{name} is a measurement; return qml.state(), or nothing")
    return list(tape.operations)


def reason(error: BaseException) -> str:
    own = error.__cause__ if isinstance(error.__cause__, Error) else error
    return str(own) if isinstance(own, Error) else f"{type(error).__name__}: {error}"
