"""Chooses a file's reader, and gives its rows whole or in batches."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ketstream._errors import InvalidInput, prefixed
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file
from ketstream._types import Array

_TEXT = [".csv", ".tsv", ".txt", ".tab", ".dat", ".data"]
# The module and function that read each, and its extensions. A module is loaded on first use.
FORMATS = {
    "parquet": ("columnar", "read_parquet", [".parquet", ".pq"]),
    "arrow": ("columnar", "read_arrow", [".arrow", ".arrows", ".feather", ".ipc"]),
    "npy": ("npy", "read", [".npy"]),
    "pt": ("pt", "read", [".pt", ".pth"]),
    "tensorproto": ("tensor_proto", "read", [".pb"]),
    "csv": ("csv", "read", [text + end for text in _TEXT for end in ("", ".gz", ".bz2", ".zst")]),
}
_CSV_OPTIONS = ["header", "skip", "delimiter", "decimal", "text_encoding"]


def read(path: str | os.PathLike[str], **options: Any) -> Array:
    """Returns a file's rows as an array of two dimensions.

    `path` may be a URI, such as s3://bucket/key. The options are:

    - `format`: "parquet", "arrow", "npy", "pt", "tensorproto" or "csv", if not the extension's.
    - `columns`, `exclude`: names, positions from 0, or ranges such as "2-5".
    - `fill`: the number to put for a null or NaN. Without it, a null is an error.
    - `flat`: whether an array of one dimension is a "row", as by default, or a "column".
    - `header`, `skip`, `delimiter`, `decimal`: a CSV file's layout, if it isn't found by itself.
    - `text_encoding`: a CSV file's, if it isn't UTF-8.
    """
    return np.concatenate(list(read_batches(path, **options)))


def read_batches(
    path: str | os.PathLike[str], batch_size: int | None = None, **options: Any
) -> Iterator[Array]:
    """Like `read`, in batches of `batch_size` rows, or else of a few MiB. The last may be short."""
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        raise InvalidInput(f"batch_size must be an integer of 1 or more, not {batch_size!r}")
    settings = Options(**options)

    def parts() -> Iterator[Array]:
        with Source(path) as source:
            yield from open_table(source, settings).parts

    return _regroup(parts(), batch_size) if batch_size else parts()


def open_table(source: Source, options: Options) -> Table:
    """It has at least one part, and none is empty. Errors start with the file's name."""
    with _naming(source):
        name = _format_of(source, options)
        module, function, _ = FORMATS[name]
        for option in _CSV_OPTIONS if name != "csv" else []:
            if getattr(options, option) is not None:
                raise InvalidInput(f"{option} is an option for CSV, but the format is {name}")
        reader = getattr(importlib.import_module(f"ketstream._files.{module}"), function)
        table: Table = reader(source, options)

    def parts() -> Iterator[Array]:
        empty = True
        with _naming(source):
            for part in filter(len, table.parts):
                empty = False
                if options.fill is not None and (gaps := np.isnan(part)).any():
                    part = np.where(gaps, np.array([options.fill], np.float64), part)
                yield part
            if empty:
                raise bad_file("no rows")

    return table._replace(parts=parts())


def _format_of(source: Source, options: Options) -> str:
    choices = ", ".join(FORMATS)
    if options.format is not None:
        if str(options.format).lower() not in FORMATS:
            raise InvalidInput(f"format must be one of {choices}, not {options.format!r}")
        return options.format.lower()
    for name, (_, _, extensions) in FORMATS.items():
        if "".join(source.suffixes).endswith(tuple(extensions)):
            return name
    raise bad_file(f"the extension is not a known one; set format to one of {choices}")


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        with prefixed(f"{source.name}: "):
            yield
    except OSError as error:
        raise bad_file(f"{source.name}: {error.strerror or error}") from error


def _regroup(parts: Iterator[Array], size: int) -> Iterator[Array]:
    pieces: list[Array] = []
    held = 0
    for part in parts:
        while len(part):
            piece, part = part[: size - held], part[size - held :]
            pieces.append(piece)
            held += len(piece)
            if held == size:
                yield np.concatenate(pieces)
                pieces, held = [], 0
    if pieces:
        yield np.concatenate(pieces)
