"""PennyLane programs in the forms that tutorials have, in Autograd, PyTorch and NumPy.

Each takes a function that makes a device of so many wires. It returns one step, whose result is an
array that the simulators must agree on. PyTorch's tensors are on $TORCH_DEVICE.
"""

import functools
import itertools
import os

import numpy as np
import pennylane as qml
import torch
from pennylane import numpy as pnp

DEVICE = os.environ.get("TORCH_DEVICE", "cpu")
tensor = functools.partial(torch.tensor, device=DEVICE)


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape)


def gradient_step(loss, *parameters):
    return lambda: torch.cat(
        [each.ravel() for each in torch.autograd.grad(loss(), parameters)]
    ).cpu()


def variational_classifier(device_of):
    """One step of an optimiser on five rows, each with a call of its own."""

    @qml.qnode(device_of(4))
    def circuit(weights, bits):
        qml.BasisState(bits, range(4))
        for layer in weights:
            for wire in range(4):
                qml.Rot(*layer[wire], wire)
            for wire in range(4):
                qml.CNOT([wire, (wire + 1) % 4])
        return qml.expval(qml.Z(0))

    def cost(weights):
        return sum((circuit(weights, bits) - (-1) ** bits.sum()) ** 2 for bits in rows)

    rows, weights = (normal(5, 4) > 0).astype(int), pnp.array(normal(2, 4, 3))
    return lambda: qml.NesterovMomentumOptimizer(0.5).step(cost, weights)


def reuploading(device_of):
    """The fidelity of one qubit with a label's state, on 16 rows."""

    @qml.qnode(device_of(1))
    def circuit(weights, x, label):
        for layer in weights:
            qml.Rot(*x, 0)
            qml.Rot(*layer, 0)
        return qml.expval(qml.Hermitian(label, 0))

    def cost(weights):
        return sum(
            (1 - circuit(weights, x, np.diag(np.eye(2)[int(x[0] > 0)]))) ** 2 for x in normal(16, 3)
        )

    return functools.partial(qml.grad(cost), pnp.array(normal(3, 3)))


def convolution(device_of):
    """Two layers of convolution and of pooling by measurements, on 16 rows of 64 amplitudes."""

    @qml.qnode(device_of(6))
    def circuit(x, weights):
        wires = list(range(6))
        qml.AmplitudeEmbedding(x, wires, pad_with=0.5)
        for layer in weights:
            for pair in itertools.pairwise(wires):
                qml.U3(*layer[:3], pair[0])
                qml.IsingXX(layer[3], pair)
                qml.IsingZZ(layer[4], pair)
            for kept, measured in zip(wires[::2], wires[1::2], strict=False):
                qml.cond(qml.measure(measured), qml.U3)(*layer[5:], kept)
            wires = wires[::2]
        return qml.probs(0)

    x, weights = tensor(normal(16, 64)), tensor(normal(2, 8), requires_grad=True)
    return gradient_step(lambda: circuit(x, weights)[:, 0].log().mean(), weights)


def gan(device_of):
    """A generator of four patches, each from a circuit's probabilities, for two images."""

    @qml.qnode(device_of(5))
    def circuit(noise, weights):
        for wire in range(5):
            qml.RY(noise[wire], wire)
        for layer in weights:
            for wire in range(5):
                qml.RY(layer[wire], wire)
            for wire in range(4):
                qml.CZ([wire, wire + 1])
        return qml.probs(range(5))

    def loss():
        images = [torch.cat([circuit(row, own)[:16] for own in weights]) for row in noise]
        return (torch.stack(images) @ critic).sigmoid().log().mean()

    noise, critic = tensor(normal(2, 5)), tensor(normal(64))
    weights = tensor(normal(4, 6, 5), requires_grad=True)
    return gradient_step(loss, weights)


def templates(inputs, weights):
    wires = range(weights.shape[1])
    qml.AngleEmbedding(inputs, wires)
    qml.StronglyEntanglingLayers(weights, wires)
    return [qml.expval(qml.Z(wire)) for wire in wires]


def gate_by_gate(inputs, weights):
    qubits = weights.shape[1]
    for wire in range(qubits):
        qml.RX(inputs[:, wire], wire)
    for number, layer in enumerate(weights):
        for wire in range(qubits):
            qml.Rot(*layer[wire], wire)
        for wire in range(qubits):
            qml.CNOT([wire, (wire + number % (qubits - 1) + 1) % qubits])
    return [qml.expval(qml.Z(wire)) for wire in range(qubits)]


def layers(function, qubits, device_of):
    """Forward and backward on 32 rows."""
    node = qml.QNode(function, device_of(qubits))
    x, weights = (
        tensor(normal(32, qubits)),
        tensor(normal(3, qubits, 3), requires_grad=True),
    )
    return gradient_step(lambda: torch.stack(node(x, weights)).square().sum(), weights)


def hybrid_network(device_of):
    """A TorchLayer of 6 qubits between two linear layers, on 32 rows."""
    torch.manual_seed(0)
    layer = qml.qnn.TorchLayer(qml.QNode(templates, device_of(6)), {"weights": (3, 6, 3)})
    model = torch.nn.Sequential(torch.nn.Linear(8, 6), layer, torch.nn.Linear(6, 1)).to(
        DEVICE, torch.float64
    )
    x = tensor(normal(32, 8))
    return gradient_step(lambda: model(x).square().mean(), *model.parameters())


def kernel(device_of):
    """A matrix of 12 rows on 6 qubits, with a call for each entry."""

    @qml.qnode(device_of(6))
    def circuit(x, y):
        qml.IQPEmbedding(x, range(6), 2)
        qml.adjoint(qml.IQPEmbedding)(y, range(6), 2)
        return qml.probs(range(6))

    return lambda: qml.kernels.square_kernel_matrix(normal(12, 6), lambda x, y: circuit(x, y)[0])


def natural_gradient(device_of):
    """One step towards the ground state of an Ising chain of 6 qubits."""
    terms = [*(qml.Z(wire) @ qml.Z(wire + 1) for wire in range(5)), *map(qml.X, range(6))]

    @qml.qnode(device_of(6))
    def energy(weights):
        qml.BasicEntanglerLayers(weights, range(6), qml.RY)
        return qml.expval(qml.Hamiltonian(np.ones(11), terms))

    weights = pnp.array(normal(3, 6))
    return lambda: qml.QNGOptimizer(0.05, lam=0.01).step(energy, weights)


PROGRAMS = {
    "variational classifier": variational_classifier,
    "re-uploading": reuploading,
    "convolution with pooling": convolution,
    "GAN": gan,
    "hybrid network": hybrid_network,
    "kernel matrix": kernel,
    "natural gradient": natural_gradient,
    **{
        f"{name}, {qubits} qubits": functools.partial(layers, function, qubits)
        for name, function in [("templates", templates), ("gate by gate", gate_by_gate)]
        for qubits in (4, 8, 12)
    },
}
# As multiples of default.qubit's speed, on the CPU.
TARGETS = {
    **{f"templates, {qubits} qubits": 15 for qubits in (4, 8, 12)},
    **{"gate by gate, 4 qubits": 4, "gate by gate, 12 qubits": 15},
}
