"""Each commit in releases.txt beside today's code. They need the repository's history."""

import contextlib
import itertools
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ketstream
from scripts.local_server import ROOT, LocalServer
from tests.support.clients import LANGUAGES, client_in
from tests.support.tools import run

pytestmark = pytest.mark.checkout

HERE = Path(__file__).parent
TODAY = ROOT / "client/python/src"
RELEASES = (HERE / "releases.txt").read_text().split()
# Today's clients refuse these releases' servers, which have no circuits.
TOO_OLD = ["6c3e22a"]


def source_of(release, folder):
    (source := folder / "source").mkdir()
    run("git", "-C", ROOT, "archive", "--output", source / "source.tar", release)
    run("tar", "--extract", "--file", "source.tar", cwd=source)
    return source


def server_of(release, folder):
    source, cmake = source_of(release, folder), [ROOT / "dev", "--environment", "default", "cmake"]
    options = ["-DKETSTREAM_CUDA=OFF", "-DKETSTREAM_TESTS=OFF", "-GNinja"]
    run(*cmake, "-S", source, "-B", source / "build", *options)
    run(*cmake, "--build", source / "build", "--target", "ketstream-server")
    return source / "build/bin/ketstream-server"


@contextlib.contextmanager
def servers(folder, program="ketstream-server"):
    """An open server, and one that needs the token in the folder."""
    (folder / "tokens").write_text("a-released-t0ken")
    with (
        LocalServer("--devices=cpu", program=program) as server,
        LocalServer("--devices=cpu", f"--token_file={folder}/tokens", program=program) as guarded,
    ):
        yield server, guarded


def run_program(package, action, folder, server, guarded):
    environment = os.environ | {"PYTHONPATH": str(package)}
    command = [sys.executable, HERE / "released_program.py", action, folder, guarded.tcp]
    printed = run(*command, server.tcp, server.unix, env=environment, cwd=folder)
    assert printed.strip() == str(package / "ketstream")


@pytest.mark.parametrize("release", RELEASES)
def test_released_client_works_with_todays_server_and_what_it_stored_opens(release, tmp_path):
    source = source_of(release, tmp_path) / "client/python"
    run("uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "package")
    with servers(tmp_path) as running:
        run_program(tmp_path / "package", "store", tmp_path, *running)
        assert (tmp_path / "models.pickle").exists() == (release not in TOO_OLD)
        run_program(TODAY, "load", tmp_path, *running)


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("release", [each for each in RELEASES if each not in TOO_OLD])
def test_todays_clients_work_with_the_released_server(release, tmp_path):
    with servers(tmp_path, server_of(release, tmp_path)) as (server, guarded):
        run_program(TODAY, "store", tmp_path, server, guarded)
        for address, language in itertools.product([server.tcp, server.unix], LANGUAGES):
            with client_in(language, address) as client:
                for _ in range(3):
                    client.encode(3000, qubits=10)
                    client.gram(3000)
                client.take(500)
        with ketstream.Client(server.unix) as client:
            x = client.empty((3, 1))
            x[:, 0] = 0, 1, 2
            for start in [0, 1]:
                assert np.array_equal(client.encode(x[start:], "basis", 2), np.eye(4)[start:3])
            with pytest.raises(ketstream.Error, match="no operation 'probabilities'") as raised:
                client.probabilities(x, "angle")
            assert raised.value.cause == "old_server"


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("release", TOO_OLD)
def test_todays_clients_say_that_an_earlier_server_is_too_old(release, tmp_path):
    with LocalServer("--devices=cpu", program=server_of(release, tmp_path)) as server:
        for address, language in itertools.product([server.tcp, server.unix], LANGUAGES):
            with client_in(language, address) as client:
                for call in [client.encode, client.gram]:
                    with pytest.raises(ketstream.Error, match="too old") as raised:
                        call()
                    assert raised.value.cause == "old_server"
