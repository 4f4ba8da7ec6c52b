"""A span of a region that is on loan."""

from typing import TYPE_CHECKING

from ketstream._deadline import Deadline
from ketstream._shared.arena import Arena, Span
from ketstream._transport import framing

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

    def abandon(self) -> None:
        """For a slot that another process may still use. Only its region's release frees it."""
        self._arena.write_off(Span(self.region, self.offset, self.size, self.pointer))
        self.abandoned = True
