"""Servers behind one name."""

import contextlib

from scripts.local_server import LocalServer
from tests.support.dns import NameServer


class Replicas(contextlib.ExitStack):
    """Each has the same port, on a loopback address of its own."""

    def __init__(self, count, *flags, **options):
        super().__init__()
        self._flags, self._options, self._port = flags, options, 0
        self._names = self.enter_context(NameServer())
        self.servers = []
        for _ in range(count):
            self.add()
        self.name = self._names.target(self._port)

    def add(self):
        host = f"127.0.0.{len(self.servers) + 2}"
        listen = f"--listen={host}:{self._port}"
        self.servers.append(self.enter_context(LocalServer(listen, *self._flags, **self._options)))
        self._port = self.servers[0].tcp.rpartition(":")[2]
        self._names.addresses.append(host)
        return self.servers[-1]
