"""Decides which parameters of a QPY or OpenQASM file are the weights, and which are the row."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ketstream._errors import InvalidInput, bad_circuit


class Declared(NamedTuple):
    """One parameter, or an array of them."""

    name: str
    shape: tuple[int, ...] = ()


class Roles(NamedTuple):
    """`weights` and `row` are positions among all the declared values, with arrays flattened."""

    weights: list[int]
    weight_shape: tuple[int, ...]
    row: list[int]
    # The parameters that those positions belong to.
    weight_names: list[str]
    row_names: list[str]

    def __str__(self) -> str:
        return f"weights {_listed(self.weight_names)}; row {_listed(self.row_names)}"


def check_order(columns: Sequence[str], parameters: Sequence[str], option: str) -> None:
    """Columns go to parameters by position, so refuses ones that have their names in another order.

    A header x0, x1, ..., x11 does so, since Qiskit puts x10 before x2. `option` chooses columns.
    """
    found, wanted = (
        [re.sub(r"[\W_]", "", each).lower() for each in names] for names in (columns, parameters)
    )
    if found != wanted and sorted(found) == sorted(wanted):
        raise InvalidInput(
            f"its columns are named as the circuit's parameters, whose order is another: "
            f"{_listed(parameters, 100)}; list the columns in that order with {option}",
            cause="bad_column",
        )


def _family_of(parameter: Declared) -> str:
    """A family's names differ only in a number at the end: θ[3], θ3 or, from an export, _θ_3_."""
    return (
        parameter.name if parameter.shape else re.sub(r"^_+|[\[_]*\d+[\]_]*$", "", parameter.name)
    )


def _size(parameters: Sequence[Declared]) -> int:
    return sum(math.prod(each.shape) for each in parameters)


def _ways_to_make(count: int, sizes: Sequence[int]) -> int:
    """How many subsets of `sizes` add up to `count`: 0, 1, or 2 for any more."""
    # Bit k of these says that at least one subset, and at least two, add up to k.
    once, twice, mask = 1, 0, (2 << count) - 1
    for size in sizes:
        twice = (twice | twice << size | once & once << size) & mask
        once = (once | once << size) & mask
    return (once >> count) + (twice >> count)


def _listed(words: Sequence[str], most: int = 6) -> str:
    shown = (
        [*words[: most - 2], f"... {words[-1]} ({len(words)} in all)"]
        if len(words) > most
        else words
    )
    return ", ".join(shown) or "none"


def assign_roles(
    parameters: list[Declared], names: list[str] | None, count: int, option: str
) -> Roles:
    """`names` are those of the weights' parameters or families, and `count` is how many are given.

    Without names, the weights are the family of that size, if no other families add up to it.
    `option` is how the caller gives names.
    """
    families = defaultdict(list)
    for each in parameters:
        families[_family_of(each)].append(each)
    sizes = {name: _size(members) for name, members in families.items()}
    listing = ", ".join(f"{name} ({size})" for name, size in list(sizes.items())[:50]) or "none"
    if names is None:
        names = [name for name, size in sizes.items() if size == count]
        if count and (not names or _ways_to_make(count, list(sizes.values())) > 1):
            raise bad_circuit(
                f"say with {option} which parameters the {count} weights are: {listing}"
            )
    known = {each.name: [each] for each in parameters} | families
    if unknown := [name for name in names if name not in known]:
        raise bad_circuit(f"it has no parameter {unknown[0]!r}; it has {listing}")
    weights = [each for name in names for each in known[name]]
    if twice := [each.name for each, uses in Counter(weights).items() if uses > 1]:
        raise bad_circuit(f"{option} names {twice[0]} twice")
    trained = set(weights)
    row = [each for each in parameters if each not in trained]

    positions, start = {}, 0
    for each in parameters:
        positions[each] = range(start, start := start + math.prod(each.shape))
    return Roles(
        [at for each in weights for at in positions[each]],
        _weight_shape([known[name] for name in names]),
        [at for each in row for at in positions[each]],
        [each.name for each in weights],
        [each.name for each in row],
    )


def _weight_shape(groups: list[list[Declared]]) -> tuple[int, ...]:
    """An array keeps its shape. Vectors or arrays of one shape are stacked, and others joined."""
    shapes = [each[0].shape if len(each) == 1 else (_size(each),) for each in groups]
    if len(set(shapes)) > 1:
        return (sum(map(_size, groups)),)
    if len(shapes) == 1 and shapes[0]:
        return shapes[0]
    return (len(shapes), *shapes[0]) if shapes else ()
