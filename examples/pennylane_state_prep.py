"""Feeds a PennyLane circuit through StatePrep, in place of its own IQPEmbedding.

python examples/pennylane_state_prep.py [ADDRESS]
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml

import ketstream

WIRES = range(4)


def main(address: str = "local") -> None:
    random = np.random.default_rng(0)
    rows = random.uniform(0, np.pi, (8, len(WIRES)))
    weights = random.normal(size=(2, len(WIRES), 3))

    def circuit(prepare: Callable[..., object], values: Any) -> Any:
        prepare(values, wires=WIRES)
        qml.StronglyEntanglingLayers(weights, wires=WIRES)
        return qml.expval(qml.Z(0))

    model = qml.QNode(circuit, qml.device("lightning.qubit", wires=WIRES))
    with ketstream.Client(address) as client:
        states = client.encode(rows, "pennylane-iqp", qubits=len(WIRES))
    outputs = model(qml.StatePrep, states)
    print(f"outputs: {outputs.round(3)}")
    expected = [model(qml.IQPEmbedding, row) for row in rows]
    print(f"difference from IQPEmbedding: {abs(outputs - expected).max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
