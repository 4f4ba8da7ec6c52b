"""Compute expectation values in the states of a file's rows."""

import argparse
from collections.abc import Iterator, Sequence

from ketstream._client import Client
from ketstream._command import rowwise, shared
from ketstream._files.output import Output
from ketstream._operations.observables import on_each_qubit
from ketstream._operations.template import MAX_WIDE_QUBITS, basis_qubits_to_measure
from ketstream._types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy or .csv", reals=True)
    parser.add_argument(
        "--observables",
        type=lambda text: [each.strip() for each in text.split(",")],
        action="extend",
        metavar="A,B",
        help='such as "Z0, X1 Y2 - 0.5 Z3"; by default Z on each qubit',
    )


def run(client: Client, arguments: argparse.Namespace) -> None:
    output = Output(arguments.output, shared.inputs_of(arguments), (".npy", ".csv"))

    def chosen(qubits: int) -> Sequence[str]:
        return arguments.observables or on_each_qubit("Z", qubits)

    def write(parts: Iterator[Array], qubits: int) -> str:
        output.write(parts, names=chosen(qubits))
        return f"{len(chosen(qubits))} expectations on {qubits} qubits"

    rowwise.run(
        client,
        arguments,
        MAX_WIDE_QUBITS,
        lambda template: template.measuring(chosen(template.qubits)),
        write,
        lambda parts: basis_qubits_to_measure(parts, arguments.observables or "Z0"),
    )
