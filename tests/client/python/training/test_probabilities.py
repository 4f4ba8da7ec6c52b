import importlib

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support import wire
from tests.support.circuits import layers, layers_states, pennylane_circuit, weights_for

CIRCUIT = layers(3, 1)
X = np.random.default_rng(0).normal(size=(4, 3))
W = weights_for(CIRCUIT)


def some_of(qubits, rng):
    return rng.permutation(qubits)[: rng.integers(1, qubits + 1)].tolist()


@pytest.mark.parametrize(("seed", "qubits"), list(enumerate([1, 2, 3, 5, 8, 13])))
def test_equals_pennylane_with_its_gradient(client, seed, qubits):
    qml, torch = pytest.importorskip("pennylane"), pytest.importorskip("torch")
    kt = importlib.import_module("ketstream.torch")
    rng, function = np.random.default_rng(seed), pennylane_circuit(seed, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    x, w = (torch.tensor(rng.normal(size=each), requires_grad=True) for each in [(2, qubits), 6])

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def theirs(row, of):
        function(row, w)
        return qml.probs(wires=of)

    def with_gradients(values):
        ramp = torch.linspace(-1, 2, values.shape[1], dtype=torch.float64)
        return values, *torch.autograd.grad((ramp * values**2).sum(), (x, w))

    for of in [None, some_of(qubits, rng), some_of(qubits, rng)]:
        ours = with_gradients(kt.probabilities(client, x, circuit, of=of, weights=w))
        expected = with_gradients(torch.stack([theirs(row, of) for row in x]))
        torch.testing.assert_close(ours, expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize("qubits", [2, 4, 9, 14])
def test_equals_qiskit(client, qubits):
    library = pytest.importorskip("qiskit.circuit.library")
    from qiskit.quantum_info import Statevector

    rng, feature_map = np.random.default_rng(qubits), library.zz_feature_map(qubits)
    row = rng.normal(size=qubits)
    state = Statevector(feature_map.assign_parameters(row))
    for encoding in ["qiskit-zz", ketstream.Circuit.from_qiskit(feature_map)]:
        for of in [None, *(some_of(qubits, rng) for _ in range(4))]:
            found = client.probabilities(row, encoding, of=of)
            np.testing.assert_allclose(found, [state.probabilities(of)], atol=1e-12)


def test_every_encoding_has_its_states_squares(client):
    for each in client.describe().encodings:
        rows = {"basis": [5, 2], "pennylane-basis": [[1, 1, 0]], "iqp": X.reshape(2, 6)}.get(
            each.name, X
        )
        squares = abs(client.encode(rows, each.name, 3)) ** 2
        np.testing.assert_allclose(client.probabilities(rows, each.name, 3), squares, atol=1e-14)
        # Qubit 0 is the one that the text of an observable calls so.
        zero, one = client.probabilities(rows, each.name, 3, of=0).T
        z = client.expect(rows, each.name, 3, observables="Z0")[:, 0]
        np.testing.assert_allclose(zero - one, z, atol=1e-14)


@pytest.mark.parametrize("place", ["tcp", "unix", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_many_batches_and_groups_send_only_the_marginals(device, place):
    if place == "cuda" and device == "cpu":
        pytest.skip("the CPU engine shares no GPU")
    circuit = layers(12, 2)
    rows, weights = np.random.default_rng(1).normal(size=(301, 12)), weights_for(circuit)
    squares = (abs(layers_states(rows, weights)) ** 2).reshape(301, 2, 512, 2, 2)
    options = {"device": "cuda"} if place == "cuda" else {}
    with (
        LocalServer(f"--devices={device}", "--max_rows=150") as server,
        ketstream.Client(server.tcp if place == "tcp" else server.unix) as client,
    ):
        for dtype, tolerance in [("float64", 1e-13), ("float32", 1e-5)]:
            found = client.probabilities(
                rows, circuit, of=[10, 0], weights=weights, dtype=dtype, **options
            )
            assert found.dtype == dtype
            expected = squares.sum((2, 4)).transpose(0, 2, 1).reshape(301, 4)
            np.testing.assert_allclose(
                found.numpy() if options else found, expected, atol=tolerance
            )
        assert server.metric("output_bytes_total") == 301 * 4 * (8 + 4)


def test_none_passes_one_or_is_negative(client):
    rows = np.random.default_rng(2).normal(size=(500, 8))
    rows[:, 0] = 0
    for dtype in ["float64", "float32"]:
        certain = client.probabilities(rows, "angle", of=[0], dtype=dtype)
        assert (certain.max(), certain.min()) == (1, 0)


def test_forms_of_the_qubits_and_no_rows(client):
    expected = client.probabilities(X, CIRCUIT, of=[2, 0], weights=W)
    for of in [(2, 0), np.array([2, 0]), range(2, -1, -2), iter([2, 0])]:
        assert np.array_equal(client.probabilities(X, CIRCUIT, of=of, weights=W), expected)
    assert client.probabilities(X[:0], CIRCUIT, of=np.int64(1), weights=W).shape == (0, 2)
    assert client.probabilities([1, 0], "basis", of=iter([3, 0])).tolist() == [
        [0, 0, 1, 0],
        [1, 0, 0, 0],
    ]


@pytest.mark.parametrize(
    ("of", "words"),
    [
        ([3], "qubit 3, but the qubits are 0 to 2"),
        ([-1], "qubit -1"),
        ([1, 0, 1], "qubit 1 twice"),
        (range(10**18), "qubit 3"),
        ([], "no qubit"),
        ({0, 1}, "in order"),
        ("01", "a list of them"),
        ([0.0], "a list of them"),
        ([[0, 1]], "a list of them"),
        ([True, False], "a list of them"),
        (np.array([True, False]), "a list of them"),
    ],
)
def test_bad_qubits_are_named(client, of, words):
    with pytest.raises(ketstream.InvalidInput, match=words) as raised:
        client.probabilities(X, CIRCUIT, of=of, weights=W)
    assert raised.value.cause == "bad_observable"


def test_bad_row_is_named_and_a_wide_circuit_is_refused(client):
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 0"):
        client.probabilities([[0, 1], [np.nan, 0]], "angle", of=[1])
    with pytest.raises(ketstream.InvalidInput, match="up to 30 qubits"):
        client.probabilities(np.zeros(40), layers(40, 1), weights=np.zeros(80))
    with pytest.raises(ketstream.InvalidInput, match="up to 12 can be measured together"):
        client.probabilities(np.zeros(40), layers(40, 1), of=range(13), weights=np.zeros(80))


@pytest.mark.parametrize(
    ("qubits", "words"), [([2], "qubit 2, but"), ([1, 1], "twice"), ([0, 1] * 50, "twice")]
)
def test_the_server_checks_the_qubits_too(server, qubits, words):
    batch = wire.header(
        np.zeros((0, 2)), "pennylane-angle", 2, role=pb.ROLE_PROBABILITIES, measured_qubits=qubits
    )
    with wire.Call(server.tcp) as call:
        call.start(batch)
        assert words in next(call.responses).replies[0].error.message


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_gradcheck(server, place):
    torch = pytest.importorskip("torch")
    kt = importlib.import_module("ketstream.torch")
    x, w = (
        torch.tensor(each, device=place, requires_grad=True) for each in [X.reshape(2, 2, 3), W]
    )
    with ketstream.Client(server.unix) as client:
        for function in [
            lambda x, w: kt.probabilities(client, x, CIRCUIT, of=[2, 0], weights=w),
            lambda x, w: kt.probabilities(client, x, "amplitude", of=1),
            lambda x, w: kt.probabilities(client, x / 4, "qiskit-zz"),
        ]:
            assert function(x, w).device == x.device
            assert function(x, w).shape[:2] == (2, 2)
            assert torch.autograd.gradcheck(function, (x, w))
        assert kt.probabilities(client, x.float(), "angle").dtype == torch.float32


def test_jax_under_jit_grad_and_vmap(client):
    jax = pytest.importorskip("jax")
    kj = importlib.import_module("ketstream.jax")
    check_grads = importlib.import_module("jax.test_util").check_grads

    def function(x, w):
        return kj.probabilities(client, x, CIRCUIT, of=[2, 0], weights=w)

    expected = client.probabilities(X, CIRCUIT, of=[2, 0], weights=W)
    jax.config.update("jax_enable_x64", True)
    try:
        for wrapped in [function, jax.jit(function), jax.jit(jax.vmap(function, (0, None)))]:
            np.testing.assert_allclose(wrapped(X, W), expected, atol=1e-14)
            check_grads(wrapped, (X, W), order=1, modes=["rev"], eps=1e-6)
    finally:
        jax.config.update("jax_enable_x64", False)
