"""The slot under an array from Client.empty, which the server reads where it lies.

A stream's source may write to the array while the server is still reading earlier batches, as one
does that refills a buffer. So while such a stream is open the array's pages are copy-on-write. The
server goes on seeing the rows as they were, and a batch whose pages have been written to is copied
like any other. After a fork the pages stay that way, since the child sees the same file.
"""

import sys
import threading
import weakref
from typing import TYPE_CHECKING

import numpy as np

from ketstream._deadline import Deadline
from ketstream._memory import bytes_of, new_array
from ketstream._shared import pages
from ketstream._shared.arena import Arena
from ketstream._shared.slot import Slot
from ketstream._types import Array

if TYPE_CHECKING:
    from ketstream._shared.workspace import Workspace


class LastingSlot(Slot):
    def __init__(self, workspace: "Workspace", arena: Arena, size: int, deadline: Deadline) -> None:
        self._readers: weakref.WeakSet[object] = weakref.WeakSet()
        super().__init__(workspace, arena, size, deadline)
        if workspace.had_private_pages:
            self.pages.reset()
        self.hand_out()

    def protect(self, reader: object) -> bool:
        """Hides writes from the server until `release(reader)`. False if the system can't."""
        self._readers.add(reader)
        self.workspace.had_private_pages = True
        return pages.shows_copies() and self.pages.make_private()

    def release(self, reader: object) -> None:
        """After the last reader, lets the server see the array's writes again, if that is safe."""
        self._readers.discard(reader)
        if self.pages.private and not (self._readers or self.abandoned) and _has_no_other_thread():
            self.pages.share()

    def as_sent(self, rows: Array) -> Array:
        """A copy of protected rows as the server saw them, whatever has been written since."""
        copy = new_array(rows.shape, rows.dtype)
        if copy.size:
            self.pages.read_file(rows.ctypes.data, bytes_of(copy))
        return copy


class OwnMemory:
    """Stands in for a LastingSlot where the server's memory can't be mapped."""

    def __init__(self, size: int) -> None:
        self._bytes = new_array((size,), np.dtype(np.uint8))
        self.pointer: int = self._bytes.ctypes.data


def _has_no_other_thread() -> bool:
    """Of the caller's. Another one's write could be lost while the pages are being shared again."""
    ours = {each.ident for each in threading.enumerate() if each.name.startswith("ketstream-")}
    return sys._current_frames().keys() <= {threading.get_ident(), *ours}
