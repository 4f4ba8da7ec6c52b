"""Trains a kernel's weights by kernel-target alignment, with Ketstream and with PennyLane.

python examples/kernel_alignment.py [ADDRESS]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch
from sklearn.datasets import make_moons

import ketstream
import ketstream.torch

QUBITS, LAYERS, STEPS = 5, 3, 12
SHAPE = LAYERS, 2, QUBITS


def gates(x: Any, weights: Any) -> None:
    for turns, links in weights:
        for wire in range(QUBITS):
            qml.Hadamard(wire)
            qml.RZ(x[wire % 2], wire)
            qml.RY(turns[wire], wire)
        for wire in range(QUBITS):
            qml.CRZ(links[wire], [wire, (wire + 1) % QUBITS])


def main(address: str = "local") -> None:
    x, y = map(torch.tensor, make_moons(100, noise=0.1, random_state=0))
    target = torch.outer(2 * y - 1, 2 * y - 1).double()
    client = ketstream.Client(address)
    circuit = ketstream.Circuit.from_pennylane(gates, QUBITS, inputs=2, weights=SHAPE)

    def states(weights: Any) -> Any:
        gates(x.T, weights)  # All rows at once.
        return qml.state()

    node = qml.QNode(states, qml.device("default.qubit", wires=QUBITS))
    kernels: dict[str, Callable[[Any], Any]] = {
        "Ketstream": lambda w: ketstream.torch.gram(client, x, circuit, weights=w),
        "PennyLane": lambda w: ((s := node(w)) @ s.mH).abs().square(),
    }
    alignments = []
    for name, kernel in kernels.items():
        torch.manual_seed(0)
        weights = torch.rand(SHAPE, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.SGD([weights], 1.0, maximize=True)
        start, history = time.perf_counter(), []
        for _ in range(STEPS):
            optimizer.zero_grad()
            matrix = kernel(weights)
            alignment = (matrix * target).sum() / (matrix.norm() * target.norm())
            alignment.backward()
            optimizer.step()
            history.append(alignment.item())
        seconds = time.perf_counter() - start
        print(f"{name:10}{seconds:7.3f} s, alignment from {history[0]:.4f} to {history[-1]:.4f}")
        alignments.append(history[-1])
    print(f"the alignments differ by {abs(alignments[0] - alignments[1]):.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
