from pathlib import Path

import numpy as np

from tests.support.circuits import layers, weights_for


def test_equals_the_client_as_npy_and_as_csv(command, client):
    circuit = layers(3, 1)
    rows, weights = np.random.default_rng(0).normal(size=(5, 3)), weights_for(circuit)
    circuit.save("c.json")
    np.save("x.npy", rows)
    np.save("w.npy", weights)
    words = "probabilities x.npy --circuit c.json --weights w.npy"
    assert np.array_equal(
        command.result(words), client.probabilities(rows, circuit, weights=weights)
    )
    assert command.result(f"{words} --dtype float32").dtype == np.float32

    command.result(f"{words} --of 2,0 -o out.csv")
    assert "probabilities of 2 of 3 qubits" in command.said
    assert Path("out.csv").read_text().startswith("|00>,|01>,|10>,|11>\n")
    expected = client.probabilities(rows, circuit, of=[2, 0], weights=weights)
    assert np.array_equal(np.loadtxt("out.csv", delimiter=",", skiprows=1), expected)
    assert "qubit 3, but the qubits are 0 to 2" in command.error(f"{words} --of 3")


def test_basis_gets_enough_qubits(command):
    np.save("x.npy", [1, 0])
    assert command.result("probabilities x.npy --encoding basis --of 0,4").tolist() == [
        [0, 1, 0, 0],
        [1, 0, 0, 0],
    ]
