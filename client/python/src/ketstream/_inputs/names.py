"""Matches two tables' columns by their names."""

from collections.abc import Sequence
from typing import Any

from ketstream._errors import InvalidInput
from ketstream._inputs.frameworks import is_a


def fold(name: str) -> str:
    return name.strip().casefold()


def sample_of(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")


def names_of(table: Any) -> list[str]:
    """An array has none."""
    if is_a(table, "pandas", "DataFrame") or is_a(table, "polars", "DataFrame"):
        return list(map(str, table.columns))
    if is_a(table, "pyarrow", "Table", "RecordBatch"):
        from ketstream._inputs.arrow import data_columns

        names = table.schema.names
        return [names[at] for at in data_columns(table.schema)]
    return []


def order_for(
    own: Sequence[str], wanted: Sequence[str], tables: tuple[str, str] = ("this table", "the other")
) -> list[int] | None:
    """Where each wanted column is among `own`, or None if they go by position.

    They do if they have no name in common. Numbers are often no more than positions in a larger
    table, so they count as names only if both tables have the same ones.
    """
    ours, theirs = list(own), list(wanted)
    if set(ours) != set(theirs):
        ours, theirs = list(map(fold, ours)), list(map(fold, theirs))
    common = set(ours) & set(theirs) - {""}
    if ours == theirs or not common:
        return None
    if sorted(ours) == sorted(theirs) and len(set(ours)) == len(ours):
        places = {name: at for at, name in enumerate(ours)}
        return [places[name] for name in theirs]
    if all(name.isdigit() for name in common):
        return None
    extras = [
        [name for name, key in zip(names, keys, strict=True) if key not in common]
        for names, keys in [(own, ours), (wanted, theirs)]
    ]
    reasons = [
        f"only {table} has {sample_of(extra)}"
        for table, extra in zip(tables, extras, strict=True)
        if extra
    ]
    message = f"the columns don't match by name: {', and '.join(reasons) or 'a name is repeated'}"
    raise InvalidInput(message, cause="bad_column")
