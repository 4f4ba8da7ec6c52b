"""Lowers PennyLane's embeddings and preparations of states."""

import math
import operator
from typing import Any

import numpy as np

from ketstream._circuits import gates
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


def is_row(values: Any, row: list[Symbol]) -> bool:
    """Whether `values` are the row's values in order, perhaps all divided by one root."""
    if np.shape(values) != (len(row),) or not all(isinstance(each, Symbol) for each in values):
        return False
    if _divisor(values) is not None:
        values = [each.operands[0] for each in values]
    return all(map(operator.is_, values, row))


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


def _is_norm(root: Symbol, inputs: int) -> bool:
    """Whether `root` is the square root of the sum of the squares of all inputs."""
    pending = [root.operands[0]]
    squared: list[int] = []
    while pending and len(squared) <= inputs:
        if (term := pending.pop()).function == "add":
            pending += term.operands
        else:
            squared.append(_squared_input(term))
    return sorted(squared) == list(range(inputs))


def amplitude_start(op: Any, places: list[int], message: pb.Circuit) -> list[Gate]:
    """Makes the circuit start from its row, and returns the gates that follow that."""
    pad, size = op.hyperparameters["pad_with"], 1 << len(places)
    if message.inputs > size or (pad is None and message.inputs < size):
        raise bad_circuit(
            f"its wires have {size} amplitudes, but the row has {message.inputs} values"
        )
    root = _divisor(op.data[0])
    # PennyLane normalises whenever it is given a padding.
    if pad is None and not op.hyperparameters["normalize"]:
        if root is None:
            message.amplitude_start.unit_rows = True
        elif not _is_norm(root, message.inputs):
            raise bad_circuit(
                "the row is divided by something other than its norm; pass normalize=True"
            )
    pad = complex(pad or 0) if message.inputs < size else 0j
    if pad and (len(places) < message.qubits or root is not None):
        raise bad_circuit("it can pad only the row itself, on all wires, with anything but 0")
    message.amplitude_start.pad_with.CopyFrom(pb.Complex(real=pad.real, imag=pad.imag))
    return moved_from_last_qubits(places, message.qubits)


def moved_from_last_qubits(places: list[int], qubits: int) -> list[Gate]:
    """An amplitude start fills the last qubits, and these swaps take it to `places`."""
    spare = iter(range(qubits - len(places)))
    filled = dict(zip(places, range(qubits - len(places), qubits), strict=True))
    pattern = [filled[qubit] if qubit in filled else next(spare) for qubit in range(qubits)]
    return gates.permutation(pattern, range(qubits))
