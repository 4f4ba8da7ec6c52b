"""Lowers PennyLane's embeddings and preparations of states."""

import math
import operator
from typing import Any

import numpy as np

from ketstream._circuits import starts
from ketstream._circuits.gates import Gate, Qubits, phase, rotation
from ketstream._circuits.symbols import Symbol
from ketstream._errors import bad_circuit
from ketstream.v1 import encoder_pb2 as pb


def basis_state(bits: Any, qubits: Qubits) -> list[Gate]:
    """Flips each qubit whose value is 1. As in PennyLane, the values get a gradient of 0."""
    if np.shape(bits) != (len(qubits),):
        raise bad_circuit("it needs one bit for each wire")
    result = []
    for bit, qubit in zip(bits, qubits, strict=True):
        # For a bit this is log(1). For any other value it is log(0), which fails the row.
        with np.errstate(divide="ignore"):
            check = np.log(1 - abs(np.sign(bit * (bit - 1))))
        angle = math.pi * (np.sign(bit) + check)
        result += [rotation("X", [qubit], angle), phase(angle / 2)]
    return result


def _divisor(values: Any) -> Symbol | None:
    """The square root that all of the values are divided by, if there is one."""
    if any(each.function != "divide" for each in values):
        return None
    root: Symbol = values[0].operands[1]
    shared = root.function == "sqrt" and all(each.operands[1] is root for each in values)
    return root if shared else None


def columns_of(values: Any, row: list[Symbol]) -> range | None:
    """The run of the row's columns that `values` are, perhaps all divided by one root."""
    if np.ndim(values) != 1 or not all(isinstance(each, Symbol) for each in values):
        return None
    if _divisor(values) is not None:
        values = [each.operands[0] for each in values]
    first = int(values[0].value) if values[0].function == "input" else len(row)
    columns = range(first, first + len(values))
    is_run = columns.stop <= len(row) and all(map(operator.is_, values, row[first:]))
    return columns if is_run else None


def _squared_input(term: Symbol) -> int:
    """The i for which `term` is x[i] * x[i] or x[i] ** 2, perhaps of abs(x[i]). Otherwise -1."""
    if term.function == "abs":
        term = term.operands[0]
    if term.function not in ("multiply", "power"):
        return -1
    base, other = (each.operands[0] if each.function == "abs" else each for each in term.operands)
    wanted = ("constant", 2) if term.function == "power" else ("input", base.value)
    is_square = (other.function, other.value) == wanted
    return int(base.value) if is_square and base.function == "input" else -1


def _is_norm(root: Symbol, columns: range) -> bool:
    """Whether `root` is the square root of the sum of the squares of these inputs."""
    pending = [root.operands[0]]
    squared: list[int] = []
    while pending and len(squared) <= len(columns):
        if (term := pending.pop()).function == "add":
            pending += term.operands
        else:
            squared.append(_squared_input(term))
    return sorted(squared) == list(columns)


def amplitude_start(op: Any, columns: range, places: list[int], message: pb.Circuit) -> list[Gate]:
    """Makes the circuit start from these columns of its row, and returns its first gates."""
    pad, size = op.hyperparameters["pad_with"], 1 << len(places)
    if len(columns) > size or (pad is None and len(columns) < size):
        raise bad_circuit(
            f"its wires have {size} amplitudes, but the row has {len(columns)} values"
        )
    start, root = message.amplitude_start, _divisor(op.data[0])
    if root is not None and not (
        pad is not None or op.hyperparameters["normalize"] or _is_norm(root, columns)
    ):
        raise bad_circuit(
            "the row is divided by something other than its norm; pass normalize=True"
        )
    # PennyLane normalises whenever it is given a padding.
    start.unit_rows = pad is None and root is None and not op.hyperparameters["normalize"]
    pad = complex(pad or 0) if len(columns) < size else 0j
    if pad and root is not None:
        raise bad_circuit("it can pad only the row's own values with anything but 0")
    start.pad_with.CopyFrom(pb.Complex(real=pad.real, imag=pad.imag))
    start.padded_qubits = len(places) if pad and len(places) < message.qubits else 0
    starts.take_columns(message, columns)
    return starts.moved_to(places, message)
