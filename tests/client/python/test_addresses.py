"""The address "local", `ketstream serve`, and a server that isn't there."""

import contextlib
import os
import pickle
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import ketstream
from tests.support.process import is_serving
from tests.support.tools import background, free_port, run
from tests.support.wire import eventually

START = """
import os, sys, ketstream
def state(client=ketstream.Client("local")):
    return client.encode([3, 4], "amplitude").real.tolist()
def servers():
    import contextlib, pathlib
    children = []
    # Threads' lists of children would do, but a thread that ends hands its list to another.
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if b"PPid:\\t%d\\n" % os.getpid() in pathlib.Path("/proc", pid, "status").read_bytes():
                children.append(pid)
    return children
"""


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path_factory):
    """Where the private server's own folder goes. A socket's path has to be short."""
    path = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(path))
    monkeypatch.setenv("KETSTREAM_DEVICES", "cpu")
    return path


def python(text):
    return run(sys.executable, "-c", START + text).splitlines()


def sockets_of(pid):
    """The lines of /proc/net that list the process's sockets, by kind."""
    own = set()
    for each in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It has been closed since.
            own.add(os.readlink(each))
    return {
        kind: [
            words
            for words in map(str.split, Path("/proc/net", kind).read_text().splitlines()[1:])
            if f"socket:[{words[6 if kind == 'unix' else 9]}]" in own
        ]
        for kind in ["tcp", "tcp6", "unix"]
        if Path("/proc/net", kind).exists()
    }


@pytest.mark.parametrize("end", ["exit", "kill"])
def test_server_is_private_shared_by_clients_and_ends_with_its_process(
    folder, device, end, monkeypatch
):
    monkeypatch.setenv("KETSTREAM_DEVICES", device)
    # Settings that are meant for a public server don't reach this one.
    for name in ["LISTEN", "HEALTH_LISTEN", "METRICS_LISTEN"]:
        monkeypatch.setenv(f"KETSTREAM_{name}", "127.0.0.1:0")
    monkeypatch.setenv("KETSTREAM_TOKEN_FILE", "missing")
    # The thread that starts the server ends long before the process does.
    text = """
import threading, time
thread = threading.Thread(target=state); thread.start(); thread.join(); time.sleep(0.3)
assert state(ketstream.Client("local")) == state() == [[0.6, 0.8]]
print(*servers(), flush=True); sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with background(sys.executable, "-X", "dev", "-c", START + text, **pipes) as process:
        (pid,) = map(int, process.stdout.readline().split())
        (own,) = folder.iterdir()
        assert stat.S_IMODE(own.stat().st_mode) == 0o700
        sockets = sockets_of(pid)
        names = {words[-1] for words in sockets.pop("unix") if len(words) > 7}
        # NVIDIA's driver has one of its own in every process.
        assert {name for name in names if not name.startswith("@cuda-")} == {
            f"{own}/grpc.sock",
            f"{own}/grpc.sock.fd",
        }
        assert not any(sockets.values())
        if end == "kill":
            process.kill()
        assert process.communicate()[1] == b""
    assert eventually(lambda: not own.exists())
    assert eventually(lambda: not Path(f"/proc/{pid}/exe").exists())


def test_server_outlasts_ctrl_c_and_is_replaced_if_it_dies(folder):
    text = """
import signal
os.setpgrp(); state(); first = servers()
signal.signal(signal.SIGINT, lambda *_: None); os.killpg(0, signal.SIGINT)
state(); print(servers() == first)
os.kill(int(first[0]), signal.SIGKILL)
print(state(), set(servers()) > set() and servers() != first)
"""
    assert python(text) == ["True", "[[0.6, 0.8]] True"]
    assert eventually(lambda: not list(folder.iterdir()))


def test_forked_child_shares_the_server_and_leaves_it_running():
    text = """
state(); first = servers()
if not (child := os.fork()):
    print(state(), servers(), flush=True); sys.exit()
os.waitpid(child, 0)
print(state(), servers() == first)
"""
    assert python(text) == ["[[0.6, 0.8]] []", "[[0.6, 0.8]] True"]


def test_joblib_workers_and_a_stored_model_start_their_own(folder, tmp_path):
    text = f"""
import pickle, numpy, ketstream.sklearn, sklearn.svm, sklearn.model_selection
x = numpy.linspace(0, 1, 12)[:, None]
model = sklearn.svm.SVC(kernel=ketstream.sklearn.Kernel("angle", server="local"))
options = dict(cv=2, n_jobs=2, error_score="raise")
search = sklearn.model_selection.GridSearchCV(model, {{"C": [1, 9]}}, **options)
pickle.dump(search.fit(x, x[:, 0] > 0.5), open({str(tmp_path / "model")!r}, "wb"))
"""
    python(text)
    load = f"import pickle; model = pickle.load(open({str(tmp_path / 'model')!r}, 'rb'))"
    assert python(f"{load}; print(model.predict([[0], [1]]))") == ["[False  True]"]
    assert eventually(lambda: not list(folder.glob("ketstream-*")))


def test_log_is_in_the_error_if_it_cannot_start(folder, monkeypatch):
    monkeypatch.setenv("KETSTREAM_DEVICES", "99")
    lines = python("try: state()\nexcept ketstream.Error as error: print(error.cause, error)")
    assert lines[0] == "cannot_start the local server didn't start: it ended with status 1"
    assert "can't use GPU 99" in lines[-1]
    assert not list(folder.iterdir())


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
