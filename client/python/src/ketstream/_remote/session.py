"""A client's connection to a server, what it knows of the server, and its workspaces there."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from ketstream import _errors, _fork
from ketstream._deadline import Deadline
from ketstream._errors import Error, InvalidInput, Timeout, TooLarge, Unavailable
from ketstream._operations.operation import Operation
from ketstream._rpc.backoff import Backoff
from ketstream._rpc.connection import Connection
from ketstream._rpc.link import OpenLinks, Pool
from ketstream._settings import Settings
from ketstream._shared.workspace import Workspace
from ketstream._threads import Threads
from ketstream.v1 import encoder_pb2 as pb

# After a server has refused a workspace, it isn't asked again for this long.
_REFUSAL_SECONDS = 1.0
_REPLICA_SECONDS = 10.0
# The operations of a server whose description lists none.
_FIRST_OPERATIONS = frozenset(["states", "expectations", "gradient", "gram"])

T = TypeVar("T")


class Moved(Error):
    """The GPU array for a call's result went with its server, so the call must start again."""


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._process = os.getpid()
        self.connection = Connection(settings)
        self.threads = Threads(settings.copy_threads)
        self.wants_host_regions = bool(settings.shared_memory) or (
            settings.shared_memory is None and settings.is_unix
        )
        self.description = pb.DescribeResponse()
        self.operations = _FIRST_OPERATIONS
        # What batches are cut to: the most rows, and the least memory that an engine gives one.
        self.max_rows = self.max_host_bytes = self.max_bytes = 0
        self._described = False
        self._everyone = OpenLinks()
        _fork.when_dropped(self, self._everyone.close)
        # Of the calls that have no workspace.
        self.links = Pool(self._everyone, keeps=False)
        self._lock = threading.RLock()
        # By the `gpu` and `engine` that have asked. An engine has one workspace for them all.
        self._workspaces: dict[tuple[int | None, str], Workspace] = {}
        self._refused_until = 0.0
        # How many there are, and until when that is believed.
        self._replicas = 1, 0.0
        self._unshared: set[tuple[int, str]] = set()

    def prepare(self, deadline: Deadline) -> None:
        """Makes sure that the server's limits are known."""
        if self._everyone.closed:
            raise _errors.closed()
        if not self._described:
            self.describe(deadline, retries=True)
        elif self.connection.interrupted:
            with contextlib.suppress(Unavailable):  # The batches will wait for it to come back.
                self.describe(deadline)

    def is_settled(self, operation: Operation) -> bool:
        """Whether this process can send the operation with no need of `prepare` or `require`."""
        return (
            operation.name in self.operations
            and (not operation.needs or operation.needs in self.operations)
            and not (self._everyone.closed or self.connection.interrupted)
            and os.getpid() == self._process
        )

    def describe(self, deadline: Deadline, retries: bool = False) -> pb.DescribeResponse:
        if self._everyone.closed:
            raise _errors.closed()
        ask = self._describe_with_retries if retries else self.connection.describe
        server = ask(deadline)
        if not server.limits.max_pauli_terms:
            raise Error(
                f"the server at {self.settings.address} is too old for this client: it is an early "
                "0.1.0, without circuits or expectations. Upgrade the server",
                cause="old_server",
            )
        self.description = server
        self.operations = frozenset(server.operations) or _FIRST_OPERATIONS
        limits = [device.batch_limit for device in server.devices]
        self.max_rows = server.limits.max_rows
        self.max_host_bytes = min(each.host for each in limits)
        self.max_bytes = min(min(each.host, each.device or each.host) for each in limits)
        self.links.keeps = server.limits.max_idle_calls > 0
        self._described, self.connection.interrupted = True, False
        self._unshared = set()
        return server

    def require(self, operation: Operation, deadline: Deadline) -> None:
        """Refuses an operation that the server lacks, unless it has been upgraded meanwhile."""
        for name in filter(None, (operation.name, operation.needs)):
            if name not in self.operations and name not in self.describe(deadline).operations:
                lacks = f"operation {name!r}" if name == operation.name else "such observables"
                raise Error(
                    f"the server at {self.settings.address} has no {lacks}: it is version "
                    f"{self.description.version}. Upgrade the server",
                    cause="old_server",
                )

    def on_current_server(self, attempt: Callable[[], T], deadline: Deadline) -> T:
        """Starts again if the attempt was cut to fit a server that has since been replaced."""
        restarts = 0
        while True:
            limits = self.max_rows, self.max_host_bytes, self.max_bytes
            try:
                return attempt()
            except Moved as error:
                if restarts >= self.settings.retries:
                    raise Unavailable(str(error)) from None
            except TooLarge:
                with contextlib.suppress(Unavailable):  # Then the refusal stands.
                    self.describe(deadline)
                same = limits == (self.max_rows, self.max_host_bytes, self.max_bytes)
                if same or restarts > self.settings.retries:
                    raise
            restarts += 1

    def replicas(self, deadline: Deadline) -> int:
        """How many servers answer to the address."""
        if time.monotonic() >= self._replicas[1]:
            with contextlib.suppress(Unavailable):  # The batches will wait for one to come back.
                count = self.connection.count_replicas(deadline)
                self._replicas = count, time.monotonic() + _REPLICA_SECONDS
        return self._replicas[0]

    def close(self) -> None:
        self._everyone.close()
        self.links.close()
        self._workspaces = {}
        self.connection.close()
        self.threads = Threads(1)  # The old ones end once no stream has them.

    def workspace(self, gpu: int | None, engine: str, deadline: Deadline) -> Workspace | None:
        """Workspaces are kept, since pinning memory is slow. None means that all goes inline."""
        if gpu is None and not self.wants_host_regions:
            return None
        workspace = self._workspaces.get((gpu, engine))
        if workspace is None or not workspace.is_ready():
            workspace = None  # So that its memory is free for a new one.
            workspace = self._find_or_open(gpu, engine, deadline)
        if workspace and workspace.no_descriptors and self.settings.shared_memory:
            raise Error(workspace.no_descriptors, cause="cannot_share")
        return workspace

    def shares_gpu(self, gpu: int, engine: str, deadline: Deadline) -> bool:
        """Whether arrays can stay on that GPU, or have to go through the host."""
        if (gpu, engine) not in self._unshared:
            try:
                workspace = self.workspace(gpu, engine, deadline)
                return not (workspace and workspace.regions.goes_through_host)
            except Error as error:
                if error.cause in ("cannot_share", "missing_extra"):
                    self._unshared.add((gpu, engine))
                elif not isinstance(error, Unavailable):  # The batch will wait for the server.
                    raise
        return (gpu, engine) not in self._unshared

    def _describe_with_retries(self, deadline: Deadline) -> pb.DescribeResponse:
        """Asks as often as a batch is sent, but only for `connect_timeout` if nothing answers."""
        backoff, patience = Backoff(), Deadline(self.settings.patience, self.settings.address)
        while True:
            try:
                return self.connection.describe(deadline)
            except Unavailable as error:
                if "SSL routines" in str(error):  # TLS was refused, and would be again.
                    raise
                left = deadline.left() if error.cause else patience.left()
                if not (left and backoff.allows(self.settings.retries)) or self._everyone.closed:
                    raise
                try:
                    backoff.pause(error, deadline, at_most=left)
                except Timeout:
                    raise error from None  # It says why there was no answer.
                backoff.count(error)

    def _find_or_open(self, gpu: int | None, engine: str, deadline: Deadline) -> Workspace | None:
        optional = gpu is None and not self.settings.shared_memory
        if optional and time.monotonic() < self._refused_until:
            return None

        def find() -> Workspace:
            if self._everyone.closed:
                raise _errors.closed()
            kept = self._workspaces.get((gpu, engine))
            if kept is None or not self._is_usable(kept, deadline):
                del kept
                kept = self._workspaces[gpu, engine] = self._open(gpu, engine, deadline)
            return kept

        try:
            return deadline.run_locked(self._lock, find)
        except Error as error:
            if not (optional and error.cause in ("cannot_share", "too_many_calls")):
                raise
            self._refused_until = time.monotonic() + _REFUSAL_SECONDS
            return None

    def _is_usable(self, workspace: Workspace, deadline: Deadline) -> bool:
        """Forgets one that isn't."""
        if workspace.is_usable(deadline):
            return True
        workspace.links.close()
        self._workspaces = {key: w for key, w in self._workspaces.items() if w is not workspace}
        self.describe(deadline)  # It may be another server by now.
        return False

    def _open(self, ordinal: int | None, engine: str, deadline: Deadline) -> Workspace:
        gpu = None
        if ordinal is not None:
            with _fork.gate.briefly():
                from ketstream._shared.gpu import Gpu

            gpu = Gpu(ordinal)
            self._check_shared(ordinal, gpu.uuid, engine)
            engine = engine or gpu.uuid
        for workspace in dict.fromkeys(self._workspaces.values()):
            suits = not engine or engine in (workspace.engine.name, workspace.engine.uuid)
            if suits and self._is_usable(workspace, deadline):
                break
        else:
            pool = Pool(self._everyone, self.links.keeps)
            workspace = Workspace(self.connection, pool, engine, deadline)
        if gpu and not workspace.regions.gpu:
            workspace.regions.use_gpu(gpu, deadline)
        return workspace

    def _check_shared(self, ordinal: int, uuid: str, engine: str) -> None:
        devices = self.description.devices
        here = [device.name for device in devices if device.uuid == uuid]
        if not here:
            raise Error(
                f"states can't arrive on cuda:{ordinal} ({uuid}): the server at "
                f"{self.settings.address} uses {', '.join(d.uuid or d.name for d in devices)}. "
                "Start one on this GPU, or leave out device",
                cause="cannot_share",
            )
        if engine and engine not in (uuid, *here):
            message = f"engine {engine!r} isn't on this process's cuda:{ordinal}"
            raise InvalidInput(message, cause="cannot_share")
