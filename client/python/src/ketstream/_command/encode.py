"""Encode a file's rows into state vectors."""

import argparse
from collections.abc import Iterator

from ketstream._client import Client
from ketstream._command import rowwise, shared
from ketstream._command.report import counted
from ketstream._files.output import Output
from ketstream._files.source import Source
from ketstream._operations.catalogue import index_bits
from ketstream._operations.template import MAX_QUBITS
from ketstream._types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy or .parquet")


def _description(arguments: argparse.Namespace, qubits: int) -> dict[str, object]:
    files = {name: getattr(arguments, name) for name in ("circuit", "weights")}
    names = {name: Source(path).name for name, path in files.items() if path}
    encoding = arguments.encoding or "circuit"
    return {"encoding": encoding, "qubits": qubits, **shared.encoding_options(arguments), **names}


def run(client: Client, arguments: argparse.Namespace) -> None:
    output = Output(arguments.output, shared.inputs_of(arguments))

    def write(parts: Iterator[Array], qubits: int) -> str:
        output.write(parts, _description(arguments, qubits))
        return f"{arguments.dtype} states of {counted(qubits, 'qubits')}"

    rowwise.run(
        client,
        arguments,
        MAX_QUBITS,
        lambda template: template,
        write,
        lambda parts: index_bits(parts, MAX_QUBITS),
    )
