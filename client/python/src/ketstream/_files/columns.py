"""Finds the columns, or the array, that the options mean."""

import numbers
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ketstream._errors import InvalidInput
from ketstream._files.table import Columns, Options, bad_file
from ketstream._inputs.names import fold, sample_of

_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)*)?")
_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")


def listed(columns: Columns | None) -> list[str | int]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | numbers.Integral) else list(columns)  # type: ignore[arg-type]


def is_name(column: object) -> bool:
    """Whether it can't be a position or a range."""
    return isinstance(column, str) and not re.fullmatch(r"[-\d\s]+", column)


def names_in(options: Options) -> set[str]:
    asked = listed(options.columns) + listed(options.exclude)
    return {fold(str(each)) for each in asked if is_name(each)}


class Finder:
    """Among `count` columns. Text is a name before it is a position."""

    def __init__(self, count: int, names: Sequence[str] = ()) -> None:
        self._count, self._names = count, names
        self._exact, self._folded = defaultdict(list), defaultdict(list)
        for at, name in enumerate(names):
            self._exact[name].append(at)
            self._folded[fold(name)].append(at)

    def find(self, columns: Columns | None, optional: bool = False) -> list[int]:
        """With `optional`, a name that no column has is passed over."""
        asked = listed(columns)
        if optional:
            asked = [each for each in asked if not is_name(each) or self._named(str(each))]
        return [at for each in asked for at in self._find(each)]

    def _named(self, column: str) -> list[int]:
        found: list[int] = self._exact.get(column) or self._folded.get(fold(column), [])
        if len(found) > 1:
            raise _bad_column(f"{column!r} names columns {found[:20]}; give a position instead")
        return found

    def _find(self, column: str | int) -> Sequence[int]:
        count = self._count
        if isinstance(column, str) and (found := self._named(column)):
            return found
        if isinstance(column, str | numbers.Integral) and (
            match := re.fullmatch(r"(-?\d{1,18})(?:-(\d{1,18}))?", str(column).strip())
        ):
            first, last = int(match[1]), int(match[2] or match[1])
            ends = self._named(match[1]) + self._named(match[2]) if match[2] else []
            if len(ends) == 2 and ends[0] <= ends[1]:
                return range(ends[0], ends[1] + 1)
            if ends and ends != [first if self._named(match[1]) else last]:
                raise _bad_column(f"the range {column!r} may mean names or positions; list them")
            if first == last and -count <= first < count:
                return [first % count]
            if 0 <= first < last < count:
                return range(first, last + 1)
        known = f"the names {sample_of(self._names)}" if self._names else "no names"
        raise _bad_column(
            f"there is no column {column!r}: the columns are 0 to {count - 1}, and have {known}"
        )


def choose(
    options: Options, count: int, names: Sequence[str] = (), usual: Sequence[int] | None = None
) -> Sequence[int]:
    """Positions among `count` columns. If `columns` isn't set, it stands for the `usual` ones."""
    finder = Finder(count, names)
    chosen = range(count) if usual is None else usual
    if options.columns is not None:
        chosen = finder.find(options.columns)
    if excluded := set(finder.find(options.exclude, options.exclude_if_present)):
        chosen = [at for at in chosen if at not in excluded]
    if not chosen:
        raise _bad_column("no columns are left" if count else "the rows have no columns")
    return chosen


def without_index(names: Sequence[str]) -> list[int]:
    """The columns but those that were pandas' index or R's row names, saved once or more often."""
    lead = next((at for at, name in enumerate(names) if not _UNNAMED.fullmatch(name)), 0)
    kept = [at for at in range(lead, len(names)) if not _INDEX.fullmatch(names[at])]
    return kept or list(range(len(names)))


def choose_array(names: Sequence[str], options: Options) -> tuple[int, Options]:
    """One of a file's arrays, and the options for reading it. Among several, columns choose too."""
    if not names:
        raise bad_file("it holds no array of numbers")
    if options.array is not None:
        if options.array not in names:
            raise bad_file(f"there is no array {options.array!r}; there are {sample_of(names)}")
        return names.index(options.array), options
    if len(names) == 1:
        return 0, options
    if len(chosen := choose(options, len(names), names)) > 1:
        option = options.named("array")
        raise bad_file(f"there are several arrays; set {option} to one of {sample_of(names)}")
    return chosen[0], replace(options, columns=None, exclude=None)


def describe(chosen: Sequence[int], count: int, names: Sequence[str] = ()) -> str:
    """Which columns are used and left out, in a few words."""

    def some(columns: Sequence[int]) -> str:
        shown = [*columns[:3], *columns[3:][-1:]] if len(columns) > 6 else columns
        words = [repr(names[at]) if names and names[at] else str(at) for at in shown]
        if len(columns) > 6:
            words[3:] = [f"... {words[3]} ({len(columns)} in all)"]
        return ", ".join(words)

    if chosen == range(count) and not names:
        return "used all columns; left out none"
    used = set(chosen)
    left = [at for at in range(count) if at not in used]
    return f"used column{'s' * (len(chosen) > 1)} {some(chosen)}; left out {some(left) or 'none'}"


def _bad_column(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_column")
