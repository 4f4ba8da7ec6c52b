"""`ketstream serve`, the default address, and a server that isn't there."""

import pickle
import signal
import subprocess
import sys

import pytest

import ketstream
from scripts.local_server import BIN
from tests.support.ports import free_port
from tests.support.process import is_serving
from tests.support.tools import background, run
from tests.support.wire import eventually


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path_factory):
    """For sockets, whose paths have to be short."""
    monkeypatch.setenv("KETSTREAM_DEVICES", "cpu")
    return tmp_path_factory.mktemp("t")


def test_server_ends_with_its_parent_and_removes_its_sockets(folder):
    flags = f"--listen=unix:{folder}/s --metrics_listen= --parent=$$"
    script = f"{BIN}/ketstream-server {flags} & read line"
    with background("sh", "-c", script, stdin=subprocess.PIPE) as parent:
        assert eventually((folder / "s.fd").exists)
        parent.kill()
        assert eventually(lambda: not folder.exists())


def test_stored_model_and_its_joblib_workers_use_their_own_engines(tmp_path):
    text = """
import pickle, numpy, ketstream.sklearn, sklearn.svm, sklearn.model_selection
x = numpy.linspace(0, 1, 12)[:, None]
model = sklearn.svm.SVC(kernel=ketstream.sklearn.Kernel("angle", server="local"))
options = dict(cv=2, n_jobs=2, error_score="raise")
search = sklearn.model_selection.GridSearchCV(model, {"C": [1, 9]}, **options)
pickle.dump(search.fit(x, x[:, 0] > 0.5), open("model", "wb"))
"""
    run(sys.executable, "-c", text, cwd=tmp_path)
    load = "import pickle; print(pickle.load(open('model', 'rb')).predict([[0], [1]]))"
    assert run(sys.executable, "-c", load, cwd=tmp_path) == "[False  True]\n"


def test_serve_becomes_the_server(folder):
    address = f"unix:{folder}/s"
    words = ["serve", "--listen", address, "--metrics_listen="]
    with background(sys.executable, "-m", "ketstream", *words, stderr=subprocess.PIPE) as process:
        # The socket's file appears a moment before it takes connections.
        assert any(b"listening on" in line for line in process.stderr)
        assert is_serving(address)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0


def test_environment_names_the_default_server(server, monkeypatch):
    from ketstream.sklearn import Kernel

    kernel = pickle.loads(pickle.dumps(Kernel("angle")))
    monkeypatch.setenv("KETSTREAM_SERVER", server.unix)
    with ketstream.Client() as client:
        assert client.encode([0], "angle").tolist() == [[1, 0]]
    assert kernel([0], [0]) == 1


def test_missing_server_is_one_plain_sentence(folder):
    for address in [f"127.0.0.1:{free_port()}", f"unix:{folder}/s"]:
        with pytest.raises(ketstream.Unavailable) as caught:
            ketstream.Client(address).describe()
        assert str(caught.value).startswith(f"no server is running at {address}; start one with")
