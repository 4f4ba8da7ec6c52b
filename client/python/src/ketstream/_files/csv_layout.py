"""Finds, from the first lines of a CSV file, its delimiter, its header and where its data starts.

DuckDB can guess these too, but it drops odd first rows without a word, and takes no account of the
data being numbers.
"""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ketstream._files import csv_cells
from ketstream._files.columns import listed
from ketstream._files.table import Options, bad_file
from ketstream._inputs.names import fold

# A space stands for any run of spaces and tabs. The first of equally good ones wins.
_DELIMITERS = ",;\t| "

Record = list[str]


class Layout(NamedTuple):
    delimiter: str
    # The records above the data, blank ones included.
    skip: int
    # Without any empty columns at the end.
    width: int
    names: list[str]
    # Whether the first column labels the rows, as pandas and R do.
    has_index: bool
    sample: list[Record]


def find_layout(lines: Sequence[str], options: Options) -> Layout:
    """`lines` start after those that the `skip` option names."""
    is_number = functools.cache(csv_cells.is_number)

    def score(records: list[Record]) -> tuple[int, int, int]:
        """Ranks a delimiter, by the numbers in records of one width. That width comes last."""
        rows, digits = Counter[int](), Counter[int]()
        for record in records:
            numbers = "" if _is_comment(record) else "".join(filter(is_number, record[:64]))
            rows[len(record)] += bool(numbers)
            digits[len(record)] += len(numbers) - numbers.count(",")
        width = max(rows, key=lambda each: (rows[each], each), default=0)
        # Only the first 64 cells were looked at.
        return rows[width], digits[width] * max(width, 64), width

    if not (first := next((line.strip() for line in lines if line.strip()), None)):
        raise bad_file("no rows")
    candidates = sorted(options.delimiter or _DELIMITERS, key=lambda each: each == options.decimal)
    splits = {each: _split(lines, each) for each in candidates}
    scores = {each: score(records) for each, records in splits.items()}
    delimiter = max(scores, key=lambda each: scores[each][:2])
    records, width = splits[delimiter], scores[delimiter][2]
    if not scores[delimiter][0] and options.header is None:
        raise bad_file(f"there are no rows of numbers under {first!r:.80}")
    if delimiter == "," and not options.decimal and scores.get(";", ())[:2] == scores[","][:2]:
        _check_not_one_column(records, width)

    header, start = _find_start(records, width, options)
    sample = [record for record in records[start:] if any(record)]
    names = [] if header is None else _without_comment_mark(records[header])
    whole = [record for record in sample if len(record) == width]
    width = max(map(_filled_width, [names, *whole]))
    labels = all(row[0].isdigit() or not is_number(row[0]) for row in whole)
    if labels and _filled_width(names) == width - 1 == len(names):
        names = ["", *names]
    has_index = labels and width > 1 and names[:1] in ([""], ["Unnamed: 0"])
    names = (names + [""] * width)[:width] if names else []
    return Layout(delimiter, start, width, names, has_index, sample)


def _split(lines: Sequence[str], delimiter: str) -> list[Record]:
    if delimiter == " ":
        return [[cell.strip('"') for cell in line.split()] for line in lines]
    try:
        return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    except csv.Error:  # A long line is one huge cell if this isn't its delimiter.
        return []


def _check_not_one_column(records: list[Record], width: int) -> None:
    """For a file of lines such as 1,5. One word above them is either a header or a title."""
    for above, record in itertools.pairwise(filter(any, records)):
        if width in (len(above), len(record)):
            if len(above) == 1 < width and all(map(csv_cells.is_number, record)):
                raise bad_file(
                    f"{','.join(record)!r} may be one number or {width}; set decimal or delimiter"
                )
            return


def _find_start(records: list[Record], width: int, options: Options) -> tuple[int | None, int]:
    """Which record is the header, if any, and which is the first of the data."""
    filled = [at for at, record in enumerate(records) if any(record)]
    if not filled or (options.skip is not None and options.header is False):
        return None, 0
    if options.skip is not None and options.header:
        return filled[0], filled[0] + 1

    whole = [records[at] for at in filled if len(records[at]) == width][-5:]
    numeric = [at for at in range(width) if any(csv_cells.is_number(row[at]) for row in whole)]

    def has_numbers(record: Record) -> bool:
        return any(csv_cells.is_number(record[at]) for at in numeric if at < len(record))

    def is_text(record: Record) -> bool:
        cells = record[:1] + [record[at] for at in numeric if at < len(record)]
        return not has_numbers(record) and not all(map(csv_cells.is_missing, cells))

    def is_data(record: Record) -> bool:
        if len(record) != width or _is_comment(record) or not has_numbers(record):
            return False
        return all(
            csv_cells.is_number(c := record[at]) or csv_cells.is_missing(c) for at in numeric
        )

    first = next((at for at in filled if is_data(records[at])), filled[-1])
    above = [at for at in filled if at < first]
    header = None
    if options.header is not False:
        wanted = listed(options.columns) + listed(options.exclude)
        names = {fold(each) for each in wanted if isinstance(each, str) and not _is_position(each)}
        named = [
            at for at in [*above, first] if names & {*map(fold, _without_comment_mark(records[at]))}
        ]
        full = _filled_width(records[first])
        wide = [at for at in above if _spans(_without_comment_mark(records[at]), full)]
        # Set to True, the option overrules numbers in the header.
        texts = [at for at in wide if options.header or is_text(records[at])]
        header = next(reversed(named or texts), None)
    if header is None:
        # Only what can't be data is passed over, so that a bad first row is reported.
        top = next(
            (at for at in above if not _is_comment(records[at]) and not is_text(records[at])), first
        )
        if options.header or (options.header is None and _is_numbered(records[top], top)):
            return top, top + 1
        return None, top
    return header, next((at for at in above if at > header and not is_text(records[at])), None) or (
        max(first, header + 1)
    )


def _spans(names: Record, width: int) -> bool:
    """Whether there are about as many names as columns, which a title seldom has."""
    return len(names) >= width - 1 and sum(map(bool, names)) >= max(width - 1, min(width, 2))


def _is_numbered(record: Record, at: int) -> bool:
    """Whether this is the header that pandas gives an array: 0, 1, 2, and perhaps more names."""
    cells = record[: _filled_width(record)]
    numbers = [cell for cell in cells if csv_cells.is_number(cell)]
    if len(numbers) < 2 or numbers != [str(each) for each in range(len(numbers))]:
        return False
    if cells[0] == "" and all(cells[1:]):
        return True
    raise bad_file(
        f"record {at + 1} counts 0, 1, ..., so it may be a header or data; say which with the "
        "header option"
    )


def _is_position(column: str) -> bool:
    return column.replace("-", "").strip().isdigit()


def _is_comment(record: Record) -> bool:
    """A spreadsheet's errors, such as #DIV/0!, are not comments."""
    return bool(record and re.match(r"#(?!\S+[!?]$|N/A$|###+$)", record[0]))


def _without_comment_mark(record: Record) -> Record:
    """NumPy writes a header as a comment."""
    if record[0] == "#":
        return record[1:]
    return [record[0].removeprefix("# "), *record[1:]]


def _filled_width(record: Record) -> int:
    return max((at + 1 for at, cell in enumerate(record) if cell), default=0)
