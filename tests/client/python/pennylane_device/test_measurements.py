"""The device's exact results, and its wires, against default.qubit."""

import copy
import pickle

import numpy as np
import pytest

import ketstream

qml = pytest.importorskip("pennylane")
sparse = pytest.importorskip("scipy.sparse")

from tests.support.qnodes import assert_same, check, on_both  # noqa: E402

X, Y, Z = qml.X, qml.Y, qml.Z
MATRIX = np.random.default_rng(0).normal(size=(8, 16)).view(complex)
HERMITIAN = MATRIX + MATRIX.conj().T

MEASUREMENTS = {
    "one expectation": lambda a, b, c, d: qml.expval(Z(b)),
    "list": lambda a, b, c, d: [qml.expval(Y(each)) for each in (c, a, d)],
    "list of one": lambda a, b, c, d: [qml.expval(Y(a))],
    "Hamiltonian": lambda a, b, c, d: qml.expval(qml.Hamiltonian([1, 0.3], [X(a) @ Y(c), Z(d)])),
    "identity": lambda a, b, c, d: qml.expval(qml.I(d)),
    "Hadamard": lambda a, b, c, d: (qml.expval(qml.H(a) @ X(b)), qml.var(qml.H(c))),
    "Hermitian": lambda a, b, c, d: qml.expval(qml.Hermitian(HERMITIAN, [c, a, b])),
    "sparse": lambda a, b, c, d: qml.expval(
        qml.SparseHamiltonian(sparse.csr_matrix(HERMITIAN), [c, a, b])
    ),
    "projectors": lambda a, b, c, d: (
        qml.expval(qml.Projector([0, 1, 0], [c, a, b])),
        qml.var(qml.Projector([0.6, 0.8j], [b])),
    ),
    "variances": lambda a, b, c, d: (qml.var(X(a) + 2 * Z(c)), qml.expval(X(a)), qml.var(Y(b))),
    "probabilities": lambda a, b, c, d: (qml.probs([c, a]), qml.probs(d)),
    "all probabilities": lambda a, b, c, d: qml.probs(),
    "probabilities of an operator": lambda a, b, c, d: qml.probs(op=X(b) @ Y(a)),
    "state": lambda a, b, c, d: (qml.state(), qml.expval(Z(d))),
    "density matrix": lambda a, b, c, d: qml.density_matrix([c, a]),
    "entropies": lambda a, b, c, d: (qml.vn_entropy(a), qml.mutual_info(a, c), qml.purity([b, c])),
}
# The wires of the gates, one that is only measured, and the device's.
LABELS = {
    "numbers": ([0, 1, 2, 3], 4),
    "no device wires": ([2, 0, 1, 3], None),
    "gaps": ([5, 2, 9, 0], None),
    "text": (["c", "a", 0, "b"], None),
    "another order": (["c", "a", 0, "b"], ["b", "spare", 0, "a", "c"]),
}


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurement_equals_default_qubit(name, labels, shape):
    own, wires = LABELS[labels]

    def function(x):
        qml.AngleEmbedding(x, own[:3])
        qml.StronglyEntanglingLayers(np.arange(9.0).reshape(1, 3, 3), own[:3])
        return MEASUREMENTS[name](*own)

    check(function, np.random.default_rng(1).normal(size=shape), wires=wires)


def test_template_orders_wires_by_its_decomposition():
    def function():
        qml.Permute(["c", "b", "a"], ["a", "b", "c"])
        qml.RX(0.3, "c")
        qml.RY(0.9, "b")
        return qml.probs()

    check(function)


@pytest.mark.parametrize("wires", [None, 2])
def test_tape_with_no_gates(wires):
    check(lambda: qml.expval(Z(1)), wires=wires)
    check(lambda: qml.state(), wires=wires)


def test_unused_wires_of_a_wide_device_cost_nothing():
    check(lambda: [qml.RX(0.4, 77), qml.expval(Z(77))][1], wires=100)


