"""Finds the columns that the options `columns` and `exclude` mean."""

import numbers
import re
from collections.abc import Sequence

from ketstream._errors import InvalidInput
from ketstream._files.table import Columns, Options
from ketstream._inputs.names import fold, sample_of


def listed(columns: Columns | None) -> list[str | int]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) else list(columns)


def choose(
    options: Options, count: int, names: Sequence[str] = (), usual: Sequence[int] | None = None
) -> Sequence[int]:
    """Positions among `count` columns. If `columns` isn't set, it stands for the `usual` ones."""
    chosen = range(count) if usual is None else usual
    if options.columns is not None:
        chosen = [at for each in listed(options.columns) for at in _find(each, count, names)]
    if excluded := {at for each in listed(options.exclude) for at in _find(each, count, names)}:
        chosen = [at for at in chosen if at not in excluded]
    if not chosen:
        raise _bad_column("no columns are left" if count else "the rows have no columns")
    return chosen


def _find(column: str | int, count: int, names: Sequence[str]) -> Sequence[int]:
    if isinstance(column, str):
        found = [at for at, name in enumerate(names) if name == column]
        found = found or [at for at, name in enumerate(names) if fold(name) == fold(column)]
        if len(found) > 1:
            raise _bad_column(f"{column!r} names columns {found}; give a position instead")
        if found:
            return found
    if isinstance(column, str | numbers.Integral) and (
        match := re.fullmatch(r"(-?\d{1,18})(?:-(\d{1,18}))?", str(column).strip())
    ):
        first, last = int(match[1]), int(match[2] or match[1])
        if first == last and -count <= first < count:
            return [first % count]
        if 0 <= first < last < count:
            return range(first, last + 1)
    known = f"the names {sample_of(names)}" if names else "no names"
    raise _bad_column(
        f"there is no column {column!r}: the columns are 0 to {count - 1}, and have {known}"
    )


def _bad_column(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_column")
