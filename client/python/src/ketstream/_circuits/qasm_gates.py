"""OpenQASM's U, gphase and standard gates, and fractional powers of gates.

Each gate has the matrix of Qiskit's gate of that name, so that a circuit keeps its phases when
Qiskit exports it. The language's own U(θ, φ, λ) is exp(iθ/2) times Qiskit's.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ketstream._circuits import gates, synthesis
from ketstream._circuits.gates import Gate, Qubits, phase, rotation
from ketstream._circuits.symbols import Symbol
from ketstream._errors import bad_circuit, needs_extra
from ketstream._types import Array


class Definition(NamedTuple):
    angles: int
    qubits: int
    # Takes the qubits, and then each angle.
    lower: Callable[..., list[Gate]]
    # The statements that one use comes to, with each loop counted once.
    size: int = 1
    # Whether a power of the gate is the same gate at that multiple of its angle.
    scales: bool = False


def _u(q: Qubits, theta: Any, phi: Any, lam: Any) -> list[Gate]:
    return [phase(lam, q), rotation("Y", q, theta), phase(phi, q)]


def _fixed(kind: str, qubits: int = 1) -> Definition:
    return Definition(0, qubits, lambda q: [Gate(kind, q)])


def _turn(fraction: float) -> Definition:
    return Definition(0, 1, lambda q: [phase(math.tau * fraction, q)])


def _about(pauli: str) -> Definition:
    return Definition(1, 1, lambda q, angle: [rotation(pauli, q, angle)], scales=True)


def controlled(base: Definition) -> Definition:
    def lower(q: Qubits, *angles: Any) -> list[Gate]:
        return gates.controlled(base.lower(q[1:], *angles), q[:1], [1])

    return Definition(base.angles, base.qubits + 1, lower)


_SX = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2
_U = Definition(3, 1, _u)
_PHASE = Definition(1, 1, lambda q, angle: [phase(angle, q)], scales=True)

BUILT_IN = {"U": _U, "gphase": _PHASE._replace(qubits=0)}
STANDARD = {
    **{kind: _fixed(kind) for kind in "xyzh"},
    **{f"c{kind}": controlled(_fixed(kind)) for kind in "xyzh"},
    **{f"r{pauli.lower()}": _about(pauli) for pauli in "XYZ"},
    **{f"cr{pauli.lower()}": controlled(_about(pauli)) for pauli in "XYZ"},
    **dict.fromkeys(["p", "phase"], _PHASE),
    **dict.fromkeys(["cp", "cphase"], _PHASE._replace(qubits=2)),
    "s": _turn(1 / 4),
    "sdg": _turn(-1 / 4),
    "t": _turn(1 / 8),
    "tdg": _turn(-1 / 8),
    "sx": Definition(0, 1, lambda q: [Gate("matrix", q, matrix=_SX)]),
    "swap": _fixed("swap", 2),
    "cswap": controlled(_fixed("swap", 2)),
    "CX": controlled(_fixed("x")),
    "ccx": controlled(controlled(_fixed("x"))),
    "cu": controlled(Definition(4, 1, lambda q, *angles: [phase(angles[3]), *_u(q, *angles[:3])])),
    "id": Definition(0, 1, lambda _: []),
    "u1": _PHASE._replace(scales=False),
    "u2": Definition(2, 1, lambda q, phi, lam: _u(q, math.pi / 2, phi, lam)),
    "u3": _U,
}
# Cirq writes this after including stdgates.inc, which lacks it.
OF_CIRQ = {"sxdg": Definition(0, 1, lambda q: [Gate("matrix", q, matrix=_SX.conj())])}

_MATRICES: dict[str, Array] = {
    "x": np.array([[0, 1], [1, 0]]),
    "y": np.array([[0, -1j], [1j, 0]]),
    "z": np.diag([1, -1]),
    "h": np.array([[1, 1], [1, -1]]) / math.sqrt(2),
    "swap": np.eye(4)[[0, 2, 1, 3]],
}


def _matrix_of(gate: Gate) -> Array:
    """On the gate's own qubits, without its controls."""
    if isinstance(gate.angle, Symbol):
        raise bad_circuit("the gate depends on an input, so its power must be whole")
    if gate.angle is None:
        return _MATRICES[gate.kind] if gate.matrix is None else gate.matrix
    if gate.kind == "phase":
        return np.exp([[1j * gate.angle]])
    half = gate.angle / 2
    pauli = functools.reduce(np.kron, [_MATRICES[each] for each in gate.paulis.lower()])
    return math.cos(half) * np.eye(len(pauli)) - 1j * math.sin(half) * pauli


def _product(lowered: list[Gate], qubits: Qubits) -> Array:
    """The gates' matrix, with the first of `qubits` the most significant."""
    size, axes = 1 << len(qubits), {qubit: axis for axis, qubit in enumerate(qubits)}
    # One axis for each qubit, and a last one for the columns.
    product = np.eye(size, dtype=complex).reshape(*[2] * len(qubits), size)
    for gate in lowered:
        leading = [axes[qubit] for qubit in (*gate.controls, *gate.open_controls, *gate.qubits)]
        values = (1,) * len(gate.controls) + (0,) * len(gate.open_controls)
        block = np.moveaxis(product, leading, range(len(leading)))[values]
        matrix = _matrix_of(gate)
        block[...] = (matrix @ block.reshape(len(matrix), -1)).reshape(block.shape)
    return product.reshape(size, size)


def fractional_power(lowered: list[Gate], qubits: Qubits, exponent: float) -> list[Gate]:
    """The principal one: each eigenvalue exp(ia), with -π < a <= π, becomes exp(i a exponent)."""
    if len(qubits) > synthesis.MAX_MATRIX_QUBITS:
        raise bad_circuit(
            f"the gate has over {synthesis.MAX_MATRIX_QUBITS} qubits, so its power must be whole"
        )
    with needs_extra("qasm", "a fractional power of a gate"):
        from scipy.linalg import schur
    diagonal, vectors = schur(_product(lowered, qubits), output="complex")
    angles = np.angle(diagonal.diagonal())
    # Rounding can put an eigenvalue of -1 on either side of the branch cut.
    angles[angles < 1e-11 - math.pi] += math.tau
    matrix = vectors * np.exp(1j * exponent * angles) @ vectors.conj().T
    return synthesis.unitary(matrix, qubits, "pow")
