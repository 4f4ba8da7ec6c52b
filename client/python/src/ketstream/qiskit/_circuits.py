"""Imports the circuits that a primitive is given, once for each structure."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from qiskit import circuit as qc
from qiskit.circuit import library

from ketstream._cache import BoundedCache
from ketstream._circuits.circuit import Circuit
from ketstream._errors import bad_circuit
from ketstream._operations.keys import NoKey, key_of

# An operation of these classes has only its parameters, and any controls' values.
_PLAIN = {each.base_class for each in library.get_standard_gate_name_mapping().values()}
_PLAIN |= {qc.Barrier, library.UnitaryGate}

# The size is in gates.
known: BoundedCache[Circuit] = BoundedCache(256, 1 << 20)


def _key_of_parameter(value: Any) -> Hashable:
    """Qiskit takes expressions for equal if their constants are close, but prints them exactly."""
    if type(value) is float or isinstance(value, qc.Parameter):
        return value
    return (str(value), value) if isinstance(value, qc.ParameterExpression) else key_of(value)


def _key_of_operation(operation: Any) -> Hashable:
    kind = getattr(operation, "base_class", None)
    if kind in _PLAIN:
        return kind, getattr(operation, "ctrl_state", None)
    if kind is library.PauliEvolutionGate:
        return kind, key_of(operation.operator)
    if kind in (qc.Gate, qc.Instruction) and operation.definition is not None:
        return operation.name, _key_of_circuit(operation.definition)
    raise NoKey


def _key_of_circuit(circuit: Any) -> Hashable:
    """A circuit can change, so this is a copy of all that its gates depend on."""
    numbers = {qubit: number for number, qubit in enumerate(circuit.qubits)}
    key: list[Hashable] = [len(numbers), _key_of_parameter(circuit.global_phase)]
    for each in circuit.data:
        # An instruction is quicker to ask than its operation, but doesn't list a matrix.
        own = each if (is_standard := each.is_standard_gate()) else each.operation
        kind = each.name if is_standard else _key_of_operation(own)
        qubits = tuple([numbers[qubit] for qubit in each.qubits])
        key.append((kind, qubits, *map(_key_of_parameter, own.params)))
    return tuple(key)


def imported(circuit: Any) -> Circuit:
    """Its row has all of the circuit's parameters, in Qiskit's order."""
    try:
        key = _key_of_circuit(circuit)
    except (NoKey, RecursionError):
        return Circuit.from_qiskit(circuit)
    if found := known.get(key):
        return found
    made = Circuit.from_qiskit(circuit)
    return known.put(key, made, circuit.size() + made._head[3])


class Imports:
    """For one job, whose parts often share the very same circuit."""

    def __init__(self) -> None:
        # Each entry keeps its circuit, so that no other gets the same id.
        self._by_id: dict[int, tuple[Circuit, list[Any], Any]] = {}

    def of(self, circuit: Any) -> tuple[Circuit, list[Any]]:
        """The imported circuit, and the parameters of its row."""
        if id(circuit) not in self._by_id:
            self._by_id[id(circuit)] = imported(circuit), list(circuit.parameters), circuit
        return self._by_id[id(circuit)][:2]

    def rows_of(self, pub: Any) -> tuple[Circuit, Any]:
        """A row for each set of values that the pub binds."""
        circuit, parameters = self.of(pub.circuit)
        values = pub.parameter_values
        if not parameters:
            return circuit, np.zeros((values.size, 1))
        return circuit, values.as_array(parameters).reshape(values.size, len(parameters))


class Measured(NamedTuple):
    """A circuit's final measurements. Bit i of an engine's outcome is that of `qubits[i]`."""

    qubits: tuple[int, ...]
    # For each classical bit that is written, the bit of the outcome that it gets.
    bits: dict[Any, int]

    @classmethod
    def of(cls, circuit: Any) -> "Measured":
        sources = {}
        for each in circuit.data:
            if each.name == "measure":
                sources[each.clbits[0]] = circuit.find_bit(each.qubits[0]).index
            elif each.clbits:
                raise bad_circuit(f"{each.name} has classical bits; decompose it first")
        qubits = tuple(sorted(set(sources.values())))
        return cls(qubits, {bit: qubits.index(qubit) for bit, qubit in sources.items()})
