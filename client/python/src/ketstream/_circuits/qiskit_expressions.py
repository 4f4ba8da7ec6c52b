"""Turns Qiskit's parameter expressions into symbols.

Qiskit has no public way to walk an expression: `sympify` needs SymPy and is slow, and `str` is
ambiguous. So this reads the private `_qpy_replay`, a program for a stack, whose meaning has changed
between releases. `check_reading` holds our reading of it against Qiskit's own binding.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import qiskit
from qiskit import circuit as qc

from ketstream._circuits.symbols import apply
from ketstream._errors import MissingExtra, bad_circuit
from ketstream._versions import SUPPORTED

_OF_TWO = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "power"}
_OF_ONE = {
    **{name.upper(): name for name in ["sin", "cos", "tan", "exp", "log", "abs", "sign"]},
    **{f"A{name.upper()}": f"arc{name}" for name in ["sin", "cos", "tan"]},
}


def value_of(value: Any, known: Mapping[Any, Any], apply: Callable[..., Any] = apply) -> Any:
    """`known` has each parameter's value, and `apply` applies one of the protocol's functions."""
    if not isinstance(value, qc.ParameterExpression):
        return value
    if isinstance(value, qc.Parameter):
        if value not in known:
            raise bad_circuit(f"the parameter {value.name} is neither an input nor a weight")
        return known[value]
    if not value.parameters:
        return value.numeric()
    stack: list[Any] = []
    for step in value._qpy_replay:
        stack += [value_of(each, known, apply) for each in (step.lhs, step.rhs) if each is not None]
        name = str(step.op).rpartition(".")[2]
        if name in _OF_TWO:
            stack[-2:] = [apply(_OF_TWO[name], *stack[-2:])]
        elif name[0] == "R" and name[1:] in _OF_TWO:
            stack[-2:] = [apply(_OF_TWO[name[1:]], stack[-1], stack[-2])]
        elif name in _OF_ONE:
            stack[-1] = apply(_OF_ONE[name], stack[-1])
        elif name == "CONJ":
            stack[-1] = stack[-1].conjugate()
        else:
            raise bad_circuit(f"the expression {value!s:.80} has {name}, which a circuit can't")
    return stack[-1]


@functools.cache
def check_reading() -> None:
    """Raises MissingExtra if this Qiskit stores expressions in a way that `value_of` misreads."""
    a, b = qc.Parameter("a"), qc.Parameter("b")
    values = {a: 0.7, b: 0.3}
    # The operands' order is what can go wrong, and its form depends on which of them are nested.
    sides = [(left, right) for left in (a, a.cos(), 1.5) for right in (b, b.sin())] + [(a, 1.5)]
    for left, right in sides:
        for probe in (left - right, left / right, left**right):
            try:
                found = value_of(probe, values, lambda name, *each: getattr(np, name)(*each))
            except (AttributeError, IndexError, TypeError, ValueError):
                found = math.nan
            if not math.isclose(found, probe.bind_all(values)):
                raise MissingExtra(
                    f"Ketstream can't read the expressions of qiskit {qiskit.__version__}, such as "
                    f"{probe}: pip install '{SUPPORTED['qiskit']}'",
                    cause="unsupported_version",
                )
