"""Samples and estimates. Each statistical test has a seed, and is also shown a planted bias."""

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support import wire
from tests.support.circuits import layers, pennylane_circuit, weights_for
from tests.support.observables import pennylane_observables

stats = pytest.importorskip("scipy.stats")

CIRCUIT = layers(4, 2)
X, W = np.random.default_rng(0).normal(size=(6, 4)), weights_for(CIRCUIT)
# A right sampler fails a test with about this chance, over the choice of its seed.
CHANCE = 1e-5


def fits(outcomes, probabilities):
    """Pearson's test, on up to 64 bins of neighbouring outcomes with about equal probabilities."""
    bins = np.minimum((64 * np.cumsum(probabilities)).astype(int), 63)
    expected = np.bincount(bins, probabilities, 64) * len(outcomes)
    found, kept = np.bincount(bins[outcomes], minlength=64), expected > 5
    statistic = ((found - expected)[kept] ** 2 / expected[kept]).sum()
    return stats.chi2.sf(statistic, kept.sum()) > CHANCE


def biased(outcomes, share=0.02):
    """A small share of the outcomes is replaced by 0."""
    return np.where(np.arange(len(outcomes)) % round(1 / share) == 0, 0, outcomes)


@pytest.mark.parametrize(("seed", "qubits"), list(enumerate([1, 3, 5, 6, 10, 11, 16])))
def test_samples_follow_pennylanes_probabilities(either, seed, qubits):
    qml = pytest.importorskip("pennylane")
    rng, function = np.random.default_rng(seed), pennylane_circuit(seed, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    x, w = rng.normal(size=(2, qubits)), rng.normal(size=6)

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def probabilities(row, of):
        function(row, w)
        return qml.probs(wires=of)

    for of, dtype in [(None, "complex128"), (rng.permutation(qubits)[:4].tolist(), "complex64")]:
        found = either.sample(x, circuit, shots=400_001, of=of, weights=w, seed=seed, dtype=dtype)
        assert (found.shape, found.dtype) == ((2, 400_001), np.int64)
        for row, outcomes in zip(x, found, strict=True):
            expected = probabilities(row, of)
            assert fits(outcomes, expected)
            assert not fits(biased(outcomes), expected)
            assert expected[outcomes].min() > 1e-13


def test_qubits_are_in_qiskits_order(client):
    library = pytest.importorskip("qiskit.circuit.library")
    from qiskit.quantum_info import Statevector

    state = Statevector(library.zz_feature_map(4).assign_parameters(X[0]))
    (outcomes,) = client.sample(X[0], "qiskit-zz", shots=100_000, of=[3, 0, 1], seed=1)
    assert fits(outcomes, state.probabilities([3, 0, 1]))
    assert not fits(outcomes, state.probabilities([1, 0, 3]))


def test_shots_rows_and_seeds_are_independent(client):
    def draw(seed, rows=1, shots=50_000):
        return client.sample(np.ones((rows, 8)), "amplitude", shots=shots, seed=seed)

    uniform, (first, second), wide = np.full(64, 1 / 64), draw(0, 2), draw(0, 100_000, 1)[:, 0]
    for a, b in [
        (first[::2], first[1::2]),
        (first, second),
        (first[1:], second[:-1]),
        (first, draw(1)[0]),
        (second, draw(1)[0]),
        (wide[::2], wide[1::2]),
    ]:
        assert fits(8 * a + b, uniform)
        assert not fits(8 * a + np.where(np.arange(len(a)) % 20 == 0, a, b), uniform)


def test_impossible_outcomes_never_come(client):
    row = np.zeros(1 << 12)
    row[[31, 32, 1023, 4000]] = 1
    assert set(client.sample(row, "amplitude", shots=100_000).flat) == {31, 32, 1023, 4000}
    assert client.sample([0, 4095, 77], "basis", 12, shots=3).tolist() == [
        [each] * 3 for each in (0, 4095, 77)
    ]


@pytest.mark.parametrize("qubits", [2, 7, 10])
def test_few_shots_are_the_first_of_many(client, qubits):
    """The CPU draws few shots from a tree of sums, and many from a guide table."""
    rng = np.random.default_rng(qubits)
    rows = rng.normal(size=(200, 1 << qubits)) ** 7 * rng.integers(2, size=(200, 1 << qubits))
    rows[:, 1] += 1e-3
    few, many = (
        client.sample(rows, "amplitude", shots=each, seed=1)
        for each in (2 ** (qubits - 1) - 1, 17_000)
    )
    assert np.array_equal(few, many[:, : few.shape[1]])
    assert np.take_along_axis(rows, many, 1).all()


def test_seed_gives_the_same_however_the_call_is_cut(device, client):
    circuit = layers(11, 1)
    x, w = np.ones((40, 11)), weights_for(circuit)

    def both(client, **more):
        arguments = {"shots": 500, "seed": 2**64 - 1, "weights": w} | more
        samples = client.sample(x, circuit, **arguments)
        return np.hstack(
            [samples, client.expect(x, circuit, observables=["X0", "Z0"], **arguments)]
        )

    whole = both(client)
    assert len(np.unique(whole, axis=0)) == 40
    flags = f"--devices={device},{device}", "--max_rows=7", "--batch_memory=1MiB"
    with LocalServer(*flags) as small:
        for address in [small.tcp, small.unix]:
            with ketstream.Client(address) as other:
                for engine in other.describe().devices:
                    assert np.array_equal(both(other, engine=engine.name), whole)
    local = ketstream.Client("local")
    engine = client.describe().devices[0].name
    assert np.array_equal(both(local, engine=engine), whole)
    # These many shots make batches of 8 rows, which "local" runs on the caller's thread.
    many = local.sample(x[:, :2], "angle", shots=250_000, seed=3, engine=engine)
    assert np.array_equal(many[:, :99], client.sample(x[:, :2], "angle", shots=99, seed=3))


def test_seeds(client):
    def draw(**seed):
        return client.sample(X, CIRCUIT, shots=50, weights=W, **seed).tolist()

    assert draw() != draw()
    assert draw(seed=np.uint8(7)) == draw(seed=7) != draw(seed=8)
    generator = np.random.default_rng(0)
    assert draw(seed=np.random.default_rng(0)) == draw(seed=generator) != draw(seed=generator)
    # Qubit 0 is the highest of four bits.
    whole = np.array(draw(seed=7))
    assert draw(seed=7, of=[3, 0]) == (whole % 2 * 2 + whole // 8).tolist()
    estimate = client.expect(X, CIRCUIT, observables="Z0", shots=50, seed=7, weights=W)
    np.testing.assert_allclose(estimate[:, 0], (1 - whole // 8 * 2).mean(1))


@pytest.mark.parametrize("qubits", [1, 3, 7])
def test_estimates_are_unbiased(either, qubits):
    rng = np.random.default_rng(qubits)
    circuit, observables = layers(qubits, 2), pennylane_observables(rng, qubits)
    arguments = {"observables": observables, "weights": weights_for(circuit)}
    row = rng.normal(size=qubits)
    exact = either.expect(row, circuit, **arguments)[0]
    found = either.expect([row] * 200, circuit, shots=1500, seed=qubits, **arguments)
    error = found.std(0) / np.sqrt(200) + 1e-5
    assert (abs(found.mean(0) - exact) < 5 * error).all()
    assert not (abs(0.98 * found.mean(0) - exact) < 5 * error).all()


def test_estimates_have_the_spread_of_real_shots(client):
    qml = pytest.importorskip("pennylane")
    given = ["Y1", "X0 Z2 - 2 Z2 + X0", qml.Hermitian(np.diag([0.0, 1, 5, 2]), [3, 1])]
    variances = client.variance(X[0], CIRCUIT, observables=given, weights=W)[0]
    found = client.expect([X[0]] * 20_000, CIRCUIT, observables=given, weights=W, shots=30, seed=0)
    np.testing.assert_allclose(30 * found.var(0), variances, rtol=0.05)
    # The two qubits of a Bell state agree in every shot.
    bell = ["Z0 - Z1", "X0 - X1", "Y0 + Y1", "0"]
    assert not client.expect([1, 0, 0, 1], "amplitude", observables=bell, shots=99).any()


def test_memory_grows_with_the_shots_and_the_state_but_not_their_product(device):
    with (
        LocalServer(f"--devices={device}", "--batch_memory=48MiB") as small,
        ketstream.Client(small.tcp) as client,
    ):
        row = np.ones(20)
        assert client.sample(row, "angle", shots=1_000_000).shape == (1, 1_000_000)
        found = client.expect(row, "angle", observables="Z19", shots=1_000_000, seed=0)
        np.testing.assert_allclose(found, [[np.cos(2)]], atol=5e-3)
        with pytest.raises(ketstream.TooLarge, match="batch_memory"):
            client.sample(row, "angle", shots=10_000_000)


def test_bad_arguments_are_named(server, either):
    for arguments, kind, words in [
        ({"shots": 0}, ketstream.InvalidInput, "1 or more, not 0"),
        ({"shots": 10.0}, ketstream.InvalidInput, "must be an integer"),
        ({"shots": True}, ketstream.InvalidInput, "must be an integer"),
        ({"shots": 10**8 + 1}, ketstream.TooLarge, "limit is 100000000 shots"),
        ({"shots": 1, "seed": -1}, ketstream.InvalidInput, "seed must be"),
        ({"shots": 1, "seed": 2**64}, ketstream.InvalidInput, "seed must be"),
    ]:
        with pytest.raises(kind, match=words):
            either.sample(X, "angle", **arguments)
        with pytest.raises(kind, match=words):
            either.expect(X, "angle", observables="Z0", **arguments)
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 0"):
        either.sample([[1], [np.nan]], "angle", shots=9)
    with pytest.raises(ketstream.InvalidInput, match="most is 30"):
        either.expect(np.ones(31), "angle", observables="Z0", shots=9)
    with pytest.raises(ketstream.InvalidInput, match=r"with shots, a matrix .* up to 10 qubits"):
        either.expect(np.ones(11), "angle", observables=np.eye(2048), shots=9)
    assert either.sample(X[:0], "angle", shots=9).shape == (0, 9)
    with wire.Call(server.tcp) as call:
        for shots, words in [(0, "at least one shot"), (2**63, "the limit is 100000000")]:
            call.send(X[:0], "angle", 4, role=pb.ROLE_SAMPLE, shots=shots)
            assert words in call.receive()[0].error.message


def test_many_shots_stop_at_a_timeout(either):
    with pytest.raises(ketstream.Timeout):
        either.expect(np.ones((10_000, 4)), "angle", observables="Z0", shots=10**7, timeout=0.2)
    assert either.sample(X, "angle", shots=5, timeout=60).shape == (6, 5)
