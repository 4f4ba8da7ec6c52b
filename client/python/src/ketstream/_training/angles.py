"""Works out a circuit's angles and their tangents with a framework's own operations.

The framework can then differentiate those to any order. A circuit has thousands of nodes, so they
are taken in *steps*: all nodes of one function at one depth are one operation on a table.

    values = | the row | the weights | the constants | the first step's nodes | the second's | ...
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ketstream._training.library import Library
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

# What a node depends on, as bits.
ROWS, WEIGHTS = 1, 2

Formula = Callable[[Any, Any, Any, Any], Any]


def _unary(name: str, derivative: Formula) -> tuple[Formula, ...]:
    return lambda xp, a, b, f: getattr(xp, name)(a), derivative


# For each function: its value f at the operands a and b, and its derivatives by them. The engines'
# table is kernels/circuit/functions.h.
_FUNCTIONS: dict[str, tuple[Formula, ...]] = {
    "add": (lambda xp, a, b, f: a + b, lambda *_: 1, lambda *_: 1),
    "subtract": (lambda xp, a, b, f: a - b, lambda *_: 1, lambda *_: -1),
    "multiply": (lambda xp, a, b, f: a * b, lambda xp, a, b, f: b, lambda xp, a, b, f: a),
    "divide": (lambda xp, a, b, f: a / b, lambda xp, a, b, f: 1 / b, lambda xp, a, b, f: -f / b),
    "power": (
        lambda xp, a, b, f: a**b,
        lambda xp, a, b, f: b * xp.where((a == 0) & ((b == 0) | (b == 1)), 1, a) ** (b - 1),
        lambda xp, a, b, f: f * xp.log(xp.where(a == 0, 1, a)),
    ),
    "negate": _unary("negative", lambda *_: -1),
    "sin": _unary("sin", lambda xp, a, b, f: xp.cos(a)),
    "cos": _unary("cos", lambda xp, a, b, f: -xp.sin(a)),
    "tan": _unary("tan", lambda xp, a, b, f: 1 + f * f),
    "arcsin": _unary("arcsin", lambda xp, a, b, f: 1 / xp.sqrt((1 - a) * (1 + a))),
    "arccos": _unary("arccos", lambda xp, a, b, f: -1 / xp.sqrt((1 - a) * (1 + a))),
    "arctan": _unary("arctan", lambda xp, a, b, f: 1 / (1 + a * a)),
    "exp": _unary("exp", lambda xp, a, b, f: f),
    "log": _unary("log", lambda xp, a, b, f: 1 / a),
    "sqrt": _unary("sqrt", lambda xp, a, b, f: 0.5 / f),
    "tanh": _unary("tanh", lambda xp, a, b, f: (1 - f) * (1 + f)),
    "abs": _unary("abs", lambda xp, a, b, f: xp.sign(a)),
    "sign": _unary("sign", lambda *_: 0),
}


class _Step(NamedTuple):
    function: str
    # For each operand: its column for each node, and what all of those vary smoothly with.
    columns: list[Array]
    smooth: tuple[int, ...]


class Angles:
    """The angles of a circuit's `varying` gates, which are those that aren't constant."""

    def __init__(self, message: pb.Circuit, weights: int) -> None:
        nodes = [
            (each.function, each.index, each.value, [*each.operands]) for each in message.nodes
        ]
        reads, smooth, depths = _dependencies(nodes)
        self.varying = [
            number
            for number, gate in enumerate(message.gates)
            if gate.HasField("angle") and reads[gate.angle]
        ]
        results = [message.gates[number].angle for number in self.varying]
        # For each of those angles, whether it has a derivative by the ROWS and by the WEIGHTS.
        self.smooth = np.array([smooth[each] for each in results], int)

        needed = set(results)
        for number in reversed(range(len(nodes))):
            if number in needed:
                needed.update(nodes[number][3])
        self._row_length = max(
            (nodes[n][1] + 1 for n in needed if nodes[n][0] == "input"), default=0
        )
        constants: list[float] = []
        columns: dict[int, int] = {}
        groups: dict[tuple[int, str, tuple[int, ...]], list[int]] = defaultdict(list)
        for number in sorted(needed):
            function, index, value, operands = nodes[number]
            if operands:
                groups[depths[number], function, tuple(smooth[each] for each in operands)].append(
                    number
                )
            elif function == "constant":
                columns[number] = self._row_length + weights + len(constants)
                constants.append(value)
            else:
                columns[number] = index + (self._row_length if function == "weight" else 0)
        self._constants = np.array(constants, float)
        self._steps: list[_Step] = []
        width = self._row_length + weights + len(constants)
        for (_, function, kinds), numbers in sorted(groups.items()):
            each_operand = np.array([[columns[each] for each in nodes[n][3]] for n in numbers]).T
            self._steps.append(_Step(function, list(each_operand), kinds))
            columns |= zip(numbers, range(width, width := width + len(numbers)), strict=True)
        self._results = np.array([columns[each] for each in results], int)

    def with_tangents(
        self, library: Library, point: Sequence[Any], tangents: Sequence[Any]
    ) -> tuple[Any, Any]:
        """The angles and their tangents, each as (rows, varying gates).

        Both arguments have a real table of rows and flat weights. A tangent may be None for 0.
        """
        xp, (rows, weights) = library.xp, point
        moved = moved_by(tangents)

        def table(row: Any, *shared: Any) -> Any:
            parts = [xp.broadcast_to(each, (len(rows), len(each))) for each in shared]
            return xp.concatenate([row[:, : self._row_length], *parts], 1)

        def taken(array: Any, columns: Array) -> Any:
            return array[:, library.constant(columns, rows)]

        values = table(rows, weights, library.constant(self._constants, rows))
        changes = table(
            *(
                xp.zeros_like(library.detached(own)) if tangent is None else tangent
                for own, tangent in zip(point, tangents, strict=True)
            ),
            library.constant(0 * self._constants, rows),
        )
        for function, columns, smooth in self._steps:
            formula, *derivatives = _FUNCTIONS[function]
            # The derivative of (-2)**3 by its constant exponent would be NaN, even times 0.
            operands = [
                taken(values if kinds else library.detached(values), own)
                for own, kinds in zip(columns, smooth, strict=True)
            ]
            value = formula(xp, operands[0], operands[-1], None)
            terms = [
                _times(
                    xp,
                    function,
                    derivative(xp, operands[0], operands[-1], value),
                    taken(changes, own),
                )
                for derivative, own, kinds in zip(derivatives, columns, smooth, strict=True)
                if kinds & moved and function != "sign"
            ]
            change = sum(terms[1:], terms[0]) if terms else xp.zeros_like(library.detached(value))
            values = xp.concatenate([values, value], 1)
            changes = xp.concatenate([changes, change], 1)
        return taken(values, self._results), taken(changes, self._results)


def _times(xp: Any, function: str, derivative: Any, change: Any) -> Any:
    """An operand that stands still adds nothing, even where its derivative is infinite."""
    if function in ("arcsin", "arccos", "sqrt", "power"):
        derivative = xp.where(xp.isfinite(derivative) | (change != 0), derivative, 0)
    return derivative * change


def moved_by(tangents: Sequence[Any]) -> int:
    return ROWS * (tangents[0] is not None) | WEIGHTS * (tangents[1] is not None)


def _dependencies(
    nodes: list[tuple[str, int, float, list[int]]],
) -> tuple[list[int], list[int], list[int]]:
    """For each node: what it reads, what it varies smoothly with, and its depth."""
    reads: list[int] = []
    smooth: list[int] = []
    depths: list[int] = []
    for function, _, _, operands in nodes:
        if not operands:
            reads.append({"input": ROWS, "weight": WEIGHTS}.get(function, 0))
            smooth.append(reads[-1])
            depths.append(0)
            continue
        a, b = operands[0], operands[-1]
        reads.append(reads[a] | reads[b])
        smooth.append(0 if function == "sign" else smooth[a] | smooth[b])
        depths.append(max(depths[a], depths[b]) + 1)
    return reads, smooth, depths
