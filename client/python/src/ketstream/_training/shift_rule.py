"""Exact forward-mode and second derivatives, by the parameter-shift rule.

A call is split in two. The framework works out the *coordinates* z of each row: its gates' angles,
and the amplitudes that it starts from. An engine then takes those as the rows of a second circuit:

    rows, weights --angles.py--> z --an engine--> F(z)

F is a sum of sines and cosines in each angle, so its derivative is a weighted sum of its values at
shifted angles: Wierichs et al., "General parameter-shift rules for quantum gradients"
(arXiv:2107.12390). It is linear or quadratic in the amplitudes, where a central difference is
exact. Both hold for F's adjoint gradient too, which gives second derivatives.

The shifted rows go in one call, and everything here can be differentiated again.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.derived import with_angles_in_rows
from ketstream._circuits.starts import amplitudes_in
from ketstream._training.angles import ROWS, Angles, moved_by
from ketstream._training.library import Library
from ketstream.v1 import encoder_pb2 as pb

# The shifted rows of one call have about this many values at most.
_MOST_VALUES = 1 << 24

# A rule has pairs of a shift s and a coefficient c, and f' is the sum of c (f(a + s) - f(a - s)).
_FREQUENCY_ONE = [(math.pi / 2, 1 / 2)]
_FREQUENCY_HALF = [(math.pi, 1 / 4)]
_BOTH_FREQUENCIES = [
    (math.pi / 2, (2 + math.sqrt(2)) / 8),
    (3 * math.pi / 2, (math.sqrt(2) - 2) / 8),
]


def _rule_for(gate: pb.Gate, degree: int) -> list[tuple[float, float]]:
    """A rotation turns amplitudes by a / 2 and -a / 2, and by 0 where a control isn't met.

    States have those frequencies, and quadratic results have their differences.
    """
    if gate.kind == "phase":
        return _FREQUENCY_ONE
    if degree == 1:
        return _FREQUENCY_HALF
    return _BOTH_FREQUENCIES if gate.controls or gate.open_controls else _FREQUENCY_ONE


class Expansion:
    """A circuit in its coordinates, for a result of `degree` 1 or 2 in the amplitudes.

    `circuit` takes the coordinates as its rows, and has no weights.
    """

    def __init__(self, source: Circuit, is_complex: bool, degree: int) -> None:
        message = source.to_message()
        self.is_complex, self.degree = is_complex, degree
        self.angles = Angles(message, source._weight_count)
        shifts = [
            (column, *pair)
            for column, number in enumerate(self.angles.varying)
            for pair in _rule_for(message.gates[number], degree)
        ]
        # For each pair of shifted rows: the angle's column, the shift and the coefficient.
        self.shifts = np.array(shifts, float).reshape(-1, 3)

        start = message.amplitude_start
        self.columns = slice(start.first_column, -start.columns_after or None)
        self.normalises, given = not start.unit_rows, amplitudes_in(message)
        self.has_start = message.HasField("amplitude_start")
        pad = complex(start.pad_with.real, start.pad_with.imag)
        padding = np.full((1 << (start.padded_qubits or source.qubits)) - given if pad else 0, pad)
        has_pairs = is_complex or start.in_pairs
        # Real amplitudes get imaginary parts of 0 if their padding is complex.
        self.adds_pairs = bool(not has_pairs and padding.imag.any())
        in_pairs = has_pairs or self.adds_pairs
        self.padding = padding.view(float) if in_pairs else padding.real
        start_values = (given << in_pairs) + len(self.padding) if self.has_start else 0
        self.circuit = with_angles_in_rows(source, self.angles.varying, start_values, in_pairs)


expansion_of = functools.lru_cache(maxsize=16)(Expansion)


class ShiftRule:
    """`evaluate` is the framework's own call with the expansion's circuit, on (..., coordinates).

    A *point* is a table of rows and flat weights, of one precision. Its tangents may be None for 0,
    but not both.
    """

    def __init__(
        self, library: Library, expansion: Expansion, evaluate: Callable[[Any], Any]
    ) -> None:
        self._library, self._xp = library, library.xp
        self._expansion, self._evaluate = expansion, evaluate
        self._angle_count = len(expansion.angles.varying)

    def tangent(self, point: Sequence[Any], tangents: Sequence[Any]) -> Any:
        """The result's tangent, or None if that is 0 for every point."""
        z, tangent = self._coordinates(point, tangents)
        found = self._derivatives(lambda z: [self._result(z)], z, tangent, moved_by(tangents))
        return found[0] if found else None

    def tangent_and_hessian_product(
        self, point: Sequence[Any], tangents: Sequence[Any], cotangents: Any
    ) -> tuple[Any, Any]:
        """`tangent`, and the tangents of the point's gradient for fixed cotangents, or two Nones.

        With z' for z's tangent and g for F's gradient, the second is the pullback of (g', g) from
        (z, z') to the point. Complex cotangents and gradients have the framework's own convention.
        """
        xp, vjp = self._xp, self._library.vjp

        def with_gradient(z: Any) -> list[Any]:
            result, pull_back = vjp(self._result, z)
            return [result, *pull_back(xp.broadcast_to(cotangents[:, None], result.shape))]

        (z, tangent), pull_back = vjp(lambda *own: self._coordinates(own, tangents), *point)
        if not (found := self._derivatives(with_gradient, z, tangent, moved_by(tangents))):
            return None, None
        return found[0], pull_back((found[1], with_gradient(z[:, None])[1][:, 0]))

    def _coordinates(self, point: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        xp, own = self._xp, self._expansion
        rows, moved = point[0], tangents[0]
        if own.is_complex:
            rows, moved = (
                None if each is None else self._in_pairs(xp.real(each), xp.imag(each))
                for each in (rows, moved)
            )
        angles = own.angles.with_tangents(self._library, (rows, point[1]), (moved, tangents[1]))
        if not own.has_start:
            return angles
        if moved is None:
            moved = xp.zeros_like(self._library.detached(rows))
        v, dv = self._padded(rows, own.padding), self._padded(moved, 0 * own.padding)
        if own.normalises:
            # Dividing by the largest value first keeps the squares from overflowing.
            largest = self._library.detached(xp.amax(xp.abs(v), 1))[:, None]
            norm = largest * self._norm(v / largest)
            v = v / norm
            dv = (dv - v * (v * dv).sum(-1)[:, None]) / norm
        return xp.concatenate([angles[0], v], 1), xp.concatenate([angles[1], dv], 1)

    def _in_pairs(self, real: Any, imaginary: Any) -> Any:
        return self._xp.stack([real, imaginary], -1).reshape((len(real), 2 * real.shape[1]))

    def _padded(self, rows: Any, padding: Any) -> Any:
        xp, own = self._xp, rows[:, self._expansion.columns]
        if self._expansion.adds_pairs:
            own = self._in_pairs(own, 0 * own)
        rest = xp.broadcast_to(self._library.constant(padding, rows), (len(rows), len(padding)))
        return xp.concatenate([own, rest], 1)

    def _norm(self, vectors: Any) -> Any:
        return self._xp.sqrt((vectors * vectors).sum(-1))[..., None]

    def _result(self, z: Any) -> Any:
        """F. An engine divides the amplitudes by their norm, which this undoes."""
        result = self._evaluate(z)
        if not self._expansion.has_start:
            return result
        return result * self._norm(z[..., self._angle_count :]) ** self._expansion.degree

    def _derivatives(
        self, function: Callable[[Any], list[Any]], z: Any, tangent: Any, moved: int
    ) -> list[Any]:
        """The derivative along `tangent` of each of the function's results. It is empty for 0.

        The function takes (rows, shifts, coordinates), and each result has those first two axes.
        """
        xp, library, own = self._xp, self._library, self._expansion
        totals: list[Any] = []

        def add(steps: Any, factors: Any) -> None:
            count = factors.shape[1]
            results = function(z[:, None] + xp.concatenate([steps, -steps], -2))
            terms = [
                library.matmul(factors[:, None], each[:, :count] - each[:, count:])[:, 0]
                for each in results
            ]
            totals[:] = map(xp.add, totals, terms) if totals else terms

        shifts = own.shifts[own.angles.smooth[own.shifts[:, 0].astype(int)] & moved != 0]
        at_once = max(_MOST_VALUES // max(2 * math.prod(z.shape), 1), 1)
        positions = library.constant(np.arange(z.shape[1]), z)
        for first in range(0, len(shifts), at_once):
            part = shifts[first : first + at_once].T
            columns = library.constant(part[0].astype(int), z)
            steps = library.constant(part[1], z)[:, None] * (columns[:, None] == positions)
            add(steps, tangent[:, columns] * library.constant(part[2], z))
        if own.has_start and moved & ROWS:
            direction = tangent * (positions >= self._angle_count)
            # Half a unit each way leaves a vector that can be normalised.
            length = self._norm(library.detached(direction))
            length = xp.where(length == 0, 1, length)
            add((direction / (2 * length))[:, None], length)
        return totals
