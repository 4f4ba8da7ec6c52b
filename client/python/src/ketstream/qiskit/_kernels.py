"""Quantum kernels for Qiskit Machine Learning."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit, library
from qiskit_machine_learning import kernels
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from qiskit_machine_learning.utils import algorithm_globals

from ketstream import sklearn
from ketstream._circuits.circuit import Circuit
from ketstream._embedded import files
from ketstream._errors import InvalidInput, MissingExtra
from ketstream._operations.catalogue import fewest_qubits
from ketstream._settings import LOCAL, check_count, default_address
from ketstream._types import Array
from ketstream.qiskit._simulators import is_simulator, shots_of

_FEATURE_MAPS = {"qiskit-z": library.z_feature_map, "qiskit-zz": library.zz_feature_map}
# The arguments of Qiskit's kernels. The first five are about caches and jobs, and do nothing.
_QISKITS = {
    "statevector_type": None,
    "cache_size": None,
    "auto_clear_cache": True,
    "evaluate_duplicates": "off_diagonal",
    "max_circuits_per_job": None,
    "fidelity": None,
    "feature_map": None,
    "shots": None,
    "enforce_psd": True,
}


def _shots_in(options: Mapping[str, Any]) -> Any:
    """Those that were given, or else those of the fidelity's sampler. None is for exact entries."""
    if (fidelity := options.get("fidelity")) is None:
        return options.get("shots")
    if (
        type(fidelity) is not ComputeUncompute
        or fidelity._local
        or not is_simulator(fidelity._sampler)
    ):
        raise InvalidInput(
            "the fidelity must be a ComputeUncompute that isn't local, on a statevector sampler"
        )
    own = shots_of(fidelity._sampler)
    return options.get("shots") or (own and fidelity._default_options.get("shots", own))


def _default_server() -> str:
    """Where the engines are installed, a kernel needs no server, like Qiskit's own."""
    try:
        files.program()
    except MissingExtra:
        return default_address()
    return os.environ.get("KETSTREAM_SERVER") or LOCAL


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Into Qiskit's arguments, and those of ketstream.sklearn.Kernel."""
    if (shots := _shots_in(options)) is not None:
        check_count("shots", np.asarray(shots).tolist())
    theirs = {name: options.get(name, default) for name, default in _QISKITS.items()}
    return theirs, {name: value for name, value in options.items() if name not in _QISKITS}


def _evaluate(owner: Any, kernel: sklearn.Kernel, x: Any, y: Any) -> Array:
    if kernel.server is None:
        kernel = copy.copy(kernel)
        kernel.server = _default_server()
    matrix, shots = kernel.matrix(x, y), _shots_in(owner._given)
    if shots is None:
        return matrix
    # Qiskit draws from this generator, entry by entry, and not for equal states.
    noisy = matrix < 1 - 1e-12
    matrix[noisy] = algorithm_globals.random.binomial(shots, matrix[noisy]) / shots
    if owner.enforce_psd and (y is None or np.array_equal(x, y)):
        matrix = owner._make_psd(matrix)
    return matrix


class Kernel(kernels.BaseKernel):  # type: ignore[misc]
    """Stands in for FidelityStatevectorKernel and FidelityQuantumKernel, as in a QSVC.

    `encoding` is a QuantumCircuit, a ketstream.Circuit or a name. `options` are those of Qiskit's
    kernel, such as `feature_map` and `shots`, and those of ketstream.sklearn.Kernel, such as
    `server` and `reps`. A search can vary any of them, as in `quantum_kernel__reps`.
    """

    # Pickles name the public place, so this module may move.
    __module__ = "ketstream.qiskit"

    # These also stand in where a stored kernel lacks them.
    _given: Mapping[str, Any] = _QISKITS
    _columns = 2

    def __init__(self, encoding: Any = None, qubits: int | None = None, **options: Any) -> None:
        theirs, ours = _split(options)
        chosen = [each for each in (encoding, theirs["feature_map"]) if each is not None]
        if len(chosen) != 1:
            raise InvalidInput("give the kernel either an encoding or a feature_map")
        is_qiskits = isinstance(chosen[0], QuantumCircuit)
        own = Circuit.from_qiskit(chosen[0]) if is_qiskits else chosen[0]
        self._kernel = sklearn.Kernel(own, qubits, **ours)
        self._given = {**theirs, "encoding": encoding}
        self._enforce_psd = theirs["enforce_psd"]

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> Array:
        matrix = _evaluate(self, self._kernel, x_vec, y_vec)
        self._columns = (np.shape(x_vec) or (1,))[-1]
        return matrix

    @property
    def feature_map(self) -> Any:
        """The equal circuit for Qiskit's own two encodings, and an empty one for the others.

        Without `qubits`, it is as wide as the last rows were.
        """
        for given in map(self._given.get, ["encoding", "feature_map"]):
            if isinstance(given, QuantumCircuit):
                return given
        encoding = self._kernel.encoding
        qubits = self._kernel.qubits or fewest_qubits(encoding, self._columns)
        if not isinstance(encoding, str) or encoding not in _FEATURE_MAPS:
            return QuantumCircuit(qubits, name=encoding if isinstance(encoding, str) else "circuit")
        options = {name: getattr(self._kernel, name) for name in ("reps", "alpha", "entanglement")}
        if not isinstance(pairs := options["entanglement"], str | None):
            pairs = pairs.get(2, []) if isinstance(pairs, Mapping) else pairs
            singles = [(qubit,) for qubit in range(qubits)]
            options["entanglement"] = {1: singles, 2: list(map(tuple, pairs))}
        given = {name: value for name, value in options.items() if value is not None}
        return _FEATURE_MAPS[encoding](qubits, **given)

    @property
    def num_features(self) -> int:
        return int(self.feature_map.num_parameters)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**self._kernel.get_params(deep=False), **self._given}

    def set_params(self, **parameters: Any) -> "Kernel":
        current = self.get_params()
        if stray := sorted(set(parameters) - set(current)):
            raise InvalidInput(f"the kernel has no {stray[0]!r}; it has {', '.join(current)}")
        if parameters.keys() & {"encoding", "feature_map"}:
            current |= {"encoding": None, "feature_map": None}
        Kernel.__init__(self, **{**current, **parameters})
        return self

    def clear_cache(self) -> None:
        """There is none. Qiskit's kernel has this method."""


class TrainableKernel(kernels.TrainableKernel):  # type: ignore[misc]
    """Stands in for Qiskit's two trainable fidelity kernels, as in QuantumKernelTrainer.

    The circuit's other parameters are the row. `options` are those of Kernel.
    """

    __module__ = "ketstream.qiskit"

    def __init__(
        self, feature_map: Any, *, training_parameters: Any = None, **options: Any
    ) -> None:
        weights = [] if training_parameters is None else list(training_parameters)
        self._given, ours = _split(options)
        self._kernel = sklearn.Kernel(Circuit.from_qiskit(feature_map, weights or None), **ours)
        super().__init__(
            feature_map=feature_map,
            training_parameters=training_parameters,
            enforce_psd=self._given["enforce_psd"],
        )
        self._num_features = feature_map.num_parameters - len(weights)

    def evaluate(self, x_vec: object, y_vec: object = None) -> Array:
        self._check_trainable_parameters()
        kernel = copy.copy(self._kernel)
        kernel.weights = self.parameter_values.tolist()
        return _evaluate(self, kernel, x_vec, y_vec)
