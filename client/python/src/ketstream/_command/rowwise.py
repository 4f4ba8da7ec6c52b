"""Takes a file's rows through the server, for the commands that have a result for each."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._command import shared
from ketstream._command.report import counted, say
from ketstream._errors import Error, InvalidInput
from ketstream._files.reader import open_table
from ketstream._files.source import Source
from ketstream._operations.catalogue import fewest_qubits
from ketstream._operations.template import Template, template_for
from ketstream._types import Array


class Opened(NamedTuple):
    chosen: shared.Chosen
    qubits: int
    parts: Iterator[Array]
    # How many rows there are, if that is known.
    total: int | None
    # Says on the last line what was written for so many rows.
    report: Callable[[int, str], None]


@contextmanager
def opened(
    client: Client,
    arguments: argparse.Namespace,
    max_qubits: int,
    basis_qubits: Callable[[Iterator[Array]], int],
) -> Iterator[Opened]:
    """An error within this names the file at fault. `basis_qubits` finds those of `basis`."""
    file_options, qubits = shared.file_options(arguments), arguments.qubits
    chosen = shared.chosen_encoding(client, arguments)
    encoding = chosen.encoding

    def report(text: str) -> None:
        if not arguments.quiet:
            say(f"{arguments.output}: {text}{chosen.about}")

    if arguments.input is None:
        if not isinstance(encoding, Circuit) or encoding._reads_rows:
            raise InvalidInput("name the file of rows; only a circuit with no inputs needs none")
        no_rows = iter([np.zeros((1, 1))])
        yield Opened(chosen, qubits or encoding.qubits, no_rows, 1, lambda _, text: report(text))
        return
    with Source(arguments.input) as source:
        table = open_table(source, file_options)
        chosen.check_columns(source, table)
        first = next(table.parts)
        shared.check_not_a_vector(arguments, source, first)
        if qubits is None and encoding == "basis":
            qubits = basis_qubits(open_table(source, file_options).parts)
        elif qubits is None:
            qubits = fewest_qubits(encoding, first.shape[1], max_qubits)

        def report_table(rows: int, written: str) -> None:
            read = f"{counted(rows, 'rows')} of {counted(first.shape[1], 'values')}"
            report(f"{read}, as {written}; {table.about}")

        try:
            parts = itertools.chain([first], table.parts)
            yield Opened(chosen, qubits, parts, table.rows, report_table)
        except Error as error:
            shared.name_file(error, r"batch \d+", source, table, arguments)
            raise


def run(
    client: Client,
    arguments: argparse.Namespace,
    max_qubits: int,
    adapt: Callable[[Template], Template],
    write: Callable[[Iterator[Array], int], str],
    basis_qubits: Callable[[Iterator[Array]], int],
) -> None:
    """Streams the rows. `write` takes the results and the qubits, and says what it wrote."""
    with opened(client, arguments, max_qubits, basis_qubits) as own:
        encoding, options = own.chosen.encoding, own.chosen.options
        template = adapt(template_for(encoding, own.qubits, arguments.dtype, options, max_qubits))
        stream = client._stream_parts(own.parts, template, arguments.engine, arguments.timeout)
        rows = 0

        def counted() -> Iterator[Array]:
            nonlocal rows
            with shared.progress_bar(arguments, total=own.total, unit=" rows") as bar:
                for states in stream:
                    yield states
                    rows += len(states)
                    bar.update(len(states))

        with stream:
            written = write(counted(), own.qubits)
        own.report(rows, written)
