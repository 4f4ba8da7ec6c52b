"""A user's program, which any release of the Python client must run.

    released_program.py store|load FOLDER GUARDED_ADDRESS ADDRESS...

It checks its own results. `store` also writes pickles and files, which `load` checks. The server at
the guarded address takes the token in FOLDER/tokens.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from qiskit.circuit import ParameterVector, library
from qiskit_machine_learning.algorithms import QSVC
from sklearn.datasets import load_iris
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.pipeline import make_pipeline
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


def new_circuits():
    """Between them they have weights, functions, a matrix, and amplitudes and bits as rows."""
    import pennylane as qml

    def reuploading(x, w):
        qml.AngleEmbedding(np.arccos(x), range(4), rotation="Y")
        qml.StronglyEntanglingLayers(w, range(4))
        qml.QubitUnitary(np.array([[0.6, 0.8j], [0.8j, 0.6]]), 1)

    def amplitudes(x):
        qml.AmplitudeEmbedding(x, range(2), normalize=True)
        qml.CRX(0.4, [0, 1])

    def bits(x):
        qml.BasisEmbedding(x[:2], range(2))
        qml.IsingXY(x[2] * x[3], [0, 1])

    ansatz = library.efficient_su2(4, reps=1)
    theirs = library.zz_feature_map(4).compose(ansatz)
    return [
        ketstream.Circuit.from_qiskit(theirs, weights=ansatz.parameters),
        ketstream.Circuit.from_pennylane(reuploading, 4, 4, (2, 4, 3)),
        ketstream.Circuit.from_pennylane(amplitudes, 2, 4),
        ketstream.Circuit.from_pennylane(bits, 2, 4),
    ]


def weights_of(circuit):
    return np.linspace(-1, 2, np.prod(circuit.weight_shape)).reshape(circuit.weight_shape)


def states_of(client, circuits):
    rows = [[0, 1, 0.3, 0.5], [1, 1, 0.9, 0.2]]
    return np.hstack([client.encode(rows, each, weights=weights_of(each)) for each in circuits])


def new_estimators(client, circuit):
    options = {"server": client, "weights": weights_of(circuit)}
    own = ketstream.sklearn
    theta = ParameterVector("theta", 8)
    trainable = library.z_feature_map(4).compose(
        library.real_amplitudes(4, reps=1).assign_parameters(theta)
    )
    kernel = ketstream.qiskit.TrainableKernel(trainable, training_parameters=theta, server=client)
    kernel.assign_training_parameters(np.arange(8) / 8)
    estimators = [
        make_pipeline(own.KernelTransformer(circuit, **options), SVC(kernel="precomputed")),
        make_pipeline(own.Expectations(circuit, observables=["Z0", {"X1": 2}], **options), SVC()),
        SVC(kernel=own.Kernel(circuit, **options)),
        SVC(kernel=own.ProjectedKernel("angle", server=client, gamma=2)),
        GaussianProcessRegressor(own.GaussianProcessKernel("angle", server=client), alpha=0.1),
        QSVC(quantum_kernel=ketstream.qiskit.Kernel(library.zz_feature_map(4), server=client)),
        QSVC(quantum_kernel=kernel),
    ]
    indices = own.Expectations("basis", server=client).fit([[1], [5]])
    return [each.fit(X[::5], Y[::5]) for each in estimators], indices


def scores_of(estimators, indices):
    methods = [getattr(each, "decision_function", each.predict) for each in estimators]
    scores = [method(X[1::30]) for method in methods]
    return np.concatenate([*scores, indices.transform([[6]])], axis=None)


def values_and_gradients_of(network):
    import torch

    values = network(torch.tensor(X[:3]))
    results = [values, *torch.autograd.grad(values.square().sum(), list(network.parameters()))]
    return torch.cat([each.detach().ravel() for each in results]).numpy()


def store_circuits_and_models(address, folder):
    """Every model's client has a token, which the releases up to 0.1.0 wrote into the file."""
    import torch

    from ketstream.torch import CircuitLayer

    client = ketstream.Client(address, token=(folder / "tokens").read_text())
    circuits = new_circuits()
    for number, circuit in enumerate(circuits):
        circuit.save(folder / f"circuit{number}.json")
    layer = CircuitLayer(client, circuits[0], ["Z0", "X1 Y2"], timeout=60)
    network = torch.nn.Sequential(torch.nn.Linear(4, 4), layer).double()
    torch.save(network, folder / "network.pt")
    torch.save(network.state_dict(), folder / "weights.pt")
    joblib.dump(estimators := new_estimators(client, circuits[1]), folder / "estimators.joblib")
    results = states_of(client, circuits), scores_of(*estimators), values_and_gradients_of(network)
    (folder / "models.pickle").write_bytes(pickle.dumps((client, circuits, network, results)))


def load_circuits_and_models(folder):
    import torch

    client, circuits, network, results = pickle.loads((folder / "models.pickle").read_bytes())
    states, scores, values = results
    from_json = [ketstream.Circuit.load(path) for path in sorted(folder.glob("circuit*.json"))]
    assert from_json == circuits
    assert np.allclose(states_of(client, circuits), states, 0, 1e-12)
    assert np.allclose(scores_of(*joblib.load(folder / "estimators.joblib")), scores, 0, 1e-9)
    saved = torch.load(folder / "network.pt", weights_only=False)
    assert np.allclose(values_and_gradients_of(saved), values, 0, 1e-12)
    network[1].reset_parameters()
    network.load_state_dict(torch.load(folder / "weights.pt"))
    assert np.allclose(values_and_gradients_of(network), values, 0, 1e-12)
    assert (folder / "tokens").read_bytes() not in pickle.dumps(network)


if __name__ == "__main__":
    action, top, guarded, *addresses = sys.argv[1:]
    print(Path(ketstream.__file__).parent)
    for number, address in enumerate(addresses):
        folder = Path(top, f"address{number}")
        if action == "store":
            folder.mkdir()
            store(ketstream.Client(address, retries=2), address, folder)
        else:
            load(folder)
    # The first release had no circuits.
    if action == "store" and hasattr(ketstream, "Circuit"):
        store_circuits_and_models(guarded, Path(top))
    if action == "load" and Path(top, "models.pickle").exists():
        load_circuits_and_models(Path(top))
