"""Rows in the shapes that people have, as the table of two dimensions that an engine takes.

An array's last dimension is a row, or else its last dimensions have the circuit's `input_shape`.
The dimensions before those are the *leading* ones, which count the rows, and which a result keeps.
"""

import math
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._errors import bad_rows
from ketstream._inputs.rows import Rows, as_rows, is_basis, read_array
from ketstream._types import DATA_TYPES

Shape = tuple[int, ...]


def table_shape(encoding: object, shape: Shape) -> tuple[Shape, int]:
    """The leading dimensions, and a row's length."""
    if not shape or (is_basis(encoding) and shape[1:][-1:] != (1,)):
        return shape, 1
    if isinstance(encoding, Circuit) and shape[-1] != encoding.inputs:
        depth = len(shape) - len(encoding.input_shape)
        if depth >= 0 and shape[depth:] == encoding.input_shape:
            return shape[:depth], encoding.inputs
    return shape[:-1], shape[-1]


def check_width(encoding: object, columns: int) -> None:
    """For rows that are reshaped or joined before an engine can check them."""
    if isinstance(encoding, Circuit) and columns != encoding.inputs:
        values = "value" if encoding.inputs == 1 else "values"
        raise bad_rows(
            f"circuit on {encoding.qubits} qubits takes {encoding.inputs} {values} a row, "
            f"not {columns}"
        )


def check_needs_no_rows(encoding: object) -> None:
    if not isinstance(encoding, Circuit) or encoding._reads_rows:
        raise bad_rows("the rows are None, which is only for a circuit that has no inputs")


def as_table(values: Any, encoding: object, gpu: int | None) -> tuple[Rows, Shape]:
    """The rows in two dimensions, and the leading dimensions, of which a single row has none."""
    is_circuit = isinstance(encoding, Circuit)
    if (
        type(values) is np.ndarray
        and values.ndim == 2
        and values.dtype in DATA_TYPES
        and not (is_circuit and values.shape[1] != encoding.inputs)  # type: ignore[attr-defined]
    ):
        return values, values.shape[:1]
    if values is None:
        check_needs_no_rows(encoding)
        return np.zeros((1, 1)), ()
    rows = read_array(values, gpu)
    if is_basis(encoding) and len(rows.shape) == 2:  # The server names rows that are no indices.
        return as_rows(rows, encoding, gpu), rows.shape[:1]
    leading, columns = table_shape(encoding, rows.shape)
    if is_circuit and not (columns or encoding._reads_rows):  # type: ignore[attr-defined]
        return np.zeros((math.prod(leading), 1)), leading
    if len(leading) != 1 or len(rows.shape) != 2:
        rows = rows.reshape((math.prod(leading), columns))
    return as_rows(rows, encoding, gpu), leading


def as_plain_table(values: Any, encoding: object, gpu: int | None) -> Rows:
    """For a Gram matrix, whose rows and columns each stand for one dimension."""
    table, leading = as_table(values, encoding, gpu)
    if len(leading) > 1:
        raise bad_rows(
            f"rows have the shape {(*leading, table.shape[1])}; flatten each with "
            "x.reshape(len(x), -1)"
        )
    return table


def with_leading(result: Any, leading: Shape) -> Any:
    """A table of results in the rows' own dimensions. A single row's stays a table."""
    return result if len(leading) < 2 else result.reshape((*leading, result.shape[1]))
