"""Reads a circuit's weights in their own shape, from JSON or any format that rows may have."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ketstream._files.columns import choose_array
from ketstream._files.reader import open_table
from ketstream._files.source import Source
from ketstream._files.table import DoubtfulHeader, Options, bad_file, joined, reading
from ketstream._types import Array

# Ten times what a server takes. Reading stops here, in case a data set was named by mistake.
_MAX_WEIGHTS = 1 << 20


class Weights(NamedTuple):
    values: Array
    # How the file was read, in a few words, and the names of the columns that were used.
    about: str = ""
    names: Sequence[str] = ()


def read_weights(source: Source, options: Options, shape: tuple[int, ...] | None) -> Weights:
    """`shape` is the circuit's, if that is known already. It only helps to find a CSV header."""
    if (options.format or "".join(source.suffixes[-1:])).lstrip(".") == "json":
        with source.naming():
            weights = _from_json(source, options)
    else:
        weights = _from_pandas_or_table(source, options, shape)
    if weights.values.dtype.kind == "c":
        raise bad_file(f"{source.name}: weights are real, but these are complex")
    if len(bad := np.flatnonzero(~np.isfinite(weights.values))):
        raise bad_file(f"{source.name}: weight {bad[0]} is {weights.values.flat[bad[0]]}")
    return weights


def _from_pandas_or_table(
    source: Source, options: Options, shape: tuple[int, ...] | None
) -> Weights:
    """pandas' header 0,1,2 could be a row, but not if the circuit needs just the lines below it."""
    try:
        return _from_table(source, options)
    except DoubtfulHeader:
        if shape is None:
            raise
        weights = _from_table(source, dataclasses.replace(options, header=True))
        fits = weights.values.shape in (shape, (np.prod(shape),))
        if not fits or list(weights.names) != [str(at) for at in range(len(weights.names))]:
            raise
        return weights


def _from_table(source: Source, options: Options) -> Weights:
    table = open_table(source, options)
    parts, count = [], 0
    for part in table.parts:
        parts.append(part)
        if (count := count + part.size) > _MAX_WEIGHTS:
            raise bad_file(f"{source.name}: it has more than {_MAX_WEIGHTS} weights")
    values = joined(parts)
    if (shape := table.shape()) is not None:
        values = values.reshape(shape)
    elif 1 in values.shape:  # A table has no other way to hold a vector.
        values = values.ravel()
    return Weights(values, table.about, table.names)


def _from_json(source: Source, options: Options) -> Weights:
    """Nested lists of numbers, or an object that has such lists by name."""
    for field in dataclasses.fields(options):
        is_set = getattr(options, field.name) != field.default
        if is_set and field.name not in ("format", "array", "prefix"):
            raise bad_file(f"{options.named(field.name)} is not an option for JSON")
    with reading("JSON", RecursionError, ValueError):
        value = json.loads(source.open().read(), parse_int=float, object_pairs_hook=_object)
    about = ""
    if isinstance(value, dict):
        names = [name for name, each in value.items() if isinstance(each, list)]
        name = names[choose_array(names, options)[0]]
        value, about = value[name], f"array {name!r}"
    elif options.array is not None:
        raise bad_file(f"there is no array {options.array!r}, but only one list")
    with reading("an array", RuntimeError, ValueError):
        weights = np.array(value, object)
    for each in weights.ravel():
        if isinstance(each, list):
            raise bad_file("its lists have different lengths")
        if not isinstance(each, float):
            raise bad_file(f"{json.dumps(each):.60} is not a number")
    return Weights(weights.astype(np.float64), about)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(named := dict(pairs)) < len(pairs):
        raise bad_file("an object has the same name twice")
    return named
