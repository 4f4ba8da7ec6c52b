"""Encode a file's rows into state vectors."""

import argparse
import itertools
import sys
from collections.abc import Iterator

import numpy as np

from ketstream._client import Client
from ketstream._command import shared
from ketstream._errors import Error, InvalidInput
from ketstream._files.output import Output
from ketstream._files.reader import open_table
from ketstream._files.source import Source
from ketstream._inputs.encoding import fewest_qubits
from ketstream._types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy or .parquet")


def _index_bits(parts: Iterator[Array]) -> int:
    # The server names the row of a value that is no index.
    largest = max(int(part.real.max(initial=1, where=np.isfinite(part))) for part in parts)
    return min(largest.bit_length(), 30)


def _description(arguments: argparse.Namespace, qubits: int) -> dict[str, object]:
    files = {name: getattr(arguments, name) for name in ("circuit", "weights")}
    names = {name: Source(path).name for name, path in files.items() if path}
    encoding = arguments.encoding or "circuit"
    return {"encoding": encoding, "qubits": qubits, **shared.encoding_options(arguments), **names}


def run(client: Client, arguments: argparse.Namespace) -> None:
    output = Output(arguments.output, shared.inputs_of(arguments))
    file_options, qubits = shared.file_options(arguments), arguments.qubits
    encoding, options = shared.chosen_encoding(client, arguments)

    with Source(arguments.input) as source:
        table = open_table(source, file_options)
        first = next(table.parts)
        width = first.shape[1]
        if qubits is None and encoding == "basis":
            qubits = _index_bits(open_table(source, file_options).parts)
        elif qubits is None:
            qubits = fewest_qubits(encoding, width)
            if qubits > 30:
                raise InvalidInput(f"{width} columns need {qubits} qubits, but the most is 30")
        stream = client._stream_parts(
            itertools.chain([first], table.parts),
            encoding,
            qubits,
            arguments.dtype,
            arguments.engine,
            arguments.timeout,
            options,
        )
        rows = 0

        def counted() -> Iterator[Array]:
            nonlocal rows
            with shared.progress_bar(arguments, total=table.rows, unit=" rows") as bar:
                for states in stream:
                    yield states
                    rows += len(states)
                    bar.update(len(states))

        try:
            with stream:
                output.write(counted(), _description(arguments, qubits))
        except Error as error:
            shared.name_file(error, r"batch \d+", source, table)
            raise
    if not arguments.quiet:
        summary = f"{rows} rows of {width} values, as {arguments.dtype} states of {qubits} qubits"
        print(f"{arguments.output}: {summary}", file=sys.stderr)
