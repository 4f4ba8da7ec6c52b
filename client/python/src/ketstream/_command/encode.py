"""Encode a file's rows into state vectors."""

import argparse
import itertools
import re
import sys
from collections.abc import Iterator

from tqdm import tqdm

from ketstream._client import Client
from ketstream._command import shared
from ketstream._errors import Error, InvalidInput
from ketstream._files.output import Output
from ketstream._files.reader import open_table
from ketstream._files.source import Source
from ketstream._types import Array

add_arguments = shared.add_arguments


def run(client: Client, arguments: argparse.Namespace) -> None:
    output = Output(arguments.output, [arguments.input])
    file_options, options = shared.file_options(arguments), shared.encoding_options(arguments)
    encoding, qubits = arguments.encoding, arguments.qubits
    known = [each.name for each in client.describe(timeout=arguments.timeout).encodings]
    if encoding not in known:
        raise InvalidInput(f"unknown encoding {encoding!r}; there are {', '.join(known)}")

    with Source(arguments.input) as source:
        table = open_table(source, file_options)
        first = next(table.parts)
        width = first.shape[1]
        if qubits is None:
            qubits = shared.fewest_qubits(encoding, width, [source], file_options)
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
            # With None, the bar shows only on a terminal.
            hidden = arguments.quiet or None
            with tqdm(total=table.rows, unit=" rows", disable=hidden, leave=False) as bar:
                for states in stream:
                    yield states
                    rows += len(states)
                    bar.update(len(states))

        try:
            with stream:
                output.write(counted(), {"encoding": encoding, "qubits": qubits, **options})
        except Error as error:
            if batch := re.match(r"batch \d+: ", str(error)):  # The user knows of no batches.
                message = str(error)[batch.end() :]
                if error.column is not None and table.names:
                    name = repr(table.names[error.column])
                    message = message.replace(f"column {error.column}", f"column {name}", 1)
                error.args = (f"{source.name}: {message}",)
            raise
    if not arguments.quiet:
        summary = f"{rows} rows of {width} values, as {arguments.dtype} states of {qubits} qubits"
        print(f"{arguments.output}: {summary}", file=sys.stderr)
