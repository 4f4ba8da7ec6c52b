"""CSV and other delimited text: which of its lines and columns are read."""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from ketstream._errors import FileWarning
from ketstream._files import csv_cells
from ketstream._files.columns import Finder, choose, describe, without_index
from ketstream._files.csv_cells import NUMBERS, Kind, kind_of
from ketstream._files.csv_delimiter import Record, Split, filled_width, find_split
from ketstream._files.csv_layout import find_layout
from ketstream._files.csv_rows import Rows
from ketstream._files.csv_text import cells_of, open_text
from ketstream._files.source import Source
from ketstream._files.table import DoubtfulHeader, Options, Table
from ketstream._types import Array


def read(source: Source, options: Options) -> Table:
    path, lines = open_text(source, options)
    split = find_split(lines, options)
    layout = find_layout(split, options)
    skip = options.skip or 0

    def line_of(record: int) -> int:
        return skip + split.lines[record] + 1

    below = [at for at in range(layout.start, len(split.records)) if any(split.records[at])]
    below = [at for at in below if not csv_cells.is_comment(split.records[at][0], False)]
    rows = [split.records[at] for at in below if len(split.records[at]) == split.width]
    width, names, chosen = _columns(split, layout.names, rows, options)
    if layout.doubtful is not None or (
        rows and layout.header is options.header is None and _has_unused_names(rows, chosen)
    ):
        line = line_of(below[0])
        prefix = options.prefix or "--"
        raise DoubtfulHeader(
            f"line {line}, {lines[line - skip - 1].strip()!r:.60}, is unlike the lines below, "
            f"so it may be a header or data; say which with {prefix}header or "
            f"--no-{prefix[2:]}header{'' if options.prefix else ' (in Python, header)'}",
            cause="bad_file",
        )
    for at, record in enumerate(split.records[: layout.start]):
        wide = sum(map(bool, record)) >= max(width - 1, min(width, 2))
        if wide and at != layout.header and not csv_cells.is_comment(record[0], False):
            text = f"{lines[split.lines[at]].strip()!r:.60}"
            advice = f"{options.named('skip')} and {options.named('header')} set the top"
            _warn(source, f"passed over line {line_of(at)}, {text}; {advice}")

    decimal = options.decimal or csv_cells.find_decimal(
        (row[at] for row in rows for at in chosen if at < len(row)), options
    )
    converter = Rows(width, names, chosen, decimal, options)

    def parts() -> Iterator[Array]:
        yield from converter.parts(cells_of(source, path, split, lines, layout.start, options))
        if count := converter.passed_over:
            line = _first_empty_row(path, line_of(layout.start), split.delimiter, width)
            which = f"{count} empty rows, from" if count > 1 else "an empty row on"
            advice = f"{options.named('keep_empty_rows')} reads such rows as nulls"
            _warn(source, f"passed over {which} line {line}; {advice}")

    header = "no header" if layout.header is None else f"header on line {line_of(layout.header)}"
    own = [names[at] for at in chosen] if names else []
    return Table(parts(), None, own, f"{describe(chosen, width, names)}; {header}", names)


def _columns(
    split: Split, names: Record, rows: list[Record], options: Options
) -> tuple[int, Record, Sequence[int]]:
    """How many there are, their names, and the chosen ones.

    Empty ones at the end don't count, unless there is no header and an option means one of them.
    """
    width = max(map(filled_width, [names, *rows])) or split.width
    if names:
        names = (names + [""] * width)[:width]
        return width, names, choose(options, width, names, without_index(names))
    chosen = choose(options, split.width, usual=range(width))
    excluded = Finder(split.width).find(options.exclude, optional=True)
    return max(width, max([*chosen, *excluded]) + 1), [], chosen


def _has_unused_names(rows: list[Record], chosen: Sequence[int]) -> bool:
    """Whether the first row has words above numbers, but only where no error will show it."""
    odd = {
        at
        for at, (top, *cells) in enumerate(zip(*rows, strict=True))
        if kind_of(top) is Kind.WORD and set() < {*map(kind_of, cells)} - {Kind.NULL} <= NUMBERS
    }
    return bool(odd) and odd.isdisjoint(chosen)


def _first_empty_row(path: Path, start: int, delimiter: str, width: int) -> int:
    """Its line, counted from 1. In a file of one column, it is the first that was passed over."""
    empty = re.compile(rf'[\s"{re.escape(delimiter)}]*')
    found, is_top = 0, True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in itertools.islice(enumerate(file, 1), start - 1, None):
            if not empty.fullmatch(line):
                found, is_top = 0, False
            elif line.count(delimiter) >= width - 1:
                found = found or number
                if width > 1 or (is_top and start == 1):
                    break
    return found


def _warn(source: Source, message: str) -> None:
    warnings.warn(f"{source.name}: {message}", FileWarning, stacklevel=2)
