"""Circuits that are too wide for states."""

import functools

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from tests.support import chains
from tests.support.circuits import layers, weights_for


def random_chain(seed, qubits):
    """Every kind of gate, with up to `seed % 5` bits on each bond."""
    rng = np.random.default_rng(seed)
    message = pb.Circuit(qubits=qubits, inputs=3, weight_shape=[1], qubit0_is_high=bool(seed % 2))
    for index in range(3):
        message.nodes.add(function="input", index=index)
    message.nodes.add(function="weight")
    message.nodes.add(function="multiply", operands=[0, 3])
    message.nodes.add(function="constant", value=0.9)
    room = [seed % 5] * qubits
    for _ in range(25 * qubits):
        first, count = int(rng.integers(qubits - 1)), 1 + (rng.random() < 0.3)
        places = rng.permutation([first, first + 1])[:count].tolist()
        kind = rng.choice(["rotation"] * 5 + ["phase", "matrix", "h", "x", "y", "z", "swap"])
        targets = {"phase": 0, "swap": 2}.get(kind, 1)
        if kind in ("rotation", "matrix"):
            targets = int(rng.integers(1, count + 1))
        bits = (count - 1) * (2 if targets == 2 and kind != "rotation" else 1)
        if targets > count or bits > room[first]:
            continue
        room[first] -= bits
        gate = message.gates.add(kind=kind, qubits=places[:targets])
        for control in places[targets:]:
            (gate.controls if rng.random() < 0.6 else gate.open_controls).append(control)
        if kind in ("rotation", "phase"):
            gate.angle, gate.paulis = rng.integers(6), "".join(rng.choice(list("XYZZI"), targets))
        if kind == "matrix":
            unitary = np.linalg.qr(rng.normal(size=(2 * targets, 4 * targets)).view(complex))[0]
            gate.matrix.CopyFrom(pb.Vector(real=unitary.real.flat, imag=unitary.imag.flat))
    return message


def widened(message):
    """Idle qubits change no result, but leave the server no choice."""
    wide = pb.Circuit()
    wide.CopyFrom(message)
    wide.qubits = 31
    return ketstream.Circuit(wide)