def teleport(x):
    qml.RY(x, "a")
    qml.H("b")
    qml.CNOT(["b", "c"])
    qml.CNOT(["a", "b"])
    qml.H("a")
    qml.cond(qml.measure("b"), X)("c")
    qml.cond(first := qml.measure("a"), qml.RZ)(2 * x, "c")
    return qml.expval(Z("c")), qml.probs(op=first), qml.expval(3 * first), qml.var(X("c"))


def reused(x):
    qml.RX(x, 0)
    first = qml.measure(0, reset=True)
    qml.RY(2 * x, 0)
    second = qml.measure(0)
    qml.cond(first & ~second, qml.RX, qml.RY)(x, 1)
    return qml.expval(Z(1)), qml.probs(op=[first, second]), qml.expval(first + 2 * second)


def postselected(x):
    qml.RX(x, 0)
    qml.CRY(x, [0, 1])
    qml.measure(0, postselect=1, reset=True)
    qml.CRX(x, [1, 0])
    return qml.expval(Z(0)), qml.probs([0, 1])


def allocating(x):
    qml.RX(x, 0)
    with qml.allocate(1, restored=False) as (spare,):
        qml.CNOT([0, spare])
    return qml.expval(Y(0))


@pytest.mark.parametrize("function", [teleport, reused, postselected, allocating])
@pytest.mark.parametrize("x", [0.7, np.array([0.3, 1.9])])
def test_dynamic_circuit_equals_default_qubit(function, x):
    check(function, x)


def test_wire_that_is_used_again_needs_no_spare_one_on_the_device():
    assert_same(on_both(reused, 2)[0](0.7), on_both(reused)[1](0.7))


def test_impossible_postselection_gives_nan():
    with np.errstate(all="ignore"):
        assert np.isnan(on_both(postselected)[0](0.0)[0])


def layer(x):
    qml.AngleEmbedding(x, [0, 1])
    qml.CNOT([0, 1])
    return qml.expval(Z(1)), qml.probs(0)


def test_server_is_an_address_a_client_or_the_environments(server, client, monkeypatch):
    x = np.array([[0.1, 0.2], [0.3, 0.4]])
    check(layer, x, server=server.tcp)
    check(layer, x, server=client)
    monkeypatch.setenv("KETSTREAM_SERVER", server.tcp)
    assert qml.device("ketstream.qubit")._client._settings.address == server.tcp
    monkeypatch.delenv("KETSTREAM_SERVER")
    assert qml.device("ketstream.qubit")._client._settings.address == "local"
    with pytest.raises(ketstream.InvalidInput, match="an address or a Client"):
        qml.device("ketstream.qubit", server=50051)


def test_single_precision():
    node = qml.QNode(layer, qml.device("ketstream.qubit", c_dtype=np.complex64))
    mean, probabilities = node([0.1, 0.2])
    assert mean.dtype == probabilities.dtype == np.float32
    assert mean == pytest.approx(np.cos(0.1) * np.cos(0.2), abs=1e-6)


def test_qnode_can_be_copied_and_pickled():
    node, theirs = on_both(layer, 2)
    assert b"ketstream.pennylane._" not in pickle.dumps(node.device)
    for each in (copy.deepcopy(node), qml.QNode(layer, pickle.loads(pickle.dumps(node.device)))):
        assert_same(each([0.1, 0.2]), theirs([0.1, 0.2]))


def test_tracker_counts_as_for_default_qubit():
    totals = []
    for node in on_both(layer, 2, diff_method="parameter-shift"):
        with qml.Tracker(node.device) as tracker:
            qml.jacobian(lambda x: node(x)[1])(qml.numpy.array([0.1, 0.2]))  # noqa: B023
        totals.append(
            {name: tracker.totals[name] for name in ("batches", "simulations", "executions")}
        )
    assert totals[0] == totals[1]


def test_snapshots():
    def function():
        qml.H(0)
        qml.Snapshot("early")
        qml.RY(0.3, 0)
        return qml.expval(Z(0))

    ours, theirs = (qml.snapshots(each)() for each in on_both(function, 1))
    assert_same([ours[name] for name in theirs], list(theirs.values()))
