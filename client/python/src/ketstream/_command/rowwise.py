"""Streams a file's rows through the server, for the commands that have a result for each."""

import argparse
import itertools
from collections.abc import Callable, Iterator

from ketstream._client import Client
from ketstream._command import shared
from ketstream._command.report import say
from ketstream._errors import Error
from ketstream._files.reader import open_table
from ketstream._files.source import Source
from ketstream._operations.catalogue import fewest_qubits
from ketstream._operations.template import Template, template_for
from ketstream._types import Array


def run(
    client: Client,
    arguments: argparse.Namespace,
    max_qubits: int,
    adapt: Callable[[Template], Template],
    write: Callable[[Iterator[Array], int], str],
    basis_qubits: Callable[[Iterator[Array]], int],
) -> None:
    """`write` takes the results and the qubits, and says what it wrote.

    `basis_qubits` finds the qubits from rows of `basis`.
    """
    file_options, qubits = shared.file_options(arguments), arguments.qubits
    chosen = shared.chosen_encoding(client, arguments)
    encoding, options = chosen.encoding, chosen.options

    with Source(arguments.input) as source:
        table = open_table(source, file_options)
        chosen.check_columns(source, table)
        first = next(table.parts)
        width = first.shape[1]
        shared.check_not_a_vector(arguments, source, first)
        if qubits is None and encoding == "basis":
            qubits = basis_qubits(open_table(source, file_options).parts)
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
                written = write(counted(), qubits)
        except Error as error:
            shared.name_file(error, r"batch \d+", source, table, arguments)
            raise
    if not arguments.quiet:
        about = table.about + chosen.about
        say(f"{arguments.output}: {rows} rows of {width} values, as {written}; {about}")
