"""Finds a CSV file's header and its first row, by the rules in docs/command.md.

DuckDB can guess these too, but it drops odd first rows without a word, and takes no account of the
data being numbers.
"""

from typing import NamedTuple

from ketstream._files.columns import names_in
from ketstream._files.csv_cells import NUMBERS, Kind, is_comment, kind_of
from ketstream._files.csv_delimiter import Record, Split
from ketstream._files.table import Options
from ketstream._inputs.names import fold


class Layout(NamedTuple):
    """Its numbers count records. `doubtful` is the first row, if it may as well be a header."""

    start: int
    header: int | None
    names: list[str]
    doubtful: int | None


def find_layout(split: Split, options: Options) -> Layout:
    records, width = split.records, split.width
    filled = [at for at, record in enumerate(records) if any(record)]
    if not filled or (options.skip is not None and options.header is False):
        return Layout(0, None, [], None)
    last = [records[at] for at in filled if len(records[at]) == width][-5:]
    numeric = [c for c in range(width) if any(kind_of(row[c]) in NUMBERS for row in last)]
    # Where the first column has labels, one of them may start with #.
    comments = {at for at in filled if is_comment(records[at][0], 0 in numeric)}
    whole = [at for at in filled if len(records[at]) == width and at not in comments]

    def kinds(at: int) -> set[Kind]:
        return {kind_of(records[at][c]) for c in numeric if c < len(records[at])} - {Kind.NULL}

    first = next((at for at in whole if set() < kinds(at) <= NUMBERS), filled[-1])
    above, asked = [at for at in filled if at < first], names_in(options)
    names = {at: split.names_on(at, [each for each in whole if each >= first]) for at in above}
    texts = [at for at in above if names[at] and set() < kinds(at) <= {Kind.WORD, Kind.MIXED}]
    texts = [at for at in texts if at not in comments or at + 1 == first]
    texts.sort(key=lambda at: (at not in comments, len(set(names[at])) == len(names[at])))
    texts = [at for at in texts if at == min(texts) or Kind.MIXED not in kinds(at)]
    named = [at for at in [*above, first] if asked & {fold(c.lstrip("#")) for c in records[at]}]
    given = filled[:1] if options.skip is not None and options.header else []
    header = None if options.header is False else next(reversed(given or named or texts), None)

    def is_title(at: int) -> bool:
        is_text = kinds(at) == {Kind.WORD} or (at not in whole and not kinds(at) & NUMBERS)
        return is_text or at in comments or (header is not None and at <= header)

    top = next((at for at in above if not is_title(at)), first)
    verdict = options.header if header is None else False
    if verdict is None:
        verdict = _is_header(records[top], [records[at] for at in whole if at > top])
    header = top if verdict else header
    start = max([at + 1 for at in filled if at < top or at == header], default=0)
    own = [] if header is None else names.get(header) or records[header]
    return Layout(start, header, own, top if verdict is None else None)


def _is_header(first: Record, rows: list[Record]) -> bool | None:
    """For a first line with numbers. None if it is unlike the rows, but may still be one."""
    numbers = [cell for cell in first if kind_of(cell) in NUMBERS]
    columns = list(zip(first, *rows, strict=False))
    below = [{*map(kind_of, cells)} - {Kind.NULL} for c, *cells in columns if kind_of(c) in NUMBERS]
    counts = len(numbers) > 1 and _counts(numbers)
    integers = all(map(str.isdigit, numbers)) and len(set(numbers)) == len(numbers) > 0
    # pandas leaves the cell above its index empty.
    if rows and not first[0] and all(first[first.count("") :]):
        if counts or (len(rows) > 1 and _counts([row[0] for row in rows])):
            return True
        if integers and len(numbers) > 1:
            return None
    fractions = len(rows) >= 3 and below.count({Kind.FRACTION}) >= min(len(below), 2)
    return None if counts or {Kind.WORD} in below or (integers and fractions) else False


def _counts(cells: Record) -> bool:
    return cells == [str(each) for each in range(len(cells))]
