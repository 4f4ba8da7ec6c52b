"""Each commit in releases.txt beside today's code. They need the repository's history."""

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


@pytest.fixture(scope="module", params=(HERE / "releases.txt").read_text().split())
def release(request, tmp_path_factory):
    """Its source tree."""
    folder = tmp_path_factory.mktemp("release")
    run("git", "-C", ROOT, "archive", "--output", folder / "source.tar", request.param)
    run("tar", "--extract", "--file", "source.tar", cwd=folder)
    return folder


def run_program(package, address, folder, action):
    environment = os.environ | {"PYTHONPATH": str(package)}
    command = [sys.executable, HERE / "released_program.py", address, folder, action]
    assert run(*command, env=environment, cwd=folder).strip() == str(package / "ketstream")


def test_released_client_works_with_todays_server_and_what_it_stored_opens(release, tmp_path):
    run("uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, release / "client/python")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "package")
    with LocalServer("--devices=cpu") as server:
        for address in [server.tcp, server.unix]:
            run_program(tmp_path / "package", address, tmp_path, "store")
            run_program(TODAY, address, tmp_path, "load")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_todays_clients_work_with_the_released_server(release, tmp_path):
    cmake = [ROOT / "dev", "--environment", "default", "cmake"]
    options = ["-DKETSTREAM_CUDA=OFF", "-DKETSTREAM_TESTS=OFF", "-GNinja"]
    run(*cmake, "-S", release, "-B", release / "build", *options)
    run(*cmake, "--build", release / "build", "--target", "ketstream-server")
    with LocalServer("--devices=cpu", program=release / "build/bin/ketstream-server") as server:
        for address in [server.tcp, server.unix]:
            run_program(TODAY, address, tmp_path, "store")
            for language in LANGUAGES:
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
