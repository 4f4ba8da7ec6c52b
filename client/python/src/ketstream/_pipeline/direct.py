"""The short way for a small batch, whose cost is otherwise mostly Python's.

A training loop repeats one operation on arrays of one shape. So a host prepares all that depends
only on those, once, and each step then gives nothing but addresses.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ketstream._deadline import Deadline
from ketstream._types import DType


class Signature(NamedTuple):
    """All that a batch has beside its template and its arrays' addresses."""

    # The rows' shape, and their type, which is one of the protocol's.
    shape: tuple[int, int]
    dtype: DType
    # How many weights `run` is given, as float32 or float64. With 0, the template's own are used.
    weights: int
    weight_type: DType
    # The GPU that has all of the operation's arrays, or None for the host.
    gpu: int | None
    # Whether the weights are on that GPU too, and not on the host.
    weights_on_gpu: bool
    engine: str
    # Whether an earlier call has checked these same rows and weights, as the forward call does for
    # a gradient. The batch may then still be running on the caller's stream when `run` returns.
    is_checked: bool = False


class Direct(ABC):
    """Threads may share it."""

    @abstractmethod
    def run(
        self, weights: int, inputs: tuple[int, ...], outputs: tuple[int, ...], stream: int
    ) -> bool:
        """Runs one batch, whose arrays are dense and each aligned to its elements' size.

        `inputs` and `outputs` have an address for each of the operation's arrays. On a GPU, the
        work is ordered on the CUDA stream `stream`.

        False means that the outputs are unspecified, and that the batch must go through a
        transport instead. That is so for a batch that is long or bad: a transport can be
        interrupted, and gives the error.
        """

    def run_within(
        self,
        deadline: Deadline,
        weights: int,
        inputs: tuple[int, ...],
        outputs: tuple[int, ...],
        stream: int,
    ) -> bool:
        """`run` for a caller with a timeout. A host that may wait long overrides this."""
        return bool(deadline.left()) and self.run(weights, inputs, outputs, stream)
