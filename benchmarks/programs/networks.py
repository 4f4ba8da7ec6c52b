"""Qiskit Machine Learning's networks and classifier.

Each takes the simulator's name, and returns one step, whose result the simulators must agree on.
"""

import functools

import numpy as np
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_machine_learning import algorithms, neural_networks
from qiskit_machine_learning.optimizers import COBYLA

ROWS = 32


def estimator_network(simulator, qubits):
    features, ansatz = zz_feature_map(qubits), real_amplitudes(qubits)
    parts = {"input_params": features.parameters, "weight_params": ansatz.parameters}
    module = neural_networks
    if simulator == "ketstream":
        from ketstream import qiskit as module
    elif simulator == "Aer":
        from qiskit_aer.primitives import EstimatorV2

        parts |= {"estimator": EstimatorV2(), "default_precision": 0}
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(ROWS, qubits)), random.normal(size=ansatz.num_parameters)
    return module.EstimatorQNN(circuit=features.compose(ansatz), **parts), x, weights


def forward(qubits, simulator):
    network, x, weights = estimator_network(simulator, qubits)
    return lambda: network.forward(x, weights)


def backward(qubits, simulator):
    """Qiskit's own network takes seconds for a row, so it gets one, and its time is scaled."""
    network, x, weights = estimator_network(simulator, qubits)
    rows = x if simulator == "ketstream" else x[:1]

    def step():
        return network.backward(rows, weights)[1][0]

    step.share = len(rows) / ROWS
    return step


def classifier(simulator):
    """Twenty evaluations of the loss on 4 qubits. Aer's sampler has no exact mode."""
    if simulator == "Aer":
        return None
    module = algorithms
    if simulator == "ketstream":
        from ketstream import qiskit as module
    random = np.random.default_rng(0)
    x, start = random.uniform(size=(ROWS, 4)), random.normal(size=16)
    parts = {"feature_map": zz_feature_map(4), "ansatz": real_amplitudes(4), "initial_point": start}
    labels = (x[:, 0] > x[:, 1]).astype(int)
    return lambda: module.VQC(**parts, optimizer=COBYLA(maxiter=20)).fit(x, labels).fit_result.fun


PROGRAMS = {
    "VQC": classifier,
    **{
        f"EstimatorQNN {step.__name__}, {qubits} qubits": functools.partial(step, qubits)
        for step in (forward, backward)
        for qubits in (4, 8, 12)
    },
}
TARGETS = {name: 100 if "forward" in name else 1000 for name in PROGRAMS if name != "VQC"}
