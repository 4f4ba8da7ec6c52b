"""The arguments of commands that read rows and encode them."""

import argparse
import csv
import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tqdm import tqdm

from ketstream._circuits.files import names_parameters, read_circuit
from ketstream._circuits.parameters import check_order
from ketstream._client import Client
from ketstream._command.report import counted
from ketstream._errors import Error, InvalidInput
from ketstream._files.reader import FORMATS
from ketstream._files.source import Source
from ketstream._files.table import Options, Table
from ketstream._files.weights import read_weights
from ketstream._operations.catalogue import Encoding
from ketstream._operations.weights import check_weight_shape
from ketstream._types import Array

_ENCODING_OPTIONS = ["pad_with", "rotation", "reps", "alpha", "entanglement"]
# What the options for the weights' file start with.
_WEIGHTS = "--weights-"
# The causes of errors that a circuit has whatever the rows are.
_OF_A_CIRCUIT = ("bad_encoding", "out_of_domain", "too_large")


def names_in(text: str) -> list[str]:
    return next(csv.reader([text]))


def _number(text: str) -> complex:
    value = complex(text)
    return value if value.imag else value.real


def _entanglement(text: str) -> str | list[tuple[int, int]]:
    if re.fullmatch(r"\s*\d+-\d+\s*(,\s*\d+-\d+\s*)*", text):
        return [(int(j), int(k)) for j, k in re.findall(r"(\d+)-(\d+)", text)]
    return text


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)


def add_arguments(
    parser: argparse.ArgumentParser, outputs: str, reals: bool = False, needs_rows: bool = False
) -> None:
    rows = "a file, a folder of Parquet parts, or an s3:// or gs:// URI"
    if needs_rows:
        parser.add_argument("input", help=rows)
    else:
        parser.add_argument("input", nargs="?", help=f"{rows}; a circuit with no inputs needs none")
    parser.add_argument("-o", "--output", required=True, help=f"a {outputs} file")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only errors and warnings")

    group = parser.add_argument_group("encoding")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--encoding", type=str.lower, help="a name that `ketstream info` lists")
    add("--circuit", metavar="FILE", help="a circuit of your own, as .json, .qpy or .qasm")
    add = group.add_argument
    add("--weights", metavar="FILE", help="the circuit's, as JSON or in any format of the input")
    add(
        "--weight-names", type=names_in, metavar="A,B", help="which of a .qpy's or .qasm's they are"
    )
    add("--qubits", type=int, help="by default the fewest that fit the rows")
    add(
        "--dtype",
        choices=["complex128", "complex64"] + ["float64", "float32"] * reals,
        default="complex128",
    )
    add("--pad-with", type=_number, metavar="NUMBER", help="what fills a short amplitude row")
    add("--rotation", type=str.upper, choices=["X", "Y", "Z"])
    add("--reps", type=int, help="how many times the circuit's layer is applied")
    add("--alpha", type=float, help="the factor on every phase")
    add("--entanglement", type=_entanglement, help="a name such as linear, or pairs: 0-1,1-2")
    add("--engine", default="", help="the name or UUID of one of the server's devices")

    _add_file_options(parser, "--")
    _add_file_options(parser, _WEIGHTS)


def add_observables(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--observables",
        type=lambda text: [each.strip() for each in text.split(",")],
        action="extend",
        metavar="A,B",
        help='such as "Z0, X1 Y2 - 0.5 Z3"; by default Z on each qubit',
    )


def qubit_list(text: str) -> list[int]:
    return [int(each) for each in text.split(",")]


def add_qubits(parser: argparse.ArgumentParser, help: str = "the qubits; by default all") -> None:
    parser.add_argument("--of", type=qubit_list, action="extend", metavar="A,B", help=help)


