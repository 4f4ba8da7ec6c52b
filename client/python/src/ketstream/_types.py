"""The types of value that the protocol carries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketstream.v1 import encoder_pb2 as pb

Array = NDArray[Any]
DType = np.dtype[Any]

DATA_TYPES: dict[DType, pb.DataType] = {
    np.dtype("<f4"): pb.DATA_TYPE_FLOAT32,
    np.dtype("<f8"): pb.DATA_TYPE_FLOAT64,
    np.dtype("<i8"): pb.DATA_TYPE_INT64,
    np.dtype("<c8"): pb.DATA_TYPE_COMPLEX64,
    np.dtype("<c16"): pb.DATA_TYPE_COMPLEX128,
}


def wire_type(dtype: DType) -> DType:
    """The protocol's narrowest type that holds `dtype`'s values, or else its widest of the kind."""
    if dtype in DATA_TYPES:
        return dtype
    if dtype.kind == "c":
        return np.dtype("<c8" if dtype.itemsize == 8 else "<c16")
    if dtype.itemsize <= (4 if dtype.kind == "f" else 2):
        return np.dtype("<f4")
    # The largest uint64 values would wrap in int64.
    return np.dtype("<i8" if np.can_cast(dtype, np.int64) else "<f8")


def filled(values: Array, gaps: Array, fill: float) -> Array:
    """The result has at least float64's precision, and integers that this would round stay so."""
    if values.dtype.kind in "iu" and values.max(initial=0) >= 2**53 and fill in range(256):
        return np.where(gaps, values.dtype.type(fill), values)
    return np.where(gaps, np.array([fill], np.float64), values)
