"""A quantum kernel for scikit-learn."""

import functools
from typing import Any

import numpy as np

from ketstream._client import Client
from ketstream._errors import needs_extra
from ketstream._inputs.encoding import Encoding, fewest_qubits
from ketstream._inputs.rows import as_host_rows
from ketstream._settings import DEFAULT_ADDRESS
from ketstream._types import Array

with needs_extra("sklearn", "ketstream.sklearn"):
    from sklearn.base import BaseEstimator

__all__ = ["Kernel"]

# A search makes a kernel for each fit, and these share their connections.
_client_of = functools.lru_cache(maxsize=8)(Client)


class Kernel(BaseEstimator):  # type: ignore[misc]
    """A callable for `SVC(kernel=...)`. A search can vary its parameters, as in `kernel__reps`.

    `server` is an address or a Client. `qubits` defaults to the fewest that fit the rows. The rest
    are the arguments of Client.gram.
    """

    # For a stored kernel that has none.
    weights: object = None

    def __init__(
        self,
        encoding: Encoding = "qiskit-zz",
        qubits: int | None = None,
        *,
        server: str | Client = DEFAULT_ADDRESS,
        pad_with: complex | None = None,
        rotation: str | None = None,
        reps: int | None = None,
        alpha: float | None = None,
        entanglement: object = None,
        weights: object = None,
        dtype: str = "complex128",
        engine: str = "",
        timeout: float | None = None,
    ) -> None:
        self.encoding = encoding
        self.qubits = qubits
        self.server = server
        self.pad_with = pad_with
        self.rotation = rotation
        self.reps = reps
        self.alpha = alpha
        self.entanglement = entanglement
        self.weights = weights
        self.dtype = dtype
        self.engine = engine
        self.timeout = timeout

    def __call__(self, x: Any, y: object = None) -> Any:
        """The matrix of `x` against `y`. Two single rows, as KernelRidge passes, give a number."""
        matrix = self.matrix(x, y)
        return matrix.item() if matrix.size == 1 and np.ndim(x) == 1 else matrix

    def matrix(self, x: object, y: object = None) -> Array:
        arguments = self.get_params(deep=False)
        server = arguments.pop("server")
        rows = as_host_rows(x, self.encoding)
        against = rows if y is None else as_host_rows(y, self.encoding, "against: ")
        if self.qubits is None:
            arguments["qubits"] = fewest_qubits(self.encoding, rows.shape[1])
        client = server if isinstance(server, Client) else _client_of(server)
        same = np.array_equal(rows, against)
        return client.gram(rows, against=None if same else against, **arguments)