def add_shots(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument("--shots", type=int, required=required, help="how many for each row")
    parser.add_argument("--seed", type=int, help="by default a new one, which the last line gives")


def _add_file_options(parser: argparse.ArgumentParser, prefix: str) -> None:
    """For the input, and again under another prefix for the weights' file."""
    is_input = prefix != _WEIGHTS
    title = "input" if is_input else "the weights' file, as for the input"
    group = parser.add_argument_group(title)

    def add(name: str, help: str, **settings: Any) -> None:
        group.add_argument(f"{prefix}{name}", help=help if is_input else None, **settings)

    formats = [*FORMATS] if is_input else [*FORMATS, "json"]
    add("format", "by default the extension's", type=str.lower, choices=formats)
    many: dict[str, Any] = {"type": names_in, "action": "extend", "metavar": "A,B"}
    add("columns", "names, positions from 0, or ranges such as 2-5", **many)
    add("exclude", "columns to leave out; write the last as --exclude=-1", **many)
    add("array", "which one, in a .npz, HDF5 or .pt file", metavar="NAME")
    if is_input:
        add("one-row", "the file's single column is one row", action="store_true")
    add("fill", "what to put for a null or NaN", type=float, metavar="NUMBER")

    if is_input:
        group = parser.add_argument_group("CSV, if its layout isn't found by itself")
    add("header", "whether columns have names", action=argparse.BooleanOptionalAction)
    add("skip", "lines to pass over at the top", type=int, metavar="LINES")
    add("delimiter", "a character, tab or space", type=_delimiter, metavar="DELIMITER")
    add("decimal", "a point or a comma", choices=[".", ","], metavar="MARK")
    add("keep-empty-rows", "read them as nulls", action="store_const", const=True)
    add("text-encoding", "such as utf-16 or cp1252; by default UTF-8", metavar="NAME")


def _given_options(arguments: argparse.Namespace, prefix: str) -> dict[str, Any]:
    start = prefix.lstrip("-").replace("-", "_")
    given = {
        each.name: getattr(arguments, start + each.name, None)
        for each in dataclasses.fields(Options)
    }
    return {name: value for name, value in given.items() if value is not None}


def file_options(arguments: argparse.Namespace) -> Options:
    flat: Any = "column" if arguments.encoding == "basis" else "row"
    return Options(flat=flat, prefix="--", **_given_options(arguments, "--"))


def check_not_a_vector(arguments: argparse.Namespace, source: Source, rows: Array) -> None:
    """Normalised, single values all give the same state, so that is hardly what was meant."""
    if (
        arguments.encoding == "amplitude"
        and arguments.pad_with is None
        and len(rows) > rows.shape[1] == 1
    ):
        raise InvalidInput(
            f"{source.name}: each row has one value; read the column as a single row with "
            "--one-row, or give --pad-with to encode each value"
        )


def encoding_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in _ENCODING_OPTIONS}
    return {name: value for name, value in given.items() if value is not None}


def inputs_of(arguments: argparse.Namespace) -> list[str]:
    """The files that the output must not replace."""
    names = ["input", "against", "cotangents", "circuit", "weights"]
    return [path for name in names if (path := getattr(arguments, name, None))]


class Chosen(NamedTuple):
    encoding: Encoding
    options: dict[str, Any]
    # For the last line: which parameters and which part of a file are the weights.
    about: str = ""
    # The parameters that a row's values go to, if the circuit's file names them.
    row_names: Sequence[str] = ()

    def check_columns(self, source: Source, table: Table) -> None:
        with source.naming():
            check_order(table.names, self.row_names, "--columns")


def chosen_encoding(client: Client, arguments: argparse.Namespace) -> Chosen:
    if arguments.weights is None and (stray := _given_options(arguments, _WEIGHTS)):
        raise InvalidInput(f"{_WEIGHTS}{min(stray).replace('_', '-')} goes with --weights")
    if arguments.circuit is not None:
        return _chosen_circuit(arguments)
    if arguments.weights is not None or arguments.weight_names is not None:
        raise InvalidInput("--weights and --weight-names go with --circuit")
    known = [each.name for each in client.describe(timeout=arguments.timeout).encodings]
    if arguments.encoding not in known:
        raise InvalidInput(f"unknown encoding {arguments.encoding!r}; there are {', '.join(known)}")
    return Chosen(arguments.encoding, encoding_options(arguments))


def _chosen_circuit(arguments: argparse.Namespace) -> Chosen:
    options, path, names = encoding_options(arguments), arguments.circuit, arguments.weight_names
    about = []
    if arguments.weights is None:
        circuit, roles = read_circuit(path, names, 0)
    else:
        # The number of weights picks their parameters, unless the file or the names settle them.
        is_settled = names is not None or not names_parameters(path)
        settled = read_circuit(path, names, 0) if is_settled else None
        layout = Options(prefix=_WEIGHTS, **_given_options(arguments, _WEIGHTS))
        with Source(arguments.weights) as source:
            weights = read_weights(source, layout, settled[0].weight_shape if settled else None)
        circuit, roles = settled or read_circuit(path, names, weights.values.size)
        with source.naming():
            check_weight_shape(circuit, weights.values.shape)
            check_order(weights.names, roles.weight_names if roles else (), f"{_WEIGHTS}columns")
        options["weights"] = weights.values
        about = [f"{source.name}: {counted(weights.values.size, 'weights')}", weights.about]
    about.append(f"{Source(path).name}: {roles}" if roles else "")
    text = "".join(f"; {each}" for each in about if each)
    return Chosen(circuit, options, text, roles.row_names if roles else ())


def progress_bar(arguments: argparse.Namespace, **options: Any) -> "tqdm[Any]":
    # With None, the bar shows only on a terminal.
    return tqdm(disable=arguments.quiet or None, leave=False, **options)


def name_file(
    error: Error, prefix: str, source: Source, table: Table, arguments: argparse.Namespace
) -> None:
    """If the error starts with the pattern `prefix`, names the file at fault instead."""
    if not (start := re.match(f"{prefix}: ", str(error))):
        return
    message = str(error)[start.end() :]
    if error.row is not None or error.cause == "bad_shape":
        if error.column is not None and table.names:
            name = repr(table.names[error.column])
            message = message.replace(f"column {error.column}", f"column {name}", 1)
        message = f"{source.name}: {message}"
    elif arguments.circuit is not None and error.cause in _OF_A_CIRCUIT:
        message = f"{Source(arguments.circuit).name}: {message}"
    error.args = (message,)
