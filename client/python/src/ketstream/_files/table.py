"""What every reader takes and gives."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ketstream._errors import Error, InvalidInput
from ketstream._types import Array

# About the size of the parts that a file is read in.
PART_BYTES = 4 << 20

Columns = Sequence[str | int] | str | int


@dataclass(frozen=True)
class Options:
    format: str | None = None
    columns: Columns | None = None
    exclude: Columns | None = None
    fill: float | None = None
    flat: Literal["row", "column"] = "row"
    # These are for CSV. None means to find out from the file.
    header: bool | None = None
    skip: int | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    text_encoding: str | None = None

    def __post_init__(self) -> None:
        fill, skip, delimiter = self.fill, self.skip, self.delimiter
        for name, valid, expected in [
            ("fill", isinstance(fill, numbers.Real) and math.isfinite(fill), "a finite number"),
            ("flat", self.flat in ("row", "column"), '"row" or "column"'),
            ("header", isinstance(self.header, bool), "True or False"),
            ("skip", isinstance(skip, int) and skip >= 0, "a number of lines"),
            ("delimiter", isinstance(delimiter, str) and len(delimiter) == 1, "one character"),
            ("decimal", self.decimal in (".", ","), '"." or ","'),
        ]:
            if not valid and (value := getattr(self, name)) is not None:
                raise InvalidInput(f"{name} must be {expected}, not {value!r}")


class Table(NamedTuple):
    """`parts` have two dimensions. `rows` and the columns' `names` are there if they are known."""

    parts: Iterator[Array]
    rows: int | None = None
    names: Sequence[str] = ()


def rows_per_part(row_bytes: int) -> int:
    return max(PART_BYTES // max(row_bytes, 1), 1)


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
