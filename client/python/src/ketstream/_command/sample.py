"""Draw outcomes of measuring some qubits, in the states of a file's rows."""

import argparse
from collections.abc import Iterator

from ketstream._client import Client
from ketstream._command import rowwise, shared
from ketstream._command.report import counted
from ketstream._files.output import Output
from ketstream._operations.measured import basis_qubits_for, measured_qubits
from ketstream._operations.shots import seed_of
from ketstream._operations.template import MAX_QUBITS
from ketstream._types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy or .csv")
    shared.add_qubits(parser)
    shared.add_shots(parser, required=True)


def run(client: Client, arguments: argparse.Namespace) -> None:
    output = Output(arguments.output, shared.inputs_of(arguments), (".npy", ".csv"))
    listed, shots = measured_qubits(arguments.of, MAX_QUBITS), arguments.shots
    seed = seed_of(arguments.seed)

    def write(parts: Iterator[Array], qubits: int) -> str:
        output.write(parts, names=(f"shot {number}" for number in range(shots)))
        measured = f"{len(listed) or qubits} of {counted(qubits, 'qubits')}"
        return f"{counted(shots, 'shots')} of {measured}, with the seed {seed}"

    rowwise.run(
        client,
        arguments,
        MAX_QUBITS,
        lambda template: template.samples(arguments.of, shots, seed),
        write,
        lambda parts: basis_qubits_for(parts, listed, MAX_QUBITS),
    )
