"""What the client knows of the built-in encodings before it has a server: for editors and `help`.

The server's catalogue decides, so a name that isn't here is still sent.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ketstream._circuits.circuit import Circuit
from ketstream._errors import InvalidInput
from ketstream._inputs.rows import Rows
from ketstream._types import Array

Name = Literal[
    "amplitude",
    "basis",
    "angle",
    "phase",
    "iqp-z",
    "iqp",
    "pennylane-angle",
    "pennylane-basis",
    "pennylane-iqp",
    "qiskit-z",
    "qiskit-zz",
]
# What makes a state of a row.
Encoding = Name | str | Circuit
Pairs = Sequence[Sequence[int]]
Entanglement = Literal["full", "linear", "reverse_linear", "pairwise", "circular", "sca"]

# An index of `basis` is an int64.
MAX_INDEX_BITS = 63

# Each encoding's options, with their defaults.
OPTIONS: dict[str, dict[str, object]] = {
    "amplitude": {"pad_with": 0},
    "basis": {},
    "angle": {},
    "phase": {},
    "iqp-z": {},
    "iqp": {},
    "pennylane-angle": {"rotation": "X"},
    "pennylane-basis": {},
    "pennylane-iqp": {"reps": 1, "entanglement": "full"},
    "qiskit-z": {"reps": 2, "alpha": 2},
    "qiskit-zz": {"reps": 2, "alpha": 2, "entanglement": "full"},
}


class Options(TypedDict, total=False):
    pad_with: complex | None
    rotation: Literal["X", "Y", "Z"] | str | None
    reps: int | None
    alpha: float | None
    entanglement: Entanglement | str | Pairs | Mapping[int, Pairs] | None
    weights: object


class CallOptions(Options, total=False):
    dtype: DTypeLike
    engine: str
    timeout: float | None


class StreamOptions(CallOptions, total=False):
    prefetch: int


Function = TypeVar("Function", bound=Callable[..., Any])


def lists_encodings(function: Function) -> Function:
    """Spells out a function's `**options` in its signature, and the encodings in its docstring."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in Options.__annotations__
        if name not in signature.parameters
    ]
    vars(function)["__signature__"] = signature.replace(parameters=own + options)
    table: dict[str, dict[str, object]] = {**OPTIONS, "a Circuit": {"weights": None}}
    lines = [
        f"  {name:17}{', '.join(f'{option}={value!r}' for option, value in defaults.items())}"
        for name, defaults in table.items()
    ]
    heading = [inspect.getdoc(function) or "", "", "The encodings, and their options' defaults:"]
    function.__doc__ = "\n".join(heading + [line.rstrip() for line in lines])
    return function


def fewest_qubits(encoding: Encoding, width: int, most: int | None = None) -> int:
    """For rows of `width` values. Those of `basis` don't tell, so it gets enough for any index."""
    if isinstance(encoding, Circuit):
        return encoding.qubits
    qubits = width
    if encoding == "basis":
        return MAX_INDEX_BITS
    if encoding == "amplitude":
        qubits = max((width - 1).bit_length(), 1)
    if encoding == "iqp":
        qubits = math.isqrt(2 * width)
        if qubits * (qubits + 1) // 2 != width:
            raise InvalidInput(
                f"iqp takes n(n + 1)/2 values for n qubits, but the rows have {width}"
            )
    if not width:
        raise InvalidInput("the rows have no columns", cause="bad_shape")
    if most is not None and qubits > most:
        raise InvalidInput(f"{width} columns need {qubits} qubits, but the most is {most}")
    return qubits


def qubits_from_width(encoding: Encoding, width: int, most: int) -> int:
    """The same for states and expectations, where `basis` can't take enough for any index."""
    if encoding == "basis":
        raise InvalidInput("basis needs qubits here, since no index tells how large others are")
    return fewest_qubits(encoding, width, most)


def qubits_for(encoding: Encoding, qubits: int | None, table: Rows, most: int) -> int | None:
    """The caller's `qubits`, or else the fewest that fit the table."""
    if qubits is not None or not isinstance(encoding, str):
        return qubits
    if encoding == "basis" and isinstance(table, np.ndarray):
        return index_bits([table], most)
    return qubits_from_width(encoding, table.shape[1], most)


def index_bits(parts: Iterable[Array], most: int = MAX_INDEX_BITS) -> int:
    """The qubits for these rows of `basis`. The server names the row of what is no index."""
    largest = max(int(part.real.max(initial=1, where=np.isfinite(part))) for part in parts)
    return min(largest.bit_length(), most, MAX_INDEX_BITS)
