"""Steps for a Pipeline."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import validation

from ketstream._inputs.rows import as_host_rows, in_order
from ketstream._operations.observables import as_list, on_each_qubit
from ketstream._types import Array
from ketstream.sklearn._feature_map import FeatureMap


class _Transformer(FeatureMap, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def _checked(self, x: Any, reset: bool) -> Array:
        if not reset:
            validation.check_is_fitted(self)
            # A reordered table is an array, so validate_data would warn that it has no names.
            if (ordered := in_order(x, list(getattr(self, "feature_names_in_", [])))) is not x:
                return as_host_rows(validation.check_array(ordered), self.encoding)
        table = validation.validate_data(self, x, reset=reset, accept_sparse=["csr", "csc", "coo"])
        return as_host_rows(table, self.encoding)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class KernelTransformer(ClassNamePrefixFeaturesOutMixin, _Transformer):  # type: ignore[misc]
    """Turns rows into their matrix against the rows that it was fitted on, in one call.

    It goes before an estimator with `kernel="precomputed"`. Its parameters are Kernel's.
    """

    __module__ = "ketstream.sklearn"

    def fit(self, X: Any, y: object = None) -> "KernelTransformer":
        self.X_fit_ = self._checked(X, reset=True).copy()
        self._n_features_out = len(self.X_fit_)
        return self

    def transform(self, X: Any) -> Array:
        rows = self._checked(X, reset=False)
        against = None if np.array_equal(rows, self.X_fit_) else self.X_fit_
        matrix: Array = self._client().gram(against=against, **self._arguments(rows))
        return matrix


@dataclass(eq=False, repr=False)
class Expectations(_Transformer):
    """Turns rows into their expectations, by default those of X, Y and Z on each qubit.

    Its other parameters are Kernel's.
    """

    __module__ = "ketstream.sklearn"

    _: KW_ONLY
    observables: object = None

    def fit(self, X: Any, y: object = None) -> "Expectations":
        self.qubits_ = self._qubits_to_measure(
            self._checked(X, reset=True), observables=self.observables
        )
        return self

    def transform(self, X: Any) -> Array:
        arguments = {**self._arguments(self._checked(X, reset=False)), "qubits": self.qubits_}
        values: Array = self._client().expect(observables=self._observables(), **arguments)
        return values

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """An observable that is text is its own name."""
        validation.check_is_fitted(self)
        each = enumerate(self._observables())
        return np.array([o if isinstance(o, str) else f"observable{i}" for i, o in each], object)

    def _observables(self) -> tuple[object, ...]:
        if self.observables is not None:
            return as_list(self.observables)
        return on_each_qubit("XYZ", self.qubits_)
