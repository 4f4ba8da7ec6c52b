"""Makes a table of rows and one set of weights from the shapes that a caller may give.

torch.compile traces `arranged`, so that has only operations on tensors and on their shapes.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.derived import with_weights_in_rows
from ketstream._errors import bad_rows
from ketstream._operations.shapes import check_needs_no_rows, table_shape
from ketstream._operations.weights import joined_arrays, joined_rows, sets_in
from ketstream.torch._arguments import Arguments


def arranged(
    call: Arguments, rows: Any, weights: Any, as_tensor: Callable[[Any, str], Any]
) -> tuple[Any, Any, str]:
    """The rows and the weights, and how the rows carry a set of weights each.

    That is "" if they don't, and otherwise "real" or "complex" for the kind that the rows had.
    """
    circuit = call.encoding
    if rows is None:
        check_needs_no_rows(circuit)
    if not isinstance(circuit, Circuit):
        return rows, weights, ""
    if isinstance(weights, Mapping):
        weights = joined_arrays(torch, circuit, weights, as_tensor)
    if rows is None:
        is_real = weights is not None and weights.is_floating_point()
        rows = weights.new_zeros(1) if is_real else torch.zeros(1, dtype=torch.float64)
    elif not circuit._reads_rows and rows.ndim and not rows.shape[-1]:
        rows = rows.new_zeros((*rows.shape[:-1], 1))
    if weights is None or call.method == "gram" or weights.ndim < 2:
        return rows, weights, ""
    sets = sets_in(circuit, tuple(weights.shape))
    if not sets:
        return rows, weights, ""
    leading, columns = table_shape(circuit, tuple(rows.shape))
    flat = weights.reshape((*sets, circuit._weight_count))
    if weights.is_complex():
        raise bad_rows(f"the weights must be real, not {weights.dtype}")
    own = rows if rows.is_floating_point() or rows.is_complex() else rows.double()
    own = own.reshape((*leading, columns))
    joined = joined_rows(torch, circuit, own, flat.to(rows.device), rows.is_complex())
    return joined, None, "complex" if rows.is_complex() else "real"


def carrying(call: Arguments, in_rows: str, row_type: Any) -> Arguments:
    """The call for rows that `arranged` has given. The caller's own had the type `row_type`."""
    if not in_rows:
        return call
    circuit = with_weights_in_rows(cast(Circuit, call.encoding), in_rows == "complex")
    return dataclasses.replace(call, encoding=circuit, dtype=call.dtype_for(row_type))
