"""Reads the arguments `shots` and `seed`."""

import secrets

import numpy as np

from ketstream._errors import InvalidInput, TooLarge

# For each row.
MAX_SHOTS = 100_000_000


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def shot_count(given: object) -> int:
    if not _is_integer(given) or (shots := int(given)) < 1:  # type: ignore[call-overload]
        raise InvalidInput(
            f"shots must be an integer of 1 or more, not {given!r:.100}", cause="bad_shape"
        )
    if shots > MAX_SHOTS:
        raise TooLarge(f"the limit is {MAX_SHOTS} shots for each row", cause="too_large")
    return int(shots)


def seed_of(given: object) -> int:
    """A new one for None. The system's own source draws that, so forked workers don't share it."""
    if given is None:
        return secrets.randbits(64)
    if isinstance(given, np.random.Generator):
        return int(given.integers(1 << 64, dtype=np.uint64))
    if not _is_integer(given) or not 0 <= (seed := int(given)) < 1 << 64:  # type: ignore[call-overload]
        raise InvalidInput(
            "seed must be an integer from 0 to 2**64 - 1, a numpy.random.Generator or None, "
            f"not {given!r:.100}"
        )
    return int(seed)
