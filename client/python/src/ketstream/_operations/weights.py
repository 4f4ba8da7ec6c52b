"""Weights in the shapes that people have: one array or several named ones, and one set or many.

Dimensions before the circuit's `weight_shape` count *sets* of weights, and broadcast against the
rows' leading dimensions. Each row then carries its own set in front of its values.

`xp` is the module of the arrays' library: NumPy, PyTorch or jax.numpy.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.derived import with_weights_in_rows
from ketstream._errors import Error, InvalidInput, bad_rows, prefixed
from ketstream._inputs.frameworks import unwrap
from ketstream._operations.shapes import Shape, check_width
from ketstream._types import Array


def sets_before(shape: Shape, given: Shape) -> Shape | None:
    """The dimensions of `given` before `shape`, or before its flat form. None if it has neither."""
    size, depth = math.prod(shape), len(given) - len(shape)
    if len(given) <= 1 and math.prod(given) == size:
        return ()
    if depth >= 0 and given[depth:] == shape and size:
        return given[:depth]
    return given[:-1] if given[-1:] == (size,) and size else None


def _wrong_shape(circuit: Circuit, given: Shape) -> InvalidInput:
    shape = circuit.weight_shape
    wanted = "no weights" if shape == (0,) else f"weights of shape {shape}"
    return bad_rows(f"the circuit takes {wanted}, not an array of shape {given}")


def sets_in(circuit: Circuit, given: Shape) -> Shape:
    """The dimensions that count the sets, in weights of the shape `given`."""
    if (sets := sets_before(circuit.weight_shape, given)) is None:
        raise _wrong_shape(circuit, given)
    return sets


def check_weight_shape(circuit: Circuit, given: Shape) -> None:
    """Refuses all but one set."""
    if sets_before(circuit.weight_shape, given) != ():
        raise _wrong_shape(circuit, given)


def broadcast(first: Shape, second: Shape, what: str) -> Shape:
    """NumPy's rule, in plain Python, which torch.compile can trace."""
    depth = max(len(first), len(second))
    pairs = list(zip((1,) * (depth - len(first)) + first, (1,) * (depth - len(second)) + second))  # noqa: B905
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise bad_rows(
            f"{what} have the leading shapes {first} and {second}, which don't broadcast"
        )
    return tuple([b if a == 1 else a for a, b in pairs])


def joined_arrays(
    xp: Any, circuit: Circuit, given: Mapping[str, Any], read: Callable[[Any, str], Any]
) -> Any:
    """Named arrays as one of the shape (sets..., weights). `read` takes an array and its name."""
    shapes = circuit.weight_shapes
    if not shapes:
        raise bad_rows(
            f"the circuit's weights have no names; give one array of {circuit.weight_shape}"
        )
    if set(given) != set(shapes):
        raise bad_rows(f"the circuit's weights are named {list(shapes)}, not {list(given)!r:.200}")
    parts: list[Any] = []
    sets: Shape = ()
    for name, shape in shapes.items():
        array = read(given[name], f"weights[{name!r}]")
        own = sets_before(shape, tuple(array.shape))
        if own is None:
            raise bad_rows(f"the weights {name!r} have the shape {shape}, not {tuple(array.shape)}")
        sets = broadcast(sets, own, "the weights' arrays")
        parts.append(array.reshape((*own, math.prod(shape))))
    return xp.concatenate([xp.broadcast_to(each, (*sets, each.shape[-1])) for each in parts], -1)


def split_arrays(circuit: Circuit, flat: Array) -> dict[str, Array]:
    """The inverse of `joined_arrays`."""
    arrays, start = {}, 0
    for name, shape in circuit.weight_shapes.items():
        part = flat[..., start : (start := start + math.prod(shape))]
        arrays[name] = part.reshape((*flat.shape[:-1], *shape))
    return arrays


def _real_array(given: object, name: str) -> Array:
    with prefixed(f"{name}: "):
        values = unwrap(given)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InvalidInput(f"{name}: a value is missing", cause="missing_value")
    try:
        return np.asarray(values).astype("<f8", casting="same_kind", copy=False)
    except (MemoryError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise bad_rows(f"the {name} must be an array of real numbers: {error}") from None


def host_weights(circuit: Circuit, given: object) -> Array:
    """In float64, with a shape that is yet to be checked."""
    if type(given) is np.ndarray and given.dtype == "<f8":
        return given
    if given is None and circuit.weight_shape != (0,):
        raise bad_rows(f"the circuit needs weights, of shape {circuit.weight_shape}")
    if isinstance(given, Mapping):
        joined: Array = joined_arrays(np, circuit, given, _real_array)
        return joined
    return _real_array(() if given is None else given, "weights")


def joined_rows(xp: Any, circuit: Circuit, rows: Any, weights: Any, is_complex: bool) -> Any:
    """Rows for `with_weights_in_rows`, from (leading..., values) and (sets..., weights)."""
    check_width(circuit, rows.shape[-1])
    if is_complex:
        if not circuit._takes_complex:
            raise bad_rows(f"circuit takes real values, not {rows.dtype}")
        pairs = xp.stack([rows.real, rows.imag], -1)
        rows = pairs.reshape((*rows.shape[:-1], 2 * circuit.inputs))
    leading = broadcast(
        tuple(rows.shape[:-1]), tuple(weights.shape[:-1]), "the rows and the sets of weights"
    )
    return xp.concatenate(
        [xp.broadcast_to(each, (*leading, each.shape[-1])) for each in (weights, rows)], -1
    )


def weights_into_rows(
    xp: Any, circuit: Circuit, rows: Any, weights: Any, is_complex: bool
) -> tuple[Circuit, Any]:
    """A circuit with no weights, and its rows."""
    joined = joined_rows(xp, circuit, rows, weights, is_complex)
    return with_weights_in_rows(circuit, is_complex), joined


@contextmanager
def naming_weights(encoding: object) -> Iterator[None]:
    """Makes an error about rows that carry their weights name the caller's own column or weight."""
    try:
        yield
    except Error as error:
        count, in_pairs = getattr(encoding, "_weights_in_row", (0, False))
        if count and (column := error.column) is not None:
            error.column = None if column < count else (column - count) // (1 + in_pairs)
            place = f"weight {column}" if column < count else f"column {error.column}"
            error.args = (re.sub(r"column \d+", place, str(error), count=1),)
        raise
