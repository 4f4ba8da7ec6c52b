"""Trains a data re-uploading circuit behind a linear layer, with Ketstream and with PennyLane.

python examples/reuploading_classifier.py [ADDRESS]
"""

import copy
import sys
import time
from typing import Any

import pennylane as qml
import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import ketstream
from ketstream.torch import CircuitLayer

QUBITS, LAYERS, STEPS = 6, 3, 12
SHAPE = LAYERS, 1, QUBITS, 3


def gates(inputs: Any, weight: Any) -> None:
    for layer in weight:
        qml.AngleEmbedding(inputs, range(QUBITS), "Y")
        qml.StronglyEntanglingLayers(layer, range(QUBITS))


def in_pennylane(inputs: Any, weight: Any) -> list[Any]:
    gates(inputs, weight)
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def main(address: str = "local") -> None:
    x, y = load_wine(return_X_y=True)
    x, y = torch.tensor(scale(x)), torch.tensor(y)
    torch.manual_seed(0)
    front = torch.nn.Linear(x.shape[1], QUBITS)
    circuit = ketstream.Circuit.from_pennylane(gates, QUBITS, inputs=QUBITS, weights=SHAPE)
    node = qml.QNode(in_pennylane, qml.device("default.qubit", wires=QUBITS))
    layers = {
        "Ketstream": CircuitLayer(ketstream.Client(address), circuit, ["Z0", "Z1", "Z2"]),
        "PennyLane": qml.qnn.TorchLayer(node, {"weight": SHAPE}),
    }
    layers["PennyLane"].load_state_dict(layers["Ketstream"].state_dict())

    losses = []
    for name, layer in layers.items():
        model = torch.nn.Sequential(copy.deepcopy(front), layer).double()
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(5 * model(x), y)
            loss.backward()
            optimizer.step()
        seconds = time.perf_counter() - start
        accuracy = (model(x).argmax(1) == y).double().mean().item()
        print(f"{name:10}{seconds:7.3f} s, loss {loss.item():.6f}, accuracy {accuracy:.3f}")
        losses.append(loss.item())
    print(f"the losses differ by {abs(losses[0] - losses[1]):.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
