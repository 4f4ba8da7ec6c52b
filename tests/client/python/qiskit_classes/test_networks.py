"""The networks and models, against Qiskit Machine Learning's own."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import ketstream
from tests.support.tools import run

pytest.importorskip("qiskit_machine_learning")
from qiskit import QuantumCircuit
from qiskit import quantum_info as qi
from qiskit.circuit import library as lib
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_machine_learning import algorithms, gradients, neural_networks, optimizers
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.utils import algorithm_globals

import ketstream.qiskit as ours

FEATURES, ANSATZ = lib.zz_feature_map(3, reps=1), lib.real_amplitudes(3, reps=1)
# The inputs are out of Qiskit's order.
PARTS = {
    "circuit": FEATURES.compose(ANSATZ),
    "input_params": FEATURES.parameters[::-1],
    "weight_params": ANSATZ.parameters,
}
RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(2, 3)), RANDOM.normal(size=6)


def parity(outcome):
    return outcome.bit_count() % 2


def pair(outcome):
    return outcome % 2, outcome // 4


def partly_measured():
    circuit = QuantumCircuit(3, 2).compose(PARTS["circuit"])
    circuit.measure([2, 0], [0, 1])
    return circuit


NETWORKS = {
    "default observable": ("EstimatorQNN", {}),
    "observables": (
        "EstimatorQNN",
        {"observables": [qi.SparsePauliOp(["XIZ", "III"], [2, 1]), qi.Pauli("IZI")]},
    ),
    "probabilities": ("SamplerQNN", {}),
    "parity": ("SamplerQNN", {"interpret": parity, "output_shape": 2}),
    "two dimensions": ("SamplerQNN", {"interpret": pair, "output_shape": (2, 3)}),
    "more outputs than outcomes": ("SamplerQNN", {"interpret": pair, "output_shape": (4, 3)}),
}


def both(name, server=None, **more):
    kind, arguments = NETWORKS[name]
    arguments = PARTS | arguments | more
    return getattr(ours, kind)(**arguments, server=server), getattr(neural_networks, kind)(
        **arguments
    )


def assert_same(found, expected):
    if expected is None:
        assert found is None
    else:
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, atol=1e-10)


def check(networks, x, w):
    assert_same(*(each.forward(x, w) for each in networks))
    for found, expected in zip(*(each.backward(x, w) for each in networks), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_network_equals_qiskits(client, name):
    networks = both(name, client, input_gradients=True)
    assert isinstance(networks[0], type(networks[1]))
    check(networks, X[:, None], W)
    for each in networks:
        each.input_gradients = False
    check(networks, X[0], W)


@pytest.mark.parametrize("name", ["observables", "parity"])
def test_network_with_no_inputs_or_no_weights(name):
    check(both(name, circuit=ANSATZ, input_params=None), None, W)
    for wanted in (False, True):
        check(both(name, circuit=FEATURES, weight_params=None, input_gradients=wanted), X, None)
    with pytest.raises(ketstream.InvalidInput, match="has 6 weights, but was given none"):
        both(name)[0].forward(X, None)


def test_circuits_own_measurements_choose_the_outcomes():
    found, expected = both("probabilities", circuit=partly_measured())
    assert_same(found.forward(X[0], W), expected.forward(X[0], W))
    step = 1e-6 * np.eye(6)[1]
    slope = (found.forward(X, W + step) - found.forward(X, W - step)) / 2e-6
    np.testing.assert_allclose(found.backward(X, W)[1][..., 1], slope, atol=1e-8)


def test_transpiled_circuit_gives_the_same_outputs():
    manager = generate_preset_pass_manager(1, GenericBackendV2(4, seed=1), initial_layout=[3, 0, 2])
    expected = both("probabilities")[0].forward(X, W)
    assert_same(both("probabilities", pass_manager=manager)[0].forward(X, W), expected)


def test_raw_feature_vector():
    features = raw_feature_vector(8)
    parts = {"circuit": features.compose(ANSATZ), "input_params": features.parameters}
    x = RANDOM.normal(size=(2, 8))
    assert_same(*(each.forward(x, W) for each in both("parity", **parts)))


def test_network_is_exact_unless_noise_is_asked_for():
    exact = both("observables")[1].forward(X, W)
    for estimator in (ours.Estimator(), StatevectorEstimator()):
        assert_same(both("observables", estimator=estimator)[0].forward(X, W), exact)
    noisy = both("observables", estimator=ours.Estimator(seed=1), default_precision=0.01)[0]
    assert 1e-4 < np.abs(noisy.forward(X, W) - exact).max() < 0.05


@pytest.mark.parametrize("kind", [ours.Sampler, StatevectorSampler])
def test_samplers_shots_are_taken(kind):
    network, exact = (
        both("parity", sampler=kind(default_shots=20_001, seed=1))[0],
        both("parity")[1],
    )
    found = network.forward(X, W)
    np.testing.assert_allclose(found * 20_001, (found * 20_001).round(), atol=1e-6)
    np.testing.assert_allclose(found, exact.forward(X, W), atol=0.018)


def test_primitive_or_gradient_of_another_kind_is_used():
    class Halving(StatevectorEstimator):
        def run(self, pubs, precision=None):
            return super().run([(circuit, each / 2, row) for circuit, each, row in pubs])

    check(both("default observable", estimator=Halving()), X[0], W)
    made = (gradients.SPSAEstimatorGradient(StatevectorEstimator(), 0.1, seed=1) for _ in range(2))
    check([both("default observable", gradient=each)[at] for at, each in enumerate(made)], X, W)


def test_qiskits_network_takes_our_primitive_and_gradient():
    arguments = {"estimator": ours.Estimator(), "gradient": ours.EstimatorGradient()}
    check([both("observables", **arguments, default_precision=0)[1], both("observables")[0]], X, W)


@pytest.mark.parametrize("name", ["observables", "parity"])
def test_torch_connector(name):
    torch = pytest.importorskip("torch")
    from qiskit_machine_learning.connectors import TorchConnector

    found = []
    for network in both(name, input_gradients=True):
        layer, x = (
            TorchConnector(network, W),
            torch.tensor(X[:1], dtype=torch.float32, requires_grad=True),
        )
        layer(x)[:, 0].sum().backward()
        found.append(torch.cat([x.grad[0], layer.weight.grad]))
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize("name", ["default observable", "parity"])
def test_effective_dimension(name):
    found = [
        neural_networks.EffectiveDimension(each, W[None], X).get_effective_dimension(5000)
        for each in both(name)
    ]
    assert found[0] == pytest.approx(found[1])


def fitted(module, name, optimizer):
    algorithm_globals.random_seed = 1
    x = np.random.default_rng(2).uniform(size=(6, 2))
    y = np.array(["a", "b", "c"] * 2) if name == "VQC" else x.sum(1) / 2
    options = {"output_shape": 3} if name == "VQC" else {}
    ansatz = lib.real_amplitudes(2, reps=1)
    model = getattr(module, name)(2, ansatz=ansatz, optimizer=optimizer, **options)
    return model.fit(x, y), x


@pytest.mark.parametrize("name", ["VQC", "VQR"])
def test_model_learns_the_same_weights_and_can_be_saved(tmp_path, name):
    model, x = fitted(ours, name, optimizers.SLSQP(maxiter=2))
    theirs, _ = fitted(algorithms, name, optimizers.SLSQP(maxiter=2))
    assert isinstance(model, type(theirs))
    np.testing.assert_allclose(model.weights, theirs.weights, atol=1e-9)
    model.to_dill(tmp_path / "model")
    assert b"ketstream._" not in (tmp_path / "model").read_bytes()
    loaded = getattr(ours, name).from_dill(tmp_path / "model")
    assert np.array_equal(loaded.predict(x), model.predict(x))


def test_classifier_takes_a_network():
    found = []
    for network in both("default observable"):
        optimizer = optimizers.COBYLA(maxiter=10)
        model = algorithms.NeuralNetworkClassifier(network, optimizer=optimizer, initial_point=W)
        found.append(model.fit(X, np.array([1, -1])).weights)
    np.testing.assert_allclose(*found, atol=1e-8)


@pytest.mark.parametrize("name", ["observables", "probabilities", "parity"])
def test_used_network_can_be_pickled(name):
    network = both(name)[0]
    expected = network.backward(X, W)[1]
    assert_same(pickle.loads(pickle.dumps(network)).backward(X, W)[1], expected)


@pytest.mark.long
@pytest.mark.checkout
def test_squlearns_executor(tmp_path):
    packages = ["squlearn==0.12.0", "qiskit==2.5.2", "pennylane==0.45.1", "grpcio", "protobuf"]
    environment = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
    script = Path(__file__).with_name("in_squlearn.py")
    lines = run(
        *environment, *(f"--with={each}" for each in packages), script, cwd=tmp_path
    ).splitlines()
    assert [each for each in lines if "agrees" in each] == [
        "Estimator agrees",
        "KetstreamQubit agrees",
        "Sampler agrees",
    ]
