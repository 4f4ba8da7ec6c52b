"""The client's side of a workspace: the slots that it lends, and the links that may use them."""

import functools
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress

from ketstream import _fork
from ketstream._deadline import Deadline
from ketstream._errors import Error, TooLarge, Unavailable
from ketstream._rpc import framing
from ketstream._rpc.connection import Connection
from ketstream._rpc.doorbell import Doorbell
from ketstream._rpc.link import Pool
from ketstream._shared.arena import Arena
from ketstream._shared.gpu_rows import GpuRows
from ketstream._shared.lasting import LastingSlot, OwnMemory
from ketstream._shared.lease import Lease
from ketstream._shared.pages import PAGE_BYTES
from ketstream._shared.regions import Regions
from ketstream._shared.slot import Slot
from ketstream._threads import start_safely


def _repeat(
    method: weakref.WeakMethod[Callable[[], None]], until: "threading.Lock", seconds: float
) -> None:
    while not until.acquire(timeout=seconds) and (alive := method()):
        alive()
        del alive


def _close_quietly(cleanup: ExitStack) -> None:
    """Each step runs even if one before it fails, as they do once the GPU has failed."""
    with suppress(Error):
        cleanup.close()


class Workspace:
    def __init__(self, connection: Connection, pool: Pool, engine: str, deadline: Deadline) -> None:
        self._connection = connection
        self.links = pool
        # The slots of Client.empty's arrays.
        self.lasting: list[weakref.ref[LastingSlot]] = []
        # Whether such a slot's span may have been left copy-on-write by an earlier array.
        self.had_private_pages = False
        self._closing = pool.everyone.closing
        # It closes in reverse, so a handle is closed before the server frees its memory.
        cleanup = ExitStack()
        _fork.clean_up_when_dropped(self, functools.partial(_close_quietly, cleanup))

        self._lease = lease = Lease(connection, engine, cleanup, deadline)
        self.engine = lease.opened.device
        self.route = framing.route(workspace_id=lease.id)
        self.no_descriptors = lease.no_descriptors
        self.max_packet_bytes = 0 if lease.no_descriptors else lease.opened.max_packet_bytes
        self.regions = regions = Regions(lease, connection.settings.shared_host_bytes, cleanup)
        idle_seconds = min(lease.opened.idle_region_seconds, threading.TIMEOUT_MAX)
        release = regions.release
        # Host slots are whole pages, so that each can be made copy-on-write by itself.
        self.host = Arena(regions.add_host_if_offered, release, alignment=PAGE_BYTES)
        # It starts larger, since each quarter of it that is reused costs a fence.
        self._device = Arena(regions.add_gpu, release, regions.fence, min_growth=64 << 20)
        # A large array of the caller's is no sign that another will follow.
        self._lasting = Arena(regions.add_host, release, max_growth=64 << 20, alignment=PAGE_BYTES)
        cleanup.callback(self._device.close)
        cleanup.callback(regions.allow_captures)
        cleanup.callback(pool.close)
        _fork.gate.watchers.add(self)
        is_open = threading.Lock()
        is_open.acquire()
        cleanup.callback(is_open.release)
        arguments = weakref.WeakMethod(self._trim), is_open, idle_seconds / 2
        start_safely(threading.Thread(None, _repeat, "ketstream-regions", arguments))

    def is_ready(self) -> bool:
        """True if the workspace is known to be usable. It sends no message."""
        return self.links.reaches_server()

    def is_usable(self, deadline: Deadline) -> bool:
        return self.links.reaches_server() or self._lease.exists(deadline)

    def open_doorbell(self, deadline: Deadline) -> Doorbell | None:
        """None if doorbells turn out not to work, and batches must take gRPC."""
        try:
            descriptor = self._lease.open_doorbell(deadline)
        except Error as error:
            if not self._lease.is_unsupported(error, deadline):
                raise
            self.max_packet_bytes = 0
            return None
        return Doorbell(self._connection, self.links, descriptor, self.max_packet_bytes)

    def host_slot(self, size: int, deadline: Deadline) -> Slot | None:
        """None if there is no room, and the bytes must go inline."""
        if self._closing:
            self._reap()
        try:
            return Slot(self, self.host, size, deadline)
        except TooLarge:
            return None

    def gpu_slot(self, size: int, deadline: Deadline) -> Slot:
        if self._closing:
            self._reap()
        try:
            return Slot(self, self._device, size, deadline)
        except TooLarge as error:
            if not self._closing:
                if held := self._device.lent_bytes():
                    advice = f"This client holds {held} bytes of GPU arrays: drop or copy some"
                    error.args = (f"{error}. {advice}",)
                raise
        # The slots of a stream that has just been closed may be all that is missing.
        self._reap(deadline)
        return self.gpu_slot(size, deadline)

    def check_readable(self, rows: GpuRows) -> None:
        old = rows.owner.workspace if type(rows.owner) is Slot else self
        if old is not self and old.regions.by_handle:
            raise Unavailable(f"{self._connection.address}: the rows went with the server")

    def lasting_slot(self, size: int, deadline: Deadline) -> LastingSlot | OwnMemory:
        """For an array of the caller's, which `lasting_under` then finds if it could be shared."""
        try:
            slot = LastingSlot(self, self._lasting, size, deadline)
        except Error as error:
            if not self._lease.is_unsupported(error, deadline):
                raise
            return OwnMemory(size)
        self.lasting.append(weakref.ref(slot, self.lasting.remove))
        return slot

    def lasting_under(self, start: int, size: int) -> LastingSlot | None:
        """The lasting slot that has these bytes, if there is one."""
        for each in self.lasting.copy():
            if (slot := each()) and 0 <= start - slot.pointer <= slot.size - size:
                return slot
        return None

    def before_fork(self) -> None:
        for slot in self.host.borrowers() + self._lasting.borrowers():
            if isinstance(slot, Slot) and slot.handed_out:
                slot.before_fork()

    def _trim(self) -> None:
        # The caller's next use of a GPU that has failed will show it. The second error is for a
        # thread that can't start as the program ends.
        with suppress(Error, RuntimeError):
            self._reap()
            self.host.trim()
            self._lasting.trim()
            if self.regions.gpu:
                self.regions.allow_captures()
                self._device.trim(self.regions.wait_for_gpu)

    def _reap(self, deadline: Deadline | None = None) -> None:
        for link in self._closing.copy():
            link.reap(deadline)
