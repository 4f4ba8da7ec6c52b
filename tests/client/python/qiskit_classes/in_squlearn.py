"""Trains a model and evaluates a kernel in sQUlearn, on our classes and on its default."""

import numpy as np
import pennylane as qml
from squlearn import Executor
from squlearn.encoding_circuit import ChebyshevRx
from squlearn.kernel import FidelityKernel, ProjectedQuantumKernel
from squlearn.observables import SummedPaulis
from squlearn.optimizers import Adam
from squlearn.qnn import QNNRegressor, SquaredLoss

from ketstream.qiskit import Estimator, Sampler

X = np.linspace(-0.8, 0.8, 5)[:, None]


def results(execution):
    circuit, executor = ChebyshevRx(2, num_layers=1), Executor(execution)
    parts = circuit, SummedPaulis(2), executor, SquaredLoss(), Adam({"maxiter": 2})
    model = QNNRegressor(*parts, np.arange(4.0), np.ones(3))
    model.fit(X, X[:, 0] ** 2)
    kernel = ProjectedQuantumKernel(circuit, executor, initial_parameters=np.arange(4.0))
    return np.concatenate([model.predict(X), kernel.evaluate(X).ravel()])


def fidelities(executor):
    return FidelityKernel(ChebyshevRx(2, num_layers=1), executor).evaluate(X)


if __name__ == "__main__":
    expected = results("pennylane")
    for ours in (Estimator(), qml.device("ketstream.qubit")):
        np.testing.assert_allclose(results(ours), expected, atol=1e-8)
        print(type(ours).__name__, "agrees")
    sampled = fidelities(Executor(Sampler(), shots=40_000, seed=1))
    np.testing.assert_allclose(sampled, fidelities(Executor()), atol=0.015)
    print("Sampler agrees")
