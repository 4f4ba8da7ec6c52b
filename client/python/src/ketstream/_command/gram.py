"""Compute the quantum kernel matrix of a file's rows."""

import argparse
import dataclasses

import numpy as np

from ketstream._client import Client
from ketstream._command import shared
from ketstream._command.report import say
from ketstream._errors import Error, InvalidInput
from ketstream._files.columns import is_name, listed
from ketstream._files.output import Output
from ketstream._files.reader import open_table
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, joined
from ketstream._inputs.names import fold, order_for
from ketstream._operations.catalogue import fewest_qubits
from ketstream._types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_arguments(parser, ".npy", reals=True, needs_rows=True)
    parser.add_argument(
        "--against",
        metavar="FILE",
        help="the rows for the matrix's columns, read as the input is; by default the input's own",
    )


def _read(path: str, options: Options) -> tuple[Array, tuple[Source, Table]]:
    with Source(path) as source:
        table = open_table(source, options)
        return joined(list(table.parts)), (source, table)


def _check_excluded(options: Options, *tables: Table) -> None:
    known = {fold(name) for table in tables for name in table.all_names}
    for name in listed(options.exclude):
        if is_name(name) and fold(str(name)) not in known:
            raise InvalidInput(f"neither file has a column {name!r}", cause="bad_column")


def run(client: Client, arguments: argparse.Namespace) -> None:
    output = Output(arguments.output, shared.inputs_of(arguments), [".npy"])
    chosen = shared.chosen_encoding(client, arguments)
    encoding = chosen.encoding
    options = shared.file_options(arguments)
    # A test set may lack the label that its training set has.
    options = dataclasses.replace(options, exclude_if_present=arguments.against is not None)
    rows, (source, table) = _read(arguments.input, options)
    shared.check_not_a_vector(arguments, source, rows)
    about = f"{source.name}: {table.about}"
    against, origin = rows, (source, table)
    if arguments.against is not None:
        against, origin = _read(arguments.against, options)
        about += f"; {origin[0].name}: {origin[1].about}"
        _check_excluded(options, table, origin[1])
        if order := order_for(table.names, origin[1].names, (source.name, origin[0].name)):
            rows, table = rows[:, order], table._replace(names=[table.names[at] for at in order])
        if against.shape[1] != rows.shape[1]:
            raise InvalidInput(
                f"{source.name} has {rows.shape[1]} values a row, "
                f"but {origin[0].name} has {against.shape[1]}"
            )
    chosen.check_columns(source, table)
    qubits = arguments.qubits
    if qubits is None:
        qubits = fewest_qubits(encoding, rows.shape[1])

    shape, dtype = (len(rows), len(against)), np.finfo(arguments.dtype).dtype
    bar = shared.progress_bar(
        arguments, total=shape[0] * shape[1], unit=" entries", unit_scale=True
    )
    try:
        with bar, output.mapped(shape, dtype) as matrix:
            client.gram(
                rows,
                encoding,
                qubits,
                against=against,
                out=matrix,
                progress=lambda done, _: bar.update(done - bar.n),
                dtype=arguments.dtype,
                engine=arguments.engine,
                timeout=arguments.timeout,
                **chosen.options,
            )
    except Error as error:
        shared.name_file(error, "against", *origin, arguments)
        shared.name_file(error, r"batch \d+", source, table, arguments)
        raise
    if not arguments.quiet:
        say(f"{arguments.output}: {shape[0]} by {shape[1]} {dtype} entries; {about}{chosen.about}")
