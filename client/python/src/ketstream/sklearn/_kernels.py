"""Kernels that an estimator calls."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import rbf_kernel

from ketstream._errors import prefixed
from ketstream._inputs.observables import on_each_qubit
from ketstream._inputs.rows import as_host_rows
from ketstream._types import Array
from ketstream.sklearn._feature_map import FeatureMap


class Kernel(FeatureMap, BaseEstimator):  # type: ignore[misc]
    """A callable for `SVC(kernel=...)`. A search can vary its parameters, as in `kernel__reps`.

    `server` is an address or a Client. `qubits` defaults to the fewest that fit the rows. The rest
    are the arguments of Client.gram.
    """

    __module__ = "ketstream.sklearn"

    def __call__(self, x: Any, y: object = None) -> Any:
        """The matrix of `x` against `y`. Two single rows, as KernelRidge passes, give a number."""
        matrix = self.matrix(x, y)
        return matrix.item() if matrix.size == 1 and np.ndim(x) == 1 else matrix

    def matrix(self, x: object, y: object = None) -> Array:
        rows = as_host_rows(x, self.encoding)
        against = rows if y is None else as_host_rows(y, self.encoding, "against: ")
        return self._matrix(rows, None if np.array_equal(rows, against) else against)

    def _matrix(self, rows: Array, against: Array | None) -> Array:
        matrix: Array = self._client().gram(against=against, **self._arguments(rows))
        return matrix


@dataclass(eq=False, repr=False)
class ProjectedKernel(Kernel):
    """exp(-gamma |f(x) - f(y)|^2), where f has the expectations of X, Y and Z on each qubit.

    Its other parameters are Kernel's.
    """

    __module__ = "ketstream.sklearn"

    _: KW_ONLY
    gamma: float = 1.0

    def _matrix(self, rows: Array, against: Array | None) -> Array:
        arguments = self._arguments(rows)
        arguments["observables"] = on_each_qubit("XYZ", arguments["qubits"])
        features, others = self._client().expect(**arguments), None
        if against is not None:
            with prefixed("against: "):
                others = self._client().expect(**{**arguments, "rows": against})
        if not len(features) or (others is not None and not len(others)):
            return np.empty((len(rows), len(rows if against is None else against)))
        matrix: Array = rbf_kernel(features, others, self.gamma)
        return matrix
