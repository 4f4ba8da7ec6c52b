"""The running server against PennyLane and Qiskit themselves, element by element."""

import numpy as np
import pytest

NAMED = ["full", "linear", "reverse_linear", "pairwise", "circular", "sca"]


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


def random_pairs(rng, qubits):
    """In any order and direction, and with repeats."""
    count = rng.integers(1, 2 * qubits)
    return [tuple(rng.choice(qubits, 2, replace=False).tolist()) for _ in range(count)]


def assert_equal_states(client, rows, expected, encoding, qubits, **options):
    for dtype, tolerance in [("complex128", 1e-10), ("complex64", 5e-6)]:
        states = client.encode(rows, encoding, qubits, dtype=dtype, **options)
        np.testing.assert_allclose(states, expected, rtol=0, atol=tolerance)


def pennylane_states(template, rows, qubits, **options):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def state(row):
        getattr(qml, template)(row, wires=range(qubits), **options)
        return qml.state()

    return [state(row) for row in rows]


def qiskit_states(feature_map, rows, **options):
    qiskit = pytest.importorskip("qiskit")
    from qiskit.circuit import library

    circuit = getattr(library, feature_map)(rows.shape[1], **options)
    return [qiskit.quantum_info.Statevector(circuit.assign_parameters(row)).data for row in rows]


def draw(rng):
    qubits = int(rng.integers(2, 14))
    return qubits, rng.uniform(-2 * np.pi, 2 * np.pi, (2, qubits))


def test_pennylane_amplitude(client, rng):
    qubits, _ = draw(rng)
    rows = rng.normal(size=(2, rng.integers(1, 2**qubits + 1), 2)) @ [1, 1j]
    pad = complex(*rng.normal(size=2))
    expected = pennylane_states("AmplitudeEmbedding", rows, qubits, pad_with=pad, normalize=True)
    assert_equal_states(client, rows, expected, "amplitude", qubits, pad_with=pad)


def test_pennylane_angle(client, rng):
    qubits, rows = draw(rng)
    rows = rows[:, : rng.integers(1, qubits + 1)]
    for options in [{}, {"rotation": "Y"}, {"rotation": "Z"}]:
        expected = pennylane_states("AngleEmbedding", rows, qubits, **options)
        assert_equal_states(client, rows, expected, "pennylane-angle", qubits, **options)


def test_pennylane_basis(client, rng):
    qubits, rows = draw(rng)
    bits = (rows > 0).astype(int)
    expected = pennylane_states("BasisEmbedding", bits, qubits)
    assert_equal_states(client, bits, expected, "pennylane-basis", qubits)


def test_pennylane_iqp(client, rng):
    qubits, rows = draw(rng)
    expected = pennylane_states("IQPEmbedding", rows, qubits)
    assert_equal_states(client, rows, expected, "pennylane-iqp", qubits)
    reps, pairs = int(rng.integers(1, 5)), random_pairs(rng, qubits)
    expected = pennylane_states("IQPEmbedding", rows, qubits, n_repeats=reps, pattern=pairs)
    assert_equal_states(
        client, rows, expected, "pennylane-iqp", qubits, reps=reps, entanglement=pairs
    )


def test_qiskit_z(client, rng):
    qubits, rows = draw(rng)
    for options in [{}, {"reps": int(rng.integers(1, 6)), "alpha": rng.uniform(-3, 3)}]:
        expected = qiskit_states("z_feature_map", rows, **options)
        assert_equal_states(client, rows, expected, "qiskit-z", qubits, **options)


def test_qiskit_zz(client, rng):
    qubits, rows = draw(rng)
    assert_equal_states(client, rows, qiskit_states("zz_feature_map", rows), "qiskit-zz", qubits)
    options = {"reps": int(rng.integers(1, 5)), "alpha": rng.uniform(-3, 3)}
    pairs = random_pairs(rng, qubits)
    blocks = {1: [(qubit,) for qubit in range(qubits)], 2: pairs}
    expected = qiskit_states("zz_feature_map", rows, entanglement=blocks, **options)
    assert_equal_states(client, rows, expected, "qiskit-zz", qubits, entanglement=pairs, **options)


@pytest.mark.parametrize("name", NAMED)
def test_qiskit_zz_named_entanglement(client, name):
    for qubits in [2, 3, 6]:
        rows = np.random.default_rng(qubits).uniform(-6, 6, (2, qubits))
        options = {"entanglement": name, "reps": 3}
        expected = qiskit_states("zz_feature_map", rows, **options)
        assert_equal_states(client, rows, expected, "qiskit-zz", qubits, **options)


@pytest.mark.parametrize("encoding", ["amplitude", "angle", "qiskit-zz", "pennylane-iqp"])
def test_qiskit_state_preparation_accepts_the_default_output(client, encoding):
    qiskit = pytest.importorskip("qiskit")
    from qiskit.circuit.library import StatePreparation

    row = np.random.default_rng(5).uniform(0, 255, 5).astype(np.float32)
    (state,) = client.encode(row, encoding, 5)
    prepared = qiskit.quantum_info.Statevector(StatePreparation(state))
    np.testing.assert_allclose(prepared.data, state, rtol=0, atol=1e-9)