@pytest.mark.parametrize("seed", range(25))
def test_equals_states(client, seed):
    message, rng = random_chain(seed, 2 + seed // 4), np.random.default_rng(seed)
    x, y = rng.normal(size=(rng.integers(1, 40), 3)), rng.normal(size=(rng.integers(1, 20), 3))
    last = message.qubits - 1
    observables = [
        "Y0",
        f"X0 Z{last} - 0.5 Y{last} + 2",
        " ".join(f"Y{q}" for q in range(last + 1)),
        {},
    ]
    for call in [
        client.gram,
        functools.partial(client.gram, against=y),
        functools.partial(client.expect, observables=observables),
    ]:
        expected = call(x, ketstream.Circuit(message), weights=[0.7])
        np.testing.assert_allclose(call(x, widened(message), weights=[0.7]), expected, atol=1e-12)


@pytest.mark.parametrize("encoding", ["qiskit-zz", "pennylane-iqp"])
@pytest.mark.parametrize("reps", [1, 2])
def test_encodings_as_chains_equal_their_states(client, encoding, reps):
    x = np.random.default_rng(reps).uniform(0, 0.2, (5, 16))
    options = {"reps": reps, "entanglement": [(q + 1, q) for q in [*range(15), 3]]}
    states = client.encode(x, encoding, 16, **options)
    expected = np.abs(states.conj() @ states.T) ** 2
    np.testing.assert_allclose(client.gram(x, encoding, 16, **options), expected, atol=1e-12)
    flipped = np.arange(1 << 16) ^ (8 if encoding == "qiskit-zz" else 1 << 12)
    np.testing.assert_allclose(
        client.expect(x, encoding, 16, observables="X3", **options)[:, 0],
        (states.conj() * states[:, flipped]).sum(1).real,
        atol=1e-12,
    )


@pytest.mark.parametrize("name", ["ising", "ladder", "zz 1", "zz 3", "zz 4"])
def test_equals_another_contraction_at_100_qubits(client, name):
    if name.startswith("zz"):
        options = {"reps": int(name[-1]), "entanglement": "linear"}
        function, encoding = functools.partial(chains.linear_zz, reps=options["reps"]), "qiskit-zz"
    else:
        options, function = {}, getattr(chains, name)
        encoding = chains.circuit_of(function, 100)
    x = np.random.default_rng(0).uniform(0, 1, (3, 100)) * [[0.01], [0.02], [3]]
    expected = chains.matrix_of(function, x, x)
    assert name == "ising" or expected.min() < 1e-20
    np.testing.assert_allclose(client.gram(x, encoding, 100, **options), expected, rtol=1e-9)
    sites, terms = chains.sites_of(function, x[2]), [[(50, "X")], [(0, "Y"), (1, "Z"), (99, "X")]]
    observables = [" ".join(f"{pauli}{q}" for q, pauli in term) for term in terms]
    values = client.expect(x[2], encoding, 100, observables=observables, **options)
    np.testing.assert_allclose(
        values[0], [chains.overlap(sites, sites, t).real for t in terms], atol=1e-12
    )


def test_widest(client):
    x = np.random.default_rng(0).uniform(0, 1e-3, (2, 4096))
    function = functools.partial(chains.linear_zz, reps=2)
    matrix = client.gram(x, "qiskit-zz", 4096, entanglement="linear", dtype="complex64")
    np.testing.assert_allclose(matrix[0, 1], chains.matrix_of(function, x[:1], x[1:]), rtol=1e-6)
    values = client.expect(x * 500, "angle", 4096, observables=["Z4095", "Z0 X4000"])
    expected = [np.cos(1000 * x[:, -1]), np.cos(1000 * x[:, 0]) * np.sin(1000 * x[:, 4000])]
    np.testing.assert_allclose(values.T, expected, atol=1e-12)


def test_imported_gates_around_a_phase_share_one_bit(client):
    library = pytest.importorskip("qiskit.circuit.library")
    x = np.random.default_rng(0).uniform(0, 0.05, (3, 40))
    circuit = ketstream.Circuit.from_qiskit(library.zz_feature_map(40, 4, "linear"))
    expected = client.gram(x, "qiskit-zz", 40, reps=4, entanglement="linear")
    np.testing.assert_allclose(client.gram(x, circuit), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, r'gate \d+ \("entanglement"\) joins qubits 0 and 2, which are not neighbours'),
        ({"entanglement": "circular"}, "joins qubits 0 and 39"),
        ({"entanglement": "linear", "reps": 5}, "between qubits 0 and 1 32, and the limit is 16"),
    ],
)
def test_what_fits_neither_is_named(client, options, words):
    with pytest.raises(ketstream.InvalidInput, match=words):
        client.gram(np.ones(40), "qiskit-zz", 40, **options)


def test_wide_circuit_has_no_states_and_names_its_bad_rows(client):
    circuit = layers(40, 1, "arccos")
    rows, weights = np.zeros((3, 40)), weights_for(circuit)
    with pytest.raises(ketstream.InvalidInput, match="up to 30 qubits, and the circuit has 40"):
        client.encode(rows, circuit, weights=weights)
    rows[2, 7] = 1.5
    for call in [client.gram, functools.partial(client.expect, observables="Z0")]:
        with pytest.raises(ketstream.InvalidInput, match=r"row 2: arccos\(1.5\)"):
            call(rows, circuit, weights=weights)
    message = circuit.to_message()
    message.gates.add(kind="x", qubits=[1], controls=[0, 2], label="ccx")
    with pytest.raises(ketstream.InvalidInput, match='"ccx"\\) joins 3 qubits'):
        client.gram(rows, ketstream.Circuit(message), weights=weights)
