"""Small models under jax.jit, in the forms that published benchmarks of quantum classifiers have.

Each takes a function that makes a device of so many wires, and returns a QNode's model of one row
with the shapes of its row and weights. `step_of` maps that over 32 rows, as those benchmarks do.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

ROWS = 32


def step_of(make, device_of):
    """The loss's gradient for the weights, with the model jitted inside a vmap."""
    jax.config.update("jax_enable_x64", True)
    # PennyLane 0.45 calls this function by a name that JAX 0.11 has removed.
    jax.core.is_concrete = jax._src.core.is_concrete
    model, row_shape, weight_shape = make(device_of)
    random = np.random.default_rng(0)
    x, w = map(
        jnp.array, (random.normal(size=(ROWS, *row_shape)), random.normal(size=weight_shape))
    )
    forward = jax.vmap(jax.jit(model), (None, 0))
    gradient = jax.jit(jax.grad(lambda w, x: jnp.mean((forward(w, x) - 0.5) ** 2)))
    return lambda: gradient(w, x).block_until_ready()


def iqp_classifier(device_of, qubits=4):
    @qml.qnode(device_of(qubits))
    def model(w, x):
        qml.IQPEmbedding(x, range(qubits))
        qml.StronglyEntanglingLayers(w, range(qubits), imprimitive=qml.CZ)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    return model, (qubits,), (5, qubits, 3)


def amplitude_classifier(device_of):
    @qml.qnode(device_of(4))
    def model(w, x):
        qml.AmplitudeEmbedding(jnp.kron(x, x), range(4), pad_with=0.0)
        qml.StronglyEntanglingLayers(w, range(4))
        return qml.expval(qml.Z(0))

    return model, (3,), (4, 4, 3)


def reuploading(device_of):
    @qml.qnode(device_of(2))
    def model(w, x):
        for layer in w:
            for wire in range(2):
                qml.Rot(*(x[wire] * layer[wire, 0] + layer[wire, 1]), wire)
            qml.CZ([0, 1])
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    return lambda w, x: sum(model(w, x)), (2, 3), (4, 2, 2, 3)


def metric_learner(device_of):
    @qml.qnode(device_of(3))
    def model(w, x):
        qml.QAOAEmbedding(x[0], w, range(3))
        qml.adjoint(qml.QAOAEmbedding)(x[1], w, range(3))
        return qml.expval(qml.Projector(np.zeros(3, int), range(3)))

    return model, (2, 2), (3, 6)


def qubit_for_each_feature(device_of):
    @qml.qnode(device_of(1))
    def one(w, value):
        for layer in w[:-1]:
            qml.Rot(*layer, 0)
            qml.RY(value, 0)
        qml.Rot(*w[-1], 0)
        return qml.expval(qml.Z(0))

    return lambda w, x: jnp.mean(jnp.array([*map(one, w, x)])), (4,), (4, 2, 3)


def tree(device_of):
    @qml.qnode(device_of(2))
    def model(w, x):
        qml.AmplitudeEmbedding(x, range(2), pad_with=0.5)
        qml.RY(w[0], 0)
        qml.RY(w[1], 1)
        qml.CNOT([1, 0])
        qml.RY(w[2], 0)
        return qml.expval(qml.Z(0))

    return model, (3,), (3,)


def matrix_of_the_data(device_of):
    @qml.qnode(device_of(4))
    def node(w, x):
        qml.StronglyEntanglingLayers(w, range(4))
        qml.QubitUnitary(jnp.kron(*map(qml.RY.compute_matrix, x)), [0, 1])
        qml.StronglyEntanglingLayers(w[::-1], range(4))
        return qml.probs([0, 1])

    return lambda w, x: node(w, x)[0], (2,), (2, 4, 3)


def filters(device_of):
    shifts = [jnp.roll(jnp.eye(4), each, 0) for each in (-1, 0, 1)]

    @qml.qnode(device_of(4))
    def node(x, number):
        qml.AmplitudeEmbedding(x, range(4), normalize=True)
        qml.QubitUnitary(jnp.kron(shifts[number], shifts[-number]), range(4))
        return qml.probs([0, 2])

    return lambda w, x: sum(node(x, at) @ w[at] for at in range(3)), (16,), (3, 4)


PROGRAMS = {
    name: functools.partial(step_of, make)
    for name, make in {
        "IQP classifier, 2 qubits": functools.partial(iqp_classifier, qubits=2),
        "IQP classifier, 5 qubits": functools.partial(iqp_classifier, qubits=5),
        "amplitude classifier": amplitude_classifier,
        "re-uploading": reuploading,
        "metric learner": metric_learner,
        "a qubit for each feature": qubit_for_each_feature,
        "tree of 2 qubits": tree,
        "matrix of the data": matrix_of_the_data,
        "fixed filters": filters,
    }.items()
}
TARGETS = dict.fromkeys(PROGRAMS, 1)
