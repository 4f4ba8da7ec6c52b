"""Prints programs as Cirq or Braket writes them, each with its state, as JSON.

It runs in an environment of its own, which has only the framework that its argument names.
"""

import inspect
import json
import sys

import numpy as np

RANDOM = np.random.default_rng(0)


def cirq_programs():
    import cirq

    qubits = cirq.LineQubit.range(3)
    gates = [cirq.X, cirq.Y, cirq.Z, cirq.H, cirq.CZ, cirq.CNOT, cirq.SWAP, cirq.ISWAP, cirq.CCZ]
    gates += [cirq.CCX, cirq.XX, cirq.YY, cirq.ZZ]
    gates = [each**power for each in gates for power in (1, 0.5, -0.5, 0.25, -0.3)]
    gates += [cirq.I, cirq.CSWAP, cirq.rx(0.3), cirq.FSimGate(0.3, 0.8)]
    gates += [cirq.PhasedXPowGate(phase_exponent=0.2), cirq.MatrixGate(cirq.unitary(cirq.H**0.3))]
    for gate in gates:
        circuit = cirq.Circuit(
            [cirq.X(each) ** 0.3, cirq.Z(each) ** RANDOM.random()] for each in qubits
        )
        circuit.append(gate(*qubits[::-1][: cirq.num_qubits(gate)]))
        state = circuit.final_state_vector(qubit_order=qubits[::-1], dtype=np.complex128)
        circuit.append(cirq.measure(*qubits, key="a result"))
        for version in ("2.0", "3.0"):
            yield cirq.qasm(circuit, args=cirq.QasmArgs(precision=15, version=version)), [], state


def braket_programs():
    from braket.circuits import Circuit, FreeParameter, Gate, gates
    from braket.circuits.serialization import IRType

    def scrambled():
        return Circuit().rx(range(3), 0.4).ry(0, 1).rz(1, 2).cnot(0, 2).t(2)

    def written(circuit, whole, row):
        state = circuit.to_unitary()[:, 0].reshape(2, 2, 2).T.ravel()
        return whole.to_ir(IRType.OPENQASM).source, row, state

    for kind in vars(gates).values():
        if not (
            inspect.isclass(kind) and issubclass(kind, Gate) and kind.__module__ == gates.__name__
        ):
            continue
        if kind in (gates.Unitary, gates.PulseGate):
            continue
        angles = RANDOM.normal(size=len(inspect.signature(kind).parameters)).tolist()
        add = getattr(Circuit, kind.__name__.lower())
        qubits = [2, 0, 1][: kind.fixed_qubit_count() if kind is not gates.GPhase else 0]
        circuit = add(scrambled(), *qubits, *angles)
        yield written(circuit, circuit, [])
        if angles and qubits:
            free = add(scrambled(), *qubits, 2 * FreeParameter("v") + 1, *angles[1:])
            yield written(free(v=0.3), free.copy().state_vector(), [0.3])
    matrix = np.linalg.qr(RANDOM.normal(size=(4, 8)).view(complex))[0]
    circuit = scrambled().unitary(matrix=matrix, targets=[2, 0]).v(1, control=0, control_state=0)
    yield written(circuit, circuit.copy().probability([0]), [])
    yield written(scrambled(), Circuit().add_verbatim_box(scrambled()).measure([0, 2]), [])


if __name__ == "__main__":
    programs = {"cirq": cirq_programs, "braket": braket_programs}[sys.argv[1]]()
    print(json.dumps([(text, row, state.view(float).tolist()) for text, row, state in programs]))
