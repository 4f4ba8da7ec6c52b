"""The little of an array library that the shift rule needs, beyond the names that all share."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Library(NamedTuple):
    # The module, such as torch or jax.numpy. Its functions get their axes by position.
    xp: Any
    # A NumPy array as a constant on the device of a second array, and in its type if it is real.
    constant: Callable[[Any, Any], Any]
    # An array's values, through which no derivative goes.
    detached: Callable[[Any], Any]
    # As jax.vjp and torch.func.vjp.
    vjp: Callable[..., Any]
    # The product of a real array and a second one, which may be complex, at full precision.
    matmul: Callable[[Any, Any], Any]
