"""Times three workloads whose times others have published, and checks our results.

It runs on a GPU if there is one, or on the device that its argument names: cpu or cuda.
docs/performance.md has the sources.
"""

import sys

import numpy as np

import ketstream
from benchmarks.fastest_peers import choose_device, verdict
from benchmarks.layered import is_installed, jax_in_double, jitted, tensorcircuit
from benchmarks.timing import best_seconds, in_turn

QUBITS, ISING_LAYERS = 20, 10
ISING_WEIGHTS = np.random.default_rng(0).normal(size=(ISING_LAYERS, 2, QUBITS)).astype(np.float32)


def ising_gates(_, w):
    """H, and then layers of RZZ on neighbours and RX. The loss is the energy of -ZZ - X."""
    import pennylane as qml

    for q in range(QUBITS):
        qml.H(q)
    for layer in w:
        for q in range(QUBITS - 1):
            qml.IsingZZ(layer[0, q], [q, q + 1])
        for q in range(QUBITS):
            qml.RX(layer[1, q], q)


def ising_with_ketstream(_):
    import ketstream.jax

    jax_in_double()
    circuit = ketstream.Circuit.from_pennylane(ising_gates, QUBITS, 1, ISING_WEIGHTS.shape)
    terms = [f"Z{q} Z{q + 1}" for q in range(QUBITS - 1)] + [f"X{q}" for q in range(QUBITS)]
    client, energy, row = (
        ketstream.Client("local"),
        dict.fromkeys(terms, -1),
        np.zeros((1, 1), "f4"),
    )

    def loss(w):
        return ketstream.jax.expect(
            client, row, circuit, observables=[energy], weights=w, dtype="complex64"
        ).sum()

    return jitted(loss, ISING_WEIGHTS)


def ising_with_tensorcircuit(_):
    jnp, tc = jax_in_double().numpy, tensorcircuit("complex64")

    def loss(w):
        bits = jnp.arange(1 << QUBITS, dtype="int32")
        differing = jnp.bitwise_count((bits ^ bits >> 1) % (1 << QUBITS - 1))
        couplings = QUBITS - 1 - 2 * differing.astype("float32")
        circuit = tc.Circuit(QUBITS)
        for q in range(QUBITS):
            circuit.h(q)
        for layer in w:
            for q in range(QUBITS - 1):
                circuit.rzz(q, q + 1, theta=layer[0, q])
            for q in range(QUBITS):
                circuit.rx(q, theta=layer[1, q])
        state = circuit.state()
        halves = (state.reshape(1 << q, 2, -1) for q in range(QUBITS))
        fields = sum(2 * (each[:, 0].conj() * each[:, 1]).real.sum() for each in halves)
        return -jnp.sum((state.real**2 + state.imag**2) * couplings) - fields

    return jitted(loss, ISING_WEIGHTS)


def check_ising(gradient):
    """Along one direction, against central differences of default.qubit's energy."""
    import pennylane as qml

    terms = [qml.Z(q) @ qml.Z(q + 1) for q in range(QUBITS - 1)] + [*map(qml.X, range(QUBITS))]
    energy = qml.Hamiltonian([-1] * len(terms), terms)
    way = np.random.default_rng(1).normal(size=gradient.shape)
    ahead, behind = (
        reference(ising_gates, qml.expval(energy), np.zeros(QUBITS), weights)
        for weights in (ISING_WEIGHTS + 1e-5 * way, ISING_WEIGHTS - 1e-5 * way)
    )
    assert abs((gradient * way).sum() - (ahead - behind) / 2e-5) < 1e-3


def report_ising(device):
    # For the CPU, XLA takes many minutes to compile the peer's program.
    has_peer = device == "cuda" and is_installed("tensorcircuit")
    makers = [ising_with_ketstream] + [ising_with_tensorcircuit] * has_peer
    (ours, (gradient,)), *peer = in_turn((each, None) for each in makers)
    check_ising(gradient)
    print(f"an Ising energy's gradient, 20 qubits, complex64: {ours * 1e3:.2f} ms")
    for theirs, (expected,) in peer:
        # On a GPU the peer's products in single precision have only ten bits.
        np.testing.assert_allclose(gradient, expected, rtol=0, atol=3e-2)
        said = verdict(theirs / ours, 4)
        print(f"  TensorCircuit-NG: {theirs * 1e3:.2f} ms, {theirs / ours:.1f} x ours{said}")


def reference(gates, measurement, *arguments):
    import pennylane as qml

    def whole():
        gates(*arguments)
        return qml.apply(measurement)

    return qml.QNode(whole, qml.device("default.qubit", wires=len(arguments[0].ravel())))()


def report_states(client, device):
    """A hundred states of one layer, left where they are computed."""
    import pennylane as qml
    import torch

    for qubits in [16, 20] if device == "cuda" else [16]:

        def gates(x, qubits=qubits):
            for q in range(qubits):
                qml.CNOT([q, (q + 1) % qubits])
                qml.RX(x[q], q)
                qml.RZ(2 * x[q], q)

        circuit = ketstream.Circuit.from_pennylane(gates, qubits, qubits)
        rows = np.random.default_rng(0).normal(size=(100, qubits))

        def call(circuit=circuit, rows=rows):
            return client.encode(rows, circuit, device="cuda" if device == "cuda" else None)

        last = torch.from_dlpack(call())[-1].cpu()
        np.testing.assert_allclose(last, reference(gates, qml.state(), rows[-1]), atol=1e-12)
        print(
            f"100 states of one layer, {qubits} qubits: {best_seconds(call, 5, 0.05) * 1e3:.2f} ms"
        )


def report_deep_gradient(client):
    """It is checked along one direction, by central differences of its own values."""
    import pennylane as qml

    def gates(x, w):
        qml.IQPEmbedding(x, range(QUBITS), n_repeats=10)
        qml.StronglyEntanglingLayers(w, range(QUBITS), imprimitive=qml.CZ)

    rng = np.random.default_rng(0)
    row, (weights, way) = rng.normal(size=(1, QUBITS)), rng.normal(size=(2, 15, QUBITS, 3))
    circuit = ketstream.Circuit.from_pennylane(gates, QUBITS, QUBITS, weights.shape)

    def call():
        return client.gradient(row, circuit, [[1.0]], observables="Z0 Z1", weights=weights)

    ahead, behind = (
        client.expect(row, circuit, observables="Z0 Z1", weights=weights + each * way).item()
        for each in (1e-6, -1e-6)
    )
    assert abs((call().weights * way).sum() - (ahead - behind) / 2e-6) < 1e-7
    seconds = best_seconds(call, 3, 0.05)
    print(f"a gradient through IQP and 15 layers, 20 qubits: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    chosen = choose_device(*sys.argv[1:] or [None])
    report_ising(chosen)
    report_states(ketstream.Client("local"), chosen)
    report_deep_gradient(ketstream.Client("local"))
