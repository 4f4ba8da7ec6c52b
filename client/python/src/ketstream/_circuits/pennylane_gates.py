"""Lowers PennyLane's operations to the protocol's gates.

The reference is default.qubit, which applies an operation's matrix if it has one, and otherwise
its decomposition.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import scipy.linalg

from ketstream._circuits import gates, pennylane_states, synthesis
from ketstream._circuits.gates import Gate, Qubits, phase, rotation
from ketstream._circuits.symbols import Symbol, has_symbols, scalar
from ketstream._errors import bad_circuit
from ketstream._inputs.constants import constant_array, refuse_trainable

_FIXED = {qml.Hadamard: "h", qml.X: "x", qml.Y: "y", qml.Z: "z", qml.SWAP: "swap"}
_ABOUT = {
    **{qml.RX: "X", qml.RY: "Y", qml.RZ: "Z", qml.MultiRZ: "Z"},
    **{qml.IsingXX: "X", qml.IsingYY: "Y", qml.IsingZZ: "Z"},
}
_TURNS = {qml.S: 1 / 4, qml.T: 1 / 8}
_NOTHING = qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot
# The decompositions of these are inexact.
_LITERAL = qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.SpecialUnitary
# The option that says how often each template repeats its gates.
_REPEATS = {
    qml.AmplitudeAmplification: "iters",
    qml.ApproxTimeEvolution: "n",
    qml.IQPEmbedding: "n_repeats",
    qml.QDrift: "n",
    qml.TrotterProduct: "n",
    qml.TrotterizedQfunc: "n",
}


class Importer:
    """`places` gives the qubit of each of some wires."""

    def __init__(self, places: Callable[[Any], list[int]]) -> None:
        self.places = places

    def all_of(self, operations: Any) -> list[Gate]:
        """A template that repeats lists the same objects again, and each is lowered once."""
        operations = list(operations)
        lowered: dict[int, list[Gate]] = {}
        result: list[Gate] = []
        for each in operations:
            if id(each) not in lowered:
                lowered[id(each)] = self.lower(each)
            result += lowered[id(each)]
            gates.check_count(len(result))
        return result

    def lower(self, op: Any) -> list[Gate]:
        refuse_trainable(op)
        kind, qubits = type(op), self.places(op.wires)
        if kind in _FIXED:
            return [Gate(_FIXED[kind], qubits)]
        if kind in _ABOUT:
            return [rotation(_ABOUT[kind] * len(qubits), qubits, _angle(op))]
        if kind is qml.PauliRot:
            return [rotation(op.hyperparameters["pauli_word"], qubits, _angle(op))]
        if kind in (qml.PhaseShift, qml.U1):
            return [phase(_angle(op), qubits)]
        if kind in _TURNS:
            return [phase(2 * math.pi * _TURNS[kind], qubits)]
        if kind is qml.GlobalPhase:
            return [phase(-_angle(op))]
        if kind in _NOTHING:
            return []
        if isinstance(op, qml.ops.Controlled):
            return self._controlled(op, self.lower(op.base))
        if isinstance(op, qml.ops.Adjoint):
            return gates.inverse(self.lower(op.base))
        if isinstance(op, qml.ops.Pow):
            return self._power(op.base, scalar(op.z))
        if isinstance(op, qml.ops.Exp):
            return self._evolution(op.base, synthesis.product(1j, op.coeff))
        if isinstance(op, qml.BasisState) and has_symbols(op.data):
            return pennylane_states.basis_state(op.data[0], qubits)
        if kind is qml.SelectPauliRot:
            return _selected(op.hyperparameters["rot_axis"], op.data[0], qubits)
        return self._other(op, qubits)

    def _controlled(self, op: Any, inner: list[Gate]) -> list[Gate]:
        return gates.controlled(inner, self.places(op.control_wires), op.control_values)

    def _other(self, op: Any, qubits: Qubits) -> list[Gate]:
        _refuse_what_is_not_a_gate(op)
        symbolic = has_symbols(op)
        if isinstance(op, qml.StatePrep) and symbolic:
            raise bad_circuit(
                "amplitudes must be the row or a slice of it, on wires that no gate has touched, "
                "and a circuit has one such state"
            )
        is_users = not type(op).__module__.startswith("pennylane.")
        literal = is_users or isinstance(op, _LITERAL) or not op.has_decomposition
        if (
            (op.has_matrix or op.has_sparse_matrix)
            and not symbolic
            and len(qubits) <= (synthesis.MAX_MATRIX_QUBITS if literal else 2)
        ):
            return synthesis.unitary(_matrix(op), qubits, "it")
        if is_users and op.has_matrix and len(qubits) <= synthesis.MAX_MATRIX_QUBITS:
            _check_against_matrix(op)
        if not op.has_decomposition and op.has_generator:
            return self._evolution(op.generator(), -_angle(op))
        if not op.has_decomposition and (rules := qml.list_decomps(type(op))):
            rule = qml.tape.make_qscript(next(iter(rules)))
            return self.all_of(rule(*op.data, wires=op.wires, **op.hyperparameters).operations)
        if not op.has_decomposition or (symbolic and isinstance(op, _LITERAL)):
            raise bad_circuit("it has no gates whose angles are expressions in its parameters")
        _check_length(op)
        return self.all_of(op.decomposition())

    def _evolution(self, hamiltonian: Any, time: Any) -> list[Gate]:
        """exp(-i time hamiltonian)."""
        while isinstance(hamiltonian, qml.ops.SProd):
            hamiltonian, time = hamiltonian.base, synthesis.product(hamiltonian.scalar, time)
        terms = [
            (dict(zip(self.places(word), word.values(), strict=True)), factor)
            for word, factor in (hamiltonian.pauli_rep or {}).items()
        ]

        def matrix() -> Any:
            if has_symbols(hamiltonian):
                raise bad_circuit(
                    "its coefficients depend on the row or the weights, so its terms must be "
                    "Pauli strings that commute; decompose it into a product formula first"
                )
            return _matrix(hamiltonian)

        return synthesis.evolution(terms, time, self.places(hamiltonian.wires), matrix, "it")

    def _power(self, base: Any, exponent: Any) -> list[Gate]:
        """A power that isn't whole is the principal one: it scales eigenphases in (-pi, pi]."""
        if not isinstance(exponent, Symbol):
            if exponent.imag:
                raise bad_circuit(f"it is not unitary: its exponent is {exponent}")
            if (exponent := exponent.real).is_integer():
                return gates.power(self.lower(base), int(exponent))
        qubits = self.places(base.wires)
        is_small = len(qubits) <= synthesis.MAX_MATRIX_QUBITS
        if is_small and base.has_matrix and not has_symbols(base):
            return _power_of_matrix(constant_array(base.matrix()), exponent, qubits)
        if isinstance(base, qml.ops.Controlled):
            return self._controlled(base, self._power(base.base, exponent))
        lowered = self.lower(base)
        if len(lowered) == 1 and lowered[0].angle is not None:
            # A phase gate's eigenphase is its angle, and a rotation's are half of it.
            scale = 2 if lowered[0].kind == "rotation" else 1
            angle = _principal(lowered[0].angle / scale) * exponent * scale
            return [lowered[0]._replace(angle=angle)]
        # An operation with a generator G is exp(i angle G). That of a power would ignore its root.
        inner = base.base if isinstance(base, qml.ops.Adjoint) else base
        is_plain = type(inner) is qml.ops.Evolution or not isinstance(inner, qml.ops.SymbolicOp)
        if is_small and is_plain and base.has_generator and not has_symbols(base.generator()):
            generator = constant_array(qml.matrix(base.generator(), base.wires))
            values, vectors = np.linalg.eigh(generator)
            angles = [_principal(_angle(base) * each) * exponent for each in values.tolist()]
            return synthesis.in_basis(vectors, angles, qubits, "it")
        raise bad_circuit(f"{base.name} has parameters or many wires, so its power must be whole")


