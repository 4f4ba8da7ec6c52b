"""Streams a file's rows through the server, for the commands that have a result for each."""

import argparse
import itertools
from collections.abc import Callable, Iterator

from ketstream._client import Client
from ketstream._command import shared
from ketstream._errors import Error
from ketstream._files.reader import open_table
from ketstream._files.source import Source
from ketstream._inputs.catalogue import fewest_qubits, index_bits
from ketstream._inputs.encoding import Template, template_for
from ketstream._types import Array


def run(
    client: Client,
    arguments: argparse.Namespace,
    max_qubits: int,
    adapt: Callable[[Template], Template],
    write: Callable[[Iterator[Array], int], None],
) -> tuple[str, str, int]:
    """`write` takes the results and the qubits. Returns what was read, how, and those qubits."""
    file_options, qubits = shared.file_options(arguments), arguments.qubits
    encoding, options = shared.chosen_encoding(client, arguments)

    with Source(arguments.input) as source:
        table = open_table(source, file_options)
        first = next(table.parts)
        width = first.shape[1]
        shared.check_not_a_vector(arguments, source, first)
        if qubits is None and encoding == "basis":
            qubits = index_bits(open_table(source, file_options).parts)
        elif qubits is None:
            qubits = fewest_qubits(encoding, width, max_qubits)
        template = adapt(template_for(encoding, qubits, arguments.dtype, options, max_qubits))
        parts = itertools.chain([first], table.parts)
        stream = client._stream_parts(parts, template, arguments.engine, arguments.timeout)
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
                write(counted(), qubits)
        except Error as error:
            shared.name_file(error, r"batch \d+", source, table)
            raise
    return f"{rows} rows of {width} values", table.about, qubits
