"""Observables whose coefficients a framework differentiates.

An engine measures the parts that the coefficients multiply, and the framework adds those up:

    <sum c_i A_i> = sum c_i <A_i>
    Var(sum c_i A_i) = sum c_i c_j Cov(A_i, A_j), where 2 Cov(A, B) = Var(A + B) - Var(A) - Var(B)
"""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ketstream._errors import prefixed
from ketstream._inputs.constants import leaves
from ketstream._inputs.frameworks import is_a
from ketstream._operations.observables import SumOf
from ketstream._operations.terms import check_counts, invalid, number

# A coefficient, and the observable that it multiplies.
Part = tuple[Any, object]


class Combinations:
    """`is_variable` says whether an array is one that the framework follows."""

    def __init__(self, observables: Sequence[object], is_variable: Callable[[Any], bool]) -> None:
        self._is_variable = is_variable
        self._parts = [self._parts_of(each) for each in observables]
        self.has_variables = any(is_variable(c) for parts in self._parts for c, _ in parts)

    def _parts_of(self, given: Any) -> list[Part]:
        if not any(map(self._is_variable, leaves(given))):
            return [(1, given)]
        if isinstance(given, Mapping):
            check_counts(len(given))
            return [(coefficient, {text: 1}) for text, coefficient in given.items()]
        if is_a(given, "pennylane.ops", "Sum"):
            check_counts(len(given.operands))
            return [part for each in given.operands for part in self._parts_of(each)]
        if is_a(given, "pennylane.ops", "SProd"):
            return [(given.scalar * c, base) for c, base in self._parts_of(given.base)]
        if is_a(given, "pennylane.ops", "Prod"):
            first, *others = map(self._parts_of, given.operands)
            product = sys.modules["pennylane"].prod
            for parts in others:
                check_counts(len(first) * len(parts))
                first = [
                    (c * d, product(a, b)) for (c, a), (d, b) in itertools.product(first, parts)
                ]
            return first
        return [(1, given)]  # Reading it will refuse its matrix.

    def measured(self, for_variances: bool) -> list[object]:
        """For each observable its parts, and for its variance then the sums of their pairs."""
        found: list[object] = []
        for parts in self._parts:
            own = [each for _, each in parts]
            check_counts(len(found) + len(own) ** (1 + for_variances))
            found += own
            if for_variances:
                found += map(SumOf, itertools.combinations(own, 2))
        return found

    def combined(
        self, xp: Any, values: Any, for_variances: bool, scalar: Callable[[Any], Any]
    ) -> Any:
        """From the results for `measured`. `scalar` gives a real number in the type of those."""
        results, start = [], 0
        for count, parts in enumerate(self._parts):
            with prefixed(f"observable {count}: "):
                c = xp.stack([scalar(self._real(each)) for each, _ in parts])
            own = values[..., start : (start := start + len(parts))]
            if not for_variances:
                results.append((own * c).sum(-1))
                continue
            i, j = np.triu_indices(len(parts), 1)
            pairs = values[..., start : (start := start + len(i))] - own[..., i] - own[..., j]
            results.append((own * c * c).sum(-1) + (pairs * c[i] * c[j]).sum(-1))
        return xp.stack(results, -1)

    def _real(self, coefficient: Any) -> Any:
        if not self._is_variable(coefficient):
            if (value := number(coefficient)).imag:
                raise invalid(f"the coefficient {value} is not real, so it is not Hermitian")
            return value.real
        if "complex" in str(coefficient.dtype) or np.prod(coefficient.shape) != 1:
            raise invalid(
                f"a trainable coefficient is one real number, not {coefficient.dtype} of the shape "
                f"{tuple(coefficient.shape)}"
            )
        return coefficient.reshape(())


def variances_from(xp: Any, moments: Any, detached: Callable[[Any], Any]) -> Any:
    """From the result of the operation `moments`."""
    count = moments.shape[-1] // 2
    return at_least_zero(xp, moments[..., count:] - moments[..., :count] ** 2, detached)


def at_least_zero(xp: Any, variances: Any, detached: Callable[[Any], Any]) -> Any:
    """Rounding can take a variance below 0. Its derivatives stay as they are."""
    plain = detached(variances)
    return variances - xp.where(plain < 0, plain, 0)
