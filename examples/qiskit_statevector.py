"""Starts a Qiskit Statevector from an encoded row, in place of simulating zz_feature_map.

python examples/qiskit_statevector.py [ADDRESS]
"""

import sys

import numpy as np
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import Pauli, Statevector

import ketstream

QUBITS = 4


def main(address: str = "local") -> None:
    random = np.random.default_rng(0)
    row = random.uniform(0, np.pi, QUBITS)
    ansatz = real_amplitudes(QUBITS)
    ansatz = ansatz.assign_parameters(random.normal(size=ansatz.num_parameters))

    with ketstream.Client(address) as client:
        state = Statevector(client.encode(row, "qiskit-zz", qubits=QUBITS)[0])
    print(f"parity: {state.evolve(ansatz).expectation_value(Pauli('Z' * QUBITS)):.3f}")
    simulated = Statevector(zz_feature_map(QUBITS).assign_parameters(row))
    print(f"difference from zz_feature_map: {abs(state.data - simulated.data).max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
