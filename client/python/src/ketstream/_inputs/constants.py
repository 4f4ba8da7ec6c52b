"""Reads the numbers that a circuit or an observable holds as constants.

No gradient reaches a constant, so a tensor that is being trained is refused, and not frozen.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ketstream._errors import InvalidInput
from ketstream._inputs.frameworks import is_a, unwrap
from ketstream._types import Array

_PLAIN = frozenset([bool, int, float, complex, str, np.float64, np.complex128])

_IN_A_CIRCUIT = "pass it as the weights, or detach it"


def leaves(value: Any) -> Iterator[Any]:
    """The numbers and arrays within lists, dicts, object arrays and PennyLane's operators."""
    pending, seen = [value], {}
    while pending:
        each = pending.pop()
        if type(each) in _PLAIN:
            continue
        if isinstance(each, list | tuple):
            pending += each
        elif isinstance(each, dict):
            # A Hamiltonian may have thousands of plain coefficients, and is checked at every call.
            if not _PLAIN.issuperset(map(type, each.values())):
                pending += each.values()
        elif isinstance(each, np.ndarray) and each.dtype == object:
            pending += each.flat
        elif not is_a(each, "pennylane.operation", "Operator"):
            yield each
        elif id(each) not in seen:
            seen[id(each)] = each
            pending += [each.data, each.hyperparameters]


def _trainable_kind(value: Any) -> str | None:
    if is_a(value, "torch", "Tensor"):
        tangent = sys.modules["torch"].autograd.forward_ad.unpack_dual(value).tangent
        trained = value.requires_grad or tangent is not None
        return "a PyTorch tensor that requires a gradient" if trained else None
    if is_a(value, "jax.core", "Tracer"):
        return "an array that JAX is tracing"
    return "an array that Autograd is tracing" if is_a(value, "autograd.tracer", "Box") else None


def refuse_trainable(value: Any, remedy: str = _IN_A_CIRCUIT) -> None:
    """Raises an error if `value` is, or holds, a tensor that a framework differentiates."""
    for leaf in leaves(value):
        if kind := _trainable_kind(leaf):
            raise InvalidInput(
                f"it holds {kind}, but gradients reach only the rows and the weights; {remedy}",
                cause="requires_gradient",
            )


def constant_array(value: Any, remedy: str = _IN_A_CIRCUIT) -> Array:
    """A dense complex128 copy of any framework's array, or of a SciPy sparse one."""
    refuse_trainable(value, remedy)
    dense = value.toarray() if is_a(value, "scipy.sparse", "sparray", "spmatrix") else unwrap(value)
    return np.array(dense, complex)
