"""The parameters that all of the estimators have."""

import functools
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from ketstream._client import Client
from ketstream._operations.catalogue import Encoding, fewest_qubits
from ketstream._operations.template import basis_qubits_to_measure
from ketstream._settings import default_address
from ketstream._types import Array

# A search makes an estimator for each fit, and these share their connections.
_client_of = functools.lru_cache(maxsize=8)(Client)


@dataclass(eq=False, repr=False)
class FeatureMap:
    """A field's default also stands in for one that a stored estimator lacks."""

    encoding: Encoding = "qiskit-zz"
    qubits: int | None = None
    _: KW_ONLY
    server: str | Client | None = None
    pad_with: complex | None = None
    rotation: str | None = None
    reps: int | None = None
    alpha: float | None = None
    entanglement: object = None
    weights: object = None
    dtype: str = "complex128"
    engine: str = ""
    timeout: float | None = None

    def _client(self) -> Client:
        server = default_address() if self.server is None else self.server
        return server if isinstance(server, Client) else _client_of(server)

    def _qubits_for(self, columns: int) -> int:
        return fewest_qubits(self.encoding, columns) if self.qubits is None else self.qubits

    def _qubits_to_measure(self, *tables: Array, observables: object = None) -> int:
        """Unlike a matrix, expectations of `basis` can't take enough qubits for any index."""
        if self.qubits is None and self.encoding == "basis":
            return basis_qubits_to_measure(tables, "Z0" if observables is None else observables)
        return self._qubits_for(tables[0].shape[1])

    def _arguments(self, rows: Array) -> dict[str, Any]:
        """For a method of the client."""
        own = {each.name: getattr(self, each.name) for each in _FIELDS if each.name != "server"}
        return {**own, "rows": rows, "qubits": self._qubits_for(rows.shape[1])}


_FIELDS = fields(FeatureMap)
