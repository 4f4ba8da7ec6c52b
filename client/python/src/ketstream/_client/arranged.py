"""A call's rows and weights, as the caller gave them and as an engine takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._operations.catalogue import Encoding
from ketstream._operations.shapes import Shape, as_table
from ketstream._operations.weights import host_weights, sets_in, weights_into_rows


class Arranged:
    """`encoding`, `table` and `options` are what to compute, and `leading` is the result's shape.

    With a set of weights for each row, they are a circuit with no weights, and rows that have them.
    """

    __slots__ = ("encoding", "leading", "options", "row_dimensions", "sets", "table")

    def __init__(
        self, rows: object, encoding: Encoding, options: Mapping[str, Any], gpu: int | None
    ) -> None:
        self.encoding, self.options = encoding, options
        # The dimensions that count the sets of weights, and those that count the rows.
        self.sets: Shape = ()
        weights = options.get("weights")
        if (
            weights is not None
            and isinstance(encoding, Circuit)
            and getattr(weights, "shape", None) != encoding.weight_shape
        ):
            weights = host_weights(encoding, weights)
            self.options = {**options, "weights": weights}
            self.sets = sets_in(encoding, weights.shape)
        self.table, self.leading = as_table(rows, encoding, None if self.sets else gpu)
        self.row_dimensions = self.leading
        if self.sets:
            assert isinstance(encoding, Circuit)
            self._join(encoding, weights)

    def _join(self, circuit: Circuit, weights: Any) -> None:
        weights = np.reshape(weights, (*self.sets, circuit._weight_count))
        rows = np.reshape(self.table, (*self.leading, self.table.shape[1]))  # type: ignore[arg-type]
        self.encoding, joined = weights_into_rows(
            np, circuit, rows, weights, rows.dtype.kind == "c"
        )
        self.table, self.leading = joined.reshape(-1, joined.shape[-1]), joined.shape[:-1]
        self.options = {**self.options, "weights": None}
