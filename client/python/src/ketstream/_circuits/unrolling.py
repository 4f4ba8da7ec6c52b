"""Bounds the work of unrolling loops and nested definitions, even those that come to no gates."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ketstream._circuits.gates import MAX_GATES
from ketstream._errors import TooLarge


def _check(operations: int) -> None:
    if operations > MAX_GATES:
        raise TooLarge(
            f"the circuit has more than {MAX_GATES} gates and other operations, "
            "once its loops and definitions are unrolled",
            cause="too_large",
        )


class Unrolling:
    def __init__(self) -> None:
        self._operations = 0
        # The product of the lengths of the loops that enclose the present operation.
        self._repeats = 1

    def count(self, operations: int = 1) -> None:
        self._operations += operations
        _check(self._operations)

    @contextmanager
    def repeated(self, values: Sequence[Any], operations: int) -> Iterator[None]:
        """Surrounds a loop over `values` whose body has so many operations.

        Loops that multiply to too many are refused on entering the innermost, before any has run.
        """
        outer = self._repeats
        # len() fails on a range of more than 2**63 values.
        self._repeats *= len(values[: MAX_GATES + 1])
        try:
            _check(self._repeats * max(operations, 1))
            yield
        finally:
            self._repeats = outer
