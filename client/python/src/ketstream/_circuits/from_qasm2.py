"""Reads OpenQASM 2 with Qiskit's parser, and with the further gates of Qiskit's qelib1.inc."""

import bisect
import re

from ketstream._circuits import from_qiskit, gates
from ketstream._circuits.check import check_qubits
from ketstream._errors import Error, InvalidInput, bad_circuit
from ketstream.v1 import encoder_pb2 as pb

# isort: split
# This comes second, since from_qiskit explains a missing or unsupported Qiskit.
from qiskit import qasm2


def _lower(code: str, own_names: set[str]) -> pb.Circuit:
    # Qiskit would put its own gate in the place of one that the file defines under that name.
    known = [each for each in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if each.name not in own_names]
    functions = qasm2.LEGACY_CUSTOM_CLASSICAL
    try:
        circuit = qasm2.loads(
            code, include_path=(), custom_instructions=known, custom_classical=functions
        )
    except (KeyboardInterrupt, SystemExit, RecursionError, qasm2.QASM2ParseError):
        raise
    except BaseException as error:  # A gate with no angles gives a TypeError, and Rust may panic.
        raise bad_circuit(f"Qiskit can't read it: {error}") from error
    if not circuit.num_qubits:
        raise bad_circuit("it declares no qubits")
    return from_qiskit.lower(circuit, None, None)


def _line_of(failure: Error, code: str, own_names: set[str]) -> int:
    """Qiskit's gates don't know their lines, so this finds the shortest start that fails alike."""
    ends, depth = [], 0
    for mark in re.finditer("[;{}]", code):
        depth += (mark[0] == "{") - (mark[0] == "}")
        if not depth:
            ends.append(mark.end())

    def fails(end: int) -> bool:
        try:
            _lower(code[:end], own_names)
        except Error as error:
            return error.args == failure.args
        return False

    return code.count("\n", 0, ends[bisect.bisect_left(ends, True, key=fails)]) + 1


def read(text: str) -> pb.Circuit:
    code = re.sub("//.*", "", text)
    gates.check_count(code.count(";"))
    # Qiskit would allocate a register of any size.
    sizes = re.findall(r"\b([qc])reg\s+\w+\s*\[\s*0*(\d{1,30})", code)
    check_qubits(sum(int(size) for kind, size in sizes if kind == "q") or 1)
    gates.check_count(sum(int(size) for _, size in sizes))
    own_names = set(re.findall(r"\b(?:gate|[qc]reg)\s+(\w+)", code))
    try:
        return _lower(code, own_names)
    except qasm2.QASM2ParseError as error:
        raise bad_circuit(re.sub(r"^<input>:(\d+),\d+", r"line \1", error.message)) from None
    except RecursionError:
        raise bad_circuit("an expression or a gate is nested too deeply") from None
    except InvalidInput as error:
        if sizes:
            error.args = (f"line {_line_of(error, code, own_names)}: {error}",)
        raise
