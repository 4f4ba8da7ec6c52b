"""Qiskit Machine Learning's neural networks. A forward or a backward pass is one call.

A network that is given a primitive or a gradient that is no plain simulator's uses it, as Qiskit's
own would.
"""

import functools
from typing import Any

import numpy as np
from qiskit_machine_learning import gradients, neural_networks

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._client.shared import client_for
from ketstream._errors import InvalidInput
from ketstream._operations.observables import Observables, observables_of
from ketstream._types import Array
from ketstream.qiskit._gradient import EstimatorGradient
from ketstream.qiskit._outputs import Outputs
from ketstream.qiskit._primitives import Server
from ketstream.qiskit._simulators import is_simulator, server_of, shots_of

# These give, or estimate without a bias, the true gradient.
_TRUE_GRADIENTS = {
    *(gradients.ParamShiftEstimatorGradient, gradients.LinCombEstimatorGradient),
    *(gradients.ParamShiftSamplerGradient, gradients.LinCombSamplerGradient),
    EstimatorGradient,
}


def _is_true(gradient: Any) -> bool:
    if type(gradient) not in _TRUE_GRADIENTS:
        return False
    if isinstance(gradient, gradients.BaseSamplerGradient):
        return is_simulator(gradient._sampler)
    return gradient.derivative_type == gradients.DerivativeType.REAL and is_simulator(
        gradient._estimator
    )


class _OnAnEngine(neural_networks.NeuralNetwork):  # type: ignore[misc]
    server: Server

    @functools.cached_property
    def _imported(self) -> Circuit:
        parameters, inputs = list(self._circuit.parameters), self.num_inputs
        return Circuit.from_qiskit(self._circuit, parameters[inputs:], inputs=parameters[:inputs])

    def _call(
        self, primitive: Any, rows: Array | None, weights: Array | None
    ) -> tuple[Client, Array, Any]:
        """The client, and the rows and the weights as it takes them."""
        for name, given, count in [
            ("inputs", rows, self.num_inputs),
            ("weights", weights, self.num_weights),
        ]:
            if given is None and count:
                raise InvalidInput(f"the network has {count} {name}, but was given none")
        if rows is None or not self.num_inputs:
            rows = np.zeros((1 if rows is None else len(rows), 1))
        return (
            client_for(server_of(self.server, primitive)),
            rows,
            weights if self.num_weights else None,
        )

    def _jacobians(self, primitive: Any, rows: Any, weights: Any, **measured: Any) -> list[Any]:
        """Of the inputs and of the weights. One that isn't wanted, or would be empty, is None."""
        of_rows = bool(self.input_gradients and self.num_inputs)
        if not (of_rows or self.num_weights):
            return [None, None]
        client, rows, weights = self._call(primitive, rows, weights)
        found = client.jacobian(
            rows, self._imported, weights=weights, row_gradient=of_rows, **measured
        )
        return [found.rows, found.weights if self.num_weights else None]

    def __getstate__(self) -> dict[str, Any]:
        """What is worked out from Qiskit's own attributes isn't stored."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), functools.cached_property)
        }


class EstimatorQNN(_OnAnEngine, neural_networks.EstimatorQNN):  # type: ignore[misc]
    """Takes the arguments of Qiskit's, and `server` as Estimator does.

    It is exact, as Qiskit's is by default, unless its estimator has a precision of its own, or it
    is given both an estimator and a `default_precision`.
    """

    __module__ = "ketstream.qiskit"

    def __init__(self, *, server: Server = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        client_for(server)
        self.server, self._asks_for_noise = server, bool(arguments.get("default_precision"))

    @functools.cached_property
    def _read(self) -> Observables:
        return observables_of(list(self._observables), "circuit", self._imported.qubits)

    def _forward(self, input_data: Any, weights: Any) -> Any:
        if not is_simulator(estimator := self.estimator):
            return super()._forward(input_data, weights)
        client, rows, weights = self._call(estimator, input_data, weights)
        values = client.expect(rows, self._imported, observables=[self._read], weights=weights)
        ignores_precision = getattr(estimator, "_exact_mode", False)
        if not ignores_precision and (estimator.default_precision or self._asks_for_noise):
            return np.random.default_rng(estimator.seed).normal(values, self.default_precision)
        return values

    def _backward(self, input_data: Any, weights: Any) -> Any:
        if not _is_true(self.gradient):
            return super()._backward(input_data, weights)
        return self._jacobians(self.estimator, input_data, weights, observables=[self._read])


class SamplerQNN(_OnAnEngine, neural_networks.SamplerQNN):  # type: ignore[misc]
    """Takes the arguments of Qiskit's, and `server` as Estimator does.

    Its outputs come from as many shots as its sampler takes, and by default are exact. Its
    gradients are always exact.
    """

    __module__ = "ketstream.qiskit"

    def __init__(self, *, server: Server = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        client_for(server)
        self.server = server

    def set_interpret(self, interpret: Any = None, output_shape: Any = None) -> None:
        super().set_interpret(interpret, output_shape)
        # Qiskit's own identity is a lambda, which pickle can't store.
        self._interpret = int if interpret is None else interpret
        self.__dict__.pop("_outputs", None)

    @functools.cached_property
    def _outputs(self) -> Outputs:
        return Outputs(
            self._org_circuit, self._interpret, self.output_shape, 1 << self.num_virtual_qubits
        )

    def _shaped(self, table: Array) -> Any:
        """From an array whose second axis counts the outputs."""
        dense = table.reshape(len(table), *self.output_shape, *table.shape[2:])
        if not self.sparse:
            return dense
        import sparse

        return sparse.COO(dense)

    def _forward(self, input_data: Any, weights: Any) -> Any:
        if not is_simulator(sampler := self.sampler):
            return super()._forward(input_data, weights)
        client, rows, weights = self._call(sampler, input_data, weights)
        circuit, outputs = self._imported, self._outputs
        if (shots := shots_of(sampler)) is None:
            shares = client.probabilities(rows, circuit, of=outputs.of, weights=weights)
        else:
            seed, size = np.random.default_rng(sampler.seed), outputs.matrix.shape[0]
            drawn = client.sample(
                rows, circuit, of=outputs.of, weights=weights, shots=shots, seed=seed
            )
            cells = (drawn + size * np.arange(len(rows))[:, None]).ravel()
            shares = np.bincount(cells, minlength=size * len(rows)).reshape(-1, size) / shots
        return self._shaped(shares @ outputs.matrix)

    def _backward(self, input_data: Any, weights: Any) -> Any:
        if not _is_true(self.gradient):
            return super()._backward(input_data, weights)
        outputs, call = self._outputs, (self.sampler, input_data, weights)
        if outputs.size < outputs.matrix.shape[0]:
            found = self._jacobians(*call, observables=[outputs.projectors])
        else:
            found = [
                None if each is None else np.stack([outputs.matrix.T @ row for row in each])
                for each in self._jacobians(*call, of=outputs.of)
            ]
        return [None if each is None else self._shaped(each) for each in found]
