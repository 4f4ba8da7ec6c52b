"""Runs ketstream-server on loopback and a Unix socket, for the demo, tests and benchmarks."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parent.parent
# A bundle sets this to its own programs.
BIN = Path(os.environ.get("KETSTREAM_BIN", ROOT / "build/bin"))

# Loopback is never behind a proxy.
open_url = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class LocalServer:
    """A context manager. `launcher` is a command, such as unshare, that runs the server."""

    def __init__(
        self,
        *flags: str,
        environment: Mapping[str, str] = {},
        launcher: Sequence[str] = (),
        program: str = "ketstream-server",
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ketstream-")
        self._log = Path(self._folder.name, "log")
        self.unix = f"unix:{self._folder.name}/grpc.sock"
        listen = [f"--listen=127.0.0.1:0,{self.unix}", "--metrics_listen=127.0.0.1:0"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*launcher, BIN / program, *listen, *flags],
                stdout=log,
                stderr=log,
                env={**os.environ, **environment},
            )
        while not (
            ready := re.search(
                r"(?s)metrics on (\S+/metrics).*listening on ([^,\"\n]+)[,\"\n]", self.log()
            )
        ):
            if self.process.poll() is not None:
                raise RuntimeError(f"the server exited:\n{self.log()}")
            time.sleep(0.005)
        self.metrics_url: str = ready[1]
        self.tcp: str = ready[2]

    def log(self) -> str:
        return self._log.read_text()

    def status(self, field: str) -> int:
        """One of the process's sizes in /proc, such as VmRSS, in bytes."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", text)[0]) << 10

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def scrape(self) -> str:
        with open_url(self.metrics_url) as response:
            return str(response.read().decode())

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the series of ketstream_`name` that have these labels."""
        lines = re.findall(rf"(?m)^ketstream_{name}[{{ ].*\n", self.scrape())
        if not lines:
            raise KeyError(name)
        return sum(
            sample.value
            for family in text_string_to_metric_families("".join(lines))
            for sample in family.samples
            if labels.items() <= sample.labels.items()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
