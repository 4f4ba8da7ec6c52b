"""Kernels that an estimator calls."""

import sys
from dataclasses import KW_ONLY, dataclass
from types import FrameType
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.gaussian_process import kernels
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils import check_array

from ketstream._errors import InvalidInput, prefixed
from ketstream._inputs.names import names_of
from ketstream._inputs.rows import as_host_rows, in_order
from ketstream._operations.observables import on_each_qubit
from ketstream._types import Array
from ketstream.sklearn._feature_map import FeatureMap


def _is_samples(flat: Any, other: Any, caller: FrameType) -> bool:
    """Whether a flat array is an estimator's whole X, which SVC hands over unchecked."""
    if flat is other:
        return isinstance(caller.f_locals.get("self"), BaseEstimator)
    return np.ndim(other) == 2 and np.shape(other)[1] != len(flat)


class Kernel(FeatureMap, BaseEstimator):  # type: ignore[misc]
    """A callable for `SVC(kernel=...)`. A search can vary its parameters, as in `kernel__reps`.

    `server` is an address or a Client. `qubits` defaults to the fewest that fit the rows. The rest
    are the arguments of Client.gram.
    """

    __module__ = "ketstream.sklearn"

    def __call__(self, x: Any, y: object = None) -> Any:
        """The matrix of `x` against `y`. Two single rows, as KernelRidge passes, give a number."""
        is_flat = np.ndim(x) == 1
        if is_flat and self.encoding != "basis" and _is_samples(x, y, sys._getframe(1)):
            check_array(x)  # It advises how to reshape.
        matrix = self.matrix(x, y)
        return matrix.item() if matrix.size == 1 and (is_flat or issparse(x)) else matrix

    def matrix(self, x: object, y: object = None) -> Array:
        rows = as_host_rows(in_order(x, names_of(y)), self.encoding)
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
        if self.gamma is None and self.qubits is None and self.encoding == "basis":
            raise InvalidInput("basis needs qubits with gamma=None, which divides by their number")
        qubits = self._qubits_to_measure(rows, rows if against is None else against)
        observables = on_each_qubit("XYZ", qubits)
        arguments = {**self._arguments(rows), "qubits": qubits, "observables": observables}
        features, others = self._client().expect(**arguments), None
        if against is not None:
            with prefixed("against: "):
                others = self._client().expect(**{**arguments, "rows": against})
        if not len(features) or (others is not None and not len(others)):
            return np.empty((len(rows), len(rows if against is None else against)))
        matrix: Array = rbf_kernel(features, others, self.gamma)
        return matrix


class GaussianProcessKernel(FeatureMap, kernels.NormalizedKernelMixin, kernels.Kernel):  # type: ignore[misc]
    """For Gaussian processes. It has nothing to fit, and adds to and multiplies their own kernels.

    Its parameters are Kernel's.
    """

    __module__ = "ketstream.sklearn"

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        matrix = Kernel(**self.get_params(deep=False)).matrix(X, Y)
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def is_stationary(self) -> bool:
        return False

    def __repr__(self) -> str:
        return type(self).__name__ + repr(Kernel(**self.get_params(deep=False)))[len("Kernel") :]
