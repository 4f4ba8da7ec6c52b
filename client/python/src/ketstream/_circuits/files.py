"""Reads a circuit from its own JSON, from Qiskit's QPY, or from OpenQASM."""

import io
from typing import Any

import numpy as np

from ketstream._circuits import qasm
from ketstream._circuits.circuit import Circuit
from ketstream._circuits.parameters import Declared, Roles, assign_roles
from ketstream._errors import bad_circuit, needs_extra
from ketstream._files.source import Source
from ketstream._versions import check_version

# "QISKIT", the format's version, and the version of Qiskit that wrote the file.
_QPY_HEADER_BYTES = 10
_OPTION = "--weight-names"


def _load_qpy(data: bytes) -> Any:
    with needs_extra("qiskit", "reading QPY"):
        from qiskit import qpy
    check_version("qiskit")
    try:
        circuits = qpy.load(io.BytesIO(data))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # Of many types, and a panic in Qiskit's Rust is no Exception.
        raise bad_circuit(f"Qiskit can't read it: {str(error) or type(error).__name__}") from error
    # Qiskit reads only the first of several dumps to one file.
    count = len(circuits) + data.count(data[:_QPY_HEADER_BYTES]) - 1
    if count != 1:
        raise bad_circuit(f"it holds {count} circuits, and must hold one")
    layout = circuits[0].layout
    if layout is not None and layout.final_index_layout() != list(range(circuits[0].num_qubits)):
        raise bad_circuit(
            "it was transpiled, and its layout moves or adds qubits; save the circuit from before "
            "that or, for the physical qubits' states, ketstream.Circuit.from_qiskit(qc).save(path)"
        )
    return circuits[0]


def _from_qpy(data: bytes, weight_names: list[str] | None, count: int) -> tuple[Circuit, Roles]:
    circuit = _load_qpy(data)
    parameters = list(circuit.parameters)
    roles = assign_roles([Declared(each.name) for each in parameters], weight_names, count, _OPTION)
    weights = np.array([parameters[at] for at in roles.weights], object)
    row = [parameters[at] for at in roles.row]
    return Circuit.from_qiskit(circuit, weights.reshape(roles.weight_shape or 0), inputs=row), roles


def _from_qasm(data: bytes, weight_names: list[str] | None, count: int) -> tuple[Circuit, Roles]:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeError as error:
        raise bad_circuit(f"it is not text in UTF-8: {error}") from None
    message, roles = qasm.lower(text, weight_names, count, _OPTION)
    return Circuit(message), roles


_READERS = {".qpy": _from_qpy, ".qasm": _from_qasm, ".qasm3": _from_qasm}


def names_parameters(path: str) -> bool:
    """Whether the file leaves it to the caller to say which of its parameters are the weights."""
    return "".join(Source(path).suffixes[-1:]) in _READERS


def read_circuit(
    path: str, weight_names: list[str] | None, weight_count: int
) -> tuple[Circuit, Roles | None]:
    """There are roles if the file names its parameters."""
    with Source(path) as source, source.naming():
        data = source.open().read()
        if names_parameters(path):
            return _READERS[source.suffixes[-1]](data, weight_names, weight_count)
        if data.startswith(b"QISKIT") or b"OPENQASM" in data[:1024].partition(b"{")[0]:
            raise bad_circuit("the name of a QPY file must end in .qpy, and of OpenQASM in .qasm")
        if weight_names is not None:
            raise bad_circuit("--weight-names is only for a .qpy or .qasm file")
        return Circuit.from_json(data), None
