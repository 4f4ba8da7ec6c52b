"""Trains a Born machine on bars and stripes and then samples it, with Ketstream and with PennyLane.

python examples/born_machine.py [ADDRESS]
"""

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch

import ketstream
import ketstream.torch

HEIGHT, WIDTH, LAYERS, STEPS, SHOTS = 2, 3, 6, 80, 10_000
QUBITS = HEIGHT * WIDTH
SHAPE = LAYERS, QUBITS, 3


def gates(weights: Any) -> None:
    qml.StronglyEntanglingLayers(weights, range(QUBITS))


def bars_and_stripes() -> list[int]:
    """The pictures whose rows or whose columns are each of one colour, as outcomes."""
    bars = [np.tile(each, HEIGHT) for each in itertools.product([0, 1], repeat=WIDTH)]
    stripes = [np.repeat(each, WIDTH) for each in itertools.product([0, 1], repeat=HEIGHT)]
    return sorted({int("".join(map(str, pixels)), 2) for pixels in bars + stripes})


def main(address: str = "local") -> None:
    pictures = bars_and_stripes()
    client = ketstream.Client(address)
    circuit = ketstream.Circuit.from_pennylane(gates, QUBITS, weights=SHAPE)

    def measured(weights: Any, measurement: Callable[[], Any]) -> Any:
        gates(weights)
        return measurement()

    node = qml.QNode(measured, qml.device("default.qubit", wires=QUBITS, seed=0))
    bits = 2 ** np.arange(QUBITS)[::-1]
    machines: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
        "Ketstream": (
            lambda w: ketstream.torch.probabilities(client, None, circuit, weights=w),
            lambda w: client.sample(None, circuit, weights=w, shots=SHOTS, seed=0)[0],
        ),
        "PennyLane": (
            lambda w: node(w, qml.probs),
            lambda w: qml.set_shots(node, SHOTS)(w, qml.sample) @ bits,
        ),
    }
    losses = []
    for name, (probabilities, sample) in machines.items():
        torch.manual_seed(0)
        weights = torch.rand(SHAPE, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.Adam([weights], 0.1)
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss = -probabilities(weights)[pictures].log().mean()
            loss.backward()
            optimizer.step()
        share = np.isin(sample(weights.detach().numpy()), pictures).mean()
        seconds = time.perf_counter() - start
        print(
            f"{name:10}{seconds:7.3f} s, loss {loss.item():.4f}, {share:.1%} of samples are valid"
        )
        losses.append(loss.item())
    print(f"the losses differ by {abs(losses[0] - losses[1]):.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
