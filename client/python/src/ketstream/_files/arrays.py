"""What the formats that hold one dense array have in common."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ketstream._files.columns import choose, describe
from ketstream._files.table import Options, Table, rows_per_part
from ketstream._types import Array


def table_of(
    shape: Sequence[int],
    item_bytes: int,
    take: Callable[[int, int], Array],
    options: Options,
    name: str = "",
    by_columns: bool = False,
    unpack: Callable[[Array, int], Array] = lambda part, _: part,
) -> Table:
    """`take(start, stop)` reads a range of the first dimension. The others make up a row.

    `unpack(part, first_row)` gives the values that the chosen columns' stored numbers stand for.
    """
    length = shape[0] if shape else 1
    one_row = len(shape) < 2 and options.flat == "row"
    rows, width = (1, length) if one_row else (length, math.prod(shape[1:]))
    chosen = choose(options, width)
    is_whole = chosen == range(width)
    step = max(length, 1) if one_row else rows_per_part(width * item_bytes, by_columns)

    def parts() -> Iterator[Array]:
        for start in range(0, length, step):
            part = take(start, min(start + step, length)).reshape(-1, width)
            yield unpack(part if is_whole else part[:, np.asarray(chosen)], start)

    about = f"array {name!r}; " * bool(name) + describe(chosen, width)
    kept = tuple(shape) if is_whole else (len(chosen),) if one_row else (rows, len(chosen))
    return Table(parts(), rows, about=about, shape=lambda: kept)
