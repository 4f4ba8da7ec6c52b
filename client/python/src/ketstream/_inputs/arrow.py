"""Turns Arrow tables and arrays into NumPy arrays."""

import json
from typing import Any

import numpy as np

from ketstream import _errors
from ketstream._inputs.arrow_types import check_extension_types
from ketstream._types import Array, filled

with _errors.needs_extra("arrow", "reading Arrow data"):
    import pyarrow as pa
    import pyarrow.compute as pc


def data_columns(schema: Any) -> list[int]:
    """The positions of the columns that aren't the index of a table that came from pandas."""
    index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    names = enumerate(schema.names)
    return [at for at, name in names if name not in index and not name.startswith("__index_level_")]


def values_of(data: Any) -> Array:
    """An array of scalars gives a flat result. It masks its nulls, as its rows aren't known yet."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = data.select(data_columns(data.schema))
        check_extension_types(table.schema)
        return Converter().rows_of(table)
    check_extension_types([pa.field("", data.type)])
    if is_list(data.type):
        return Converter().rows_of(pa.table([data], [""]))
    return _numbers(_plain(data), "")


class Converter:
    """Converts the parts of one table in order, and numbers the rows of errors across them."""

    def __init__(self, fill: float | None = None) -> None:
        self._fill = fill
        self._first_row = 0
        # The length of the lists at each depth, once it is known.
        self._lengths: list[int] = []
        # Null lists at the top can be filled only when a later row has shown how long they are.
        self._unfilled = 0

    def rows_of(self, table: Any) -> Array:
        """`table` has either one column of lists, or any number of columns of scalars."""
        names = table.schema.names
        lists = [field.name for field in table.schema if is_list(field.type)]
        if lists and len(names) > 1:
            raise _errors.bad_rows(
                f"column {lists[0]!r} holds whole rows, but there are other columns too; "
                f"choose one of {', '.join(map(repr, names[:20]))}"
            )
        if not names:
            raise _errors.bad_rows("the table has no columns")
        if lists:
            array = _plain(table.column(0))
            if self._fill is not None and not self._lengths and array.null_count == len(array):
                self._unfilled += len(array)
                return np.empty((0, 0))
            if self._unfilled:
                array = pa.concat_arrays([pa.nulls(self._unfilled, array.type), array])
                self._unfilled = 0
            rows = self._unnest(array, names[0])
        else:
            columns = [_numbers(_plain(table.column(i)), name) for i, name in enumerate(names)]
            masked = any(isinstance(column, np.ma.MaskedArray) for column in columns)
            rows = (np.ma.vstack(columns) if masked else np.vstack(columns)).T
        if np.ma.is_masked(rows) and self._fill is None:
            row, column = np.argwhere(np.ma.getmaskarray(rows))[0].tolist()
            name = None if lists else names[column]
            raise _errors.missing_value(self._first_row + row, column, name)
        self._first_row += len(rows)
        if np.ma.is_masked(rows):
            return filled(np.ma.getdata(rows), np.ma.getmaskarray(rows), self._fill or 0)
        return np.asarray(rows)

    def _unnest(self, array: Any, name: str) -> Array:
        rows, width, depth = len(array), 1, 0
        while is_list(array.type):
            lengths = pc.list_value_length(array).fill_null(-1).to_numpy()
            if depth == len(self._lengths) and (lengths >= 0).any():
                self._lengths.append(int(lengths[lengths >= 0][0]))
            known = depth < len(self._lengths)
            length = self._lengths[depth] if known else getattr(array.type, "list_size", 0)
            fillable = (lengths < 0) & (self._fill is not None and length > 0)
            for place in np.flatnonzero((lengths != length) & ~fillable)[:1].tolist():
                row = self._first_row + place // width
                if lengths[place] < 0:
                    raise _errors.missing_value(row, None)
                raise _errors.ragged(row, int(lengths[place]), length)
            array = _plain(array.flatten())
            if fillable.any():  # Flattening leaves out null lists, so put nulls in their place.
                gaps = np.repeat(fillable, length)
                array = array.take(pa.array(np.cumsum(~gaps) - 1, mask=gaps))
            width, depth = width * length, depth + 1
        return _numbers(array, name).reshape(rows, width)


def is_list(kind: Any) -> bool:
    return hasattr(getattr(kind, "storage_type", kind), "value_field")


def _plain(array: Any) -> Any:
    """The same values in one chunk, with no extension type or dictionary."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _numbers(array: Any, name: str) -> Array:
    """Nulls are masked."""
    kind = array.type
    if pa.types.is_decimal(kind):  # Arrow rounds correctly from text, but not from a decimal.
        array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_boolean(kind) or pa.types.is_null(kind):
        array = array.cast(pa.uint8())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        subject = f"column {name!r}" if name else "the array"
        raise _errors.bad_rows(f"{subject} holds {kind}, not numbers")
    # With nulls, Arrow would round integers to floats.
    values: Array = (
        array.fill_null(0) if pa.types.is_integer(kind) and array.null_count else array
    ).to_numpy(zero_copy_only=False)
    if array.null_count:
        return np.ma.masked_array(values, array.is_null().to_numpy(zero_copy_only=False))
    return values
