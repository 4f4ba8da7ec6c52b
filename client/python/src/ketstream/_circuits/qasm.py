"""Reads a program in either version of OpenQASM."""

import re

from ketstream._circuits.parameters import Roles, assign_roles
from ketstream._errors import bad_circuit
from ketstream.v1 import encoder_pb2 as pb

_COMMENTS = r"(?:\s|//[^\n]*\n|/\*(?:[^*]|\*(?!/))*\*/)*"
# A file with no header is of version 3, unless it starts by including version 2's gates.
_VERSION = re.compile(rf'{_COMMENTS}(?:OPENQASM\s+([\d.]+)|include\s*"qelib1\.inc")')


def lower(
    text: str, weight_names: list[str] | None, weight_count: int, option: str
) -> tuple[pb.Circuit, Roles]:
    """The last three are as for `assign_roles`."""
    header = _VERSION.match(text)
    version = (header[1] or "2") if header else "3"
    if version in ("2", "2.0"):
        from ketstream._circuits import from_qasm2

        return from_qasm2.read(text), assign_roles([], weight_names, weight_count, option)
    if header and version not in ("3", "3.0", "3.1"):
        line = text.count("\n", 0, header.end()) + 1
        raise bad_circuit(f"line {line}: OpenQASM {version:.20} is not read; 2.0, 3.0 and 3.1 are")
    from ketstream._circuits import from_qasm3

    program = from_qasm3.read(text)
    roles = assign_roles(program.parameters, weight_names, weight_count, option)
    return program.message(roles), roles
