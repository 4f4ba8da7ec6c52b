"""The private server behind the address "local", and the server's program."""

import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from ketstream import _fork
from ketstream._errors import Error, MissingExtra

# A driver that isn't kept loaded takes some seconds for each GPU.
_START_SECONDS = 120
# The server's other flags come from the environment, as any server's do.
_UNSET = ["metrics_listen", "health_listen", "token_file", "tls_cert", "tls_key", "tls_client_ca"]


def program() -> str:
    """The one in the wheel ketstream-server, or else the one on the path."""
    package = importlib.util.find_spec("ketstream_server")
    if package and package.origin:
        return str(Path(package.origin).with_name("bin") / "ketstream-server")
    if found := shutil.which("ketstream-server"):
        return found
    message = "running a server needs Linux and ketstream-server: pip install 'ketstream[server]'"
    raise MissingExtra(message, cause="missing_extra")


class _Server:
    """It watches this process, and removes its own folder when that has ended."""

    def __init__(self) -> None:
        command = [program(), *(f"--{name}=" for name in _UNSET), "--shutdown_grace=0"]
        self._folder = tempfile.mkdtemp(prefix="ketstream-")
        self.socket = os.path.join(self._folder, "grpc.sock")
        command += [f"--listen=unix:{self.socket}", "--socket_mode=600", f"--parent={os.getpid()}"]
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            try:
                self._start(command, log.fileno())
            except OSError as error:
                log.seek(0)
                lines = log.read().splitlines()[-20:]
                message = "\n".join([f"the local server didn't start: {error}", *lines])
                raise Error(message, cause="cannot_start") from None

    def answers(self) -> bool:
        """Unlike waiting for the process, this works in a forked child too."""
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(self.socket)
            except OSError:
                return False
        return True

    def remove_folder(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, command: list[str], log: int) -> None:
        process, give_up = None, time.monotonic() + _START_SECONDS
        try:
            # In a session of its own, it outlasts the Ctrl-C that ends one call.
            # Popen would wait for a child that was forked meanwhile to close a pipe of Popen's.
            with _fork.gate.briefly():
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            _fork.guard(process, self)
            while not self.answers():
                if process.poll() is not None:
                    raise ChildProcessError(f"it ended with status {process.returncode}")
                if time.monotonic() > give_up:
                    raise TimeoutError(f"it wasn't listening after {_START_SECONDS} s")
                time.sleep(0.002)
        except BaseException:
            if process:
                process.kill()
                process.wait()
            self.remove_folder()
            raise


# A forked child uses its parent's server for as long as that answers.
_server: _Server | None = None
# By process, since another thread may hold the parent's at a fork.
_locks: dict[int, threading.Lock] = {}


def address() -> str:
    """Starts the server if there is none, or if it has ended."""
    global _server
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if _server is None or not _server.answers():
            if _server:
                _server.remove_folder()
            _server = _Server()
        return f"unix:{_server.socket}"
