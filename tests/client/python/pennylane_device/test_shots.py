"""The device's results with shots: their forms are default.qubit's, and their statistics right."""

import numpy as np
import pytest

qml = pytest.importorskip("pennylane")
jax = pytest.importorskip("jax")

from tests.support.qnodes import assert_same  # noqa: E402

X, Y, Z = qml.X, qml.Y, qml.Z
MATRIX = np.random.default_rng(0).normal(size=(16, 32)).view(complex) / 8
HERMITIAN = qml.Hermitian(MATRIX + MATRIX.conj().T, ["b", 0, "a", 1])
SHOTS = 40_000
# Five standard deviations, for outcomes of at most 2 in size.
TOLERANCE = 10 / np.sqrt(SHOTS)


def node_of(measure, name="ketstream.qubit", shots=None, seed=5, **options):
    def function(x):
        qml.AngleEmbedding(x, ["a", 0, "b"])
        qml.StronglyEntanglingLayers(np.arange(9.0).reshape(1, 3, 3), ["a", 0, "b"])
        return measure()

    device = qml.device(name, wires=[0, "a", "b", 1], seed=seed)
    return qml.QNode(function, device, shots=shots, **options)


def form_of(result):
    if isinstance(result, tuple | list):
        return type(result), [form_of(each) for each in result]
    if isinstance(result, dict):
        return sorted(result), sum(result.values())
    return np.shape(result), np.asarray(result).dtype


STATISTICS = {
    "expectations": lambda: (qml.expval(X("a")), qml.expval(Y("a") @ Z(0)), qml.expval(HERMITIAN)),
    "Hamiltonian": lambda: qml.expval(qml.Hamiltonian([1, 0.5, 0.2], [X(0), Z(0), qml.I(1)])),
    "sum beside others": lambda: (qml.expval(X(0) + Y(0)), qml.var(X(0)), qml.expval(qml.H("a"))),
    "probabilities": lambda: (qml.probs(["b", 0]), qml.probs(op=Y("a")), qml.probs()),
    "matrices": lambda: (qml.var(HERMITIAN), qml.var(qml.Projector([0.6, 0.8], "a"))),
}
OTHERS = {
    "samples": lambda: (qml.sample(), qml.sample(wires="b"), qml.sample(-2 * X(0) @ Z("a"))),
    "counts": lambda: [
        qml.counts(wires=["b", 0], all_outcomes=True),
        qml.counts(Y(0), all_outcomes=True),
    ],
    "shadow": lambda: qml.classical_shadow(["a", 0], seed=1),
    "shadow's expectation": lambda: qml.shadow_expval([X(0), Z(1)], seed=1),
}
ROWS = np.random.default_rng(1).normal(size=(2, 3))


@pytest.mark.parametrize("name", [*STATISTICS, *OTHERS])
@pytest.mark.parametrize("shots", [1, 7, (3, 3, 5)])
@pytest.mark.parametrize("x", [ROWS[0], ROWS], ids=["row", "batch"])
def test_result_has_default_qubits_form(name, shots, x):
    measure = (STATISTICS | OTHERS)[name]
    assert form_of(node_of(measure, shots=shots)(x)) == form_of(
        node_of(measure, "default.qubit", shots)(x)
    )


@pytest.mark.parametrize("name", STATISTICS)
def test_estimates_are_near_the_exact_results(name):
    exact = node_of(STATISTICS[name], "default.qubit")(ROWS)
    first, second = node_of(STATISTICS[name], shots=(SHOTS, SHOTS))(ROWS)
    assert_same((first, second), (exact, exact), TOLERANCE)
    assert not np.array_equal(first[0], second[0])


def test_shadow_estimates_an_expectation():
    exact = node_of(lambda: qml.expval(X(0)))(ROWS[0])
    found = node_of(lambda: qml.shadow_expval(X(0), seed=1), shots=SHOTS)(ROWS[0])
    assert found == pytest.approx(exact, abs=TOLERANCE)


def test_measurements_in_one_basis_see_the_same_shots():
    def measure():
        return qml.sample(X(0)), qml.sample(Y("a")), qml.sample(X(0) @ Y("a")), qml.expval(X(0))

    first, second, product, mean = node_of(measure, shots=100)(ROWS[0])
    assert np.array_equal(first * second, product)
    assert mean == pytest.approx(first.mean())


def test_seed_fixes_a_devices_sequence_of_shots():
    nodes = [node_of(qml.sample, shots=50, seed=seed) for seed in (1, 1, 2)]
    first, same, other = ([node(ROWS) for _ in range(2)] for node in nodes)
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)
    assert not np.array_equal(*first)


def test_global_seed_is_numpys():
    found = []
    for _ in range(2):
        np.random.seed(3)
        found.append(node_of(qml.sample, shots=50, seed="global")(ROWS))
    assert np.array_equal(*found)


def test_key_of_jaxs_gives_default_qubits_shots_under_jit_and_vmap():
    def drawn(name):
        def one(x, key):
            return node_of(lambda: qml.sample(wires=[0, "b"]), name, 20, key)(x)

        return jax.jit(jax.vmap(one))(ROWS, jax.random.split(jax.random.key(0)))

    assert np.array_equal(drawn("ketstream.qubit"), drawn("default.qubit"))


def test_gradient_with_shots_is_by_the_shift_rule():
    def measure():
        return qml.expval(X("a") @ Z(0))

    x = qml.numpy.array(ROWS[0])
    exact = qml.grad(node_of(measure))(x)
    assert_same(qml.grad(node_of(measure, shots=SHOTS))(x), exact, TOLERANCE)
    jitted = jax.jit(jax.grad(node_of(measure, shots=SHOTS)))(ROWS[0])
    np.testing.assert_allclose(jitted, exact, atol=TOLERANCE)


def correlated(postselect):
    qml.RY(1.0, 0)
    outcome = qml.measure(0, reset=True, postselect=postselect)
    qml.cond(outcome, X)(1)
    return qml.sample(outcome), qml.sample(), qml.expval(Z(1))


@pytest.mark.parametrize("method", [None, "deferred", "one-shot", "tree-traversal"])
def test_mid_circuit_outcomes_are_those_that_the_circuit_acted_on(method):
    device = qml.device("ketstream.qubit", 2, seed=0)
    outcomes, bits, _ = qml.QNode(correlated, device, shots=SHOTS, mcm_method=method)(None)
    assert np.array_equal(bits, np.outer(outcomes, [0, 1]))
    assert outcomes.mean() == pytest.approx(np.sin(0.5) ** 2, abs=TOLERANCE / 4)


@pytest.mark.parametrize(("mode", "share"), [(None, np.sin(0.5) ** 2), ("fill-shots", 1)])
def test_postselection_drops_the_shots_that_fail_unless_they_are_filled(mode, share):
    device = qml.device("ketstream.qubit", 2, seed=0)
    outcomes, _, mean = qml.QNode(correlated, device, shots=SHOTS, postselect_mode=mode)(1)
    assert (outcomes.min(), mean) == (1, -1)
    assert len(outcomes) / SHOTS == pytest.approx(share, abs=TOLERANCE / 4)


def test_measurement_that_doesnt_suit_the_shots_is_refused():
    with pytest.raises(qml.exceptions.DeviceError, match="not accepted with finite shots"):
        node_of(qml.state, shots=5)(ROWS)
    with pytest.raises(qml.exceptions.DeviceError, match="not accepted for analytic"):
        node_of(qml.sample)(ROWS)
