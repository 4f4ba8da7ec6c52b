"""Lowers a Qiskit circuit to the protocol's gates, as its Statevector would apply it."""

import copy
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ketstream._circuits import ends, gates, starts, synthesis
from ketstream._circuits.gates import Gate, Qubits, phase, rotation
from ketstream._circuits.symbols import Symbol
from ketstream._circuits.unrolling import Unrolling
from ketstream._errors import Error, bad_circuit, needs_extra
from ketstream._versions import check_version
from ketstream.v1 import encoder_pb2 as pb

with needs_extra("qiskit", "a Qiskit circuit"):
    from qiskit import circuit as qc
    from qiskit import quantum_info
    from qiskit.circuit import library
    from qiskit.exceptions import QiskitError

from ketstream._circuits import qiskit_expressions

check_version("qiskit")
qiskit_expressions.check_reading()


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
    qc.Measure: lambda q: ends.markers("measure", q),
    qc.Reset: lambda q: ends.markers("reset", q),
}

# Gates whose definitions equal their matrices, so that either may stand for them.
_STANDARD = {each.base_class for each in library.get_standard_gate_name_mapping().values()}


def _class_of(operation: Any) -> type:
    return getattr(operation, "base_class", type(operation))


def _is_symbolic(operation: Any) -> bool:
    values = getattr(operation, "params", ())
    return any(isinstance(each, qc.ParameterExpression) and each.parameters for each in values)


class _Importer:
    def __init__(self, known: dict[Any, Any]) -> None:
        self._known = known
        self._unrolling = Unrolling()

    def value(self, value: Any) -> Any:
        return qiskit_expressions.value_of(value, self._known)

    def circuit(self, circuit: Any, qubits: Qubits, skipped: int | None = None) -> list[Gate]:
        # A definition may leave out its gate's last qubits, as mcx with a dirty V chain does.
        places = dict(zip(circuit.qubits, qubits[: circuit.num_qubits], strict=True))
        result = []
        if isinstance(circuit.global_phase, qc.ParameterExpression) or circuit.global_phase:
            result = [phase(self.value(circuit.global_phase))._replace(label="global phase")]
        self._unrolling.count(len(circuit.data))
        for number, each in enumerate(circuit.data):
            if number == skipped:
                continue
            try:
                lowered = self._operation(each.operation, [places[qubit] for qubit in each.qubits])
            except (Error, RecursionError):
                raise
            except Exception as error:  # Qiskit makes a gate's matrix or definition only now.
                raise bad_circuit(f"{each.name} can't be made into gates: {error}") from error
            result += gates.labelled(lowered, each.name)
            gates.check_count(len(result))
        return result

    def _operation(self, operation: Any, qubits: Qubits) -> list[Gate]:
        name = operation.name
        if direct := _DIRECT.get(_class_of(operation)):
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
            raise bad_circuit(
                "raw_feature_vector must come first on its qubits, and only once, "
                "and take the row or a slice of it"
            )
        # Statevector prefers a matrix to a definition. In Qiskit's own gates the two agree.
        is_own = not _class_of(operation).__module__.startswith("qiskit.")
        has_matrix = hasattr(operation, "__array__") or (
            is_own and getattr(type(operation), "to_matrix", None) not in (None, qc.Gate.to_matrix)
        )
        literal = is_own or isinstance(
            operation, library.UnitaryGate | quantum_info.Operator | quantum_info.Clifford
        )
        if has_matrix and len(qubits) <= (synthesis.MAX_MATRIX_QUBITS if literal else 2):
            if not _is_symbolic(operation):
                return synthesis.unitary(operation.to_matrix(), qubits[::-1], name)
            if is_own:
                _check_definition(operation)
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
            ends.refuse_markers(lowered := self._operation(base, qubits))
            return lowered
        *inner, last = modifiers
        if isinstance(last, qc.ControlModifier):
            return _controlled(
                self._annotated(base, inner, qubits[last.num_ctrl_qubits :]), last, qubits
            )
        times = last.power if isinstance(last, qc.PowerModifier) else -1
        if not (isinstance(times, numbers.Real) and math.isfinite(times)):
            raise bad_circuit(f"the power of {base.name} must be a finite number, not {times}")
        # This also names whatever in the base is not unitary.
        lowered = self._annotated(base, inner, qubits)
        if times == math.floor(times):
            return gates.power(lowered, int(float(times)))
        if _is_symbolic(base) or len(qubits) > synthesis.MAX_MATRIX_QUBITS:
            raise bad_circuit(
                f"{base.name} has parameters or many qubits, so its power must be whole"
            )
        matrix = quantum_info.Operator(qc.AnnotatedOperation(base, modifiers)).data
        return synthesis.unitary(matrix, qubits[::-1], base.name)

    def _evolution(self, gate: Any, qubits: Qubits) -> list[Gate]:
        # Unlike a SparsePauliOp, this stores only the qubits that each term acts on.
        sparse = quantum_info.SparseObservable
        total = sparse.zero(len(qubits))
        for each in gate.operator if isinstance(gate.operator, list) else [gate.operator]:
            total += sparse(each)
        # A projector, such as a control adds, is a sum of two Paulis.
        gates.check_count(
            sum(2 ** sum(each not in "XYZ" for each in term[0]) for term in total.to_sparse_list())
        )
        terms = [
            (
                {qubits[place]: pauli for pauli, place in zip(paulis, places, strict=True)},
                factor.real,
            )
            for paulis, places, factor in total.as_paulis().to_sparse_list()
        ]
        if not terms:
            return []
        return synthesis.evolution(
            terms,
            self.value(gate.time),
            qubits[::-1],
            lambda: quantum_info.SparsePauliOp.from_sparse_observable(total).to_matrix(),
            gate.name,
        )

    def _loop(self, loop: Any, qubits: Qubits) -> list[Gate]:
        indices, parameter, body = loop.params
        if not isinstance(indices, range | tuple | list):
            raise bad_circuit("for_loop's range depends on data, which a circuit's can't")
        outer = self._known.get(parameter)
        result: list[Gate] = []
        with self._unrolling.repeated(indices, len(body.data)):
            for index in indices:
                self._unrolling.count()
                self._known[parameter] = index
                result += self.circuit(body, qubits)
                gates.check_count(len(result))
        self._known.pop(parameter, None)
        if outer is not None:
            self._known[parameter] = outer
        return result


