"""Turns a CSV file's cells into rows of numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ketstream import _errors
from ketstream._files import csv_cells
from ketstream._files.table import Options
from ketstream._types import Array, filled

with _errors.needs_extra("csv", "reading CSV"):
    import pyarrow as pa
    import pyarrow.compute as pc


@dataclass
class Rows:
    """Converts a file's batches of cells in order, and counts the empty rows that it leaves out."""

    width: int
    names: Sequence[str]
    chosen: Sequence[int]
    decimal: str | None
    options: Options
    passed_over: int = 0
    _first_row: int = 0
    # In a file of one column, the empty lines that are nulls if a value follows.
    _waiting: int = 0

    def parts(self, batches: Iterator[tuple[int, Any]]) -> Iterator[Array]:
        chosen, keeps = np.asarray(self.chosen), self.options.keep_empty_rows
        for count, cells in batches:
            lengths = pc.binary_length(cells).fill_null(-1).to_numpy().reshape(-1, count).T
            kept = ~self._comments(cells[:count], lengths)
            empty = kept & ~(lengths > 0).any(axis=1)
            if self.width > 1:
                could_be_row = empty & (lengths[:, self.width - 1] >= 0)
                self.passed_over += 0 if keeps else int(could_be_row.sum())
                places = np.flatnonzero(kept & ~empty | could_be_row & bool(keeps))
            elif keeps:
                places = np.flatnonzero(kept)
            else:
                places = self._with_nulls(np.flatnonzero(kept), empty)
            self._check_lengths(lengths[places[places >= 0]])
            at = places[:, None] + chosen * count
            texts = cells.take(pa.array(at.ravel(), mask=np.repeat(places < 0, len(chosen))))
            yield self._values(texts.fill_null("")).reshape(len(places), len(chosen))
            self._first_row += len(places)
        self.passed_over += self._waiting

    def _comments(self, first: Any, lengths: Array) -> Array:
        """A # that no space follows may be a label's, if the line is as long as a row."""
        marked: Array = pc.starts_with(first, "#").fill_null(False).to_numpy(False, True)
        for at in np.flatnonzero(marked):
            marked[at] = csv_cells.is_comment(
                first[at].as_py(), (lengths[at] >= 0).sum() != self.width
            )
        return marked

    def _with_nulls(self, places: Array, empty: Array) -> Array:
        """For one column, whose empty lines are nulls unless they come first or last. -1 is one."""
        values = np.flatnonzero(~empty[places])
        if not len(values):
            self._waiting += len(places)
            return places[:0]
        waiting, self._waiting = self._waiting, len(places) - values[-1] - 1
        if self._first_row or self.names:
            return np.concatenate([np.full(waiting, -1), places[: values[-1] + 1]])
        self.passed_over += waiting + values[0]
        return places[values[0] : values[-1] + 1]

    def _check_lengths(self, lengths: Array) -> None:
        short = lengths[:, self.width - 1] < 0 if self.width > 1 else np.zeros(len(lengths), bool)
        for at in np.flatnonzero(short | (lengths[:, self.width :] > 0).any(axis=1))[:1].tolist():
            length = np.flatnonzero(lengths[at] >= (0 if short[at] else 1))[-1] + 1
            row = self._first_row + at
            raise _errors.bad_rows(
                f"row {row} has {length} cells, but the table has {self.width}", row
            )

    def _values(self, texts: Any) -> Array:
        values, bad = _numbers(texts, self.decimal)
        fill, count = self.options.fill, len(self.chosen)
        for place in np.flatnonzero(np.isnan(values) if fill is None else bad)[:1].tolist():
            row, column = self._first_row + place // count, self.chosen[place % count]
            name = self.names[column] if self.names else None
            if bad[place]:
                raise _not_a_number(texts[place].as_py(), row, column, name, self.options)
            raise _errors.missing_value(row, column, name)
        return _exact(texts, values, fill or 0) if (abs(values) >= 2**53).any() else values


def _exact(texts: Any, values: Array, fill: float) -> Array:
    """As int64 if they are all integers, since float64 has rounded some."""
    gaps = np.isnan(values)
    try:
        integers = pc.if_else(gaps, "0", texts).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return values
    return filled(integers, gaps, fill)


def _numbers(texts: Any, decimal: str | None) -> tuple[Array, Array]:
    """The values, with NaN where there is none, and which of those cells aren't just missing."""
    plain = texts
    if decimal == ",":  # A point marks thousands, and must not pass for a decimal one.
        plain = pc.replace_substring(pc.replace_substring(texts, ".", "_"), ",", ".")
    try:
        plain = plain.cast(pa.float64())
    except pa.ArrowInvalid:
        is_plain = pc.match_substring_regex(plain, r"^-?\d+\.?\d*([eE][+-]?\d+)?$")
        plain = pc.if_else(is_plain, plain, None).cast(pa.float64())
    values = plain.to_numpy(zero_copy_only=False, writable=True)
    bad = np.zeros(len(values), bool)
    if len(others := np.flatnonzero(np.isnan(values))):
        coded = texts.take(others).dictionary_encode()
        cells, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        found = [csv_cells.value_of(cell, decimal) for cell in cells]
        known = np.array([np.nan if value is None else value for value in found])
        values = values.astype(known.dtype, copy=False)
        values[others] = known[codes]
        bad[others] = (np.isnan(known) & ~np.array(list(map(csv_cells.is_missing, cells))))[codes]
    return values, bad


def _not_a_number(
    cell: str, row: int, column: int, name: str | None, options: Options
) -> _errors.InvalidInput:
    exclude, header, skip = map(options.named, ["exclude", "header", "skip"])
    advice = "" if row else f"; leave it out with {exclude}, or set {header} or {skip}"
    if csv_cells.is_number(cell):
        advice = f" with this file's decimal mark; set {options.named('decimal')}"
    message = f"row {row}, column {name or column!r}: {cell!r:.80} is not a number{advice}"
    return _errors.InvalidInput(message, cause="not_a_number", row=row, column=column)
