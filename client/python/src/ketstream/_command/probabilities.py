"""Compute the probabilities of measuring some qubits, in the states of a file's rows."""

import argparse
from collections.abc import Iterator

from ketstream._client import Client
from ketstream._command import rowwise, shared
from ketstream._command.report import counted
from ketstream._files.output import Output
from ketstream._operations.measured import basis_qubits_for, measured_qubits
from ketstream._operations.template import MAX_QUBITS, MAX_WIDE_QUBITS, most_qubits_for, state_type
from ketstream._types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy or .csv", reals=True)
    shared.add_qubits(parser)


def run(client: Client, arguments: argparse.Namespace) -> None:
    output = Output(arguments.output, shared.inputs_of(arguments), (".npy", ".csv"))
    listed = measured_qubits(arguments.of, MAX_WIDE_QUBITS)
    arguments.dtype = state_type(arguments.dtype, for_reals=True)

    def write(parts: Iterator[Array], qubits: int) -> str:
        # A spreadsheet would turn a bare 01 into 1.
        bits = len(listed) or qubits
        output.write(parts, names=(f"|{outcome:0{bits}b}>" for outcome in range(1 << bits)))
        return f"the probabilities of {len(listed) or qubits} of {counted(qubits, 'qubits')}"

    rowwise.run(
        client,
        arguments,
        most_qubits_for(arguments.of),
        lambda template: template.probabilities(arguments.of),
        write,
        lambda parts: basis_qubits_for(parts, listed, MAX_QUBITS),
    )