def _check_definition(gate: Any) -> None:
    """For a user's gate with parameters, whose definition has to stand for its matrix."""
    if gate.definition is None:
        raise bad_circuit(f"{gate.name} has parameters and only a matrix; give it a definition")
    holder = qc.QuantumCircuit(gate.num_qubits)
    holder.append(copy.deepcopy(gate), holder.qubits)
    bound = holder.assign_parameters(np.linspace(0.3, 0.9, holder.num_parameters)).data[0].operation
    if not np.allclose(bound.to_matrix(), quantum_info.Operator(bound.definition).data, 0, 1e-10):
        raise bad_circuit(f"{gate.name} has a matrix and a definition that differ")


def _is_plainly_controlled(gate: Any) -> bool:
    """Whether controlling the base's gates gives what the gate's own definition does.

    Some have further qubits or a phase of their own, or a base whose parameters are stale.
    """
    base = gate.base_gate
    has_phase = isinstance(base, library.UGate) and len(gate.params) > 3
    if has_phase or gate.num_ctrl_qubits + base.num_qubits != gate.num_qubits:
        return False
    if base.base_class in _DIRECT or isinstance(base, library.UnitaryGate):
        return True
    return not base.params and _equals_its_definition(base)


def _equals_its_definition(operation: Any) -> bool:
    """Qiskit controls a block by its definitions, where an evolution is only a product formula."""
    kind = _class_of(operation)
    if kind in _STANDARD or kind in _DIRECT or isinstance(operation, library.UnitaryGate):
        return True
    if isinstance(operation, qc.AnnotatedOperation):
        return _equals_its_definition(operation.base_op)
    if isinstance(operation, library.PauliEvolutionGate) or not kind.__module__.startswith(
        "qiskit."
    ):
        return False
    definition = getattr(operation, "definition", None)
    return definition is None or all(
        each.is_standard_gate() or _equals_its_definition(each.operation)
        for each in definition.data
    )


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
    if isinstance(given, set | frozenset):
        raise bad_circuit(f"{what} must be in an order, which a set has not; give a list")
    parts = [each if isinstance(each, qc.Parameter) else _parameters(each, what) for each in given]
    if len({np.shape(each) for each in parts}) > 1:
        parts = [one for each in parts for one in np.ravel(each)]
    return np.array(parts, object)


def _amplitude_start(
    circuit: Any, row: list[Any], message: pb.Circuit
) -> tuple[int | None, list[int]]:
    """For a raw_feature_vector that can be the start: its instruction's number, and its qubits."""
    used: set[Any] = set()
    for number, each in enumerate(circuit.data):
        if each.name == "ParameterizedInitialize":
            first = row.index(each.params[0]) if each.params[0] in row else len(row)
            columns = range(first, first + len(each.params))
            if each.params != row[first : columns.stop] or not used.isdisjoint(each.qubits):
                break
            starts.take_columns(message, columns)
            return number, [circuit.find_bit(qubit).index for qubit in each.qubits]
        if each.name != "barrier":
            used.update(each.qubits)
    return None, []


def lower(circuit: Any, weights: Any, inputs: Any) -> pb.Circuit:
    if not isinstance(circuit, qc.QuantumCircuit):
        raise bad_circuit(f"from_qiskit takes a QuantumCircuit, not {type(circuit).__name__}")
    named = {}
    if isinstance(weights, Mapping) and not any(isinstance(each, qc.Parameter) for each in weights):
        named = {name: _parameters(each, f"weights[{name!r}]") for name, each in weights.items()}
        weights = [each for array in named.values() for each in array.flat]
    trained = _parameters(() if weights is None else weights, "weights")
    known = {each: Symbol("weight", index) for index, each in enumerate(trained.flat)}
    if inputs is None:
        inputs = [each for each in circuit.parameters if each not in known]
    shaped_row = _parameters(inputs, "inputs")
    row = list(shaped_row.flat)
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
    if named:
        gates.name_weights(message, {name: array.shape for name, array in named.items()})
    if shaped_row.ndim > 1 and row:
        message.input_shape.sizes.extend(shaped_row.shape)
    number, started = _amplitude_start(circuit, row, message)
    try:
        lowered = _Importer(known).circuit(circuit, range(circuit.num_qubits), number)
    except RecursionError:
        raise bad_circuit("the circuit's gates are nested too deeply") from None
    swaps = gates.labelled(starts.moved_to(started, message), "raw_feature_vector")
    gates.add_gates(message, swaps + ends.without_ends(lowered, started))
    return message
