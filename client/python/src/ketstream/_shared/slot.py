"""A span of a region that is on loan."""

from typing import TYPE_CHECKING, cast

from ketstream import _fork
from ketstream._deadline import Deadline
from ketstream._rpc import framing
from ketstream._shared.arena import Arena, Span
from ketstream._shared.pages import Pages

if TYPE_CHECKING:
    from ketstream._shared.workspace import Workspace


class Slot:
    """Its span goes back when it is dropped. It keeps its workspace alive."""

    # Set once the caller has a host array in it.
    handed_out = False
    abandoned = False

    def __init__(self, workspace: "Workspace", arena: Arena, size: int, deadline: Deadline) -> None:
        self.workspace, self._arena = workspace, arena
        self.region, self.offset, self.size, self.pointer = arena.lend(self, size, deadline)

    def place(self, field: str, pointer: int) -> bytes:
        """The serialized "input" or "output" of a batch whose array starts at `pointer`."""
        return framing.place(field, self.region, self.offset + pointer - self.pointer)

    @property
    def pages(self) -> Pages:
        """For a slot in host memory."""
        if (pages := vars(self).get("_pages")) is None:
            descriptor = self.workspace.regions.descriptors[self.region]
            new = Pages(self.pointer, self.size, descriptor, self.offset)
            pages = vars(self).setdefault("_pages", new)  # Another thread may have been first.
        return cast(Pages, pages)

    def hand_out(self) -> None:
        """For a host slot in which the caller gets an array."""
        self.handed_out = True
        if _fork.gate.forking:  # Another thread's fork has seen to the other slots already.
            self.before_fork()

    def before_fork(self) -> None:
        """Gives parent and child each their own copy-on-write view of the caller's array."""
        self.abandon()
        self.pages.make_private()

    def abandon(self) -> None:
        """For a slot that another process may still use. Only its region's release frees it."""
        self._arena.write_off(Span(self.region, self.offset, self.size, self.pointer))
        self.abandoned = True
