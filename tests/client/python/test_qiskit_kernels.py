"""The kernels that stand in for Qiskit Machine Learning's."""

import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import ketstream
from tests.support.tables import wine

kernels = pytest.importorskip("qiskit_machine_learning.kernels")

from qiskit.circuit.library import (  # noqa: E402
    pauli_feature_map,
    real_amplitudes,
    z_feature_map,
    zz_feature_map,
)
from qiskit_machine_learning.algorithms import QSVC, PegasosQSVC  # noqa: E402
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer  # noqa: E402
from qiskit_machine_learning.optimizers import NELDER_MEAD  # noqa: E402
from qiskit_machine_learning.utils import algorithm_globals  # noqa: E402

from ketstream.qiskit import Kernel, TrainableKernel  # noqa: E402


def test_qsvc_predicts_as_with_qiskits_own_kernel(server):

    ours = Kernel("qiskit-zz", 4, server=server.tcp, entanglement="linear")
    assert isinstance(ours, kernels.BaseKernel)
    assert ours.num_features == 4
    theirs = kernels.FidelityStatevectorKernel(feature_map=ours.feature_map)
    x, y = wine()
    models = [QSVC(quantum_kernel=each).fit(x[::2], y[::2]) for each in (ours, theirs)]
    models[0] = pickle.loads(pickle.dumps(models[0]))
    np.testing.assert_allclose(*[each.decision_function(x[1::2]) for each in models], atol=1e-8)
    assert ours.evaluate(x[0], x[1]).shape == (1, 1)


def test_qiskits_trainer_finds_the_same_weights_as_with_its_own_kernel(client):

    first = real_amplitudes(4, reps=0)
    arguments = {
        "feature_map": first.compose(zz_feature_map(4, reps=1)),
        "training_parameters": list(first.parameters),
    }
    ours = TrainableKernel(**arguments, server=client)
    x, y = (each[:60:5] for each in wine())
    with pytest.raises(Exception, match="not been bound"):
        ours.evaluate(x)
    results = [
        QuantumKernelTrainer(each, optimizer=NELDER_MEAD(maxfev=12), initial_point=[1] * 4).fit(
            x, y
        )
        for each in (ours, kernels.TrainableFidelityStatevectorKernel(**arguments))
    ]
    np.testing.assert_allclose(*[each.optimal_point for each in results], atol=1e-9)
    np.testing.assert_allclose(*[each.quantum_kernel.evaluate(x) for each in results], atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"shots": 64}, {"shots": 64, "enforce_psd": False}])
def test_takes_the_arguments_of_qiskits_kernel_and_draws_the_same_shots(client, options):
    x = wine()[0][::9]
    options = {"feature_map": pauli_feature_map(4, paulis=["Y", "XZ"]), "cache_size": 9, **options}
    pair = Kernel(**options, server=client), kernels.FidelityStatevectorKernel(**options)
    for y in [None, x[3:]]:
        matrices = []
        for kernel in pair:
            algorithm_globals.random_seed = 7
            matrices.append(kernel.evaluate(x, y))
        np.testing.assert_allclose(*matrices, atol=1e-9)


@pytest.mark.parametrize("as_dict", [False, True])
def test_pairs_are_a_list_or_qiskits_dict(client, as_dict):
    x, pairs = wine()[0][:5], [(0, 2), (1, 3)]
    blocks = {1: [(0,), (1,), (2,), (3,)], 2: pairs}
    ours = Kernel("qiskit-zz", server=client, entanglement=blocks if as_dict else pairs)
    matrix = ours.evaluate(x)
    for circuit in [zz_feature_map(4, entanglement=blocks), ours.feature_map]:
        expected = kernels.FidelityStatevectorKernel(feature_map=circuit).evaluate(x)
        np.testing.assert_allclose(matrix, expected, atol=1e-10)
    with pytest.raises(ketstream.InvalidInput, match="each qubit once under 1"):
        ours.set_params(entanglement={1: [(0,)], 2: pairs}).evaluate(x)


def test_search_varies_options_and_circuits(client):
    good, bad = (zz_feature_map(4, alpha=alpha) for alpha in (0.5, 40))
    for kernel, name, values in [
        (Kernel("qiskit-zz", server=client), "alpha", [40, 0.5]),
        (
            Kernel(bad, server=client),
            "encoding",
            [ketstream.Circuit.from_qiskit(each) for each in (bad, good)],
        ),
    ]:
        grid = {f"quantum_kernel__{name}": values}
        search = GridSearchCV(QSVC(quantum_kernel=kernel), grid, cv=2, error_score="raise")
        assert search.fit(*wine()).best_index_ == 1
        assert search.best_score_ > 0.8


def test_pegasos_predicts_as_with_qiskits_own_kernel(client):
    x, y = (each[:60:3] for each in wine())
    scores = []
    theirs = kernels.FidelityStatevectorKernel(feature_map=z_feature_map(4, reps=1))
    for kernel in [Kernel(theirs.feature_map, server=client), theirs]:
        model = PegasosQSVC(quantum_kernel=kernel, C=1000, num_steps=30, seed=1)
        scores.append(model.fit(x, y).decision_function(x))
    np.testing.assert_allclose(*scores, atol=1e-9)


def test_kernels_take_a_fidelity_and_need_no_server(monkeypatch):
    from qiskit.primitives import StatevectorSampler
    from qiskit_machine_learning.primitives import QMLSampler
    from qiskit_machine_learning.state_fidelities import ComputeUncompute

    monkeypatch.delenv("KETSTREAM_SERVER", raising=False)
    x, feature_map = wine()[0][:3], zz_feature_map(4)
    arguments = {
        "feature_map": feature_map,
        "fidelity": ComputeUncompute(QMLSampler()),
        "evaluate_duplicates": "none",
    }
    exact = kernels.FidelityQuantumKernel(**arguments).evaluate(x)
    for ours in (Kernel(**arguments, max_circuits_per_job=5), TrainableKernel(**arguments)):
        np.testing.assert_allclose(ours.evaluate(x), exact, atol=1e-10)
    fidelity = ComputeUncompute(StatevectorSampler(default_shots=7))
    counts = 7 * Kernel(feature_map, fidelity=fidelity, enforce_psd=False).evaluate(x)
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    with pytest.raises(ketstream.InvalidInput, match="ComputeUncompute that isn't local"):
        Kernel(feature_map, fidelity=ComputeUncompute(QMLSampler(), local=True))
