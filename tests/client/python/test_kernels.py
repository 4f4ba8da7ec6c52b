"""Gram matrices against Qiskit's and PennyLane's, and the kernels that stand in for theirs."""

import pickle

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import ketstream
from ketstream.sklearn import Expectations, Kernel, ProjectedKernel
from tests.support.tables import wine


@pytest.mark.parametrize("seed", range(6))
def test_equals_qiskit(client, seed):
    kernels = pytest.importorskip("qiskit_machine_learning.kernels")
    from qiskit.circuit.library import z_feature_map, zz_feature_map

    rng = np.random.default_rng(seed)
    qubits = int(rng.integers(2, 8))
    x, y = rng.uniform(0, 0.6, (2, 6, qubits))
    options = {"reps": int(rng.integers(1, 4)), "alpha": rng.uniform(0.5, 2)}
    pairs = {"entanglement": str(rng.choice(["full", "linear", "circular"]))}
    for name, make, more in [("qiskit-z", z_feature_map, {}), ("qiskit-zz", zz_feature_map, pairs)]:
        theirs = kernels.FidelityStatevectorKernel(feature_map=make(qubits, **options, **more))
        for against in [None, y]:
            ours = client.gram(x, name, qubits, against=against, **options, **more)
            assert np.abs(ours - theirs.evaluate(x, against)).max() <= 1e-10


@pytest.mark.parametrize(
    ("template", "theirs", "encoding", "ours"),
    [
        ("AngleEmbedding", {"rotation": "Y"}, "pennylane-angle", {"rotation": "Y"}),
        ("IQPEmbedding", {"n_repeats": 2}, "pennylane-iqp", {"reps": 2}),
        (
            "AmplitudeEmbedding",
            {"pad_with": 0.3, "normalize": True},
            "amplitude",
            {"pad_with": 0.3},
        ),
        ("BasisEmbedding", {}, "pennylane-basis", {}),
    ],
)
def test_equals_pennylane(client, template, theirs, encoding, ours):
    qml = pytest.importorskip("pennylane")
    x, y = np.random.default_rng(0).uniform(0, 1, (2, 4, 3))
    if template == "BasisEmbedding":
        x, y = (x > 0.5).astype(int), (x[::-1] > 0.5).astype(int)

    @qml.qnode(qml.device("default.qubit", wires=3))
    def probabilities(a, b):
        getattr(qml, template)(a, range(3), **theirs)
        qml.adjoint(getattr(qml, template)(b, range(3), **theirs))
        return qml.probs()

    expected = qml.kernels.kernel_matrix(x, y, lambda a, b: probabilities(a, b)[0])
    assert np.abs(client.gram(x, encoding, 3, against=y, **ours) - expected).max() <= 1e-10


@pytest.mark.parametrize("as_client", [False, True])
def test_svc_survives_clone_and_pickle(server, client, as_client):
    x, y = wine()
    model = SVC(kernel=Kernel("qiskit-zz", server=client if as_client else server.unix, reps=1))
    matrix = client.gram(x, "qiskit-zz", 4, reps=1)
    expected = SVC(kernel="precomputed").fit(matrix[:, ::2][::2], y[::2]).predict(matrix[1::2, ::2])
    fitted = pickle.loads(pickle.dumps(clone(model).fit(x[::2], y[::2])))
    assert fitted.predict(x[1::2].tolist()).tolist() == expected.tolist()
    assert fitted.score(x[1::2], y[1::2]) > 0.8


def test_parallel_search_varies_the_kernel(server):
    grid = {"kernel__alpha": [0.5, 40], "C": [1, 10]}
    scores = []
    for jobs in [1, 2]:
        model = SVC(kernel=Kernel(server=server.tcp))
        search = GridSearchCV(model, grid, cv=3, n_jobs=jobs, error_score="raise").fit(*wine())
        assert search.best_params_["kernel__alpha"] == 0.5
        scores.append(search.cv_results_["mean_test_score"].tolist())
    get_reusable_executor().shutdown()
    assert scores[0] == scores[1]


def test_estimators_that_pass_one_pair_of_rows_at_a_time(client):
    x = np.linspace(0, 1, 6)[:, None]
    model = KernelRidge(alpha=1e-9, kernel=Kernel("angle", server=client)).fit(x, np.cos(2 * x))
    assert model.predict([[0.33]]).item() == pytest.approx(np.cos(0.66), abs=1e-6)


def test_stored_client_keeps_only_its_arguments():
    client = pickle.loads(pickle.dumps(ketstream.Client("unix:/a", retries=9)))
    assert client.__getstate__()["retries"] == 9
    client.__setstate__({"address": "unix:/b"})
    assert repr(client) == "Client('unix:/b')"


def test_projected_kernel_is_an_rbf_on_the_expectations(client):
    x, y = wine()
    steps = make_pipeline(Expectations("angle", server=client), SVC(gamma=2)).fit(x, y)
    features = np.stack([np.sin(2 * x), 0 * x, np.cos(2 * x)], 2).reshape(len(x), -1)
    np.testing.assert_allclose(steps[0].transform(x), features, atol=1e-14)
    assert steps[0].get_feature_names_out()[:4].tolist() == ["X0", "Y0", "Z0", "X1"]
    model = SVC(kernel=ProjectedKernel("angle", server=client)).set_params(kernel__gamma=2)
    model = pickle.loads(pickle.dumps(clone(model).fit(x, y)))
    np.testing.assert_allclose(model.decision_function(x[:9]), steps.decision_function(x[:9]))


def test_basis_gets_the_qubits_that_its_indices_need(client):
    fitted = Expectations("basis", server=client).fit([[1], [5]])
    assert fitted.transform([[1]]).tolist() == [[0, 0, -1, 0, 0, 1, 0, 0, 1]]
    assert len(fitted.get_feature_names_out()) == 9
    with pytest.raises(ketstream.InvalidInput, match="row 0"):
        fitted.transform([[8]])
    kernel = ProjectedKernel("basis", server=client, gamma=0.25)
    np.testing.assert_allclose(kernel.matrix([[0], [1]], [[1], [6]]), np.exp([[-1, -2], [0, -3]]))
