"""Builds the image and runs it, with buildah, on a base that debootstrap makes."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ketstream
from scripts.local_server import ROOT
from tests.support.ports import free_port
from tests.support.tools import background, needs, run
from tests.support.wire import eventually

pytestmark = [
    pytest.mark.checkout,
    pytest.mark.long,
    pytest.mark.timeout(3600),
    needs("buildah", "debootstrap"),
    pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root"),
]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The command, with a container named "server" of the built image."""
    folder = tmp_path_factory.mktemp("image")
    command = ["env", "BUILDAH_ISOLATION=chroot", "buildah", "--storage-driver=vfs"]
    command += [f"--root={folder}/storage", f"--runroot={folder}/run"]
    base = folder / "base"
    run("debootstrap", "--variant=minbase", "--include=ca-certificates", "bookworm", base)
    # The build downloads as this host does: with its authorities, and with the pixi that it has.
    shutil.copytree(
        "/usr/local/share/ca-certificates",
        base / "usr/local/share/ca-certificates",
        dirs_exist_ok=True,
    )
    run("chroot", base, "/usr/sbin/update-ca-certificates", env={"PATH": "/usr/sbin:/usr/bin"})
    pixi = Path(os.environ["PIXI_EXE"])
    run(*command, "from", "--name=base", "scratch")
    run(*command, "add", "base", base, "/")
    trust = "--env=SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"
    run(*command, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", trust, "base")
    run(*command, "commit", "--rm", "base", "localhost/base")
    options = ["--build-arg=BASE=localhost/base", "--build-arg=CUDA_ARCHITECTURES=90"]
    options += [f"--volume={pixi.parent.parent}:/root/.pixi:ro", "--format=docker", "--pull-never"]
    run(*command, "build", *options, "--tag=localhost/ketstream", ROOT)
    run(*command, "from", "--name=server", "--pull-never", "localhost/ketstream")
    yield command
    shutil.rmtree(folder)


def test_image_has_cublas_and_no_compiler(buildah):
    root = Path(run(*buildah, "mount", "server").strip())
    names = {path.name for path in root.rglob("*") if path.parent.name == "bin"}
    assert "ketstream-server" in names
    assert not names & {
        "cc",
        "gcc",
        "g++",
        "cc1",
        "clang",
        "nvcc",
        "ld",
        "cmake",
        "pixi",
        "python3",
    }
    library = "/opt/ketstream/lib/libcublas.so.13"
    preload = ["--env", "LD_LIBRARY_PATH=/opt/ketstream/lib"]
    assert "not found" not in run(*buildah, "run", *preload, "server", "ldd", library)


def test_server_loads_the_driver_from_where_gke_mounts_it(buildah, tmp_path):
    # Any library can stand in for the driver: the loader's log says which file it opened.
    root = Path(run(*buildah, "mount", "server").strip())
    shutil.copy(root / "opt/ketstream/lib/libz.so.1", tmp_path / "libcuda.so.1")
    tmp_path.chmod(0o755)
    folder = "/usr/local/nvidia/lib64"
    inside = [*buildah, "run", f"--volume={tmp_path}:{folder}:ro", "--env=LD_DEBUG=libs"]
    inside += [f"--env=KETSTREAM_{name}LISTEN=127.0.0.1:0" for name in ["", "HEALTH_", "METRICS_"]]
    command = [*inside, "server", "ketstream-server", "--devices=0"]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"calling init: {folder}/libcuda.so.1" in log


def test_image_serves_on_a_cpu_without_root_or_writing_and_stops_cleanly(buildah):
    config = json.loads(run(*buildah, "inspect", "--type=image", "ketstream"))["Docker"]["config"]
    addresses = {name: f"127.0.0.1:{free_port()}" for name in ["", "HEALTH_", "METRICS_"]}
    inside = [*buildah, "run", *[f"--env=KETSTREAM_{k}LISTEN={v}" for k, v in addresses.items()]]
    check = [*inside, "server", *config["Healthcheck"]["Test"][1:]]
    assert subprocess.call(check) == 1
    refused = subprocess.run(
        [*buildah, "run", "server", *config["Entrypoint"]], capture_output=True
    )
    assert b"--allow_anonymous" in refused.stderr

    root = Path(run(*buildah, "mount", "server").strip())
    # The shell becomes the server, so this is the server's own process id.
    start = ["sh", "-c", 'echo $$; exec "$0"', *config["Entrypoint"]]
    with background(*inside, "server", *start, stdout=subprocess.PIPE) as container:
        pid = int(container.stdout.readline())
        try:
            assert eventually(lambda: subprocess.call(check) == 0)
            assert re.search(r"Uid:\s+65532", Path(f"/proc/{pid}/status").read_text())
            with ketstream.Client(addresses[""]) as client:
                assert client.encode([3, 4], "amplitude", 1).tolist() == [[0.6, 0.8]]
                assert np.isclose(
                    client.gram([[0.1, 0.2], [0.3, 0.4]], "qiskit-zz", 2)[0, 1], 0.1034841
                )
        finally:
            os.kill(pid, signal.SIGTERM)
        assert container.wait() == 0
    assert [path for path in root.rglob("*") if path.lstat().st_uid == 65532] == []
