"""PennyLane's embeddings and preparations of states, and their gradients."""

import numpy as np
import pytest

import ketstream
from tests.support.circuits import check_pennylane

qml = pytest.importorskip("pennylane")
sparse = pytest.importorskip("scipy.sparse")


@pytest.mark.parametrize("seed", range(6))
def test_constant_state_dense_or_sparse(client, seed):
    draw = np.random.default_rng(seed)
    wires = draw.permutation(5)[: 1 + seed % 5].tolist()
    vector = draw.normal(size=2 << len(wires)).view(complex)
    vector[draw.permutation(len(vector))[1:]] *= draw.integers(2, size=len(vector) - 1)
    vector /= np.linalg.norm(vector)
    for form in [np.array, sparse.csr_matrix]:
        check_pennylane(client, lambda x, form=form: qml.StatePrep(form(vector), wires), 5)


def test_sparse_state_on_many_wires_takes_few_gates(client):
    vector = sparse.csr_matrix(([0.6, -0.8j], ([0, 0], [5, (1 << 18) - 2])), (1, 1 << 18))
    circuit = ketstream.Circuit.from_pennylane(lambda x: qml.StatePrep(vector, range(18)), 18, 1)
    assert len(circuit.to_message().gates) <= 2 * 18
    np.testing.assert_allclose(client.encode([[0.0]], circuit), vector.toarray(), atol=1e-14)


def test_nearly_normalised_state_is_normalised(client):
    circuit = ketstream.Circuit.from_pennylane(lambda x: qml.StatePrep([0.7071, 0.7071], 0), 1, 1)
    np.testing.assert_allclose(client.encode([[0.0]], circuit), [[0.5**0.5] * 2], rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: qml.StatePrep([1, 1], 0), "norm 1.41"),
        (lambda x: qml.StatePrep([0, 0], 0), "norm 0"),
        (lambda x: qml.StatePrep(sparse.csr_matrix([3, 4]), 0), "norm 5"),
        (lambda x: qml.StatePrep(np.eye(2), 0), "batch of states"),
        (lambda x: qml.StatePrep(x / np.sqrt(np.sum(x)), 0), "other than its norm"),
        (lambda x: qml.StatePrep(x / np.sqrt(x @ x + 1), 0), "other than its norm"),
        (lambda x: qml.StatePrep(x / np.sqrt(x[0] ** 2), 0), "other than its norm"),
        (lambda x: qml.StatePrep(1j * x / np.sqrt(x @ x), 0), "the row or a slice"),
    ],
)
def test_state_that_is_not_normalised_is_refused(function, text):
    with pytest.raises(ketstream.InvalidInput, match=text):
        ketstream.Circuit.from_pennylane(function, 1, 2)


@pytest.mark.parametrize("part", [np.conj, np.real, np.imag])
def test_part_of_a_complex_row_is_not_taken_for_the_row(client, part):
    def embeds(x):
        qml.AmplitudeEmbedding(part(x), [0], normalize=True)

    def turns(x):
        qml.AmplitudeEmbedding(x, [0], normalize=True)
        qml.RX(part(x[1]), 0)

    with pytest.raises(ketstream.InvalidInput, match="the row or a slice"):
        ketstream.Circuit.from_pennylane(embeds, 1, 2)
    with pytest.raises(ketstream.InvalidInput, match="real values"):
        client.encode([[0.6, 0.8j]], ketstream.Circuit.from_pennylane(turns, 1, 2))


def gradients(client, start, row):
    """Ketstream's gradient of one expectation for the row, and then PennyLane's."""
    torch = pytest.importorskip("torch")
    import ketstream.torch

    def function(x):
        start(x)
        qml.Rot(0.3, 0.9, -0.4, 0)
        qml.CRY(0.7, [0, 1])

    observable = qml.Z(0) + qml.X(1)
    node = qml.QNode(
        lambda x: (function(x), qml.expval(observable))[1], qml.device("default.qubit")
    )
    circuit = ketstream.Circuit.from_pennylane(function, 2, len(row))
    ours, theirs = (torch.tensor(row, dtype=torch.float64, requires_grad=True) for _ in range(2))
    ketstream.torch.expect(client, ours, circuit, observables=observable).sum().backward()
    node(theirs).backward()
    return ours.grad, theirs.grad


