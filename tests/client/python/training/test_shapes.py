"""Rows and weights in the shapes that people have, through Client's own methods."""

import pickle

import numpy as np
import pytest

import ketstream
from ketstream._circuits.derived import with_weights_in_rows
from tests.support.circuits import layers, layers_states, pennylane_circuit, weights_for

qml = pytest.importorskip("pennylane")

CIRCUIT = layers(3, 2)
RNG = np.random.default_rng(0)
X, SETS = RNG.normal(size=(2, 5, 3)), RNG.normal(size=(2, 5, *CIRCUIT.weight_shape))
W = weights_for(CIRCUIT)


def test_leading_dimensions_are_kept(either):
    table = X.reshape(10, 3)
    for call in [
        lambda x: either.encode(x, CIRCUIT, weights=W),
        lambda x: either.expect(x, "qiskit-zz", observables=["Z0", "X1"]),
        lambda x: either.probabilities(x, "amplitude", of=[1]),
        lambda x: next(either.stream([x], "angle")),
    ]:
        assert np.array_equal(call(X), call(table).reshape(2, 5, -1))
        assert np.array_equal(call(X.tolist()), call(X))
        assert call(X[:, :0]).shape[:2] == (2, 0)
    assert either.encode(np.ones((2, 5, 1), int), "basis", 2).shape == (2, 5, 4)
    with pytest.raises(ketstream.InvalidInput, match=r"shape \(2, 5, 3\); flatten"):
        either.gram(X, "angle")


def test_rows_in_the_shape_that_inputs_gave(either):
    def function(x):
        qml.RX(x[0, 2], 0)
        qml.RY(x[1, 0], 1)

    circuit = ketstream.Circuit.from_pennylane(function, 2, (2, 3))
    images = X[:, :2].repeat(2, 0)
    expected = np.cos(np.stack([images[:, 0, 2], images[:, 1, 0]], 1))
    for stored in [pickle.loads(pickle.dumps(circuit)), circuit.from_json(circuit.to_json())]:
        assert (stored, stored.input_shape) == (circuit, (2, 3))
    for rows, shape in [
        (images, (4, 2)),
        (images.reshape(4, 6), (4, 2)),
        (images.reshape(2, 2, 2, 3), (2, 2, 2)),
    ]:
        found = either.expect(rows, circuit, observables=["Z0", "Z1"])
        np.testing.assert_allclose(found, expected.reshape(shape), atol=1e-14, strict=True)
    assert either.encode(images[0], circuit).shape == (1, 4)
    assert np.array_equal(either.gram(images, circuit), either.gram(images.reshape(4, 6), circuit))
    with pytest.raises(ketstream.InvalidInput, match="takes 6 values a row, not 2"):
        either.encode(images.transpose(0, 2, 1), circuit)

    scalar = ketstream.Circuit.from_pennylane(lambda x: qml.RX(x, 0), 1, ())
    found = either.expect(X[0, :, 0], scalar, observables="Z0")
    np.testing.assert_allclose(found, np.cos(X[0, :, :1]), atol=1e-14)


def test_circuit_with_no_inputs_needs_no_rows(either):
    library = pytest.importorskip("qiskit.circuit.library")
    ansatz = library.real_amplitudes(1, reps=0)
    for circuit in [
        ketstream.Circuit.from_pennylane(lambda w: qml.RY(w[0], 0), 1, weights=1),
        ketstream.Circuit.from_pennylane(lambda w: qml.RY(w[0], 0), 1, 0, 1),
        ketstream.Circuit.from_qiskit(ansatz, ansatz.parameters),
    ]:
        for rows, weights in [(None, [0.3]), (np.empty((1, 0)), [0.3]), ([7], [0.3])]:
            found = either.expect(rows, circuit, observables="Z0", weights=weights)
            np.testing.assert_allclose(found, [[np.cos(0.3)]])
        found = either.expect(None, circuit, observables="Z0", weights=X[..., :1])
        np.testing.assert_allclose(found, np.cos(X[..., :1]), atol=1e-14)
    for encoding in [CIRCUIT, "angle"]:
        with pytest.raises(ketstream.InvalidInput, match="only for a circuit that has no inputs"):
            either.encode(None, encoding)


