"""The transformers and kernels among the rest of scikit-learn."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from ketstream.sklearn import Expectations, GaussianProcessKernel, Kernel, KernelTransformer
from tests.support.tables import wine


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("transformer", [KernelTransformer, Expectations])
def test_check_estimator(server, transformer):
    results = check_estimator(transformer(server=server.unix))
    assert sum(each["status"] == "passed" for each in results) > 40


def test_ridge_and_pca_need_one_matrix(server, client):
    x, y = wine()
    matrix = client.gram(x, "qiskit-zz")
    for make, method in [(KernelRidge, "predict"), (lambda **k: KernelPCA(2, **k), "transform")]:
        before = server.metric("gram_entries_total")
        steps = make_pipeline(KernelTransformer(server=client), make(kernel="precomputed"))
        steps = pickle.loads(pickle.dumps(steps.fit(x[:60], y[:60])))
        assert server.metric("gram_entries_total") - before <= 60 * 60
        plain = make(kernel="precomputed").fit(matrix[:60, :60], y[:60])
        expected = getattr(plain, method)(matrix[60:, :60])
        np.testing.assert_allclose(getattr(steps, method)(x[60:]), expected, atol=1e-9)


def test_gaussian_processes(client):
    x, y = wine()
    kernel, matrix = (
        GaussianProcessKernel(server=client, reps=1),
        client.gram(x, "qiskit-zz", reps=1),
    )
    assert "reps=1" in repr(kernel)
    mean, spread = (
        GaussianProcessRegressor(kernel, alpha=0.1).fit(x[:60], y[:60]).predict(x[60:], True)
    )
    solved = np.linalg.solve(matrix[:60, :60] + 0.1 * np.eye(60), matrix[:60, 60:])
    np.testing.assert_allclose(mean, y[:60] @ solved, atol=1e-9)
    np.testing.assert_allclose(spread**2, 1 - (matrix[:60, 60:] * solved).sum(0), atol=1e-9)
    fitted = GaussianProcessRegressor(ConstantKernel() * kernel + WhiteKernel()).fit(x, y)
    assert fitted.kernel_.k2.noise_level < 0.5
    assert pickle.loads(pickle.dumps(fitted)).score(x, y) > 0.7
    assert GaussianProcessClassifier(kernel).fit(x, y).score(x, y) > 0.8


def models(client):
    return [
        SVC(kernel=Kernel(server=client)),
        make_pipeline(KernelTransformer(server=client), SVC(kernel="precomputed")),
        make_pipeline(Expectations(server=client), SVC()),
    ]


def test_sparse_rows_give_what_dense_ones_do(client):
    x, y = (each[::12] for each in wine())
    sparse = scipy.sparse.csr_array(x)
    for model in [*models(client), KernelRidge(kernel=Kernel(server=client))]:
        np.testing.assert_allclose(model.fit(sparse, y).predict(sparse), model.fit(x, y).predict(x))


def test_flat_x_gets_the_usual_advice(client):
    x, y = wine()
    for model in models(client):
        with pytest.raises(ValueError, match="Reshape your data"):
            model.fit(x[:, 0], y)
        with pytest.raises(ValueError, match="Reshape your data"):
            model.fit(x, y).predict(x[:, 0])
    row = x[0]
    assert Kernel(server=client)(row, row) == 1


@pytest.mark.filterwarnings("error")
def test_reordered_data_frame_gives_the_same_predictions(client):
    pandas = pytest.importorskip("pandas")
    x, y = wine()
    table = pandas.DataFrame(x, columns=list("abcd"))
    for model in models(client):
        expected = model.fit(table, y).decision_function(table)
        np.testing.assert_allclose(
            model.decision_function(table[list("dcab")]), expected, atol=1e-9
        )
        with pytest.raises(ValueError, match="only this table has 'e'"):
            model.predict(table.rename(columns={"a": "e"}))
