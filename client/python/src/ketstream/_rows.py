"""Turns what callers pass as rows into the arrays that the protocol carries."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ketstream._errors import InvalidInput
from ketstream.v1 import encoder_pb2 as pb

DATA_TYPES: dict[np.dtype[Any], pb.DataType] = {
    np.dtype("<f4"): pb.DATA_TYPE_FLOAT32,
    np.dtype("<f8"): pb.DATA_TYPE_FLOAT64,
    np.dtype("<i8"): pb.DATA_TYPE_INT64,
    np.dtype("<c8"): pb.DATA_TYPE_COMPLEX64,
    np.dtype("<c16"): pb.DATA_TYPE_COMPLEX128,
}


def as_rows(values: ArrayLike, encoding: str) -> NDArray[Any]:
    """Returns a numeric array of two dimensions, copying only what isn't an array yet."""
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError as error:
        raise _ragged(values) from error
    if array.dtype.kind not in "biufc":
        raise InvalidInput(f"rows must hold numbers, not {array.dtype}", cause="bad_shape")
    if array.ndim > 2:
        raise InvalidInput(
            f"rows have the shape {array.shape}; flatten each with x.reshape(len(x), -1)",
            cause="bad_shape",
        )
    # A row of `basis` is a single index, so there a flat list is many rows.
    shape = array.shape if array.ndim == 2 else (-1, 1) if encoding == "basis" else (1, -1)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        row, column = map(int, np.argwhere(np.ma.getmaskarray(values).reshape(shape))[0])
        raise InvalidInput(
            f"row {row}, column {column}: the value is masked",
            cause="not_finite",
            row=row,
            column=column,
        )
    return array.reshape(shape)


def wire_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The protocol's narrowest type that holds `dtype`'s values, or else its widest of the kind."""
    if dtype.kind == "c":
        return np.dtype("<c8" if dtype.itemsize == 8 else "<c16")
    if dtype.kind == "f":
        return np.dtype("<f4" if dtype.itemsize <= 4 else "<f8")
    if dtype.itemsize <= 2:
        return np.dtype("<f4")
    # The largest uint64 values would wrap in int64.
    return np.dtype("<i8" if np.can_cast(dtype, np.int64) else "<f8")


def _ragged(values: Any) -> InvalidInput:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in values]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            return InvalidInput(
                f"row {row} has {length} values, but row 0 has {lengths[0]}",
                cause="bad_shape",
                row=row,
            )
    return InvalidInput("the rows are not a table of numbers", cause="bad_shape")
