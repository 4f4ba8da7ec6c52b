"""Times the CPU engine, through the C++ client and through Python, beside PennyLane and Qiskit."""

import functools
import itertools
import os
import re
from pathlib import Path

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector

import ketstream
from benchmarks.bench import bench
from benchmarks.timing import alone, best_seconds
from scripts.local_server import LocalServer

CASES = list(itertools.product(["pennylane-iqp", "qiskit-zz"], [10, 16]))


def pennylane_zz(x, wires):
    """Qiskit's zz_feature_map up to a global phase, in PennyLane's cheapest gates."""
    for _ in range(2):
        for k in wires:
            qml.Hadamard(wires[-1 - k])
            qml.RZ(2 * x[k], wires[-1 - k])
        for j, k in itertools.combinations(wires, 2):
            qml.IsingZZ(2 * (np.pi - x[j]) * (np.pi - x[k]), [wires[-1 - j], wires[-1 - k]])


def qiskit_iqp(qubits):
    x = ParameterVector("x", qubits)
    circuit = QuantumCircuit(qubits)
    for k in range(qubits):
        circuit.h(k)
        circuit.rz(x[k], k)
    for j, k in itertools.combinations(range(qubits), 2):
        circuit.rzz(x[j] * x[k], j, k)
    return circuit.reverse_bits()


def lightning(encoding, qubits):
    @qml.qnode(qml.device("lightning.qubit", wires=qubits), diff_method=None)
    def state(row):
        (pennylane_zz if encoding == "qiskit-zz" else qml.IQPEmbedding)(row, range(qubits))
        return qml.state()

    return lambda rows: [state(row) for row in rows]


def statevector(encoding, qubits):
    circuit = zz_feature_map(qubits) if encoding == "qiskit-zz" else qiskit_iqp(qubits)
    return lambda rows: [Statevector(circuit.assign_parameters(row)).data for row in rows]


def rows_of(qubits):
    return np.random.default_rng(0).uniform(0, np.pi, (max(1 << 22 >> qubits, 128), qubits))


def rate(encode, rows):
    """Rows a second in the best of three runs, and the first state."""
    return len(rows) / best_seconds(lambda: encode(rows), 3), encode(rows[:1])[0]


def rates_of(peer):
    return {case: rate(peer(*case), rows_of(case[1])[:16]) for case in CASES}


def main():
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"{model}, {len(os.sched_getaffinity(0))} cores; rows a second")
    print(f"{'':18}{'C++ client':>12}{'Python':>12}{'lightning':>12}{'Statevector':>12}")
    # Statevector's products are too small for threads, which only slow it down.
    theirs = [alone(rates_of, lightning), alone(rates_of, statevector, OMP_NUM_THREADS="1")]
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.tcp) as client:
        for encoding, qubits in CASES:
            flags = [f"--encoding={encoding}", f"--qubits={qubits}", "--duration=1s"]
            ours = bench(server.unix, *flags)["vectors_per_second"]
            encode = functools.partial(client.encode, encoding=encoding, qubits=qubits)
            python, state = rate(encode, rows_of(qubits))
            peers, states = zip(*(each[encoding, qubits] for each in theirs), strict=True)
            assert np.allclose(abs(np.conj(states) @ state), 1)
            cells = "".join(f"{speed:12,.0f}" for speed in [ours, python, *peers])
            ratio = ours / max(peers)
            print(f"{encoding:14}{qubits:4}{cells}  C++: {ratio:.0f} x the faster, target 10")


if __name__ == "__main__":
    main()
