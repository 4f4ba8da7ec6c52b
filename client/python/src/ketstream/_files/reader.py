"""Chooses a file's reader, and gives its rows whole or in batches."""

import importlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ketstream._errors import InvalidInput
from ketstream._files.source import Source
from ketstream._files.table import JSON_ADVICE, LIBSVM_ADVICE, Options, Table, bad_file, joined
from ketstream._types import Array, filled

_TEXT = [".csv", ".tsv", ".txt", ".tab", ".dat", ".data"]
# The module and function that read each, and its extensions. A module is loaded on first use.
FORMATS = {
    "parquet": ("columnar", "read_parquet", [".parquet", ".pq"]),
    "arrow": ("columnar", "read_arrow", [".arrow", ".arrows", ".feather", ".ipc"]),
    "npy": ("npy", "read", [".npy"]),
    "npz": ("npz", "read", [".npz"]),
    "hdf5": ("hdf5", "read", [".h5", ".hdf5", ".hdf"]),
    "pt": ("pt", "read", [".pt", ".pth"]),
    "tensorproto": ("tensor_proto", "read", [".pb"]),
    "csv": ("csv", "read", [text + end for text in _TEXT for end in ("", ".gz", ".bz2", ".zst")]),
}
_CSV_OPTIONS = ["header", "skip", "delimiter", "decimal", "text_encoding", "keep_empty_rows"]
_TO_PARQUET = "convert it with pandas.{}.to_parquet(new)".format
# Formats that aren't read, and the way from each to one that is.
_FOREIGN = {
    (".xlsx", ".xlsm", ".xls", ".ods"): ("a spreadsheet", "save the sheet as CSV"),
    (".mat",): ("MATLAB's format", "convert it with numpy.save(new, scipy.io.loadmat(path)[name])"),
    (".json",): ("JSON", JSON_ADVICE),
    (".jsonl", ".ndjson"): ("JSON Lines", _TO_PARQUET("read_json(path, lines=True)")),
    (".dta",): ("Stata's format", _TO_PARQUET("read_stata(path)")),
    (".sav",): ("SPSS's format", _TO_PARQUET("read_spss(path)")),
    (".pkl", ".pickle"): ("a pickle", "if you trust it, load it and save it as .npy or Parquet"),
    (".rds", ".rda", ".rdata"): ("R's format", "save it from R with write.csv"),
    (".arff",): ("ARFF", "load it with scipy.io.arff.loadarff, and save it as CSV"),
    (".svm", ".libsvm", ".svmlight"): ("LIBSVM's sparse format", LIBSVM_ADVICE),
    (".safetensors",): ("safetensors", "load it with safetensors.numpy, and save it as .npz"),
    (".zip", ".tar", ".tgz", ".7z", ".xz"): ("an archive", "unpack it first"),
}


def read(path: str | os.PathLike[str], **options: Any) -> Array:
    """Returns a file's rows as an array of two dimensions.

    `path` may be a URI, such as s3://bucket/key. The options are:

    - `format`: "parquet", "arrow", "npy", "npz", "hdf5", "pt", "tensorproto" or "csv", if not the
      extension's. A folder holds Parquet parts.
    - `array`: which one, in a file that has several.
    - `columns`, `exclude`: names, positions from 0, or ranges such as "2-5".
    - `fill`: the number to put for a null or NaN. Without it, a null is an error.
    - `flat`: whether an array of one dimension is a "row", as by default, or a "column".
    - `header`, `skip`, `delimiter`, `decimal`: a CSV file's layout, if it isn't found by itself.
    - `text_encoding`: a CSV file's, if it isn't UTF-8.
    - `keep_empty_rows`: whether a CSV file's empty rows are nulls, instead of being passed over.
    - `one_row`: whether a table of one column is a single row.

    A line that could be a row, but is passed over, gives a FileWarning.
    """
    return joined(list(read_batches(path, **options)))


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
    with source.naming():
        name = _format_of(source, options)
        module, function, _ = FORMATS[name]
        for option in _CSV_OPTIONS if name != "csv" else []:
            if getattr(options, option) is not None:
                raise InvalidInput(
                    f"{options.named(option)} is an option for CSV, but the format is {name}"
                )
        if options.array is not None and name not in ("npz", "hdf5", "pt"):
            option = options.named("array")
            raise InvalidInput(
                f"{option} is an option for npz, hdf5 and pt, but the format is {name}"
            )
        reader = getattr(importlib.import_module(f"ketstream._files.{module}"), function)
        table: Table = reader(source, options)

    def parts() -> Iterator[Array]:
        empty = True
        with source.naming():
            for part in filter(len, table.parts):
                empty = False
                if options.fill is not None and (gaps := np.isnan(part)).any():
                    part = filled(part, gaps, options.fill)
                yield part
            if empty:
                raise bad_file("no rows")

    if not options.one_row:
        return table._replace(parts=parts())
    whole = joined(list(parts()))
    if min(whole.shape) > 1:
        raise bad_file(f"{source.name}: one row takes a single column, not {whole.shape[1]}")
    return table._replace(parts=iter([whole.reshape(1, -1)]), rows=1, names=())


def _format_of(source: Source, options: Options) -> str:
    choices = ", ".join(FORMATS)
    if options.format is not None:
        if str(options.format).lower() not in FORMATS:
            raise InvalidInput(f"format must be one of {choices}, not {options.format!r}")
        return options.format.lower()
    for name, (_, _, extensions) in FORMATS.items():
        if "".join(source.suffixes).endswith(tuple(extensions)):
            return name
    for endings, (kind, advice) in _FOREIGN.items():
        if "".join(source.suffixes).endswith(endings):
            raise bad_file(f"this is {kind}, which Ketstream doesn't read; {advice}")
    if source.folder():
        return "parquet"
    option = options.named("format")
    raise bad_file(f"the extension is not a known one; set {option} to one of {choices}")


def _regroup(parts: Iterator[Array], size: int) -> Iterator[Array]:
    pieces: list[Array] = []
    held = 0
    for part in parts:
        while len(part):
            piece, part = part[: size - held], part[size - held :]
            pieces.append(piece)
            held += len(piece)
            if held == size:
                yield joined(pieces)
                pieces, held = [], 0
    if pieces:
        yield joined(pieces)
