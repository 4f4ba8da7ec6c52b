"""Circuits that need no framework, and a reference for them in NumPy."""

import numpy as np

import ketstream
from ketstream.v1 import encoder_pb2 as pb


def layers(qubits, count=4, function=None):
    """RY(w x_q) and RZ(b) on each qubit, and then CX down the line. `function` takes x_q first."""
    circuit = pb.Circuit(
        qubits=qubits, qubit0_is_high=True, inputs=qubits, weight_shape=[count, 2, qubits]
    )

    def node(function, *operands, index=0):
        circuit.nodes.add(function=function, operands=operands, index=index)
        return len(circuit.nodes) - 1

    row = [node("input", index=q) for q in range(qubits)]
    row = [node(function, each) for each in row] if function else row
    for layer in range(count):
        for q in range(qubits):
            w, b = (node("weight", index=(2 * layer + i) * qubits + q) for i in range(2))
            circuit.gates.add(
                kind="rotation", paulis="Y", qubits=[q], angle=node("multiply", w, row[q])
            )
            circuit.gates.add(kind="rotation", paulis="Z", qubits=[q], angle=b)
        for q in range(qubits - 1):
            circuit.gates.add(kind="x", qubits=[q + 1], controls=[q])
    return ketstream.Circuit(circuit)


def weights_for(circuit, seed=0):
    return np.random.default_rng(seed).normal(size=circuit.weight_shape)


def layers_states(rows, weights):
    count, qubits = np.shape(rows)
    states = np.eye(1, 1 << qubits, dtype=complex).repeat(count, 0)
    for w, b in weights:
        for q in range(qubits):
            zero, one = np.moveaxis(states.reshape(count, 1 << q, 2, -1), 2, 0)
            half = (w[q] * np.asarray(rows)[:, q] / 2)[:, None, None]
            turn = np.exp(0.5j * b[q])
            parts = [
                (np.cos(half) * zero - np.sin(half) * one) / turn,
                (np.sin(half) * zero + np.cos(half) * one) * turn,
            ]
            states = np.stack(parts, 2).reshape(count, -1)
        # The line of CX leaves in each qubit the parity of itself and those before it.
        index = np.arange(1 << qubits)
        states = states[:, index ^ index >> 1]
    return states


def pennylane_circuit(seed, qubits):
    """A random function of `qubits` inputs and six weights, for PennyLane to run or to trace."""
    import pennylane as qml

    def function(x, w):
        rng = np.random.default_rng(seed)

        def angle():
            a, b = x[int(rng.integers(qubits))], w[int(rng.integers(6))]
            return [a, b, a * b, qml.math.sin(a) + b, a / (2 + b**2), 0 * a + 0.7][rng.integers(6)]

        names = "RX RY RZ PhaseShift Rot CNOT Hadamard CRY CRot IsingXY IsingZZ Toffoli SWAP CZ"
        gates = [getattr(qml, name) for name in names.split()]
        for wire in range(qubits):
            qml.RY(x[wire] + w[wire % 6], wire)
        for gate in rng.choice([each for each in gates if each.num_wires <= qubits], 30):
            wires = rng.permutation(qubits)[: gate.num_wires].tolist()
            gate(*[angle() for _ in range(gate.num_params)], wires=wires)

    return function


def check_pennylane(client, function, qubits=4, inputs=4, weights=None, rows=None):
    """Asserts that the imported function has the states that default.qubit gives it."""
    import pennylane as qml

    imported = ketstream.Circuit.from_pennylane(function, qubits, inputs, weights)
    draw = np.random.default_rng(0)
    rows = draw.uniform(0.1, 0.9, (2, imported.inputs)) if rows is None else np.array(rows)
    values = [] if weights is None else [draw.normal(size=weights)]

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def reference(x):
        function(x.reshape(inputs), *values)
        return qml.state()

    states = client.encode(rows, imported, weights=values[0] if values else None)
    for row, state in zip(rows, states, strict=True):
        assert np.linalg.norm(state - reference(row)) < 1e-10, imported


def scrambled(function):
    """The PennyLane function, after gates on five wires that make a state with no symmetry."""
    import pennylane as qml

    def whole(*arguments):
        for wire in range(5):
            qml.Rot(0.2 * wire, 1 + wire / 3, 0.5, wire)
            qml.CNOT([wire, (wire + 1) % 5])
        function(*arguments)

    return whole
