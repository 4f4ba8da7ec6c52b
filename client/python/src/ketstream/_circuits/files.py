"""Reads a circuit from its own JSON, or through Qiskit from QPY or OpenQASM 3."""

import io
import re
from collections import defaultdict
from typing import Any

from ketstream._circuits.circuit import Circuit
from ketstream._errors import Error, bad_circuit, needs_extra, prefixed
from ketstream._files.source import Source


def _from_qpy(data: bytes) -> tuple[Any, list[Any]]:
    with needs_extra("qiskit", "reading QPY"):
        from qiskit import qpy
    circuits = qpy.load(io.BytesIO(data))
    if len(circuits) != 1:
        raise bad_circuit(f"it holds {len(circuits)} circuits, and must hold one")
    return circuits[0], list(circuits[0].parameters)


def _from_qasm(data: bytes) -> tuple[Any, list[Any]]:
    """The parameters are in the order of their declarations. Qiskit's would put x_10 before x_2."""
    with needs_extra("qiskit", "reading OpenQASM 3"):
        import openqasm3
        import qiskit_qasm3_import
        from qiskit.circuit import Parameter
    program = openqasm3.parse(data.decode("utf-8-sig"))
    circuit = qiskit_qasm3_import.convert(program)
    used = {each.name: each for each in circuit.parameters}
    names = [
        each.identifier.name
        for each in program.statements
        if isinstance(each, openqasm3.ast.IODeclaration)
    ]
    return circuit, [used[name] if name in used else Parameter(name) for name in names]


_READERS = {".qpy": _from_qpy, ".qasm": _from_qasm, ".qasm3": _from_qasm}


def _weights_among(parameters: list[Any], names: list[str] | None, count: int) -> list[Any]:
    """A family's names differ only in a number at the end, as a vector's do."""
    families = defaultdict(list)
    for each in parameters:
        families[re.sub(r"^_+|[\[_]*\d+[\]_]*$", "", each.name)].append(each)
    listing = ", ".join(f"{name} ({len(members)})" for name, members in families.items()) or "none"
    if names is None:
        names = [name for name, members in families.items() if len(members) == count]
        if count and len(names) != 1:
            raise bad_circuit(
                f"say with --weight-names which parameters the {count} weights are: {listing}"
            )
    known = {each.name: [each] for each in parameters} | families
    if unknown := [name for name in names if name not in known]:
        raise bad_circuit(f"it has no parameter {unknown[0]!r}; it has {listing}")
    return [each for name in names for each in known[name]]


def read_circuit(path: str, weight_names: list[str] | None, weight_count: int) -> Circuit:
    with Source(path) as source, prefixed(f"{source.name}: "):
        data = source.open().read()
        reader = _READERS.get(source.suffixes[-1] if source.suffixes else "")
        if reader is None:
            if weight_names is not None:
                raise bad_circuit("--weight-names is only for a .qpy or .qasm file")
            return Circuit.from_json(data)
        try:
            circuit, parameters = reader(data)
        except Error:
            raise
        except Exception as error:  # These readers raise errors of many types.
            raise bad_circuit(
                f"Qiskit can't read it: {str(error) or type(error).__name__}"
            ) from error
        weights = _weights_among(parameters, weight_names, weight_count)
        trained = set(weights)
        return Circuit.from_qiskit(
            circuit, weights, inputs=[each for each in parameters if each not in trained]
        )
