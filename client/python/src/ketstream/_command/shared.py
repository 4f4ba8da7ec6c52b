"""The arguments of commands that read rows and encode them."""

import argparse
import csv
import dataclasses
import re
from typing import Any

import numpy as np
from tqdm import tqdm

from ketstream._circuits.files import read_circuit
from ketstream._client import Client
from ketstream._errors import Error, InvalidInput
from ketstream._files.reader import FORMATS, read
from ketstream._files.source import Source
from ketstream._files.table import Options, Table
from ketstream._inputs.catalogue import Encoding
from ketstream._types import Array

_ENCODING_OPTIONS = ["pad_with", "rotation", "reps", "alpha", "entanglement"]


def _names(text: str) -> list[str]:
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


def add_arguments(parser: argparse.ArgumentParser, outputs: str, reals: bool = False) -> None:
    parser.add_argument("input", help="a file, a folder of Parquet parts, or an s3:// or gs:// URI")
    parser.add_argument("-o", "--output", required=True, help=f"a {outputs} file")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only errors and warnings")

    group = parser.add_argument_group("encoding")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--encoding", type=str.lower, help="a name that `ketstream info` lists")
    add("--circuit", metavar="FILE", help="a circuit of your own, as .json, .qpy or .qasm")
    add = group.add_argument
    add("--weights", metavar="FILE", help="the circuit's, in any format that the input may have")
    add("--weight-names", type=_names, metavar="A,B", help="which of a .qpy's or .qasm's they are")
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

    add = parser.add_argument_group("input").add_argument
    add("--format", type=str.lower, choices=FORMATS, help="by default the extension's")
    many: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
    add("--columns", **many, help="names, positions from 0, or ranges such as 2-5")
    add("--exclude", **many, help="columns to leave out; write the last as --exclude=-1")
    add("--array", metavar="NAME", help="which one, in a .npz, HDF5 or .pt file")
    add("--one-row", action="store_true", help="the file's single column is one row")
    add("--fill", type=float, metavar="NUMBER", help="what to put for a null or NaN")

    add = parser.add_argument_group("CSV, if its layout isn't found by itself").add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="whether columns have names")
    add("--skip", type=int, metavar="LINES", help="lines to pass over at the top")
    add("--delimiter", type=_delimiter, help="a character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    add("--keep-empty-rows", action="store_const", const=True, help="read them as nulls")
    add("--text-encoding", metavar="NAME", help="such as utf-16 or cp1252; by default UTF-8")


def file_options(arguments: argparse.Namespace) -> Options:
    names = [field.name for field in dataclasses.fields(Options) if field.name in arguments]
    return Options(
        flat="column" if arguments.encoding == "basis" else "row",
        **{name: getattr(arguments, name) for name in names},
    )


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
    names = ["input", "against", "circuit", "weights"]
    return [path for name in names if (path := getattr(arguments, name, None))]


def _read_weights(path: str) -> Array:
    if not path.lower().endswith(".npy"):
        return read(path).ravel()
    # Unlike a table, this keeps its shape, which is then checked.
    with Source(path) as source:
        try:
            return np.asarray(np.load(source.open()))
        except (EOFError, MemoryError, ValueError) as error:
            raise InvalidInput(f"{source.name}: {error}") from None


def chosen_encoding(
    client: Client, arguments: argparse.Namespace
) -> tuple[Encoding, dict[str, Any]]:
    """And the options that go with it."""
    options = encoding_options(arguments)
    if arguments.circuit is not None:
        if arguments.weights is not None:
            options["weights"] = _read_weights(arguments.weights)
        count = np.size(options.get("weights", ()))
        return read_circuit(arguments.circuit, arguments.weight_names, count), options
    if arguments.weights is not None or arguments.weight_names is not None:
        raise InvalidInput("--weights and --weight-names go with --circuit")
    known = [each.name for each in client.describe(timeout=arguments.timeout).encodings]
    if arguments.encoding not in known:
        raise InvalidInput(f"unknown encoding {arguments.encoding!r}; there are {', '.join(known)}")
    return arguments.encoding, options


def progress_bar(arguments: argparse.Namespace, **options: Any) -> "tqdm[Any]":
    # With None, the bar shows only on a terminal.
    return tqdm(disable=arguments.quiet or None, leave=False, **options)


def name_file(error: Error, prefix: str, source: Source, table: Table) -> None:
    """If the error starts with the pattern `prefix`, names the file and its column instead."""
    if start := re.match(f"{prefix}: ", str(error)):
        message = str(error)[start.end() :]
        if error.column is not None and table.names:
            name = repr(table.names[error.column])
            message = message.replace(f"column {error.column}", f"column {name}", 1)
        error.args = (f"{source.name}: {message}",)
