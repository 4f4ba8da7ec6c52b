"""Matrices and projectors are applied to the state, and any observable has a variance."""

import importlib

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from tests.support import wire
from tests.support.circuits import layers, layers_states, pennylane_circuit, weights_for
from tests.support.observables import hermitian, pennylane_observables, unit_vector

qml = pytest.importorskip("pennylane")
sparse = pytest.importorskip("scipy.sparse")


def moments(states, matrix):
    products = (matrix @ states.T).T
    mean = (states.conj() * products).sum(1).real
    return mean, (abs(products) ** 2).sum(1) - mean**2


@pytest.mark.parametrize(("seed", "qubits"), list(enumerate([1, 2, 3, 5, 6, 9])))
def test_expectations_and_variances_equal_pennylanes(either, seed, qubits):
    rng, function = np.random.default_rng(seed), pennylane_circuit(seed, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    x, w = rng.normal(size=(3, qubits)), rng.normal(size=6)
    observables = pennylane_observables(rng, qubits)

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def state(row):
        function(row, w)
        return qml.state()

    states = np.stack([state(row) for row in x])
    expected = np.stack([moments(states, each.matrix(range(qubits))) for each in observables], -1)
    for dtype, tolerance in [("float64", 1e-11), ("float32", 1e-3)]:
        found = [
            method(x, circuit, observables=observables, weights=w, dtype=dtype)
            for method in (either.expect, either.variance)
        ]
        assert found[1].dtype == dtype
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("qubits", [2, 5, 13])
def test_equals_qiskit(client, qubits):
    info = pytest.importorskip("qiskit.quantum_info")
    library = pytest.importorskip("qiskit.circuit.library")
    rng, qc = np.random.default_rng(qubits), library.efficient_su2(qubits, reps=1)
    row = rng.normal(size=qc.num_parameters)
    state, circuit = info.Statevector(qc.assign_parameters(row)), ketstream.Circuit.from_qiskit(qc)
    total = info.SparsePauliOp(info.random_pauli_list(qubits, 20, 0, False), rng.normal(size=20))
    matrix = total.to_matrix(sparse=True)
    cases = [(total, total), (matrix, total)]
    for label in ["1" + "Y" * (qubits - 1), "r" + "0" * min(qubits - 1, 3) + "I" * (qubits - 4)]:
        own = info.SparseObservable.from_label(label)
        cases.append((own, info.SparsePauliOp.from_sparse_observable(own)))
    if qubits < 13:
        cases += [(matrix.toarray(), total), (info.Operator(total), total)]
    given, means = [each for each, _ in cases], [state.expectation_value(op) for _, op in cases]
    squares = [state.expectation_value(op @ op) for _, op in cases]
    np.testing.assert_allclose(client.expect(row, circuit, observables=given), [means], atol=1e-11)
    found = client.variance(row, circuit, observables=given)
    np.testing.assert_allclose(found, [squares - np.square(means)], atol=1e-10)


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_matrices_larger_than_a_message_in_many_batches(server, transport):
    rng, circuit = np.random.default_rng(0), layers(18, 1)
    x, w, vector = rng.normal(size=(3, 18)), weights_for(circuit), unit_vector(rng, 18)
    states, matrix = layers_states(x, w), hermitian(rng, 9)
    given = [qml.Projector(vector, range(18)), qml.Hermitian(matrix, range(9))]
    halves = states.reshape(3, 512, 512)
    expected = [abs(states @ vector.conj()) ** 2, (halves.conj() * (matrix @ halves)).sum((1, 2))]
    with ketstream.Client(getattr(server, transport)) as client:
        client.describe()
        client._host().max_rows = 2
        found = client.expect(x, circuit, observables=given, weights=w)
    np.testing.assert_allclose(found.T, expected, atol=1e-12)


def test_wide_circuits_take_projectors_and_variances(client):
    x = np.random.default_rng(0).normal(size=(3, 100)) / 4
    z, matrix = np.cos(x), hermitian(np.random.default_rng(0), 3)
    bits = np.arange(100) % 40 == 0
    kept = np.where(bits, 1 - z, 1 + z).prod(1) / 2.0**100
    given = [qml.Projector(bits * 1, range(100)), qml.sum(*map(qml.Z, range(100)))]
    found = client.expect(x, "pennylane-angle", observables=given)
    np.testing.assert_allclose(found.T, [kept, z.sum(1)], rtol=1e-12)
    found = client.variance(x, "pennylane-angle", observables=given)
    np.testing.assert_allclose(found.T, [kept * (1 - kept), (1 - z**2).sum(1)], rtol=1e-9)
    for method in [client.expect, client.variance]:
        np.testing.assert_allclose(
            method(x, "pennylane-angle", observables=qml.Hermitian(matrix, [50, 51, 52])),
            method(x[:, 50:53], "pennylane-angle", observables=qml.Hermitian(matrix, range(3))),
            atol=1e-12,
        )
    with pytest.raises(ketstream.InvalidInput, match="needs states, which have up to 30 qubits"):
        client.expect(x, "pennylane-angle", observables=qml.Hermitian(np.eye(256), range(8)))
    with pytest.raises(ketstream.TooLarge, match="up to 65536 terms"):
        client.variance(x, "pennylane-angle", observables=[given[1]] * 14)


def test_basis_states(client):
    matrix = hermitian(np.random.default_rng(0), 3)
    given = [qml.Projector([1, 0, 1], range(3)), qml.Z(0) + qml.X(1)]
    assert client.expect([5, 4], "basis", 3, observables=given).tolist() == [[1, -1], [0, -1]]
    assert client.variance([5, 4], "basis", 3, observables=given).tolist() == [[0, 1], [0, 1]]
    found = client.expect([5, 0], "basis", observables=matrix)
    np.testing.assert_allclose(found[:, 0], matrix.diagonal()[[5, 0]])


def test_results_stay_within_their_bounds(client):
    rows = np.random.default_rng(0).normal(size=(60, 32)).view(complex)
    for dtype in ["float32", "float64"]:
        for row in rows / np.linalg.norm(rows, axis=1, keepdims=True):
            arguments = {"observables": qml.Projector(row, range(4)), "dtype": dtype}
            assert 1 - 1e-5 < client.expect(row, "amplitude", **arguments) <= 1
            assert 0 <= client.variance(row, "amplitude", **arguments) < 1e-5


def test_large_constant_takes_none_of_a_variances_digits(client):
    found = client.variance([0.4], "pennylane-angle", observables="1e9 + Z0", dtype="float32")
    np.testing.assert_allclose(found, [[np.sin(0.4) ** 2]], rtol=1e-5)


def test_matrix_that_is_changed_in_place_is_read_again(client):
    for qubits in [1, 3, 9]:
        matrix, row = np.eye(1 << qubits), np.ones(1 << qubits)
        for given in [qml.Hermitian(matrix, range(qubits)), matrix]:
            before = client.expect(row, "amplitude", observables=given)
            matrix *= 2
            np.testing.assert_allclose(
                client.expect(row, "amplitude", observables=given), 2 * before
            )


def test_bad_matrices_are_named(client):
    lopsided = np.triu(np.ones((8, 8)))
    for given, words in [
        (lopsided, "not Hermitian"),
        (sparse.csr_matrix(lopsided), "not Hermitian"),
        (qml.QFT(range(3)), "not Hermitian"),
        (1j * qml.Projector([0, 0, 0], range(3)), "not Hermitian"),
        (np.full((8, 8), np.inf), "not a finite number"),
        (np.eye(4), r"the shape \(4, 4\), on 3 qubits"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=f"observable 0: .*{words}"):
            client.expect(np.zeros(3), "angle", observables=given)
    with pytest.raises(ketstream.TooLarge, match="limit of 2147483648 real numbers"):
        client.expect(np.zeros(20), "angle", observables=np.broadcast_to(0.0, (1 << 20,) * 2))
    with pytest.raises(ketstream.TooLarge, match="limit of 4096 projectors"):
        client.expect(np.zeros(3), "angle", observables=[qml.Projector([0] * 3, range(3))] * 4097)


def test_server_reads_nothing_beyond_the_array_of_matrices(server):
    def reply_to(values, **matrix):
        batch = wire.header(np.ones((1, 2)), "amplitude", 1, role=pb.ROLE_EXPECT)
        batch.matrix_values = len(values)
        batch.observables.add().terms.add(matrix=pb.Matrix(least=-9, most=9, **matrix))
        with wire.Call(server.tcp) as call:
            call.start(batch, np.array([1, 1, *values], float).tobytes())
            return next(call.responses)

    for matrix, words in [
        ({"offset": 1}, "takes 8 numbers from 1 on, but the batch has 8"),
        ({"offset": 2**64 - 1}, "but the batch has 8"),
        ({"form": pb.MATRIX_FORM_SPARSE, "entries": 2**64 // 3 + 1}, "but the batch has 8"),
        ({"form": pb.MATRIX_FORM_SPECTRAL}, "spectral form"),
        ({"form": 9}, "unknown form"),
        ({"qubits": [1]}, "names qubit 1"),
    ]:
        assert words in reply_to([0] * 8, **matrix).replies[0].error.message
    for wild in [-1e9, 1e18, np.nan]:
        response = reply_to(
            [2, 0, wild, 0, 1, wild], form=pb.MATRIX_FORM_SPARSE, entries=1, longest_row=1
        )
        np.testing.assert_allclose(np.frombuffer(response.data), [1])


@pytest.mark.parametrize("qubits", [3, 13])
def test_gradients_in_both_frameworks_equal_pennylanes(either, qubits):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    kt, kj = map(importlib.import_module, ["ketstream.torch", "ketstream.jax"])
    rng, function = np.random.default_rng(qubits), pennylane_circuit(1, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    given = [
        1e30 * qml.Hermitian(hermitian(rng, 3), [2, 0, 1]),
        qml.X(1),
        qml.Projector(unit_vector(rng, 3), [1, 2, 0]) - qml.Projector([0, 1, 1], range(3)),
    ]
    factors = np.array([1e-30, 2, 3])
    x, w = (torch.tensor(rng.normal(size=each), requires_grad=True) for each in [qubits, 6])

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def theirs():
        function(x, w)
        return [qml.expval(qml.Hermitian(each.matrix(), each.wires)) for each in given]

    def ours(x, w):
        return kt.expect(either, x, circuit, observables=given, weights=w)

    expected = torch.autograd.grad(torch.stack(theirs()) @ torch.tensor(factors), (x, w))
    exported = torch.fx.experimental.proxy_tensor.make_fx(ours)(x, w)
    for each in [ours, exported]:
        found = torch.autograd.grad(each(x, w) @ torch.tensor(factors), (x, w))
        torch.testing.assert_close(found, expected, atol=1e-11, rtol=0)
    # Without jax_enable_x64, whose matrices are float64 all the same.
    gradient = jax.grad(
        lambda x, w: kj.expect(either, x, circuit, observables=given, weights=w) @ factors, (0, 1)
    )
    found = jax.jit(gradient)(x.detach().numpy(), w.detach().numpy())
    np.testing.assert_allclose(np.concatenate(found), torch.cat(expected), atol=1e-4)
