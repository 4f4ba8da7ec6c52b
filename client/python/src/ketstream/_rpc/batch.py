"""One batch, from when its rows are known until its caller takes the outcome."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ketstream._types import Array

if TYPE_CHECKING:
    import threading

    from ketstream._rpc.backoff import Backoff
    from ketstream._rpc.definition import Definition
    from ketstream._rpc.link import Link


class Staging(NamedTuple):
    """A host slot for rows: the array through which they are written, and its header's place."""

    array: Array
    place: bytes


class Batch:
    """The defaults are the class's, since a batch is made every few microseconds."""

    # Errors count rows from this number.
    first_row = 0
    # Whether `rows` stay as they are until the reply, and so need no copy of their own.
    stable = False
    # Whether it comes from a list, which unlike a generator runs no code that could change rows.
    listed = False
    # The slot in which the server reads the rows, if that is copy-on-write for this process.
    protected: Any = None
    # The dimensions that counted the caller's rows, which a stream's result has too.
    leading: tuple[int, ...] = ()
    # Whether it is known that no batch follows.
    last = False
    # The caller's array for the result, if it has one.
    into: Any = None

    # A request with only this batch's header, and whether the rows follow it.
    header = b""
    inline = False
    # The Form of its arrays, once `rows` no longer tell.
    form: Any = None
    # The circuit that the header names.
    circuit: "Definition | None" = None
    # Where the rows were copied. It goes to `spares` as soon as the server is done with it.
    staging: Staging | None = None
    spares: list[Staging]
    # The array that the server or the link fills, and its slot if it has one.
    result: Any = None
    output: Any = None
    # The bytes that count towards a stream's limit.
    size = 0
    # For a Gram batch: whether tiles stand for their transposes too, and the entries written.
    symmetric = False
    # For a block of a symmetric matrix, the caller's array for its transpose.
    mirror: Array | None = None
    entries = 0

    link: "Link | None" = None
    # On a gRPC call, it is released when the batch is done.
    latch: "threading.Lock"
    done = False
    error: Exception | None = None
    # Made when it first fails.
    backoff: "Backoff | None" = None
    # Set while it waits to be resent after an earlier batch, which spares it a pause of its own.
    deferred = False

    def __init__(self, number: int, rows: Any, others: Sequence[Any] = ()) -> None:
        self.number = number
        self.rows = rows
        # The operation's further inputs. Sending packs them into `rows`, and sets `form`.
        self.others = others

    @classmethod
    def refused(cls, error: Exception) -> "Batch":
        batch = cls(0, None)
        batch.settle(error)
        return batch

    def settle(self, error: Exception | None = None) -> None:
        """A batch that has failed keeps its rows, so that it can be sent again."""
        if error is None:
            if self.staging:
                self.spares.append(self.staging)
            self.rows = self.staging = self.protected = None
        self.error = error
        self.done = True

    def take_error(self) -> Exception:
        """A raised error's traceback holds the batch, which must then hold no error and no slot."""
        error = self.error
        assert error is not None
        self.error = self.rows = self.staging = self.result = self.output = self.into = None
        self.mirror = self.protected = None
        self.others = ()
        return error
