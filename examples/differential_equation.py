"""Solves a differential equation through a circuit's derivative, with Ketstream and with PennyLane.

The equation is f'(x) = -2 x f(x) with f(0) = 1, whose solution is exp(-x^2). The loss holds the
circuit's derivative by x, so training its weights takes second derivatives.

python examples/differential_equation.py [ADDRESS]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch

import ketstream
import ketstream.torch

QUBITS, LAYERS, POINTS, STEPS = 4, 3, 20, 60
SHAPE = LAYERS, QUBITS, 3


def gates(x: Any, weights: Any) -> None:
    for wire in range(QUBITS):
        qml.RY((wire + 1) * x / 2, wire)
    qml.StronglyEntanglingLayers(weights, range(QUBITS))


def main(address: str = "local") -> None:
    x = torch.linspace(0, 1.5, POINTS, dtype=torch.float64, requires_grad=True)
    total = qml.sum(*(qml.Z(wire) for wire in range(QUBITS)))
    client = ketstream.Client(address)
    circuit = ketstream.Circuit.from_pennylane(gates, QUBITS, inputs=(), weights=SHAPE)

    def measured(weights: Any) -> Any:
        gates(x, weights)  # All points at once.
        return qml.expval(total)

    def ours(weights: Any) -> Any:
        return ketstream.torch.expect(client, x, circuit, observables=total, weights=weights)[:, 0]

    node = qml.QNode(measured, qml.device("default.qubit", wires=QUBITS))
    models: dict[str, Callable[[Any], Any]] = {"Ketstream": ours, "PennyLane": node}
    solutions = []
    for name, model in models.items():
        torch.manual_seed(0)
        weights = torch.rand(SHAPE, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.Adam([weights], 0.05)
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            values = model(weights)
            (slopes,) = torch.autograd.grad(values.sum(), x, create_graph=True)
            f = values - values[0] + 1  # So f(0) is 1, whatever the weights are.
            (slopes + 2 * x * f).square().mean().backward(inputs=[weights])
            optimizer.step()
        seconds = time.perf_counter() - start
        error = (f - torch.exp(-(x**2))).abs().max()
        print(f"{name:10}{seconds:7.3f} s, within {error:.4f} of the solution")
        solutions.append(f)
    print(f"the solutions differ by {(solutions[0] - solutions[1]).abs().max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
