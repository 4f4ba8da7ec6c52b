"""The qubits that `basis` is given when the caller names none, and its widest expectations."""

import numpy as np
import pytest

import ketstream
from ketstream.sklearn import Expectations, ProjectedKernel


def signs(indices, qubit):
    return [1 - 2 * (int(index) >> qubit & 1) for index in indices]


@pytest.mark.parametrize("seed", range(4))
def test_rows_values_do_not_depend_on_its_neighbours(client, seed):
    info = pytest.importorskip("qiskit.quantum_info")
    rng = np.random.default_rng(seed)
    indices, qubit = rng.integers(0, 1 << rng.integers(1, 9, 6)), int(rng.integers(9))
    label = "I" * (8 - qubit) + "Z" + "I" * qubit
    for observable in [f"Z{qubit}", {f"Z{qubit}": 1}, info.SparsePauliOp(label)]:
        together = client.expect(indices, "basis", observables=iter([observable]))
        alone = [client.expect([each], "basis", observables=observable)[0] for each in indices]
        assert together.ravel().tolist() == np.ravel(alone).tolist() == signs(indices, qubit)
        step = Expectations("basis", server=client, observables=[observable])
        assert step.fit_transform(indices[:1, None]).item() == together[0, 0]


def test_what_depends_on_the_number_of_qubits_needs_it(client):
    qml = pytest.importorskip("pennylane")
    for call in [
        lambda: client.expect([1], "basis", observables=qml.Z(0)),
        lambda: client.expect([1, 2], "basis", observables=["Z0", qml.Z(0)]),
        lambda: Expectations("basis", server=client, observables=qml.Z(0)).fit([[1]]),
        lambda: ProjectedKernel("basis", server=client, gamma=None).matrix([[1], [2]]),
    ]:
        with pytest.raises(ketstream.InvalidInput, match="basis needs qubits"):
            call()
    assert client.expect([1, 2], "basis", 2, observables=qml.Z(0)).tolist() == [[1], [-1]]


@pytest.mark.parametrize("qubits", [31, 32, 33, 53, 54, 63])
def test_index_of_up_to_63_bits(client, qubits):
    indices = np.random.default_rng(qubits).integers(0, 1 << qubits, 5) | 1 << qubits - 1
    observables = [f"Z{qubit}" for qubit in range(qubits)]
    expected = np.transpose([signs(indices, qubit) for qubit in range(qubits)])
    for given in [qubits, None]:
        values = client.expect(indices, "basis", given, observables=observables)
        assert np.array_equal(values, expected)
    features = Expectations("basis", server=client).fit_transform(indices[:, None])
    assert np.array_equal(features[:, 2::3], expected)


@pytest.mark.parametrize("qubits", [31, 65, 4096])
def test_bits_of_up_to_4096_qubits(client, qubits):
    bits = np.random.default_rng(qubits).integers(0, 2, (3, qubits))
    last = qubits - 1
    values = client.expect(bits, "pennylane-basis", observables=[f"Z0 Z{last}", f"X{last} + Z7"])
    z = 1 - 2 * bits
    assert np.array_equal(values, np.transpose([z[:, 0] * z[:, last], z[:, 7]]))