@pytest.mark.parametrize(
    ("start", "row"),
    [
        (lambda x: qml.AmplitudeEmbedding(x, [0]), [0.6, 0.8]),
        (lambda x: qml.StatePrep(x, [1, 0]), [0.5, -0.1, 0.7, 0.5]),
        (lambda x: qml.AmplitudeEmbedding(x, [0], normalize=True), [0.3, 2.0]),
        (lambda x: qml.AmplitudeEmbedding(x, [0, 1], pad_with=0.0), [0.3, 2.0, 1.0]),
        (lambda x: qml.AmplitudeEmbedding(x / qml.math.sqrt((x**2).sum()), [0]), [0.3, 2.0]),
        (lambda x: qml.StatePrep(x / qml.math.sqrt((abs(x) ** 2).sum()), [0]), [0.6, 0.8]),
        (lambda x: qml.AmplitudeEmbedding(x, [0], pad_with=0.5), [0.3]),
        (lambda x: [qml.StatePrep(x[1:3], [1]), qml.RX(x[0] * x[3], 0)], [0.2, 0.6, 0.8, 0.7]),
    ],
)
def test_gradient_of_amplitudes_equals_pennylanes(client, start, row):
    np.testing.assert_allclose(*gradients(client, start, row), rtol=0, atol=1e-9)


@pytest.mark.parametrize("embedding", [qml.AmplitudeEmbedding, qml.StatePrep])
def test_without_normalize_a_row_must_have_norm_one(client, embedding):
    circuit = ketstream.Circuit.from_pennylane(lambda x: embedding(x, [0]), 1, 2)
    circuit = ketstream.Circuit.from_json(circuit.to_json())
    # A reader that doesn't know of unit_rows refuses this version.
    assert circuit.to_message().version == 2
    rows = np.array([[0.6, 0.8j], [0.6, 0.9]])
    np.testing.assert_allclose(client.encode(rows[:1], circuit), rows[:1], atol=1e-15)
    for call in [client.encode, client.gram, lambda *a: client.expect(*a, observables="Z0")]:
        with pytest.raises(ketstream.InvalidInput, match=r"row 1: .*norm"):
            call(rows, circuit)


def test_bits_of_a_basis_embedding_get_a_gradient_of_zero(client):
    def start(x):
        qml.BasisEmbedding(x[:2], [0, 1])
        qml.RX(x[2], 0)

    np.testing.assert_allclose(*gradients(client, start, [1, 0, 0.4]), rtol=0, atol=1e-9)


PARTLY = {
    "padded": lambda x: qml.AmplitudeEmbedding(x, [3, 0, 2], pad_with=0.5),
    "complex padding": lambda x: qml.AmplitudeEmbedding(x[1:4], [2, 1], pad_with=0.5j),
    "angles after": lambda x: [
        qml.AmplitudeEmbedding(x[:4], [0, 1], normalize=True),
        qml.AngleEmbedding(x[4:], [2, 3]),
    ],
    "angles before": lambda x: [
        qml.AngleEmbedding(x[:2], [0, 3]),
        qml.CNOT([0, 3]),
        qml.AmplitudeEmbedding(x[2:] / qml.math.sqrt((x[2:] ** 2).sum()), [2, 1]),
    ],
    "after a constant state": lambda x: [
        qml.StatePrep([0.6, 0.8j], 0),
        qml.AmplitudeEmbedding(x[3:5], [2], normalize=True),
    ],
}


@pytest.mark.parametrize("name", PARTLY)
def test_amplitudes_on_some_wires_or_from_some_columns(client, name):
    check_pennylane(client, PARTLY[name], 4, 6, rows=np.random.default_rng(0).normal(size=(3, 6)))


@pytest.mark.parametrize("name", PARTLY)
def test_those_amplitudes_have_first_and_second_derivatives(client, name):
    torch = pytest.importorskip("torch")
    import ketstream.torch

    circuit = ketstream.Circuit.from_pennylane(PARTLY[name], 4, 6)
    x = torch.tensor(np.random.default_rng(0).normal(size=(2, 6)), requires_grad=True)

    def measured(x):
        return ketstream.torch.expect(client, x, circuit, observables="X0 + Z1 Y2 + X2 + Z3")

    assert torch.autograd.gradcheck(measured, x)
    assert torch.autograd.gradgradcheck(measured, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [qml.H(0), qml.StatePrep(x[:2], 0)],
        lambda x: [qml.StatePrep(x[:2], 0), qml.StatePrep(x[2:], 1)],
        lambda x: qml.StatePrep(x[::2], 0),
    ],
)
def test_amplitudes_that_cant_be_the_start_are_refused(function):
    with pytest.raises(ketstream.InvalidInput, match="the row or a slice"):
        ketstream.Circuit.from_pennylane(function, 2, 4)
