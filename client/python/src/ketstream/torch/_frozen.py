"""Copies a call's options to nested tuples of constants, which JSON can hold, and back.

torch.compile traces `frozen`, and so compiles again if anything that it reads has changed. The
compiler doesn't watch an array's values, though. So each array is set aside as an input of the
graph, and the tuple has only its number:

    {"Z0": 0.5, "X1": array}  ->  ("dict", ("list", "Z0", "X1"), ("list", 0.5, ("array", 0)))
"""

import base64
import importlib
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ketstream._errors import InvalidInput
from ketstream._operations.observables import Observables
from ketstream._types import Array

# PennyLane's operators that have nothing but wires.
_FIXED = ("PauliX", "PauliY", "PauliZ", "Identity", "Hadamard")


def specialized(number: Any) -> Any:
    """The compiler makes a symbol of a number that has changed. This takes its present value."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number)


def frozen(value: Any, arrays: list[Any], refused: list[str]) -> Any:
    """Appends the value's arrays to `arrays`, as tensors, and what it can't copy to `refused`."""

    def all_of(kind: str, parts: Any) -> tuple[Any, ...]:
        return (kind, *[frozen(each, arrays, refused) for each in parts])

    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, torch.Tensor) and value.requires_grad:
        refused.append("a tensor that requires a gradient")
        return None
    if isinstance(value, (torch.Tensor, np.ndarray, np.generic)):
        arrays.append(torch.as_tensor(value))
        return "array", len(arrays) - 1
    if isinstance(value, (int, float)):
        return specialized(value)
    if isinstance(value, complex):
        return "complex", value.real, value.imag
    if isinstance(value, (list, tuple, range)):
        return all_of("list", value)
    if isinstance(value, dict):
        return all_of("dict", [list(value.keys()), list(value.values())])
    if isinstance(value, Observables):
        matrices = b"" if value.matrices is None else value.matrices.tobytes()
        texts = [base64.b64encode(each).decode() for each in (value.serialized, matrices)]
        return "observables", value.size, value.is_plain, *texts
    if isinstance(value, (types.FunctionType, types.MethodType)):
        refused.append("a function")  # PyTorch 2.11's compiler can't read its type's module.
        return None
    kind = type(value)
    if kind.__module__.startswith("pennylane."):
        if kind.__name__ in _FIXED:
            return all_of(kind.__name__, [value.wires.labels])
        if kind.__name__ in ("Sum", "LinearCombination", "Prod"):
            return all_of("prod" if kind.__name__ == "Prod" else "sum", value.operands)
        if kind.__name__ == "SProd":
            return all_of("s_prod", [value.scalar, value.base])
        if kind.__name__ in ("Hermitian", "BasisStateProjector", "StateVectorProjector"):
            name = "Hermitian" if kind.__name__ == "Hermitian" else "Projector"
            return all_of(name, [value.data[0], value.wires.labels])
    if kind.__module__.startswith("qiskit.") and kind.__name__ == "SparsePauliOp":
        paulis = value.paulis
        return all_of("SparsePauliOp", [paulis.z, paulis.x, paulis._phase, value.coeffs])
    refused.append(f"an argument of the type {kind.__name__}")
    return None


def thawed(tree: Any, arrays: Sequence[Array]) -> Any:
    """`tree` may have been through JSON, which makes lists of its tuples."""
    if not isinstance(tree, list | tuple):
        return tree
    kind, *rest = tree
    if kind == "array":
        return arrays[rest[0]]
    if kind == "observables":
        serialized, matrices = map(base64.b64decode, rest[2:])
        values = np.frombuffer(matrices, "<f8")[None].copy() if matrices else None
        return Observables(serialized, rest[0], values, rest[1])
    parts = [thawed(each, arrays) for each in rest]
    if kind == "list":
        return parts
    if kind == "complex":
        return complex(*parts)
    if kind == "dict":
        return dict(zip(*parts, strict=True))
    if kind == "SparsePauliOp":
        info = importlib.import_module("qiskit.quantum_info")
        z, x, phase, coefficients = parts
        # Qiskit's own phase counts a factor of -i for each Y too.
        paulis = info.PauliList.from_symplectic(z, x, (phase - (z & x).sum(1)) % 4)
        return info.SparsePauliOp(paulis, coefficients)
    if kind not in (*_FIXED, "prod", "sum", "s_prod", "Hermitian", "Projector"):
        raise InvalidInput(f"the graph holds an unknown kind of argument, {kind!r}")
    return getattr(importlib.import_module("pennylane"), kind)(*parts)