def _angle(op: Any) -> Any:
    value = scalar(op.data[0])
    return value if isinstance(value, Symbol) or value.imag else value.real


def _matrix(op: Any) -> Any:
    return op.matrix() if op.has_matrix else op.sparse_matrix()


def _principal(angle: Any) -> Any:
    """The angle, less the whole turns that bring it within (-pi, pi]."""
    return 2 * np.arctan(np.tan(angle / 2))


def _power_of_matrix(matrix: Any, exponent: Any, qubits: Qubits) -> list[Gate]:
    """PennyLane calls the same function of SciPy's, so an eigenvalue of -1 gets the same root."""
    if matrix.ndim != 2 or not np.allclose(matrix @ matrix.conj().T, np.eye(len(matrix)), 0, 1e-6):
        raise bad_circuit("its base is not one unitary matrix")
    if not isinstance(exponent, Symbol):
        power = scipy.linalg.fractional_matrix_power(matrix, exponent)
        return synthesis.unitary(power, qubits, "it")
    root = scipy.linalg.fractional_matrix_power(matrix, 0.5)
    triangle, vectors = scipy.linalg.schur(root, "complex")
    if np.abs(np.triu(triangle, 1)).max(initial=0) > 1e-6:
        raise bad_circuit("its base has no principal root that is unitary")
    angles = [2 * each * exponent for each in np.angle(triangle.diagonal()).tolist()]
    return synthesis.in_basis(vectors, angles, qubits, "it")


