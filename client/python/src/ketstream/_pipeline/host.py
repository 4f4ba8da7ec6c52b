"""The seam between a client and what runs its calls: a server, or the runtime in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ketstream._deadline import Deadline
from ketstream._inputs.rows import Rows
from ketstream._operations.template import Template
from ketstream._pipeline import sender
from ketstream._pipeline.blocks import Blocks
from ketstream._pipeline.direct import Direct, Signature
from ketstream._pipeline.transport import MatrixTransport, Result, Transport
from ketstream._types import Array, DType
from ketstream.v1 import encoder_pb2 as pb

T = TypeVar("T")
# Takes the function that is told how many of a matrix's entries the transport has done.
OpenMatrix = Callable[[Callable[[int], object]], MatrixTransport]


class MatrixRequest(NamedTuple):
    template: Template
    rows: Rows
    shape: tuple[int, int]
    symmetric: bool
    gpu: int | None
    engine: str
    # The caller's array for the matrix, if it has one.
    out: Array | None


class Host(ABC):
    """What a client holds in one process. Threads may share it.

    In each method, `gpu` is where the caller wants the results, and `engine` is the name or the
    UUID of the engine to use, or empty for any.
    """

    @abstractmethod
    def prepare(self, deadline: Deadline) -> None:
        """Comes before each call. It raises if the client is closed or the host is unusable."""

    @abstractmethod
    def describe(self, deadline: Deadline, retries: bool = False) -> pb.DescribeResponse: ...

    @abstractmethod
    def transport(
        self, template: Template, gpu: int | None, engine: str, deadline: Deadline
    ) -> Transport:
        """For one call's batches."""

    def values(
        self, template: Template, rows: Rows, gpu: int | None, engine: str, deadline: Deadline
    ) -> Result:
        """A whole call of an operation with one output, which has a row for each row."""
        return self.on_current_server(
            lambda: sender.run(self.transport(template, gpu, engine, deadline), (rows,), deadline),
            deadline,
        )

    @abstractmethod
    def direct(self, template: Template, signature: Signature) -> Direct | None:
        """A quicker way than a transport for such a batch, if the host has one."""

    @abstractmethod
    def matrix_transport(self, template: Template, gpu: int | None, engine: str) -> MatrixTransport:
        """For a stream of matrices on one engine."""

    @abstractmethod
    def plan_matrix(
        self, request: MatrixRequest, deadline: Deadline
    ) -> tuple[list[OpenMatrix], Blocks]:
        """The transports that share one matrix, each on a thread, and the blocks that they take."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType, engine: str, deadline: Deadline) -> Array:
        """An array that the engine reads where it lies, or else an ordinary one."""

    @abstractmethod
    def shares_gpu(self, gpu: int, engine: str, deadline: Deadline) -> bool:
        """Whether arrays can stay on that GPU, or have to go through the host's memory."""

    @abstractmethod
    def on_current_server(self, attempt: Callable[[], T], deadline: Deadline) -> T:
        """Runs a whole call, and again if it was cut to fit a server that has been replaced."""

    @abstractmethod
    def close(self) -> None:
        """Cancels the calls that are in flight, and refuses later ones."""
