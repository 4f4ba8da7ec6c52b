"""Compute expectation values in the states of a file's rows."""

import argparse
from collections.abc import Callable, Iterator, Sequence

from ketstream._client import Client
from ketstream._command import rowwise, shared
from ketstream._command.report import counted
from ketstream._files.output import Output
from ketstream._operations.observables import on_each_qubit
from ketstream._operations.shots import seed_of
from ketstream._operations.template import (
    MAX_QUBITS,
    MAX_WIDE_QUBITS,
    Template,
    basis_qubits_to_measure,
    state_type,
)
from ketstream._types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy or .csv", reals=True)
    shared.add_observables(parser)
    shared.add_shots(parser, required=False)


def run(client: Client, arguments: argparse.Namespace) -> None:
    if arguments.shots is None:
        measure(client, arguments, "expectations", Template.measuring)
        return
    shots, seed = arguments.shots, seed_of(arguments.seed)
    arguments.dtype = state_type(arguments.dtype, for_reals=True)
    measure(
        client,
        arguments,
        f"estimates from {counted(shots, 'shots')} with the seed {seed},",
        lambda template, observables: template.estimates(observables, shots, seed),
        MAX_QUBITS,
    )


def measure(
    client: Client,
    arguments: argparse.Namespace,
    what: str,
    adapt: Callable[[Template, Sequence[str]], Template],
    max_qubits: int = MAX_WIDE_QUBITS,
) -> None:
    """Writes a column for each observable."""
    output = Output(arguments.output, shared.inputs_of(arguments), (".npy", ".csv"))

    def chosen(qubits: int) -> Sequence[str]:
        return arguments.observables or on_each_qubit("Z", qubits)

    def write(parts: Iterator[Array], qubits: int) -> str:
        output.write(parts, names=chosen(qubits))
        return f"{len(chosen(qubits))} {what} on {counted(qubits, 'qubits')}"

    rowwise.run(
        client,
        arguments,
        max_qubits,
        lambda template: adapt(template, chosen(template.qubits)),
        write,
        lambda parts: basis_qubits_to_measure(parts, arguments.observables or "Z0"),
    )
