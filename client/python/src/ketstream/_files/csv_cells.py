"""What the text in a CSV cell means."""

import enum
import functools
import re
from collections.abc import Iterable

from ketstream._files.table import Options, bad_file

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?", "\\n"}
_WORDS = {"true": 1.0, "false": 0.0, "inf": float("inf"), "infinity": float("inf")}
_WORDS |= {f"{sign}{word}": float(f"{sign}inf") for sign in "+-" for word in ("inf", "infinity")}
# Besides the mark that isn't the decimal one: an apostrophe, and two spaces that don't break.
_GROUPING = "'\u2019\u00a0\u202f"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[+-]?[0-9]+)?")


# Where the decimal mark isn't known, a point is one, and a comma is nothing.
_GROUPS = {".": f",{_GROUPING}", ",": f".{_GROUPING}", None: _GROUPING}
_NUMBERS = {decimal: _pattern(decimal or ".", groups) for decimal, groups in _GROUPS.items()}
_TO_PLAIN = {
    decimal: str.maketrans(decimal or ".", ".", groups) for decimal, groups in _GROUPS.items()
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def value_of(cell: str, decimal: str | None) -> complex | None:
    """None if the cell isn't a number."""
    text = cell.strip().lower().replace("\u2212", "-")
    if _NUMBERS[decimal].fullmatch(text):
        return float(text.translate(_TO_PLAIN[decimal]))
    if re.fullmatch(r"\(?[-+.e0-9]*[.0-9]j\)?", text):  # As NumPy and pandas write them.
        try:
            return complex(text.replace("+-", "-"))
        except ValueError:
            return None
    return _WORDS.get(text)


@functools.lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    return value_of(cell, ".") is not None or value_of(cell, ",") is not None


class Kind(enum.Enum):
    NULL = enum.auto()
    INTEGER = enum.auto()
    FRACTION = enum.auto()
    # A spreadsheet's, such as #DIV/0!.
    ERROR = enum.auto()
    # Text that starts like a number, such as <0.1 or 400nm, but not the unit 1/s.
    MIXED = enum.auto()
    WORD = enum.auto()


NUMBERS = {Kind.INTEGER, Kind.FRACTION}


def kind_of(cell: str) -> Kind:
    if is_missing(cell):
        return Kind.NULL
    if is_number(cell):
        return Kind.FRACTION if re.search(r"[.,]|\de", cell) else Kind.INTEGER
    if re.fullmatch(r"#\S+[!?]|###+|Err:\d+", cell):
        return Kind.ERROR
    return Kind.MIXED if re.match(r"\W*\d+(?![\d/])", cell) else Kind.WORD


def is_comment(first_cell: str, unspaced: bool = True) -> bool:
    """With `unspaced`, no space has to follow the #."""
    marked = first_cell.startswith("#") and (unspaced or not first_cell[1:2].strip())
    return marked and kind_of(first_cell) not in (Kind.NULL, Kind.ERROR)


def find_decimal(cells: Iterable[str], options: Options) -> str | None:
    """The mark that the first telling cell has, or None if there is none."""
    doubtful = None
    for cell in cells:
        with_point, with_comma = value_of(cell, "."), value_of(cell, ",")
        if (with_point is None) != (with_comma is None):
            return "." if with_comma is None else ","
        if with_point != with_comma and "," in cell:
            doubtful = doubtful or cell
    if doubtful:
        raise bad_file(
            f"the comma in {doubtful!r} may mark decimals or thousands; "
            f"set {options.named('decimal')} to ',' or '.'"
        )
    return None
