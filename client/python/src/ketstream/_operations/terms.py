"""The terms that observables are read into, and their limits."""

import cmath
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ketstream._errors import InvalidInput, TooLarge
from ketstream._inputs.constants import refuse_trainable
from ketstream._inputs.frameworks import unwrap

# For all of one call's observables together. "X0 Z1 - Y2" has two terms and three factors.
MAX_TERMS = 16_384
MAX_FACTORS = 524_288
# An imaginary part up to this fraction of an observable's largest number is rounding error.
ROUNDING = 1e-12

IF_TRAINABLE = (
    "ketstream.torch and ketstream.jax train the coefficients of expectations and variances, and "
    "all else must be detached"
)


class Factor(NamedTuple):
    """A Hermitian matrix: dense, SciPy's sparse, or the vector v that stands for |v><v|."""

    matrix: Any
    # The first is the highest bit of its indices. With none, the indices are the amplitudes'.
    qubits: Sequence[int]


class Term(NamedTuple):
    coefficient: Any
    # For each qubit I, X, Y or Z, or else 0 or 1 for the projector on that value.
    letters: str = ""
    qubits: Sequence[int] = ()
    factor: Factor | None = None


class Reading(NamedTuple):
    """What observables are read for."""

    qubits: int
    # Whether PennyLane's wire 0 is the last of the encoding's qubits.
    reverses: bool
    # Whether they are estimated from shots, for which a matrix is diagonalised.
    has_shots: bool


class NotHermitian(InvalidInput):
    """A part of a sum or a product may be so, although the whole is Hermitian."""


def invalid(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_observable")


def check_counts(terms: int, factors: int = 0) -> None:
    if terms > MAX_TERMS or factors > MAX_FACTORS:
        limit = f"{MAX_TERMS} terms" if terms > MAX_TERMS else f"{MAX_FACTORS} Pauli factors"
        raise TooLarge(f"the observables have more than the limit of {limit}", cause="too_large")


def number(coefficient: Any) -> complex:
    if not isinstance(coefficient, float | complex | int):
        refuse_trainable(coefficient, IF_TRAINABLE)
        coefficient = unwrap(coefficient)
    try:
        value = complex(coefficient)
    except OverflowError:
        raise invalid("a coefficient is too large for float64") from None
    except (RuntimeError, TypeError, ValueError):
        raise invalid(f"the coefficient {coefficient!r:.200} is not a number") from None
    if not cmath.isfinite(value):
        raise invalid(f"the coefficient {coefficient} is not a finite number")
    return value


def check_real(coefficients: Iterable[complex]) -> None:
    values = list(coefficients)
    largest = max((abs(each.real) for each in values), default=0)
    for each in values:
        if abs(each.imag) > ROUNDING * largest:
            message = f"the coefficient {each} is not real, so it is not Hermitian"
            raise NotHermitian(message, cause="bad_observable")
