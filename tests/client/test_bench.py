"""ketstream-bench, which is also the C++ client as a process of its own."""

import json
import subprocess

import pytest

from scripts.local_server import BIN, LocalServer

# Separate PID, IPC, network and mount namespaces, in which the command is process 1.
ISOLATED = ["unshare", "--pid", "--ipc", "--net", "--mount-proc", "--fork", "--kill-child"]


@pytest.fixture
def namespaces():
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user can't make namespaces")


def bench(address, *flags, launcher=()):
    command = [*launcher, BIN / "ketstream-bench", f"--server={address}", "--warmup=0", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def figures(address, *flags, launcher=()):
    result = bench(address, "--json", *flags, launcher=launcher)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_default_is_the_loader_workload(device):
    with LocalServer(f"--devices={device}") as server:
        result = figures(server.tcp)
        assert server.metric("encoded_vectors_total") == 200 * 64
        assert server.metric("input_bytes_total") == 200 * 64 * 1024 * 8
    assert (result["batches"], result["prefetch"], result["checked_rows"]) == (200, 4, 4)
    assert result["route"] == "rows inline, states inline"
    assert result["vectors_per_second"] == pytest.approx(200 * 64 / result["seconds"])
    assert result["latency_p50_ms"] <= result["latency_p99_ms"] <= result["latency_max_ms"]


@pytest.mark.parametrize("encoding", ["basis", "pennylane-basis", "iqp"])
def test_several_clients_with_borrowed_rows(server, encoding):
    flags = ["--clients=3", "--batches=20", "--check_every=1", "--input=borrowed"]
    result = figures(server.unix, f"--encoding={encoding}", "--dtype=complex64", *flags)
    assert result["checked_rows"] == 60
    assert result["route"] == "rows in a host region, states in a host region"


def test_progress_and_ceilings_as_text(server):
    result = bench(server.tcp, "--duration=1.2s", "--ceilings")
    assert "1 s" in result.stderr
    assert "input_share_of_bare" in result.stdout
    assert "results_share_of_bare" in result.stdout


def test_bad_flags_are_named(server):
    assert "must be one of gpu, host" in bench(server.tcp, "--results=disk").stderr
    assert "unknown encoding" in bench(server.tcp, "--encoding=none").stderr


def test_host_regions_cross_namespaces(namespaces, server):
    assert (
        "host region" in figures(server.unix, "--host_sharing=always", launcher=ISOLATED)["route"]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("sharing", ["descriptor", "handle"])
def test_gpu_regions_cross_namespaces(namespaces, sharing):
    flags = ["--input=gpu", "--results=gpu", f"--gpu_sharing={sharing}", "--check_every=1"]
    with LocalServer("--devices=0") as server:
        assert figures(server.unix, *flags, launcher=ISOLATED)["checked_rows"] == 200


@pytest.mark.gpu
def test_gpu_arrays_go_through_the_host_if_no_way_of_sharing_works(namespaces):
    """This server has no descriptors, and CUDA refuses a handle between equal PIDs."""
    launcher = [flag for flag in ISOLATED if flag != "--net"]
    options = {"program": "ketstream-failing-server", "environment": {"WITHOUT_DESCRIPTORS": "1"}}
    flags = ["--input=gpu", "--results=gpu", "--check_every=1"]
    with LocalServer("--devices=0", launcher=launcher, **options) as server:
        assert figures(server.unix, *flags, launcher=ISOLATED)["checked_rows"] == 200


@pytest.mark.gpu
def test_with_equal_pids_a_descriptor_works_and_a_handle_says_why_not(namespaces):
    launcher = [flag for flag in ISOLATED if flag != "--net"]
    with LocalServer("--devices=0", launcher=launcher) as server:
        assert figures(server.unix, "--results=gpu", launcher=ISOLATED)["checked_rows"] == 4
        result = bench(server.unix, "--results=gpu", "--gpu_sharing=handle", launcher=ISOLATED)
    assert "both have PID 1" in result.stderr
    assert "share by descriptor" in result.stderr
