"""Amazon Braket's dialect of OpenQASM 3, which has gates and pragmas of its own, and no include."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ketstream._circuits import gates, synthesis
from ketstream._circuits.gates import Gate, Qubits, phase, rotation
from ketstream._circuits.qasm_gates import OF_CIRQ, STANDARD, Definition, controlled
from ketstream._errors import bad_circuit

_ALIASES = {
    **{"i": "id", "si": "sdg", "ti": "tdg", "v": "sx", "cnot": "cx", "ccnot": "ccx"},
    **{"phaseshift": "p", "cphaseshift": "cp"},
}
# (X I - Y X) / sqrt(2).
_ECR = np.array([[0, 0, 1, 1j], [0, 0, 1j, 1], [1, -1j, 0, 0], [-1j, 1, 0, 0]]) / math.sqrt(2)


def _phase_on(*bits: int) -> Definition:
    return Definition(1, 2, lambda q, angle: gates.controlled([phase(angle)], q, bits))


def _phased_swap(q: Qubits, angle: Any) -> list[Gate]:
    return [*_phase_on(0, 1).lower(q, angle), *_phase_on(1, 0).lower(q, angle), Gate("swap", q)]


def _about_axes(q: Qubits, azimuths: list[Any], gate: Gate) -> list[Gate]:
    """The gate, with each qubit's X axis turned about Z by its azimuth."""
    turns = [rotation("Z", [qubit], angle) for qubit, angle in zip(q, azimuths, strict=True)]
    return [*gates.inverse(turns), gate, *turns]


def _ising(paulis: str) -> Definition:
    return Definition(1, 2, lambda q, angle: [rotation(paulis, q, angle)])


GATES = {
    **{name: STANDARD[standard] for name, standard in _ALIASES.items()},
    **{paulis.lower(): _ising(paulis) for paulis in ("XX", "YY", "ZZ")},
    "vi": OF_CIRQ["sxdg"],
    "cv": controlled(STANDARD["sx"]),
    "cphaseshift00": _phase_on(0, 0),
    "cphaseshift01": _phase_on(0, 1),
    "cphaseshift10": _phase_on(1, 0),
    "pswap": Definition(1, 2, _phased_swap),
    "iswap": Definition(0, 2, lambda q: _phased_swap(q, math.pi / 2)),
    "xy": Definition(1, 2, lambda q, a: [rotation(each, q, -a / 2) for each in ("XX", "YY")]),
    "ecr": Definition(0, 2, lambda q: [Gate("matrix", q, matrix=_ECR)]),
    "gpi": Definition(1, 1, lambda q, a: _about_axes(q, [a], Gate("x", q))),
    "gpi2": Definition(1, 1, lambda q, a: _about_axes(q, [a], rotation("X", q, math.pi / 2))),
    "prx": Definition(2, 1, lambda q, angle, a: _about_axes(q, [a], rotation("X", q, angle))),
    "ms": Definition(3, 2, lambda q, a, b, angle: _about_axes(q, [a, b], rotation("XX", q, angle))),
}


def _unitary(rows: str, qubits: Qubits) -> list[Gate]:
    """`rows` is text such as "[0, 0 - 1.0im], [1.0im, 0]"."""
    if len(qubits) > synthesis.MAX_MATRIX_QUBITS or len(set(qubits)) < len(qubits):
        raise bad_circuit(f"a unitary takes up to {synthesis.MAX_MATRIX_QUBITS} different qubits")
    try:
        entries = re.findall(r"\[([^]]*)\]", re.sub(r"\s", "", rows).replace("im", "j"))
        matrix = np.array([list(map(complex, row.split(","))) for row in entries])
    except ValueError:
        raise bad_circuit("a unitary is a square table of numbers, such as 0.6 - 0.8im") from None
    if matrix.shape != (1 << len(qubits),) * 2:
        raise bad_circuit(f"a matrix of the shape {matrix.shape} doesn't fit {len(qubits)} qubits")
    return gates.labelled(synthesis.unitary(matrix, qubits, "the matrix"), "unitary")


def pragma(command: str, qubits_in: Callable[[str], Qubits]) -> list[Gate]:
    """A pragma that asks for a result, or that keeps a compiler away, has no gates."""
    if re.match(r"braket\s+(result|verbatim)\b", command):
        return []
    if unitary := re.fullmatch(r"braket\s+unitary\s*\(\s*\[([^)]*)\]\s*\)([\w\s$,[\]]+)", command):
        return _unitary(unitary[1], qubits_in(unitary[2]))
    is_noise = re.match(r"braket\s+noise\b", command)
    why = "is noise, which a circuit can't have" if is_noise else "is not supported"
    raise bad_circuit(f"the pragma {command!r:.60} {why}")
