"""Times a Hamiltonian of 2,000 Pauli terms, and a Gram matrix's step, each beside a lighter call.

It runs on a GPU if there is one, or on the device that its argument names: cpu or cuda.
docs/performance.md has the method.
"""

import sys

import numpy as np

from benchmarks.fastest_peers import choose_device, verdict
from benchmarks.timing import alone, best_seconds
from benchmarks.training import torch_step
from tests.support.circuits import layers, weights_for

QUBITS, TERMS, PAULIS = 16, 2000, 4


def hamiltonian():
    """Each term's coefficient, Paulis and qubits."""
    rng = np.random.default_rng(0)
    return [
        (rng.normal(), "".join(rng.choice([*"XYZ"], PAULIS)), rng.permutation(QUBITS)[:PAULIS])
        for _ in range(TERMS)
    ]


def arrays(count, qubits=QUBITS):
    return np.random.default_rng(1).normal(size=(count, qubits)), weights_for(layers(qubits))


def timed(values_of, rows, weights, device):
    """The forward pass's milliseconds, a step's, and the weights' gradient."""
    import torch

    x, w = (torch.tensor(each, device=device) for each in (rows, weights))
    step = torch_step(values_of, rows, weights, device)
    forward = best_seconds(lambda: values_of(x, w).ravel()[0].item(), 5, 0.05)
    return 1e3 * forward, 1e3 * best_seconds(step, 5, 0.05), step()[1].cpu().numpy()


def with_lightning():
    import pennylane as qml

    from benchmarks.circuits import pennylane_gates

    words = (dict(zip(qubits.tolist(), paulis, strict=True)) for _, paulis, qubits in hamiltonian())
    terms = [qml.pauli.PauliWord(each).operation() for each in words]
    energy = qml.Hamiltonian([each[0] for each in hamiltonian()], terms)

    @qml.qnode(qml.device("lightning.qubit", wires=QUBITS), diff_method="adjoint")
    def node(x, w):
        pennylane_gates(x[0], w)
        return qml.expval(energy)

    return timed(node, *arrays(1), "cpu")


def with_ketstream(observable, count, device, circuit):
    import ketstream.torch

    client = ketstream.Client("local")

    def values_of(x, w):
        return ketstream.torch.expect(client, x, circuit, observables=[observable], weights=w)

    return timed(values_of, *arrays(count), device)


def report_sums(device):
    terms = {}
    for coefficient, paulis, qubits in hamiltonian():
        text = " ".join(f"{pauli}{qubit}" for pauli, qubit in zip(paulis, qubits, strict=True))
        terms[text] = terms.get(text, 0) + coefficient
    circuit, count = layers(QUBITS), 1 if device == "cpu" else 16
    ours = with_ketstream(terms, count, device, circuit)
    print(f"{TERMS} terms on {QUBITS} qubits, {count} rows")
    print(f"  ms: forward {ours[0]:.2f}, a step {ours[1]:.2f}")
    if device == "cpu":
        theirs = alone(with_lightning)
        np.testing.assert_allclose(ours[2], theirs[2], rtol=0, atol=1e-6)
        for name, own, other in zip(["forward", "a step"], ours, theirs, strict=False):
            ratio = other / own
            print(f"  lightning.qubit, {name}: {other:.0f}, {ratio:.1f} x ours{verdict(ratio, 10)}")
        return
    one = with_ketstream(f"Z{QUBITS - 1}", count, device, circuit)
    for name, own, other, most in zip(["forward", "a step"], ours, one, [8, 5], strict=False):
        said = f"{own / other:.1f} x, target {most}{' MISSED' * (own > most * other)}"
        print(f"  one Z, {name}: {other:.2f}; the terms take {said}")


def report_gram(device):
    import ketstream.torch

    client = ketstream.Client("local")
    for qubits, count in [(10, 512)] if device == "cpu" else [(12, 4096), (16, 2048)]:
        circuit = layers(qubits)

        def values_of(x, w, circuit=circuit):
            return ketstream.torch.gram(client, x, circuit, weights=w)

        forward, step, _ = timed(values_of, *arrays(count, qubits), device)
        print(
            f"a Gram matrix of {count} rows at {qubits} qubits, ms: forward {forward:.1f}, a step "
            f"{step:.1f}, {step / forward:.1f} x, target 4{' MISSED' * (step > 4 * forward)}"
        )


if __name__ == "__main__":
    chosen = choose_device(*sys.argv[1:] or [None])
    report_sums(chosen)
    report_gram(chosen)
