"""Tapes of one structure go as one call, and a cached circuit is never used for another."""

import numpy as np
import pytest

qml = pytest.importorskip("pennylane")

from ketstream._cache import BoundedCache  # noqa: E402
from ketstream.pennylane import _programs, _simulation  # noqa: E402
from tests.support.qnodes import assert_same  # noqa: E402

X, Y, Z = qml.X, qml.Y, qml.Z


def check_tapes(tapes, wires=None):
    ours, theirs = (qml.device(name, wires) for name in ("ketstream.qubit", "default.qubit"))
    assert_same(qml.execute(tapes, ours), qml.execute(tapes, theirs))


@pytest.fixture
def calls(monkeypatch):
    made, original = [], _simulation.Batch.call

    def call(self, method, **options):
        made.append(method)
        return original(self, method, **options)

    monkeypatch.setattr(_simulation.Batch, "call", call)
    return made


def overlap(x, y):
    gates = [qml.IQPEmbedding(x, [0, 1]), qml.adjoint(qml.IQPEmbedding(y, [0, 1]))]
    return qml.tape.QuantumScript(gates, [qml.probs([0, 1]), qml.expval(X(0) @ Z(1))])


@pytest.mark.parametrize("shapes", [[(2,)] * 5, [(3, 2), (1, 2), (2, 2)]])
def test_tapes_of_a_kernel_are_one_call_for_each_kind_of_measurement(calls, shapes):
    random = np.random.default_rng(0)
    check_tapes([overlap(random.normal(size=each), random.normal(size=2)) for each in shapes])
    assert sorted(calls) == ["expect", "probabilities"]


def test_shift_rule_is_one_call(calls):
    gates = [qml.RX(0.1, 0), qml.Rot(0.2, 0.3, 0.4, 1), qml.CRY(0.5, [0, 1])]
    tapes, _ = qml.gradients.param_shift(qml.tape.QuantumScript(gates, [qml.expval(Y(1))]))
    check_tapes(tapes)
    assert len(tapes) > 8
    assert calls == ["expect"]


def test_mixed_tapes_keep_their_order():
    def tape(state, angle, measurement):
        return qml.tape.QuantumScript([qml.StatePrep(state, 0), qml.RX(angle, 0)], [measurement])

    states = [np.array([0.6, 0.8]), np.array([0.8, 0.6j]), np.array([[0, 1.0], [0.6, -0.8]])]
    check_tapes(
        [
            tape(state, angle, measurement)
            for angle in (0.3, np.array([0.1, 0.2]), 0.9)
            for state in states
            for measurement in (qml.state(), qml.var(Y(0)), qml.vn_entropy(0), qml.expval(2 * Z(0)))
        ]
    )


def test_real_and_complex_starts_in_one_batch_of_tensors():
    torch = pytest.importorskip("torch")
    states = [torch.from_numpy(np.array(each)) for each in ([0.6, 0.8], [0.6, 0.8j])]
    check_tapes(
        [qml.tape.QuantumScript([qml.StatePrep(each, 0)], [qml.expval(Y(0))]) for each in states]
    )


def random_tape(choices):
    """Each choice is 0 or 1, and picks between two things that differ as little as they can."""
    pick = iter(choices)

    def one(*options):
        return options[next(pick)]

    angle, hermitian = 0.3, np.diag([1.0, -2, 3, 0.5])
    nearly = angle + 1e-7
    matrix = qml.RX.compute_matrix
    gates = [
        one(qml.StatePrep([0.6, 0.8], 0), qml.StatePrep([0.6, 0.8], 1)),
        *(qml.Rot(1, 2 + wire, 3, wire) for wire in range(3)),
        one(qml.RX, qml.RY)(one(angle, angle + 2 * np.pi), one(0, 1)),
        qml.CNOT(one([0, 1], [1, 0])),
        qml.QubitUnitary(matrix(one(angle, nearly)), one(1, 2)),
        qml.ctrl(qml.QubitUnitary(matrix(1.0), 2), 0, one(0, 1)),
        qml.ctrl(qml.RY(angle, 2), [0, 1], [one(0, 1), 1]),
        qml.PauliRot(angle, one("XY", "YX"), [0, 2]),
        qml.pow(qml.RX(angle, 1), one(2, 3)),
        qml.pow(X(1), one(angle, nearly)),
        qml.AngleEmbedding([0.1, 0.2], [0, 1], one("X", "Y")),
        qml.StronglyEntanglingLayers(
            np.ones((1, 3, 3)), range(3), [one(1, 2)], one(qml.CZ, qml.CY)
        ),
        qml.IQPEmbedding([0.1, 0.2, 0.3], range(3), one(1, 2), [one([0, 1], [0, 2])]),
        qml.evolve(one(angle, nearly) * X(0) + Z(one(0, 1)), 5.0),
        qml.TrotterProduct(qml.sum(*one([X(0), Z(0), X(0)], [X(0), X(0), Z(0)])), 0.7),
        qml.BasisState(one([0, 1], [1, 0]), [0, 1]),
        qml.Select([qml.RX(one(angle, nearly), 1), Z(2)], [0]),
        qml.adjoint(one(qml.S, qml.T)(0)),
    ]
    measurements = [
        qml.state(),
        one(qml.expval, qml.var)(one(angle, nearly) * one(X, Y)(one(0, 1))),
        qml.expval(qml.Hermitian(hermitian * one(1, 1 + 1e-7), one([0, 1], [1, 0]))),
        qml.probs(one([0, 2], [2, 0])),
    ]
    return qml.tape.QuantumScript(gates, measurements)


@pytest.mark.parametrize("seed", range(3))
def test_any_one_change_between_two_calls_gives_the_new_result(seed):
    random = np.random.default_rng(seed)
    choices = random.integers(2, size=30)
    for place in random.permutation(len(choices)):
        before = random_tape(choices)
        choices[place] ^= 1
        check_tapes([before], 3)
        check_tapes([before, random_tape(choices)], 3)


def test_array_that_is_changed_in_place_gives_the_new_result():
    matrix, ranges = np.eye(2), [1]
    gates = [
        qml.QubitUnitary(matrix, 0),
        qml.StronglyEntanglingLayers(np.ones((1, 3, 3)), range(3)),
    ]
    tape = qml.tape.QuantumScript(gates, [qml.expval(qml.Hermitian(matrix, 1)), qml.probs()])
    check_tapes([tape])
    matrix[:], ranges[0] = [[0, 1], [1, 0]], 2
    gates[1].hyperparameters["ranges"] = ranges
    check_tapes([tape])


def test_cache_of_circuits_is_bounded(monkeypatch):
    monkeypatch.setattr(_programs, "programs", BoundedCache(5, 60))
    sizes = []
    for length in [*range(1, 8), 29, 40]:
        check_tapes([qml.tape.QuantumScript([qml.RX(0.1, 0)] * length, [qml.expval(Z(0))])])
        sizes.append(len(_programs.programs))
    assert sizes == [1, 2, 3, 4, 5, 5, 5, 1, 1]
