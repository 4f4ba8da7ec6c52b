"""A saved model holds no token, and the saving program's workers still have it."""

import base64
import copy
import io
import multiprocessing
import os
import pickle
import signal
import stat
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.svm import SVC

import ketstream
from ketstream import sklearn
from scripts.local_server import LocalServer
from tests.support.circuits import layers

TOKEN = "n0t-f0r-the-f1le"
X = np.random.default_rng(0).uniform(0, 1, (12, 2))
Y = np.arange(12) % 2

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    path = tmp_path_factory.mktemp("secrets") / "tokens"
    path.write_text(TOKEN)
    return path


@pytest.fixture(scope="module")
def guarded(tokens):
    with LocalServer("--devices=cpu", f"--token_file={tokens}") as server:
        yield server


@pytest.fixture
def client(guarded, monkeypatch):
    monkeypatch.delenv("KETSTREAM_SERVER", raising=False)
    monkeypatch.delenv("KETSTREAM_CLIENT_TOKEN_FILE", raising=False)
    with ketstream.Client(guarded.tcp, token=TOKEN) as connected:
        yield connected


def holds_token(data):
    token = TOKEN.encode()
    return any(form in data for form in [token, token.hex().encode(), base64.b64encode(token)])


def works(client):
    return client.encode([3, 4], "amplitude").tolist() == [[0.6, 0.8]]


def saved_by_another_program(address, path, prelude="", then=""):
    """The program's pickle of a client, and its exit status."""
    code = f"""{prelude}
import os, pickle, sys, ketstream
with open(sys.argv[2], "wb") as file:
    pickle.dump(ketstream.Client(sys.argv[1], token=input()), file)
{then}"""
    ended = subprocess.run([sys.executable, "-c", code, address, path], input=TOKEN.encode())
    return path.read_bytes(), ended.returncode


def test_no_way_of_saving_writes_the_token(client, tmp_path):
    torch, dill, cloudpickle = map(pytest.importorskip, ["torch", "dill", "cloudpickle"])
    algorithms = pytest.importorskip("qiskit_machine_learning.algorithms")
    from ketstream.qiskit import Kernel
    from ketstream.torch import CircuitLayer, EncodedLoader

    qsvc = algorithms.QSVC(quantum_kernel=Kernel("qiskit-zz", server=client)).fit(X, Y)
    estimators = [
        SVC(kernel=sklearn.Kernel(server=client)).fit(X, Y),
        sklearn.Expectations(server=client).fit(X),
        sklearn.KernelTransformer(server=client).fit(X),
        sklearn.GaussianProcessKernel(server=client),
        qsvc,
    ]
    model = [client, CircuitLayer(client, layers(2, 1)), EncodedLoader([X], client, "angle")]
    model += estimators
    savers = [(each.dump, each.load) for each in (pickle, joblib, cloudpickle, dill)]
    for dump, load in [*savers, (torch.save, lambda file: torch.load(file, weights_only=False))]:
        dump(model, file := io.BytesIO())
        assert not holds_token(file.getvalue())
        loaded = load(io.BytesIO(file.getvalue()))
        assert works(loaded[0])
        assert np.array_equal(loaded[3].decision_function(X), estimators[0].decision_function(X))
    qsvc.to_dill(str(tmp_path / "qsvc"))
    assert not holds_token((tmp_path / "qsvc").read_bytes())
    shown = [model, vars(client), client.__getstate__(), [each.get_params() for each in estimators]]
    assert not holds_token(repr(shown).encode())


def test_copies_keep_the_token_after_the_original_has_gone(guarded):
    original = ketstream.Client(guarded.unix, token=TOKEN)
    stored = pickle.dumps(original)
    for make in [copy.copy, copy.deepcopy, lambda c: clone(sklearn.Kernel(server=c)).server]:
        with make(original) as copied:
            assert works(copied)
    del original, copied
    with pickle.loads(stored) as loaded:
        assert works(loaded)


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_that_are_older_than_the_client(guarded, start):
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        assert pool.submit(os.getpid).result() != os.getpid()
        client = ketstream.Client(guarded.tcp, token=f" {TOKEN}{' ' * len(start)}")
        assert pool.submit(client.encode, [3, 4], "amplitude").result().tolist() == [[0.6, 0.8]]
        # The worker's own pickle is opened only after the worker and the original have gone.
        returned = pool.submit(pickle.dumps, client).result()
    del client
    assert not holds_token(returned)
    with pickle.loads(returned) as loaded:
        assert works(loaded)


