"""Lowers a Qiskit circuit to the protocol's gates, as its Statevector would apply it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ketstream._circuits import gates, synthesis
from ketstream._circuits.gates import Gate, Qubits, phase, rotation
from ketstream._circuits.symbols import Symbol, apply
from ketstream._errors import bad_circuit, needs_extra
from ketstream.v1 import encoder_pb2 as pb

with needs_extra("qiskit", "a Qiskit circuit"):
    from qiskit import circuit as qc
    from qiskit import quantum_info
    from qiskit.circuit import library
    from qiskit.exceptions import QiskitError


def _u(q: Qubits, theta: Any, phi: Any, lam: Any) -> list[Gate]:
    return [phase(lam, q), rotation("Y", q, theta), phase(phi, q)]


def _about(paulis: str) -> Callable[..., list[Gate]]:
    return lambda q, angle: [rotation(paulis, q, angle)]


def _fixed(kind: str) -> Callable[..., list[Gate]]:
    return lambda q: [Gate(kind, q)]


def _turn(fraction: float) -> Callable[..., list[Gate]]:
    return lambda q: [phase(2 * math.pi * fraction, q)]


# By class, since a gate of the user's own may have any name. Each takes the qubits and parameters.
_DIRECT: dict[type, Callable[..., list[Gate]]] = {
    library.HGate: _fixed("h"),
    library.XGate: _fixed("x"),
    library.YGate: _fixed("y"),
    library.ZGate: _fixed("z"),
    library.SwapGate: _fixed("swap"),
    library.SGate: _turn(1 / 4),
    library.SdgGate: _turn(-1 / 4),
    library.TGate: _turn(1 / 8),
    library.TdgGate: _turn(-1 / 8),
    library.RXGate: _about("X"),
    library.RYGate: _about("Y"),
    library.RZGate: _about("Z"),
    library.RXXGate: _about("XX"),
    library.RYYGate: _about("YY"),
    library.RZZGate: _about("ZZ"),
    library.RZXGate: _about("ZX"),
    library.PhaseGate: lambda q, angle: [phase(angle, q)],
    library.U1Gate: lambda q, angle: [phase(angle, q)],
    library.GlobalPhaseGate: lambda _, angle: [phase(angle)],
    library.UGate: _u,
    library.U3Gate: _u,
    library.U2Gate: lambda q, phi, lam: _u(q, math.pi / 2, phi, lam),
    library.IGate: lambda _: [],
    qc.Barrier: lambda _: [],
    qc.Delay: lambda *_: [],
}

_OF_TWO = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "power"}
_RENAMED = {"ASIN": "arcsin", "ACOS": "arccos", "ATAN": "arctan"}


def _is_symbolic(operation: Any) -> bool:
    values = getattr(operation, "params", ())
    return any(isinstance(each, qc.ParameterExpression) and each.parameters for each in values)


class _Importer:
    def __init__(self, known: dict[Any, Any]) -> None:
        self._known = known

    def value(self, value: Any) -> Any:
        if not isinstance(value, qc.ParameterExpression):
            return value
        if isinstance(value, qc.Parameter):
            if value not in self._known:
                raise bad_circuit(f"the parameter {value.name} is neither an input nor a weight")
            return self._known[value]
        if not value.parameters:
            return value.numeric()
        # This is the form in which QPY stores an expression: a program for a stack.
        stack: list[Any] = []
        for step in value._qpy_replay:
            stack += [self.value(each) for each in (step.lhs, step.rhs) if each is not None]
            name = str(step.op).rpartition(".")[2]
            if name in _OF_TWO:
                stack[-2:] = [apply(_OF_TWO[name], *stack[-2:])]
            elif name[1:] in _OF_TWO:
                stack[-2:] = [apply(_OF_TWO[name[1:]], stack[-1], stack[-2])]
            elif name == "CONJ":
                stack[-1] = stack[-1].conjugate()
            else:
                stack[-1] = apply(_RENAMED.get(name, name.lower()), stack[-1])
        return stack[-1]

    def circuit(self, circuit: Any, qubits: Qubits, skipped: int = 0) -> list[Gate]:
        places = dict(zip(circuit.qubits, qubits, strict=True))
        result = []
        if isinstance(circuit.global_phase, qc.ParameterExpression) or circuit.global_phase:
            result = [phase(self.value(circuit.global_phase))._replace(label="global phase")]
        for each in circuit.data[skipped:]:
            lowered = self._operation(each.operation, [places[qubit] for qubit in each.qubits])
            result += gates.labelled(lowered, each.name)
            gates.check_count(len(result))
        return result

    def _operation(self, operation: Any, qubits: Qubits) -> list[Gate]:
        name = operation.name
        if direct := _DIRECT.get(getattr(operation, "base_class", type(operation))):
            return direct(qubits, *map(self.value, operation.params))
        if isinstance(operation, qc.AnnotatedOperation):
            return self._annotated(operation.base_op, operation.modifiers, qubits)
        if isinstance(operation, qc.ControlledGate) and _is_plainly_controlled(operation):
            count = operation.num_ctrl_qubits
            return _controlled(
                self._operation(operation.base_gate, qubits[count:]), operation, qubits
            )
        if isinstance(operation, library.PauliEvolutionGate):
            return self._evolution(operation, qubits)
        if isinstance(operation, library.HamiltonianGate):
            matrix, time = operation.params
            return synthesis.evolution([], self.value(time), qubits[::-1], lambda: matrix, name)
        if isinstance(operation, library.PermutationGate):
            return gates.permutation(list(operation.pattern), qubits)
        if isinstance(operation, qc.BoxOp):
            return self.circuit(operation.body, qubits)
        if isinstance(operation, qc.ForLoopOp):
            return self._loop(operation, qubits)
        if isinstance(operation, qc.ControlFlowOp):
            raise bad_circuit(f"{name} branches on data, which a circuit can't")
        return self._other(operation, qubits)

    def _other(self, operation: Any, qubits: Qubits) -> list[Gate]:
        name = operation.name
        if name == "ParameterizedInitialize":
            raise bad_circuit("raw_feature_vector must come first, on all qubits and on the row")
        if isinstance(operation, library.Initialize):
            raise bad_circuit(
                "initialize resets its qubits, which a circuit can't; use prepare_state"
            )
        has_matrix = hasattr(operation, "__array__") and not _is_symbolic(operation)
        literal = isinstance(
            operation, library.UnitaryGate | quantum_info.Operator | quantum_info.Clifford
        )
        if has_matrix and len(qubits) <= (synthesis.MAX_MATRIX_QUBITS if literal else 2):
            return synthesis.unitary(operation.to_matrix(), qubits[::-1], name)
        try:
            definition = getattr(operation, "definition", None)
        except (QiskitError, TypeError) as error:
            raise bad_circuit(
                f"{name} has no gates while its parameters are unbound: {error}"
            ) from error
        if definition is None:
            raise bad_circuit(f"{name} is not a unitary gate, or has no definition")
        return self.circuit(definition, qubits)

    def _annotated(self, base: Any, modifiers: list[Any], qubits: Qubits) -> list[Gate]:
        if not modifiers:
            return self._operation(base, qubits)
        *inner, last = modifiers
        if isinstance(last, qc.ControlModifier):
            return _controlled(
                self._annotated(base, inner, qubits[last.num_ctrl_qubits :]), last, qubits
            )
        times = last.power if isinstance(last, qc.PowerModifier) else -1
        if times == int(times):
            return gates.power(self._annotated(base, inner, qubits), int(times))
        if _is_symbolic(base) or len(qubits) > synthesis.MAX_MATRIX_QUBITS:
            raise bad_circuit(
                f"{base.name} has parameters or many qubits, so its power must be whole"
            )
        matrix = quantum_info.Operator(qc.AnnotatedOperation(base, modifiers)).data
        return synthesis.unitary(matrix, qubits[::-1], base.name)

    def _evolution(self, gate: Any, qubits: Qubits) -> list[Gate]:
        sparse = quantum_info.SparsePauliOp
        parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
        total = sparse.sum(
            [
                each if isinstance(each, sparse) else sparse.from_sparse_observable(each)
                for each in parts
            ]
        )
        terms = [
            (
                {qubits[place]: pauli for pauli, place in zip(paulis, places, strict=True)},
                factor.real,
            )
            for paulis, places, factor in total.to_sparse_list()
        ]
        return synthesis.evolution(
            terms, self.value(gate.time), qubits[::-1], total.to_matrix, gate.name
        )

    def _loop(self, loop: Any, qubits: Qubits) -> list[Gate]:
        indices, parameter, body = loop.params
        gates.check_count(len(indices))
        result: list[Gate] = []
        for index in indices:
            result += _Importer(self._known | {parameter: index}).circuit(body, qubits)
            gates.check_count(len(result))
        return result


def _is_plainly_controlled(gate: Any) -> bool:
    """Some have further qubits or a phase of their own, or a base whose parameters are stale."""
    base = gate.base_gate
    has_phase = isinstance(base, library.UGate) and len(gate.params) > 3
    if has_phase or gate.num_ctrl_qubits + base.num_qubits != gate.num_qubits:
        return False
    return not base.params or base.base_class in _DIRECT or isinstance(base, library.UnitaryGate)


def _controlled(inner: list[Gate], control: Any, qubits: Qubits) -> list[Gate]:
    count = control.num_ctrl_qubits
    return gates.controlled(
        inner, qubits[:count], [control.ctrl_state >> i & 1 for i in range(count)]
    )


def _parameters(given: Any, what: str) -> Any:
    """As an object array. Vectors of different lengths are joined."""
    if isinstance(given, qc.Parameter):
        given = [given]
    if isinstance(given, str) or not np.iterable(given):
        raise bad_circuit(f"{what} must be Qiskit parameters, not {given!r}")
    parts = [each if isinstance(each, qc.Parameter) else _parameters(each, what) for each in given]
    if len({np.shape(each) for each in parts}) > 1:
        parts = [one for each in parts for one in np.ravel(each)]
    return np.array(parts, object)


def lower(circuit: Any, weights: Any, inputs: Any) -> pb.Circuit:
    if not isinstance(circuit, qc.QuantumCircuit):
        raise bad_circuit(f"from_qiskit takes a QuantumCircuit, not {type(circuit).__name__}")
    trained = _parameters(() if weights is None else weights, "weights")
    known = {each: Symbol("weight", index) for index, each in enumerate(trained.flat)}
    if inputs is None:
        inputs = [each for each in circuit.parameters if each not in known]
    row = list(_parameters(inputs, "inputs").flat)
    known |= {each: Symbol("input", index) for index, each in enumerate(row)}
    if len(known) != trained.size + len(row):
        raise bad_circuit("a parameter is named twice among the inputs and the weights")
    if trained.size and not set(trained.flat) & set(circuit.parameters):
        raise bad_circuit(f"the circuit has none of the weights, such as {trained.flat[0].name}")

    message = pb.Circuit(
        qubits=circuit.num_qubits,
        inputs=len(row) or 1,
        weight_shape=trained.shape if trained.size else (),
    )
    first = circuit.data[0] if circuit.data else None
    starts = bool(
        first is not None
        and first.name == "ParameterizedInitialize"
        and (list(first.qubits), first.params) == (circuit.qubits, row)
    )
    if starts:
        message.amplitude_start.SetInParent()
    gates.add_gates(message, _Importer(known).circuit(circuit, range(circuit.num_qubits), starts))
    return message
