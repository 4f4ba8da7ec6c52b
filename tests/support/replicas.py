"""Servers behind one name."""

import contextlib
import threading

from scripts.local_server import LocalServer
from tests.support.dns import NameServer
from tests.support.ports import free_port


class Replicas(contextlib.ExitStack):
    """Each has the same port, on a loopback address of its own.

    The name server learns of each later change `stale_seconds` after it.
    """

    def __init__(self, count, *flags, stale_seconds=0, **options):
        super().__init__()
        self._flags, self._options, self._stale_seconds = flags, options, 0
        self._port = free_port()
        self._names = self.enter_context(NameServer())
        self.servers = []
        for _ in range(count):
            self.add()
        self._stale_seconds = stale_seconds
        self.name = self._names.target(self._port)

    def add(self):
        host = f"127.0.0.{len(self.servers) + 2}"
        listen = f"--listen={host}:{self._port}"
        self.servers.append(self.enter_context(LocalServer(listen, *self._flags, **self._options)))
        self._publish(self._names.addresses.append, host)
        return self.servers[-1]

    def withdraw(self, server):
        self._publish(self._names.addresses.remove, server.tcp.rpartition(":")[0])

    def _publish(self, change, host):
        if self._stale_seconds:
            threading.Timer(self._stale_seconds, change, [host]).start()
        else:
            change(host)
