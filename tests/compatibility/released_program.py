"""A user's program, which any release of the Python client must run: ADDRESS FOLDER store|load.

It checks its own results. `store` also writes pickles and files, which `load` checks.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit_machine_learning.algorithms import QSVC
from sklearn.datasets import load_iris
from sklearn.svm import SVC

import ketstream
import ketstream.qiskit
import ketstream.sklearn

X, Y = load_iris(return_X_y=True)
X = X / 10
ROWS = np.random.default_rng(0).normal(size=(2500, 1024))
STATES = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)


def use(client):
    assert len(client.describe().encodings) >= 11
    for _ in range(3):
        assert np.allclose(client.encode(ROWS, "amplitude", 10), STATES, 0, 1e-15)
        assert client.encode([3, 4], "amplitude", 1).tolist() == [[0.6, 0.8]]
        assert np.allclose(client.gram([[1]], "angle", 1, against=[[0]]), np.cos(1) ** 2)
    assert [each.argmax() for each in client.stream(range(500), "basis", 9)] == list(range(500))
    matrices = client.gram_stream([0, 1], "basis", 1, against=[0, 1])
    assert [each.tolist() for each in matrices] == [[[1, 0]], [[0, 1]]]
    with pytest.raises(ketstream.InvalidInput) as raised:
        client.encode([[1, np.nan]], "angle", 2)
    assert (raised.value.cause, raised.value.row, raised.value.column) == ("not_finite", 0, 1)
    return raised.value


def store(client, address, folder):
    kernels = [
        ketstream.sklearn.Kernel("qiskit-zz", server=address, reps=1),
        ketstream.sklearn.Kernel("angle", server=client),
        ketstream.qiskit.Kernel("qiskit-zz", 4, server=client, entanglement="linear"),
    ]
    models = [*[SVC(kernel=each) for each in kernels[:2]], QSVC(quantum_kernel=kernels[2])]
    scores = [model.fit(X[::2], Y[::2]).decision_function(X[1::2]) for model in models]
    matrices = [kernels[0](X[:5]), kernels[1](X[:5]), kernels[2].evaluate(X[:5])]
    stored = client, use(client), kernels, matrices, models, scores
    (folder / "stored.pickle").write_bytes(pickle.dumps(stored))
    np.save(folder / "rows.npy", ROWS[:9])
    for name in ["states.npy", "states.parquet"]:
        words = ["encode", folder / "rows.npy", "--encoding=amplitude", "-qo", folder / name]
        subprocess.run([sys.executable, "-m", "ketstream", *words, "--server", address], check=True)


def load(folder):
    client, error, kernels, matrices, models, scores = pickle.loads(
        (folder / "stored.pickle").read_bytes()
    )
    assert (type(error), vars(error)) == (ketstream.InvalidInput, vars(use(client)))
    found = [kernels[0](X[:5]), kernels[1](X[:5]), kernels[2].evaluate(X[:5])]
    assert np.allclose(found, matrices, 0, 1e-12)
    assert np.allclose([model.decision_function(X[1::2]) for model in models], scores, 0, 1e-9)
    assert np.allclose(ketstream.read(folder / "states.npy"), STATES[:9], 0, 1e-15)
    assert np.allclose(
        ketstream.read(folder / "states.parquet", columns="real"), STATES[:9], 0, 1e-15
    )


if __name__ == "__main__":
    address, folder, action = sys.argv[1:]
    print(Path(ketstream.__file__).parent)
    if action == "store":
        store(ketstream.Client(address, retries=2), address, Path(folder))
    else:
        load(Path(folder))
