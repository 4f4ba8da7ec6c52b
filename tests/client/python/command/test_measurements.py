"""The commands variance, sample, jacobian and gradient, and expect with shots."""

import re
from pathlib import Path

import numpy as np
import pytest

from ketstream.v1 import encoder_pb2 as pb
from tests.support.circuits import layers, weights_for

CIRCUIT = layers(3, 1)
ROWS, WEIGHTS = np.random.default_rng(0).normal(size=(5, 3)), weights_for(CIRCUIT)
FILES = "x.npy --circuit c.json --weights w.npy"


@pytest.fixture(autouse=True)
def files(command):
    CIRCUIT.save("c.json")
    np.save("x.npy", ROWS)
    np.save("w.npy", WEIGHTS)


def test_variance(command, client):
    expected = client.variance(ROWS, CIRCUIT, observables=["Z0+X1", "Y2"], weights=WEIGHTS)
    assert np.array_equal(command.result(f"variance {FILES} --observables Z0+X1,Y2"), expected)
    assert "2 variances on 3 qubits" in command.said


def test_shots_equal_the_clients_with_the_seed_that_is_printed(command, client):
    found = command.result(f"sample {FILES} --shots 40 --of 2,0")
    seed = int(re.search(r"with the seed (\d+)", command.said)[1])
    arguments = {"shots": 40, "seed": seed, "weights": WEIGHTS}
    assert np.array_equal(found, client.sample(ROWS, CIRCUIT, of=[2, 0], **arguments))
    command.result(f"sample {FILES} --shots 40 --of 2,0 --seed {seed} -o out.csv")
    assert np.array_equal(np.loadtxt("out.csv", int, delimiter=",", skiprows=1), found)
    found = command.result(f"expect {FILES} --shots 40 --seed {seed} --observables X1")
    assert np.array_equal(found, client.expect(ROWS, CIRCUIT, observables="X1", **arguments))
    assert "1 or more, not 0" in command.error(f"sample {FILES} --shots 0")


def test_circuit_with_no_inputs_needs_no_file(command):
    gates = [pb.Gate(kind="h", qubits=[0]), pb.Gate(kind="x", qubits=[1], controls=[0])]
    type(CIRCUIT)(pb.Circuit(qubits=2, inputs=1, gates=gates)).save("bell.json")
    assert set(command.result("sample --circuit bell.json --shots 99 --seed 0").flat) == {0, 3}
    assert "name the file of rows" in command.error("encode --circuit c.json --weights w.npy")


def test_jacobian_and_gradient(command, client):
    command.result(f"jacobian {FILES} --of 1 -o out.npz")
    expected = client.jacobian(ROWS, CIRCUIT, of=[1], weights=WEIGHTS)
    np.testing.assert_equal(dict(np.load("out.npz")), vars(expected))
    assert "rows (5, 2, 3) and weights (5, 2, 1, 2, 3)" in command.said

    pytest.importorskip("duckdb")
    Path("g.csv").write_text("Z0;Z1;Z2\n" + "1;2;3\n" * 5)
    command.result(f"gradient {FILES} --cotangents g.csv -o out.npz")
    expected = client.gradient(
        ROWS, CIRCUIT, [[1, 2, 3]] * 5, observables=["Z0", "Z1", "Z2"], weights=WEIGHTS
    )
    np.testing.assert_equal(dict(np.load("out.npz")), vars(expected))
    assert "but the probabilities have (5, 2)" in command.error(
        f"gradient {FILES} --cotangents g.csv --of 0 -o out.npz"
    )
    assert "ends in .npz" in command.error(f"jacobian {FILES}")