def _refuse_what_is_not_a_gate(op: Any) -> None:
    if isinstance(op, qml.ops.MidMeasure | qml.ops.PauliMeasure | qml.ops.Conditional):
        raise bad_circuit("a circuit can't measure, reset or branch on a measurement")
    if isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix):
        raise bad_circuit("a circuit can't have noise or a mixed state")
    if isinstance(op, qml.operation.CV) or ".qutrit." in type(op).__module__:
        raise bad_circuit("it doesn't act on qubits")


def _check_length(op: Any) -> None:
    """Refuses a template that is too long, before PennyLane lists its operations."""
    if type(op) is qml.QFT:
        gates.check_count(math.comb(len(op.wires), 2))
    if option := _REPEATS.get(type(op)):
        # Each further two orders of a Suzuki formula have five times the gates.
        order = min(op.hyperparameters.get("order", 1), 40)
        gates.check_count(op.hyperparameters[option] * 5 ** max(order // 2 - 1, 0))


def _check_against_matrix(op: Any) -> None:
    """A class of the user's own may have gates that differ from its matrix, if only by a phase."""
    draw = np.random.default_rng(0)
    numbers = [
        draw.uniform(0.1, 0.9, np.shape(each)) if has_symbols(each) else each for each in op.data
    ]
    sample = qml.ops.functions.bind_new_parameters(op, numbers)
    if has_symbols(sample):
        raise bad_circuit("its matrix depends on values that aren't among its parameters")
    if op.has_decomposition:
        parts = sample.decomposition()
    elif op.has_generator:
        parts = [qml.exp(sample.generator(), 1j * numbers[0])]
    else:
        return
    found = qml.matrix(qml.tape.QuantumScript([qml.Identity(op.wires), *parts]), op.wires)
    if not np.allclose(constant_array(found), constant_array(sample.matrix()), 0, 1e-10):
        raise bad_circuit("its matrix, which PennyLane applies, differs from its decomposition")


def _selected(axis: str, angles: Any, qubits: Qubits) -> list[Gate]:
    """The last qubit is turned by the angle whose index the others hold."""
    *controls, target = qubits
    gates.check_count(len(angles))
    return [
        gates.controlled([rotation(axis, [target], angle)], controls, values)[0]
        for angle, values in zip(
            angles, itertools.product([0, 1], repeat=len(controls)), strict=True
        )
    ]
