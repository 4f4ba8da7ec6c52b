"""Trains a PennyLane classifier of 100 qubits, which tells noisy sine waves from square waves.

No state vector of that size exists. The circuit has few gates between any two neighbours, so
Ketstream contracts it as a matrix product state. The same training at 10 qubits is then held
against default.qubit, which does use a state vector.

python examples/hundred_qubits.py [ADDRESS]
"""

import sys
import time
from typing import Any

import pennylane as qml
import torch

LAYERS, ROWS, STEPS = 3, 64, 25


def signals(samples: int) -> tuple[Any, Any]:
    """Rows with a value for each qubit, and their labels: 1 for a square wave, or -1."""
    labels = 2.0 * torch.randint(2, (ROWS,), dtype=torch.float64) - 1
    waves = torch.sin(torch.linspace(0, 12, samples) + 6.3 * torch.rand(ROWS, 1)).double()
    waves = torch.where(labels[:, None] > 0, waves.sign(), waves)
    return waves + 0.1 * torch.randn(ROWS, samples), labels


def train(device: Any) -> Any:
    """Prints the time and the accuracy on new rows, and returns the trained weights."""
    qubits = len(device.wires)

    def gates(x: Any, weights: Any) -> Any:
        for scales, links in weights:
            qml.AngleEmbedding(scales * x, range(qubits), rotation="Y")
            for wire in range(qubits - 1):
                qml.CRY(links[wire], [wire, wire + 1])
        return [qml.expval(qml.Z(wire)) for wire in range(qubits)]

    circuit = qml.QNode(gates, device)

    def scores(x: Any) -> Any:
        return -4 * torch.stack(circuit(x, weights)).mean(0)

    torch.manual_seed(0)
    weights = (0.3 + 0.1 * torch.randn(LAYERS, 2, qubits, dtype=torch.float64)).requires_grad_()
    optimizer = torch.optim.Adam([weights], 0.03)
    start = time.perf_counter()
    for _ in range(STEPS):
        x, labels = signals(qubits)
        optimizer.zero_grad()
        torch.nn.functional.soft_margin_loss(scores(x), labels).backward()
        optimizer.step()
    seconds = time.perf_counter() - start
    x, labels = signals(qubits)
    accuracy = (scores(x).sign() == labels).double().mean()
    print(f"{device.name:16}{qubits:4} qubits{seconds:7.2f} s, accuracy {accuracy:.2f}")
    return weights.detach()


def main(address: str = "local") -> None:
    train(qml.device("ketstream.qubit", wires=100, server=address))
    ours = train(qml.device("ketstream.qubit", wires=10, server=address))
    dense = train(qml.device("default.qubit", wires=10))
    print(f"the trained weights differ by {(ours - dense).abs().max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
