"""What every reader takes and gives."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ketstream._errors import Error, InvalidInput
from ketstream._types import Array

# About the size of the parts that a file is read in.
PART_BYTES = 4 << 20

JSON_ADVICE = "convert it with pandas.read_json(path).to_parquet(new)"
LIBSVM_ADVICE = "load it with sklearn.datasets.load_svmlight_file, and save its rows as .npy"

Columns = Sequence[str | int] | str | int


@dataclass(frozen=True)
class Options:
    format: str | None = None
    columns: Columns | None = None
    exclude: Columns | None = None
    fill: float | None = None
    flat: Literal["row", "column"] = "row"
    # For a file that holds several arrays.
    array: str | None = None
    # For one of two files, of which only the other may have an excluded name.
    exclude_if_present: bool = False
    # Whether a table of one column is really a single row.
    one_row: bool = False
    # These are for CSV. None means to find out from the file.
    header: bool | None = None
    skip: int | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    text_encoding: str | None = None
    keep_empty_rows: bool | None = None
    # What the flags for these options start with, if they come from the command: "--weights-".
    prefix: str = ""

    def named(self, option: str) -> str:
        """As the user would write it, for a message."""
        return f"{self.prefix}{option.replace('_', '-')}" if self.prefix else option

    def __post_init__(self) -> None:
        fill, skip, delimiter = self.fill, self.skip, self.delimiter
        for name, valid, expected in [
            ("fill", isinstance(fill, numbers.Real) and math.isfinite(fill), "a finite number"),
            ("flat", self.flat in ("row", "column"), '"row" or "column"'),
            ("header", isinstance(self.header, bool), "True or False"),
            ("keep_empty_rows", isinstance(self.keep_empty_rows, bool), "True or False"),
            ("skip", isinstance(skip, int) and skip >= 0, "a number of lines"),
            ("delimiter", isinstance(delimiter, str) and len(delimiter) == 1, "one character"),
            ("decimal", self.decimal in (".", ","), '"." or ","'),
        ]:
            if not valid and (value := getattr(self, name)) is not None:
                raise InvalidInput(f"{self.named(name)} must be {expected}, not {value!r}")


class Table(NamedTuple):
    """`parts` have two dimensions. `rows` and the columns' `names` are there if they are known."""

    parts: Iterator[Array]
    rows: int | None = None
    names: Sequence[str] = ()
    # How it was read, in a few words, and the names of all of its columns.
    about: str = ""
    all_names: Sequence[str] = ()
    # Once the parts are read: the shape of the array that they were flattened from, if any.
    shape: Callable[[], tuple[int, ...] | None] = lambda: None


def rows_per_part(row_bytes: int, by_columns: bool = False) -> int:
    """A part that is read column by column has a cost for each, so it can't be only a few rows."""
    return max(PART_BYTES // max(row_bytes, 1), 256 if by_columns else 1)


def joined(parts: Sequence[Array]) -> Array:
    """Parts of a CSV file are int64 only where float64 would round, so the others follow them."""
    if len({part.dtype for part in parts}) > 1 and all(map(_fits_int64, parts)):
        return np.concatenate(parts, dtype=np.int64, casting="unsafe")
    return np.concatenate(parts)


def _fits_int64(part: Array) -> bool:
    return part.dtype.kind == "i" or (
        part.dtype.kind == "f" and bool(np.all((part == part.round()) & (abs(part) < 2**53)))
    )


class DoubtfulHeader(InvalidInput):
    """A CSV file's first line may be a header or a row."""


def bad_file(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_file")


@contextmanager
def reading(
    kind: str, *errors: type[Exception], reason: Callable[[Exception], str] = str
) -> Iterator[None]:
    """Turns a library's `errors` into ours."""
    try:
        yield
    except Error:
        raise
    except errors as error:
        raise bad_file(f"can't be read as {kind}: {reason(error).strip()}") from error
