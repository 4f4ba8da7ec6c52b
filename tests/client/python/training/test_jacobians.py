"""Client.gradient and Client.jacobian."""

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support import wire
from tests.support.circuits import layers, pennylane_circuit, weights_for
from tests.support.observables import hermitian, unit_vector

qml = pytest.importorskip("pennylane")

CIRCUIT = layers(3, 2)
RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(5, 3)), weights_for(CIRCUIT)
GIVEN = ["Z0", "X1 Y2 - 0.5 Z1", "0", "2"]


def differences(function, point, step=1e-5):
    """The derivatives of function(point), with the point's dimensions last."""
    steps = step * np.eye(point.size).reshape(-1, *point.shape)
    found = np.stack([(function(point + h) - function(point - h)) / (2 * step) for h in steps], -1)
    return found.reshape(*found.shape[:-1], *point.shape)


@pytest.mark.parametrize(("seed", "qubits"), list(enumerate([1, 2, 4, 7, 13])))
def test_equal_pennylanes(either, seed, qubits):
    rng, function = np.random.default_rng(seed), pennylane_circuit(seed, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    x, w = rng.normal(size=(2, qubits)), rng.normal(size=6)
    wires = rng.permutation(qubits)[:3].tolist()
    paulis = [qml.Z(0), qml.X(wires[0]) - 0.5 * qml.Y(qubits - 1)]
    others = [
        qml.Hermitian(hermitian(rng, len(wires)), wires),
        qml.Projector(unit_vector(rng, len(wires)), wires),
    ]

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def node(row, w):
        function(row, w)
        return *map(qml.expval, paulis + others), qml.probs(wires[:2])

    jacobian = qml.jacobian(lambda *each: qml.math.hstack(node(*each)), (0, 1))
    expected = [np.stack(each) for each in zip(*(jacobian(row, w) for row in x), strict=True)]
    for outputs, arguments in [
        (slice(0, 1), {"observables": paulis[0]}),
        (slice(0, 2), {"observables": paulis}),
        (slice(0, 4), {"observables": paulis + others}),
        (slice(4, None), {"of": wires[:2]}),
    ]:
        by_rows, by_weights = (each[:, outputs] for each in expected)
        found = either.jacobian(x, circuit, weights=w, **arguments)
        np.testing.assert_allclose(found.rows, by_rows, atol=1e-11, strict=True)
        np.testing.assert_allclose(found.weights, by_weights, atol=1e-11, strict=True)
        single = either.jacobian(x, circuit, weights=w, dtype="float32", **arguments)
        np.testing.assert_allclose(single.weights, by_weights, atol=1e-4)
        cotangents = rng.normal(size=by_rows.shape[:2])
        found = either.gradient(x, circuit, cotangents, weights=w, **arguments)
        np.testing.assert_allclose(
            found.rows, np.einsum("rk,rki->ri", cotangents, by_rows), 0, 1e-11
        )
        np.testing.assert_allclose(found.weights, np.tensordot(cotangents, by_weights), 0, 1e-11)


def test_equals_qiskits_shift_rule(client):
    library = pytest.importorskip("qiskit.circuit.library")
    from qiskit.quantum_info import SparsePauliOp, Statevector

    ansatz, given = library.efficient_su2(3, reps=1), SparsePauliOp(["XIZ", "YYI"], [1, 0.5])
    circuit, w = ketstream.Circuit.from_qiskit(ansatz, ansatz.parameters), RNG.normal(size=12)

    def measured(w):
        state = Statevector(ansatz.assign_parameters(w))
        return np.array([state.expectation_value(given).real, *state.probabilities([2, 0])])

    expected = differences(measured, w, np.pi / 2) * np.pi / 2
    found = [
        client.jacobian(None, circuit, weights=w, **each)
        for each in [{"observables": given}, {"of": [2, 0]}]
    ]
    assert found[0].rows is None
    np.testing.assert_allclose(np.hstack([each.weights for each in found]), [expected], atol=1e-12)


@pytest.mark.parametrize("encoding", ["amplitude", "angle", "iqp", "qiskit-zz"])
def test_built_in_encodings(client, encoding):
    def values(row):
        return client.expect(row, encoding, observables=["Y0 + Z1", "X1"])[0]

    found = client.jacobian(X, encoding, observables=["Y0 + Z1", "X1"])
    np.testing.assert_allclose(found.rows, [differences(values, row) for row in X], atol=1e-6)
    assert found.weights.shape == (5, 2, 0)
    whole = client.jacobian([[1, 2, 3]], encoding, observables=["Y0 + Z1", "X1"]).rows
    np.testing.assert_allclose(whole[0], differences(values, np.arange(1.0, 4)), atol=1e-6)


def test_gradient_of_states_and_of_complex_rows(client):
    def function(x, w):
        qml.AmplitudeEmbedding(x, range(2), pad_with=0.3)
        qml.BasicEntanglerLayers(w, range(2))

    circuit = ketstream.Circuit.from_pennylane(function, 2, 3, (1, 2))
    parts, cotangents = RNG.normal(size=(5, 6)), RNG.normal(size=(5, 8)).view(complex)

    def loss(parts, w):
        return np.vdot(cotangents, client.encode(parts.view(complex), circuit, weights=w)).real

    for w in [RNG.normal(size=(1, 2)), RNG.normal(size=(5, 1, 2))]:
        found = client.gradient(parts.view(complex), circuit, cotangents, weights=w)
        expected = differences(lambda each, w=w: loss(each, w), parts).view(complex)
        np.testing.assert_allclose(found.rows, expected, atol=1e-8)
        np.testing.assert_allclose(found.weights, differences(lambda w: loss(parts, w), w), 0, 1e-8)


def test_sets_of_weights_broadcast_and_named_arrays_come_back_by_name(either):
    def function(x, scale, layer):
        qml.AngleEmbedding(scale * x.ravel(), range(2))
        qml.BasicEntanglerLayers(layer, range(2))

    circuit = ketstream.Circuit.from_pennylane(function, 2, (2, 1), {"scale": (), "layer": (1, 2)})
    x, cotangents = RNG.normal(size=(3, 2, 1)), RNG.normal(size=(4, 3, 1))
    weights = {"layer": RNG.normal(size=(1, 2)), "scale": RNG.normal(size=(4, 1))}

    def values(x=x, **changes):
        return either.expect(x, circuit, observables="Y1", weights=weights | changes)

    found = either.gradient(x, circuit, cotangents, observables="Y1", weights=weights)
    np.testing.assert_allclose(
        found.rows, np.tensordot(cotangents, differences(values, x), 3), 0, 1e-8
    )
    for name, point in weights.items():
        slopes = differences(lambda each, name=name: values(**{name: each}), point)
        np.testing.assert_allclose(
            found.weights[name], np.tensordot(cotangents, slopes, 3), atol=1e-8, strict=True
        )
    found = either.jacobian(x, circuit, observables="Y1", weights=weights)
    assert (found.rows.shape, found.weights["scale"].shape) == ((4, 3, 1, 2, 1), (4, 3, 1))
    expected = differences(lambda each: values(layer=each), weights["layer"])
    np.testing.assert_allclose(found.weights["layer"], expected, atol=1e-8, strict=True)


def test_bits_are_the_same_in_any_batches_and_groups(device, client):
    circuit = layers(11, 1)
    x, w = RNG.normal(size=(41, 11)), weights_for(circuit)
    whole = client.jacobian(x, circuit, observables=GIVEN, weights=w)
    with (
        LocalServer(f"--devices={device}", "--max_rows=15", "--batch_memory=1MiB") as small,
        ketstream.Client(small.unix) as other,
    ):
        cut = other.jacobian(x, circuit, observables=GIVEN, weights=w)
        x[33, 4] = np.nan
        with pytest.raises(ketstream.InvalidInput, match="row 33, column 4"):
            other.jacobian(x, circuit, observables=GIVEN, weights=w)
    assert np.array_equal(cut.rows, whole.rows)
    assert np.array_equal(cut.weights, whole.weights)
    assert not whole.weights[:, 2].any()


def test_no_rows_and_no_row_gradient(either):
    found = either.jacobian(X[:0], CIRCUIT, observables=GIVEN, weights=W)
    assert (found.rows.shape, found.weights.shape) == ((0, 4, 3), (0, 4, 2, 2, 3))
    found = either.gradient(X[:0], CIRCUIT, np.ones((0, 4)), observables=GIVEN, weights=W)
    assert np.array_equal(found.weights, 0 * W)
    both, one = (
        either.jacobian(X, CIRCUIT, of=[1], weights=W, row_gradient=each) for each in (True, False)
    )
    assert one.rows is None
    assert np.array_equal(one.weights, both.weights)


def test_bad_arguments_are_named(either):
    ones = np.ones((5, 4))
    for cotangents, arguments, words in [
        (ones.T, {"observables": GIVEN}, r"shape \(4, 5\), but the expectations have \(5, 4\)"),
        (ones + 0j, {"of": [0, 1]}, "of probabilities must be real"),
        (np.ones((5, 8)), {}, "give observables or of"),
        (ones, {"observables": GIVEN, "of": [0, 1]}, "not both"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=words):
            either.gradient(X, CIRCUIT, cotangents, weights=W, **arguments)
    with pytest.raises(ketstream.InvalidInput, match="needs observables"):
        either.jacobian(X, CIRCUIT, weights=W)
    with pytest.raises(ketstream.InvalidInput, match="basis has no gradient"):
        either.jacobian([1, 2], "basis", observables="Z0")


def test_size_is_refused_before_allocation(server, client):
    with pytest.raises(ketstream.TooLarge, match="16777216 outputs by 24 variables"):
        client.jacobian(np.zeros(24), "angle", of=range(24))
    with pytest.raises(ketstream.TooLarge, match="more than can be allocated"):
        client.jacobian(np.zeros((1 << 20, 20)), "angle", of=range(20))
    with wire.Call(server.tcp) as call:
        role = pb.ROLE_PROBABILITY_JACOBIAN
        call.send(np.zeros((1, 24)), "angle", 24, role=role, row_gradient=True)
        assert "the limit is 67108864 entries" in call.receive()[0].error.message


def test_long_jacobian_stops_at_its_timeout(either):
    with pytest.raises(ketstream.Timeout):
        either.jacobian(np.ones((4, 20)), "angle", of=range(20), timeout=0.2)
    assert either.jacobian(X, "angle", of=[0], timeout=60).rows.shape == (5, 2, 3)