def test_named_weights(either):
    def function(x, scale, layer):
        qml.AngleEmbedding(scale * x, range(3))
        qml.BasicEntanglerLayers(layer, range(3))

    named = ketstream.Circuit.from_pennylane(function, 3, 3, {"layer": (2, 3), "scale": ()})
    flat = ketstream.Circuit.from_pennylane(
        lambda x, w: function(x, w[6], w[:6].reshape(2, 3)), 3, 3, 7
    )
    assert named.from_json(named.to_json()).weight_shapes == {"layer": (2, 3), "scale": ()}
    layer, scales = W[0], X[0, :, 0]
    expected = either.encode(X[1], flat, weights=[[*layer.flat, each] for each in scales])
    found = either.encode(X[1], named, weights={"scale": scales, "layer": layer})
    assert np.array_equal(found, expected)
    one = {"scale": 0.5, "layer": layer}
    assert np.array_equal(
        either.gram(X[1], named, weights=one), either.gram(X[1], flat, weights=[*layer.flat, 0.5])
    )
    for circuit, weights, words in [
        (named, {"layer": layer}, r"named \['layer', 'scale'\], not \['layer'\]"),
        (named, one | {"layer": layer.T}, r"'layer' have the shape \(2, 3\), not \(3, 2\)"),
        (named, one | {"scale": 1j}, r"weights\['scale'\] must be an array of real numbers"),
        (flat, one, "have no names"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=words):
            either.encode(X[1], circuit, weights=weights)


def test_named_weights_from_qiskit(client):
    library = pytest.importorskip("qiskit.circuit.library")
    from qiskit.quantum_info import Statevector

    qc = library.real_amplitudes(2, reps=2)
    theta = list(qc.parameters)
    circuit = ketstream.Circuit.from_qiskit(qc, {"late": [theta[2:4], theta[4:]], "a": theta[:2]})
    values = RNG.normal(size=6)
    found = client.encode(
        None, circuit, weights={"a": values[:2], "late": values[2:].reshape(2, 2)}
    )
    np.testing.assert_allclose(found[0], Statevector(qc.assign_parameters(values)), atol=1e-14)


def test_set_of_weights_for_each_row_broadcasts(either):
    def expected(rows, sets):
        rows, sets = np.broadcast_arrays(rows[..., None, None], sets.swapaxes(-1, -3))
        pairs = zip(rows.reshape(-1, 3, 2, 2), sets.reshape(-1, 3, 2, 2), strict=True)
        states = [layers_states([x[:, 0, 0]], w.swapaxes(0, 2))[0] for x, w in pairs]
        return np.reshape(states, (*rows.shape[:-3], 8))

    for rows, sets in [(X[0], SETS[0]), (X, SETS), (X[0, 0], SETS[1]), (X[0], SETS[:, :1])]:
        found = either.encode(rows, CIRCUIT, weights=sets)
        np.testing.assert_allclose(found, expected(rows, sets), atol=1e-14, strict=True)
    flat = either.encode(X[0], CIRCUIT, weights=SETS[0].reshape(5, 12))
    assert np.array_equal(flat, either.encode(X[0], CIRCUIT, weights=SETS[0]))


@pytest.mark.parametrize(("seed", "qubits"), list(enumerate([1, 2, 4, 7, 13])))
def test_sets_equal_separate_calls_on_random_circuits(client, seed, qubits):
    circuit = ketstream.Circuit.from_pennylane(pennylane_circuit(seed, qubits), qubits, qubits, 6)
    rng = np.random.default_rng(seed)
    rows, sets = rng.normal(size=(9, qubits)), rng.normal(size=(9, 6))
    apart = [client.encode(x, circuit, weights=w)[0] for x, w in zip(rows, sets, strict=True)]
    np.testing.assert_allclose(client.encode(rows, circuit, weights=sets), apart, atol=1e-13)


@pytest.mark.parametrize("qubits", [2, 13])
@pytest.mark.parametrize("kind", [np.float32, float, complex])
@pytest.mark.parametrize("options", [{"pad_with": 0.5}, {"normalize": True}, {}])
def test_sets_with_an_amplitude_start(client, qubits, kind, options):
    def function(x, w):
        qml.AmplitudeEmbedding(x, range(qubits), **options)
        qml.BasicEntanglerLayers(w, range(qubits))

    columns = 3 if "pad_with" in options else 1 << qubits
    circuit = ketstream.Circuit.from_pennylane(function, qubits, columns, (1, qubits))
    rows = RNG.normal(size=(3, 2 * columns)).view(complex)
    rows = rows if kind is complex else rows.real
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(kind)
    sets = RNG.normal(size=(3, 1, qubits))
    for method, more in [(client.encode, {}), (client.expect, {"observables": "Y0 X1 + Z1"})]:
        apart = [method(x, circuit, weights=w, **more)[0] for x, w in zip(rows, sets, strict=True)]
        np.testing.assert_allclose(method(rows, circuit, weights=sets, **more), apart, atol=1e-13)
    rows[1, 2] = np.nan
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 2: nan") as raised:
        client.encode(rows, circuit, weights=sets)
    assert raised.value.column == 2
    derived = with_weights_in_rows(circuit, False)
    with pytest.raises(ketstream.InvalidInput, match="only if that is the whole row"):
        client.gram(np.ones(derived.inputs), derived)


def test_bad_sets_are_named(either):
    bad = SETS[0].copy()
    bad[3].flat[7] = np.inf
    for rows, weights, words in [
        (X[0], bad, "row 3, weight 7: inf is not a finite number"),
        (X[0], SETS[0, :4], r"leading shapes \(5,\) and \(4,\), which don't broadcast"),
        (X[0], SETS[0].swapaxes(1, 3), r"not an array of shape \(5, 3, 2, 2\)"),
        (X[0, :, :2], SETS[0], "takes 3 values a row, not 2"),
        (X[0] + 0j, SETS[0], "takes real values"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=words):
            either.encode(rows, CIRCUIT, weights=weights)
    with pytest.raises(ketstream.InvalidInput, match=r"takes weights of shape \(2, 2, 3\)"):
        either.gram(X[0], CIRCUIT, weights=SETS[0])


@pytest.mark.gpu
def test_leading_dimensions_on_a_gpu():
    torch = pytest.importorskip("torch")
    client = ketstream.Client("local")
    for weights in [W, SETS]:
        found = client.encode(torch.tensor(X).cuda(), CIRCUIT, weights=weights, device="cuda")
        expected = client.encode(X, CIRCUIT, weights=weights)
        np.testing.assert_allclose(torch.from_dlpack(found).cpu(), expected, atol=1e-14)
        np.testing.assert_allclose(found[1:].numpy(), expected[1:], atol=1e-14)
