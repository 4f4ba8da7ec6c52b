"""Reads the argument `of`, which lists the qubits whose probabilities are wanted."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from ketstream._errors import InvalidInput
from ketstream._operations.catalogue import index_bits
from ketstream._types import Array


def _invalid(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_observable")


def measured_qubits(of: Any, qubits: int) -> list[int]:
    """The list is empty for None, which stands for all of the `qubits`."""
    if of is None:
        return []
    if isinstance(of, Set | Mapping):
        raise _invalid(f"of must list qubits in order, which a {type(of).__name__} doesn't")
    try:
        # One qubit more than there are is enough to find a repeat, even in an endless iterator.
        given = list(itertools.islice(of, qubits + 1)) if np.iterable(of) else [of]
        is_mask = any(
            str(getattr(each, "dtype", type(each).__name__)).endswith("bool") for each in given
        )
        if is_mask or isinstance(of, str | bytes):
            raise TypeError
        listed = [operator.index(each) for each in given]
    except TypeError:
        raise _invalid(f"of must be a qubit's number or a list of them, not {of!r:.100}") from None
    if not listed:
        raise _invalid("of lists no qubit; leave it out for all of them")
    for at, qubit in enumerate(listed):
        if not 0 <= qubit < qubits:
            raise _invalid(f"of names qubit {qubit}, but the qubits are 0 to {qubits - 1}")
        if qubit in listed[:at]:
            raise _invalid(f"of names qubit {qubit} twice")
    return listed


def basis_qubits_for(tables: Iterable[Array], listed: list[int], most: int) -> int:
    """The qubits for probabilities of `basis`, if the caller gave none: enough for both."""
    return max(index_bits(tables, most), max(listed, default=0) + 1)
