"""Quantum kernels for Qiskit Machine Learning."""

import copy
from typing import Any

from ketstream._circuits.circuit import Circuit
from ketstream._errors import InvalidInput, needs_extra
from ketstream._inputs.catalogue import Encoding, fewest_qubits
from ketstream._types import Array

with needs_extra("qiskit", "ketstream.qiskit"):
    from qiskit.circuit import QuantumCircuit, library
    from qiskit_machine_learning import kernels

    from ketstream import sklearn

__all__ = ["Kernel", "TrainableKernel"]

_FEATURE_MAPS = {"qiskit-z": library.z_feature_map, "qiskit-zz": library.zz_feature_map}


class Kernel(kernels.BaseKernel):  # type: ignore[misc]
    """Stands in for FidelityStatevectorKernel, as in `QSVC(quantum_kernel=...)`.

    `options` are those of ketstream.sklearn.Kernel, such as `server` and `reps`. `feature_map` is
    the equal circuit for Qiskit's own two encodings, and an empty one for the others.
    """

    def __init__(self, encoding: Encoding, qubits: int | None = None, **options: Any) -> None:
        self._kernel = sklearn.Kernel(encoding, qubits, **options)
        if not isinstance(encoding, str):
            circuit = QuantumCircuit(fewest_qubits(encoding, 0), name="circuit")
        elif qubits is None:
            raise InvalidInput(f"{encoding} needs a number of qubits")
        elif encoding not in _FEATURE_MAPS:
            circuit = QuantumCircuit(qubits, name=encoding)
        else:
            names = [
                name for name in ("reps", "alpha", "entanglement") if options.get(name) is not None
            ]
            circuit = _FEATURE_MAPS[encoding](qubits, **{name: options[name] for name in names})
        # The matrix is exact, and so positive semidefinite already.
        super().__init__(feature_map=circuit, enforce_psd=False)

    def evaluate(self, x_vec: object, y_vec: object = None) -> Array:
        return self._kernel.matrix(x_vec, y_vec)


class TrainableKernel(kernels.TrainableKernel):  # type: ignore[misc]
    """Stands in for TrainableFidelityStatevectorKernel, as in QuantumKernelTrainer.

    The circuit's other parameters are the row. `options` are those of ketstream.sklearn.Kernel.
    """

    def __init__(
        self, feature_map: Any, *, training_parameters: Any = None, **options: Any
    ) -> None:
        weights = [] if training_parameters is None else list(training_parameters)
        self._kernel = sklearn.Kernel(Circuit.from_qiskit(feature_map, weights or None), **options)
        super().__init__(
            feature_map=feature_map, training_parameters=training_parameters, enforce_psd=False
        )
        self._num_features = feature_map.num_parameters - len(weights)

    def evaluate(self, x_vec: object, y_vec: object = None) -> Array:
        self._check_trainable_parameters()
        kernel = copy.copy(self._kernel)
        kernel.weights = self.parameter_values.tolist()
        return kernel.matrix(x_vec, y_vec)
