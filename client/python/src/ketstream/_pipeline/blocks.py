"""Cuts a matrix into blocks, and hands them out."""

import math
import threading
from typing import NamedTuple

# A block is no thinner than this, unless a limit of the server's makes it so.
_LEAST_EDGE = 4
# Products of two amplitudes in the smallest block that is worth a call of its own.
_LEAST_WORK = 1 << 26
# With so many for each engine, the last ones leave little of any engine's time unused.
BLOCKS_FOR_ENGINE = 4
# The most entries in a block that has to be copied to its place in the matrix.
MOST_COPIED_ENTRIES = 4096**2


def blocks_worth(shape: tuple[int, int], qubits: int) -> int:
    """How many calls a matrix's work is worth."""
    # Beyond states, an entry takes about 64 products for each qubit.
    return shape[0] * shape[1] * (1 << qubits if qubits <= 30 else 64 * qubits) // _LEAST_WORK


class Block(NamedTuple):
    rows: range
    columns: range


def _strips(size: int, count: int, most: float) -> list[range]:
    step = -(-size // count)
    # Whole tiles are the quickest.
    unit = 1024 if step > 4096 else 128 if step > 512 else 1
    step = max(int(min(-(-step // unit) * unit, most)), 1)
    return [range(at, min(at + step, size)) for at in range(0, max(size, 1), step)]


class Blocks:
    """Of a symmetric matrix there are only those on and above the diagonal. Threads may share it.

    There are about `wanted`, or more if one would have over `most_entries`, or a block that isn't
    symmetric over `most_rows`. None is higher or wider than `most_edge`.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        symmetric: bool,
        wanted: int,
        most_entries: int,
        most_rows: int,
        most_edge: float = math.inf,
    ) -> None:
        down = across = 1
        while max(height := shape[0] / down, width := shape[1] / across) >= 2 * _LEAST_EDGE:
            enough = wanted == 1 or down * across >= wanted * (2 if symmetric else 1)
            if enough and height * width <= most_entries:
                break
            down += symmetric or height >= width
            across += symmetric or height < width
        columns = _strips(shape[1], across, most_edge)
        # For each strip of columns, the blocks that are left to compare with it.
        self._left: dict[range | None, list[Block]] = {}
        for strip in columns:
            tall = (
                columns[: columns.index(strip)] if symmetric else _strips(shape[0], down, most_edge)
            )
            self._left[strip] = [
                Block(rows[at : at + most_rows], strip)
                for rows in tall
                for at in range(0, max(len(rows), 1), most_rows)
            ][::-1]
        self._diagonal = [Block(strip, strip) for strip in reversed(columns) if symmetric]
        self.count = sum(map(len, self._left.values())) + len(self._diagonal)
        self._lock = threading.Lock()

    def take(self, columns: range | None) -> Block | None:
        """One with those columns if it can. The diagonal's are smaller, so they come last."""
        with self._lock:
            left = self._left.get(columns) or max(self._left.values(), key=len) or self._diagonal
            return left.pop() if left else None