def test_joblibs_workers_that_are_older_than_the_client(guarded):
    with joblib.Parallel(2) as parallel:
        assert os.getpid() not in parallel(joblib.delayed(os.getpid)() for _ in range(2))
        client = ketstream.Client(guarded.tcp, token=f"{TOKEN}\n")
        (states,) = parallel([joblib.delayed(client.encode)([3, 4], "amplitude")])
    get_reusable_executor().shutdown()
    assert states.tolist() == [[0.6, 0.8]]


@pytest.mark.long
def test_joblibs_workers_return_models_that_work(client):
    model = SVC(kernel=sklearn.Kernel(server=client))
    options = {"cv": 2, "return_estimator": True, "error_score": "raise"}
    results = [cross_validate(model, X, Y, n_jobs=jobs, **options) for jobs in (1, 2)]
    get_reusable_executor().shutdown()
    assert np.array_equal(*[each["estimator"][0].decision_function(X) for each in results])


@pytest.mark.long
def test_dasks_local_cluster(client):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as dask:
        assert dask.submit(client.encode, [3, 4], "amplitude").result().tolist() == [[0.6, 0.8]]


def test_later_program_is_told_how_to_give_a_token(client, guarded, tokens, tmp_path, monkeypatch):
    stored, _ = saved_by_another_program(guarded.tcp, tmp_path / "model")
    with pickle.loads(stored) as loaded:
        for call in [loaded.describe, lambda: works(loaded), lambda: loaded.gram(X, "angle")]:
            with pytest.raises(ketstream.Unauthenticated, match=r"\$KETSTREAM_CLIENT_TOKEN_FILE"):
                call()
        monkeypatch.setenv("KETSTREAM_CLIENT_TOKEN_FILE", str(tokens))
        # This says that the token is another server's.
        monkeypatch.setenv("KETSTREAM_SERVER", f"unix:{tmp_path}/other")
        with pytest.raises(ketstream.Unauthenticated):
            works(loaded)
        monkeypatch.setenv("KETSTREAM_SERVER", guarded.tcp)
        assert works(loaded)
        monkeypatch.delenv("KETSTREAM_SERVER")
        assert works(copy.deepcopy(loaded))
        assert not holds_token(pickle.dumps(loaded))
    with pytest.raises(ketstream.Unauthenticated):
        works(pickle.loads(pickle.dumps(ketstream.Client(guarded.tcp))))


def test_ticket_tells_nothing_and_serves_only_its_address(client, guarded, tmp_path):
    state = client.__getstate__()
    other, _ = saved_by_another_program(guarded.tcp, tmp_path / "model")
    key, path = state["token_ticket"]
    assert key.encode() not in other
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    assert not holds_token(Path(path).read_bytes())
    moved = ketstream.Client()
    moved.__setstate__({**state, "address": guarded.unix})
    with pytest.raises(ketstream.Unauthenticated):
        works(moved)


def test_killed_program_leaves_no_file(guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    stored, status = saved_by_another_program(
        guarded.tcp, tmp_path / "model", then="os.kill(os.getpid(), 9)"
    )
    assert (status, os.listdir(tmp_path)) == (-signal.SIGKILL, ["model"])
    assert not holds_token(stored)


def test_system_without_memfd_uses_a_file_until_the_program_ends(guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    worker = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb')).describe()"
    stored, status = saved_by_another_program(
        guarded.tcp,
        tmp_path / "model",
        prelude="import subprocess, ketstream._token; ketstream._token._new_memfd = lambda: None",
        then=f"subprocess.run([sys.executable, '-c', {worker!r}, sys.argv[2]], check=True)",
    )
    assert (status, os.listdir(tmp_path)) == (0, ["model"])
    assert str(tmp_path).encode() in stored
