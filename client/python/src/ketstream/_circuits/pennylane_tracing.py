"""Calls a PennyLane function with symbols, and records the operations that it applies."""

import itertools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np

from ketstream._circuits import gates
from ketstream._circuits.symbols import Symbol, SymbolArray, apply_ufunc, has_symbols
from ketstream._errors import Error, TooLarge, bad_circuit, needs_extra
from ketstream._inputs.constants import refuse_trainable
from ketstream._versions import check_version

with needs_extra("pennylane", "a PennyLane function"):
    import autoray
    import pennylane as qml

check_version("pennylane")

# So that qml.math takes symbols as it takes NumPy's scalars and arrays.
autoray.register_backend(Symbol, "numpy")
autoray.register_backend(SymbolArray, "numpy")

# Counting gates wouldn't stop a template that lists too many at once, or repeats no gate at all.
_MAX_OPERATIONS = 2_000_000

_patching = threading.RLock()


def _amplitudes(original: Any, state: Any, *others: Any, **named: Any) -> Any:
    """StatePrep checks and normalises its values as it is made."""
    return np.array(state) if has_symbols(state) else original(state, *others, **named)


def _bits(original: Any, self: Any, state: Any, wires: Any, id: str | None = None) -> None:
    """BasisState checks its values as it is made."""
    if has_symbols(state):
        qml.operation.StatePrepBase.__init__(self, np.array(state), wires=wires, id=id)
    else:
        original(self, state, wires, id)


def _power(original: Any, self: Any, base: Any = None, z: Any = 1, id: str | None = None) -> None:
    """Given an int z, Pow multiplies a Pauli operator z times as it is made. A float is spared."""
    if isinstance(z, int) and z > 1000 and getattr(base, "pauli_rep", None):
        gates.check_count(z)
        z = float(z)
    original(self, base, z, id)


def _copies(original: Any, self: Any, z: Any) -> Any:
    """An operator that has no rule for its powers lists z copies of itself."""
    if isinstance(z, int):
        gates.check_count(z)
    return original(self, z)


def _operation_counter() -> Callable[..., None]:
    """A wrapper of Operator.__init__, which limits the operations that this thread makes."""
    thread, made = threading.get_ident(), itertools.count(1)

    def count(original: Any, *arguments: Any, **named: Any) -> None:
        if threading.get_ident() == thread and next(made) > _MAX_OPERATIONS:
            message = f"the circuit has more than {_MAX_OPERATIONS} of PennyLane's operations"
            raise TooLarge(message, cause="too_large")
        original(*arguments, **named)

    return count


def _call_qnode(original: Any, *arguments: Any, **named: Any) -> Any:
    """A QNode runs its gates on its own device, so none of them would be recorded."""
    if has_symbols([arguments, named]):
        raise bad_circuit("it calls a QNode; import the QNode itself, or call its `func`")
    return original(*arguments, **named)


def _tensor_ufunc(original: Any, *arguments: Any, **named: Any) -> Any:
    """The arrays of pennylane.numpy don't give way to another type's `__array_ufunc__`."""
    return (apply_ufunc if has_symbols(arguments) else original)(*arguments, **named)


def _sign(original: Any, *arguments: Any, **named: Any) -> Any:
    """np.array([x[0], x[1]]) is a plain array of objects, whose sign NumPy finds by comparing."""
    if has_symbols(arguments):
        return apply_ufunc(None, original, "__call__", *arguments, **named)
    return original(*arguments, **named)


def _is_abstract(original: Any, tensor: Any, like: str | None = None) -> Any:
    """PennyLane doesn't look at an abstract value. qml.dot would compare each with 1."""
    is_scalar = isinstance(tensor, Symbol | np.ndarray) and not tensor.ndim
    return (is_scalar and has_symbols(tensor)) or original(tensor, like)


_PATCHES: list[tuple[Any, str, Callable[..., Any]]] = [
    (qml.StatePrep, "_preprocess", _amplitudes),
    (qml.BasisState, "__init__", _bits),
    (qml.ops.Pow, "__init__", _power),
    (qml.operation.Operator, "pow", _copies),
    (qml.QNode, "__call__", _call_qnode),
    (qml.numpy.tensor, "__array_ufunc__", _tensor_ufunc),
    (qml.math, "is_abstract", _is_abstract),
    (np, "sign", _sign),
]


def _patched(owner: Any, name: str, wrapper: Callable[..., Any]) -> Any:
    original = getattr(owner, name)

    def function(*arguments: Any, **named: Any) -> Any:
        return wrapper(original, *arguments, **named)

    is_static = isinstance(vars(owner).get(name), staticmethod)
    return mock.patch.object(owner, name, staticmethod(function) if is_static else function)


@contextmanager
def taking_symbols() -> Iterator[None]:
    """Within this, PennyLane takes symbols for numbers, and records nothing of its own accord."""
    with _patching, qml.QueuingManager.stop_recording(), ExitStack() as stack:
        for patch in [*_PATCHES, (qml.operation.Operator, "__init__", _operation_counter())]:
            stack.enter_context(_patched(*patch))
        if qml.capture.enabled():
            stack.enter_context(qml.capture.pause())
        # Under no_grad, 2 * parameter would pass for a constant.
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        yield


class _BoundedQueue(qml.queuing.AnnotatedQueue):  # type: ignore[misc]
    def append(self, obj: Any, **kwargs: Any) -> None:
        gates.check_count(len(self))
        super().append(obj, **kwargs)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turns an exception of PennyLane's, or of the user's function, into one of ours."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        # NumPy puts an error of its own in front of a symbol's.
        if isinstance(error.__cause__, Error):
            raise error.__cause__ from None
        # JAX and Autograd fail in their own ways when one of their traced arrays meets a symbol.
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith(("autograd.", "jax.", "torch.")):
                refuse_trainable(list(frame.f_locals.values()))
        raise bad_circuit(f"{failure}{type(error).__name__}: {error}") from error


def trace(function: Callable[..., object], arguments: list[Any]) -> Any:
    """Returns the function's tape. Call it within `taking_symbols`."""
    with explained(""), _BoundedQueue() as queue:
        function(*arguments)
    with explained(""):
        return qml.tape.QuantumScript.from_queue(queue)
