"""Turns what callers pass as rows into a numeric array of two dimensions."""

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ketstream import _errors, _fork
from ketstream._inputs.frameworks import is_a, plain_tensor, unwrap
from ketstream._inputs.names import names_of, order_for
from ketstream._memory import too_large
from ketstream._shared.gpu_rows import GpuRows
from ketstream._types import DATA_TYPES, Array, DType

Rows = Array | GpuRows


def is_basis(encoding: object) -> bool:
    """Takes any argument, even an array, whose `==` would give no single answer."""
    return isinstance(encoding, str) and encoding == "basis"


def as_rows(values: Any, encoding: object, gpu: int | None) -> Rows:
    """Copies only what isn't an array yet. Rows on `gpu` stay there; others come to the host."""
    rows = _as_array(values, gpu)
    if rows.dtype in DATA_TYPES and len(rows.shape) == 2 and type(rows) in (np.ndarray, GpuRows):
        return rows
    if isinstance(rows, np.ndarray):
        rows = _numeric(rows)
    if len(rows.shape) > 2:
        raise _errors.bad_rows(
            f"rows have the shape {rows.shape}; flatten each with x.reshape(len(x), -1)"
        )
    if len(rows.shape) < 2:
        # A row of `basis` is a single index, so there a flat list is many rows.
        size = math.prod(rows.shape)
        rows = rows.reshape((size, 1) if is_basis(encoding) else (1, size))
    return _unmasked(rows) if isinstance(rows, np.ma.MaskedArray) else rows


def read_array(values: Any, gpu: int | None) -> Rows:
    """The first half of `as_rows`: an array of numbers, in any dimensions, that may have a mask."""
    array = _as_array(values, gpu)
    return _numeric(array) if isinstance(array, np.ndarray) else array


def as_numbers(values: Any) -> Array:
    """Reads all that `as_rows` does, but keeps the shape, which may have any dimensions."""
    array = read_array(values, None)
    assert isinstance(array, np.ndarray)
    return _unmasked(array)


def _numeric(array: Array) -> Array:
    if array.dtype in DATA_TYPES:
        return array
    if array.dtype.kind == "O":
        array = _from_objects(array)
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # bfloat16 and float8.
        array = array.astype(np.float32)
    # uint64 is otherwise sent as float64, which would round an index.
    if array.dtype.name == "uint64" and np.asarray(array).max(initial=0) < 2**63:
        array = array.astype(np.int64)
    if array.dtype.kind not in "biufc":
        raise _errors.bad_rows(f"rows must hold numbers, not {array.dtype}")
    return array


def _unmasked(array: Array) -> Array:
    if np.ma.is_masked(array):
        first = int(np.flatnonzero(np.ma.getmaskarray(array))[0])
        raise _errors.missing_value(*divmod(first, array.shape[-1] if array.ndim else 1))
    return np.asarray(array)


def as_host_rows(values: Any, encoding: object, prefix: str = "") -> Array:
    """An error's message starts with `prefix`."""
    with _errors.prefixed(prefix):
        rows = as_rows(values, encoding, None)
    assert isinstance(rows, np.ndarray)
    return rows


def on_host(rows: Rows) -> Array:
    """For a whole array from `as_rows`. Its owner's library brings it from a GPU."""
    return as_numbers(rows.owner).reshape(rows.shape) if isinstance(rows, GpuRows) else rows


def in_order(table: object, names: Sequence[str]) -> object:
    """A table that has these columns in another order, as an array in this one. Else as it is."""
    order = order_for(names_of(table), names) if names else None
    return table if order is None else as_host_rows(table, "")[:, order]


def layout_of(shape: Any, dtype: Any) -> tuple[tuple[int, ...], DType]:
    """Checks the arguments of Client.empty, which are those of numpy.empty."""
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        checked = np.dtype(dtype)
    except (SyntaxError, TypeError, ValueError) as error:
        raise _errors.bad_rows(
            f"no array has the shape {shape!r} and the dtype {dtype!r}"
        ) from error
    if min(sizes, default=0) < 0 or len(sizes) > 32:
        raise _errors.bad_rows(f"no array has the shape {shape!r}")
    if checked not in DATA_TYPES:
        names = ", ".join(each.name for each in DATA_TYPES)
        raise _errors.bad_rows(f"the server reads only {names} where they lie, not {checked}")
    if math.prod(size or 1 for size in sizes) * checked.itemsize >= 1 << 62:
        raise too_large(sizes, checked)
    return sizes, checked


def _as_array(values: Any, gpu: int | None) -> Rows:
    if type(values) in (np.ndarray, GpuRows):
        return cast(Rows, values)
    if (rows := plain_tensor(values, gpu)) is not None:
        return rows
    if is_a(values, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        with _fork.gate.briefly():
            from ketstream._inputs.arrow import values_of

        return values_of(values)
    if is_a(values, "pandas", "DataFrame", "Series"):
        return _from_pandas(values)
    if is_a(values, "scipy.sparse", "spmatrix", "sparray"):
        try:
            values = values.toarray()
        except (MemoryError, ValueError) as error:
            raise too_large(values.shape, values.dtype) from error
    if isinstance(values, list | tuple) and values and hasattr(values[0], "__dlpack__"):
        values = [unwrap(row) for row in values]
    values = unwrap(values, gpu)
    if isinstance(values, GpuRows | np.ma.MaskedArray):
        return values
    return _from_sequence(values)


def _from_sequence(values: Any) -> Array:
    masked = isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values))
    try:
        return np.ma.stack(values) if masked else np.asarray(values)
    except (MemoryError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(values, list | tuple):
            lengths = [len(row) if hasattr(row, "__len__") else 1 for row in values]
            for row, length in enumerate(lengths):
                if values[row] is None:
                    raise _errors.missing_value(row, None) from None
                if length != lengths[0]:
                    raise _errors.ragged(row, length, lengths[0]) from None
        raise _errors.bad_rows(f"the rows are not a table of numbers: {error}") from error


def _from_objects(objects: Array) -> Array:
    """The result masks each None."""
    array = _from_sequence(objects.tolist())
    if array.dtype != object:
        return array
    missing = np.equal(array, np.array(None))
    present = np.where(missing, 0, array)
    kind = complex if any(isinstance(value, complex) for value in present.flat) else float
    try:  # Such as Decimal, Fraction, or integers beyond 64 bits.
        return np.ma.masked_array(present.astype(kind), missing)
    except (OverflowError, TypeError, ValueError) as error:
        raise _errors.bad_rows(f"rows must hold numbers: {error}") from None


def _from_pandas(table: Any) -> Array:
    array: Array = table.to_numpy()
    if array.dtype.kind in "biufc":
        return array
    array = table.to_numpy(dtype=object, na_value=None)
    if table.ndim == 1:
        return array
    if array.shape[1] == 1 and len(array) and np.ndim(array[0, 0]):  # One column of lists.
        return array[:, 0]
    for column, name in enumerate(table.columns):
        first = next((value for value in array[:, column] if value is not None), 0)
        if not hasattr(first, "conjugate") or np.ndim(first):
            raise _errors.bad_rows(f"column {name!r} holds {type(first).__name__}, not numbers")
    return array
