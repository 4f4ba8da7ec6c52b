import ctypes
import functools
import sys

import pytest

import ketstream
from scripts.local_server import LocalServer


@functools.cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no GPU")


@pytest.fixture(
    scope="session", params=["cpu", pytest.param("0", id="cuda", marks=pytest.mark.gpu)]
)
def device(request):
    """A value for --devices: each test that uses it runs on both engines."""
    return request.param


@pytest.fixture(scope="session")
def server(device):
    """A server with default limits, which tests share."""
    with LocalServer(f"--devices={device}") as running:
        yield running


@pytest.fixture
def client(server):
    with ketstream.Client(server.tcp) as connected:
        yield connected


@pytest.fixture(params=["local", "server"])
def either(request, server):
    """A client of each host. "local" chooses its engine by itself, or by where the arrays are."""
    with ketstream.Client("local" if request.param == "local" else server.tcp) as connected:
        yield connected


@pytest.fixture(autouse=True)
def _drop_the_estimators_clients():
    """They would keep workspaces on the shared server, which other tests count."""
    yield
    if module := sys.modules.get("ketstream.sklearn._feature_map"):
        module._client_of.cache_clear()
