"""What a client holds for one process and one connection to the server."""

import re
import sys
import threading

from ketstream._deadline import Deadline
from ketstream._errors import Error, InvalidInput
from ketstream._memory import Copier
from ketstream._settings import Settings
from ketstream._shared.workspace import Workspace
from ketstream._transport.call import OpenCalls
from ketstream._transport.connection import Connection


def gpu_of(device: object) -> int | None:
    """The ordinal that a `device` argument names, or None for the host."""
    if device is None or str(device) == "cpu":
        return None
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", str(device))):
        raise InvalidInput(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    if match[1]:
        return int(match[1])
    # A process of a distributed job has chosen its GPU with torch.cuda.set_device.
    torch_cuda = sys.modules.get("torch.cuda")
    return torch_cuda.current_device() if torch_cuda and torch_cuda.is_initialized() else 0


class Session:
    def __init__(self, settings: Settings, calls: OpenCalls, deadline: Deadline) -> None:
        self.settings = settings
        self.calls = calls
        self.connection = Connection(settings)
        self.description = self.connection.describe(deadline)
        self.copier = Copier(settings.copy_threads)
        self.wants_host_regions = settings.shared_memory or (
            settings.shared_memory is None and settings.address.startswith("unix:")
        )
        self._lock = threading.Lock()
        self._workspaces: dict[tuple[int | None, str], Workspace] = {}

    def workspace(self, gpu: int | None, engine: str, deadline: Deadline) -> Workspace | None:
        """Workspaces are kept, since pinning memory is slow. None means that all goes inline."""
        if gpu is None and not self.wants_host_regions:
            return None
        while not self._lock.acquire(timeout=deadline.left(0.5)):
            deadline.check()
        try:
            kept = self._workspaces.get((gpu, engine))
            if kept is None or not kept.usable(deadline):
                kept = None  # So that its memory is free for the new one.
                self._workspaces.pop((gpu, engine), None)
                kept = self._workspaces[gpu, engine] = self._open(gpu, engine, deadline)
        except Error as error:
            refused = error.cause in ("cannot_share", "too_many_calls")
            if gpu is not None or self.settings.shared_memory or not refused:
                raise
            return None
        finally:
            self._lock.release()
        if self.settings.shared_memory and kept.no_descriptors:
            raise Error(kept.no_descriptors, cause="cannot_share")
        return kept

    def _open(self, ordinal: int | None, engine: str, deadline: Deadline) -> Workspace:
        gpu = None
        if ordinal is not None:
            from ketstream._shared.gpu import Gpu

            gpu = Gpu(ordinal)
            devices = self.description.devices
            here = [device.name for device in devices if device.uuid == gpu.uuid]
            if not here:
                raise Error(
                    f"states can't arrive on cuda:{ordinal} ({gpu.uuid}): the server at "
                    f"{self.settings.address} uses {', '.join(d.uuid or d.name for d in devices)}. "
                    "Start one on this GPU, or leave out device",
                    cause="cannot_share",
                )
            if engine and engine not in (gpu.uuid, *here):
                raise InvalidInput(f"engine {engine!r} isn't on this process's cuda:{ordinal}")
            engine = engine or gpu.uuid
        return Workspace(self.connection, engine, gpu, self.settings.shared_host_bytes, deadline)
