"""Compute each row's derivatives of expectations or of probabilities."""

import argparse
from collections.abc import Callable

import numpy as np

from ketstream._client import Client
from ketstream._client.derivatives import Derivatives
from ketstream._command import rowwise, shared
from ketstream._files.output import Output
from ketstream._operations.observables import on_each_qubit
from ketstream._operations.template import MAX_WIDE_QUBITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npz", reals=True)
    shared.add_observables(parser)
    shared.add_qubits(parser, "the qubits whose probabilities are meant, in place of observables")


def run(client: Client, arguments: argparse.Namespace) -> None:
    differentiate(client, arguments, "Jacobians", client.jacobian)


def differentiate(
    client: Client, arguments: argparse.Namespace, what: str, method: Callable[..., Derivatives]
) -> None:
    """Reads all of the rows, and writes the arrays "rows" and "weights"."""
    output = Output(arguments.output, shared.inputs_of(arguments), (".npz",))
    with rowwise.opened(client, arguments, MAX_WIDE_QUBITS, lambda _: 1) as own:
        rows = np.concatenate(list(own.parts))
        by_default = None if arguments.of else on_each_qubit("Z", own.qubits)
        found = method(
            None if arguments.input is None else rows,
            own.chosen.encoding,
            qubits=own.qubits,
            observables=arguments.observables or by_default,
            of=arguments.of,
            dtype=arguments.dtype,
            engine=arguments.engine,
            timeout=arguments.timeout,
            **own.chosen.options,
        )
        arrays = {name: each for name, each in vars(found).items() if each is not None}
        with output.draft() as file:
            np.savez(file, **arrays)
        shapes = " and ".join(f"{name} {each.shape}" for name, each in arrays.items())
        own.report(len(rows), f"{what} for {shapes}")
