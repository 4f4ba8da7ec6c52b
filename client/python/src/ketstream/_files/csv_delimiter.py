"""Splits the first lines of a CSV file into cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ketstream._files.csv_cells import is_comment, is_number
from ketstream._files.table import JSON_ADVICE, LIBSVM_ADVICE, Options, bad_file

# A space stands for any run of spaces and tabs. The first of equally good ones wins.
_DELIMITERS = ",;\t| "
CELL_BETWEEN_SPACES = r'"[^"]*"|\S+'
# The start of a list of lists, objects or numbers, or of an object.
_JSON = re.compile(r'\s*(\[\s*[\[{]|\[\s*[-+.\deE]+\s*(,|\]\s*$)|\{\s*")')

Record = list[str]


class Split(NamedTuple):
    delimiter: str
    width: int
    records: list[Record]
    # How many lines lie above each record, and then above the end. A quoted cell may span several.
    lines: list[int]
    quoted: list[bool]

    def names_on(self, at: int, rows: Sequence[int]) -> Record:
        """A record as names for the columns of those rows, or none if it has too few."""
        names = self.records[at]
        if comment := is_comment(names[0]):  # As NumPy writes a header.
            names = names[1:] if names[0] == "#" else [names[0].lstrip("# "), *names[1:]]
        full = max((filled_width(self.records[row]) for row in rows), default=self.width)
        if rows and len(names) + 1 == full == self.width and all(names) and not comment:
            # R has no cell above its row names. Between spaces, a title looks like names.
            labels = [self.records[row][0] for row in rows]
            counted = labels == [str(row + 1) for row in range(len(rows))]
            numbered = counted if self.delimiter == " " else all(map(str.isdigit, labels))
            plain = len(names) > 1 and (numbered or not any(map(is_number, labels)))
            return ["", *names] if plain or (self.quoted[at] and self.quoted[rows[0]]) else []
        fits = len(names) == self.width if comment or self.delimiter == " " else len(names) >= full
        unnamed = len(list(itertools.takewhile(lambda name: not name, names)))
        return (
            names if fits and sum(map(bool, names)) + unnamed >= max(full - 1, min(full, 2)) else []
        )


def filled_width(record: Record) -> int:
    return max((at + 1 for at, cell in enumerate(record) if cell), default=0)


def find_split(lines: Sequence[str], options: Options) -> Split:
    """The delimiter is the one that gives most lines with numbers the same width."""
    if not (first := next((line.strip() for line in lines if line.strip()), None)):
        raise bad_file("no rows")
    if re.match(r"[-+.,\d]+( +(qid|[1-9]\d*):[-+.\deE]+)+ *(#|$)", first) and not (
        options.delimiter or options.columns or options.exclude
    ):
        raise bad_file(f"this is LIBSVM's sparse format; {LIBSVM_ADVICE}")
    told = options.columns or options.exclude or options.header or options.skip
    if _JSON.match("".join(lines)) and not told:
        advice = "set --weights-format to json" if "weights" in options.prefix else JSON_ADVICE
        raise bad_file(f"this is JSON, not CSV; {advice}")
    candidates = sorted(options.delimiter or _DELIMITERS, key=lambda each: each == options.decimal)
    ranked = {each: _rank(lines, each) for each in candidates}
    score, split = max(ranked.values(), key=lambda each: each[0])
    if split.delimiter == " " and not options.decimal:  # The spaces may be in labels: "row 7".
        others = [
            each for each in ranked.values() if 2 * each[0][0] > score[0] and _is_clean(each[1])
        ]
        score, split = max(others, key=lambda each: each[0], default=(score, split))
    if split.width == 1:  # Any delimiter would do, so take one that leaves the header whole.
        equals = [each for own, each in ranked.values() if own == score and each.width == 1]
        split = min(equals, key=lambda each: sum(map(len, each.records)))
    if not score[0] and options.header is None:
        raise bad_file(f"there are no rows of numbers under {first!r:.80}")
    if split.delimiter == "," and not options.decimal and ranked.get(";", [()])[0] == score:
        _check_not_one_column(split, options)
    return split


def _rank(lines: Sequence[str], delimiter: str) -> tuple[tuple[int, int], Split]:
    records, above = _split(lines, delimiter)
    rows, digits = Counter[int](), Counter[int]()
    for record in records:
        numbers = (
            ""
            if record and is_comment(record[0], False)
            else "".join(filter(is_number, record[:64]))
        )
        rows[len(record)] += bool(numbers)
        digits[len(record)] += len(numbers) - numbers.count(",")
    width = max(rows, key=lambda each: (rows[each], each), default=0)
    # Only the first 64 cells were looked at.
    score = rows[width], digits[width] * max(width, 64)
    quoted = [lines[at].startswith('"') for at in above[:-1]]
    return score, Split(delimiter, width, records, above, quoted)


def _split(lines: Sequence[str], delimiter: str) -> tuple[list[Record], list[int]]:
    if delimiter == " ":
        rows = [re.findall(CELL_BETWEEN_SPACES, line) for line in lines]
        return [[cell.strip('"') for cell in row] for row in rows], list(range(len(lines) + 1))
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        found = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error:  # A long line is one huge cell if this isn't its delimiter.
        found = []
    return [record for record, _ in found], [0] + [line for _, line in found]


def _is_clean(split: Split) -> bool:
    """Whether it has several cells, and leaves no two numbers in one."""
    cells = (cell.split() for record in split.records for cell in record[:64])
    joined = any(len(words) > 1 and all(map(is_number, words)) for words in cells)
    return split.delimiter != " " and split.width > 1 and not joined


def _check_not_one_column(split: Split, options: Options) -> None:
    """For a file of lines such as 1,5. One word above them is either a header or a title."""
    for above, record in itertools.pairwise(filter(any, split.records)):
        if split.width in (len(above), len(record)):
            if len(above) == 1 < split.width and all(map(is_number, record)):
                raise bad_file(
                    f"{','.join(record)!r} may be one number or {split.width}; "
                    f"set {options.named('decimal')} or {options.named('delimiter')}"
                )
            return
