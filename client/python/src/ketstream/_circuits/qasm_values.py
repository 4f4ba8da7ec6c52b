"""The values of OpenQASM expressions: integers, floats, symbols, arrays of those, and qubits."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ketstream._circuits.qasm_syntax import ast, quoted
from ketstream._circuits.symbols import Angle, Symbol, apply
from ketstream._errors import bad_circuit

CONSTANTS = {
    **dict.fromkeys(["pi", "π"], math.pi),
    **dict.fromkeys(["tau", "τ"], math.tau),
    **dict.fromkeys(["euler", "ℇ"], math.e),
}

# By OpenQASM's name: the protocol's function, if it has one, and the same function of numbers.
_FUNCTIONS: dict[str, tuple[str | None, Callable[..., Any]]] = {
    "+": ("add", operator.add),
    "-": ("subtract", operator.sub),
    "*": ("multiply", operator.mul),
    "/": ("divide", operator.truediv),
    "**": ("power", math.pow),
    "%": (None, math.fmod),
    "mod": (None, math.fmod),
    "floor": (None, lambda value: float(math.floor(value))),
    "ceiling": (None, lambda value: float(math.ceil(value))),
    **{name: (name, getattr(math, name)) for name in ["sin", "cos", "tan", "exp", "log", "sqrt"]},
    **{f"arc{name}": (f"arc{name}", getattr(math, f"a{name}")) for name in ["sin", "cos", "tan"]},
    # Qiskit's exporter writes these five, which the language lacks.
    **{f"a{name}": (f"arc{name}", getattr(math, f"a{name}")) for name in ["sin", "cos", "tan"]},
    "abs": ("abs", abs),
    "sign": ("sign", lambda value: float(np.sign(value))),
}
_OF_TWO = {"+", "-", "*", "/", "**", "%", "mod"}


class Register(NamedTuple):
    """Qubits by their numbers in the circuit, or classical bits, which no gate can use."""

    kind: str
    members: Sequence[int]
    # Whether it is one qubit, such as q[0]. A gate is broadcast over any other.
    single: bool = False


class Evaluator:
    """Evaluates expressions in a scope, which maps names to values."""

    def __init__(self, scope: Mapping[str, Any]) -> None:
        self._scope = scope

    def angle(self, node: Any) -> Angle:
        value = self._number(node, whole=False)
        return value if isinstance(value, Symbol) else float(value)

    def constant(self, node: Any) -> float:
        if isinstance(value := self.angle(node), Symbol):
            raise bad_circuit(f"{quoted(node)} depends on an input, but must be a constant")
        return value

    def integer(self, node: Any) -> int:
        if not isinstance(value := self._number(node, whole=True), int):
            raise bad_circuit(f"{quoted(node)} must be a constant integer")
        return value

    def register(self, node: Any) -> Register:
        if not isinstance(value := self._value(node, whole=True), Register):
            raise bad_circuit(f"{quoted(node)} is not a qubit or a register")
        return value

    def typed(self, kind: Any, node: Any) -> Any:
        """The expression's value, as a variable of that type holds it."""
        if isinstance(kind, ast.ArrayType):
            return self._array(kind.base_type, self.shape(kind), node)
        if not isinstance(kind, ast.IntType | ast.UintType | ast.FloatType):
            raise bad_circuit(f"the type {quoted(kind)} is not supported here; use float or int")
        bits = 64 if kind.size is None else self.integer(kind.size)
        if isinstance(kind, ast.FloatType):
            if bits not in (32, 64):
                raise bad_circuit(f"the type {quoted(kind)} is not supported; use float[64]")
            if bits == 64:
                return self.angle(node)
            with np.errstate(over="ignore"):
                return _checked(float(np.float32(self.constant(node))), node)
        value = self._number(node, whole=True)
        if isinstance(value, Symbol):
            raise bad_circuit(f"{quoted(node)} depends on an input, so it can't be an integer")
        value, signed = int(value), isinstance(kind, ast.IntType)
        if (value < 0 and not signed) or max(value, ~value).bit_length() > bits - signed:
            raise bad_circuit(f"{value} doesn't fit the type {quoted(kind)}")
        return value

    def shape(self, kind: Any) -> tuple[int, ...]:
        shape = tuple(map(self.integer, kind.dimensions))
        if min(shape) < 1 or len(shape) > 7:
            raise bad_circuit(f"no array has the shape {shape}")
        return shape

    def loop_values(self, node: Any) -> Sequence[Any]:
        if isinstance(node, ast.DiscreteSet):
            return [self._number(each, whole=False) for each in node.values]
        if isinstance(node, ast.RangeDefinition):
            if node.start is None or node.end is None:
                raise bad_circuit("a loop's range needs a start and an end")
            return _inclusive(self.integer(node.start), self.integer(node.end), self._step(node))
        if not isinstance(value := self._value(node, whole=True), np.ndarray) or value.ndim != 1:
            raise bad_circuit(f"a loop can't go over {quoted(node)}")
        return list(value)

    def _array(self, kind: Any, shape: tuple[int, ...], node: Any) -> Any:
        if not shape:
            return self.typed(kind, node)
        if not isinstance(node, ast.ArrayLiteral) or len(node.values) != shape[0]:
            raise bad_circuit(f"{quoted(node)} must be a list of {shape[0]} values in braces")
        return np.array([self._array(kind, shape[1:], each) for each in node.values], object)

    def _number(self, node: Any, whole: bool) -> Any:
        if not isinstance(value := self._value(node, whole), int | float | Symbol):
            raise bad_circuit(f"{quoted(node)} is not a number")
        return value

    def _value(self, node: Any, whole: bool) -> Any:
        """`whole` says that an integer is wanted, as for an index, so that 3 / 2 is 1."""
        match node:
            case ast.IntegerLiteral() | ast.FloatLiteral():
                return _checked(node.value, node)
            case ast.Identifier():
                if node.name.startswith("$"):
                    return Register("physical qubit", [int(node.name[1:19])], single=True)
                if (value := self._scope.get(node.name)) is None:
                    raise bad_circuit(f"{node.name} is not defined here")
                return value
            case ast.UnaryExpression() if node.op.name == "-":
                return -self._number(node.expression, whole)
            case ast.BinaryExpression() if node.op.name in _FUNCTIONS:
                return self._call(node.op.name, [node.lhs, node.rhs], node, whole)
            case ast.FunctionCall() if node.name.name in _FUNCTIONS:
                return self._call(node.name.name, node.arguments, node, whole)
            case ast.Cast():
                return self.typed(node.type, node.argument)
            case ast.IndexExpression():
                return self._indexed(self._value(node.collection, whole), node.index, node)
            case ast.IndexedIdentifier():
                value = self._value(node.name, whole)
                for index in node.indices:
                    value = self._indexed(value, index, node)
                return value
            case ast.Concatenation():
                left, right = self.register(node.lhs), self.register(node.rhs)
                if left.kind == right.kind and set(left.members).isdisjoint(right.members):
                    return Register(left.kind, [*left.members, *right.members])
            case ast.BinaryExpression() if node.op.name == "^":
                raise bad_circuit(f"^ in {quoted(node)} is an exclusive or; a power is written **")
        raise bad_circuit(f"the expression {quoted(node)} is not supported")

    def _call(self, name: str, arguments: list[Any], node: Any, whole: bool) -> Any:
        function, of_numbers = _FUNCTIONS[name]
        if len(arguments) != 1 + (name in _OF_TWO):
            raise bad_circuit(f"{quoted(node)} has the wrong number of arguments")
        values = [self._number(each, whole) for each in arguments]
        if any(isinstance(each, Symbol) for each in values):
            if function is None:
                raise bad_circuit(f"a circuit can't take {name} of an input, as in {quoted(node)}")
            return apply(function, *values)
        try:
            value = of_numbers(*values)
        except (ArithmeticError, ValueError):
            value = math.nan
        if name not in _OF_TWO or not all(isinstance(each, int) for each in values):
            return _checked(value, node)
        # The language divides integers as C does, and some of its tools as Python does.
        if _checked(value, node) != int(value) and not whole:
            if name == "/":
                raise bad_circuit(
                    f"{quoted(node)} divides integers, which is {int(value)} in OpenQASM 3 and "
                    f"{value:g} in some tools; write a float, such as 2.0, or int(...)"
                )
            return value
        return _checked(int(value), node)

    def _step(self, node: Any) -> int:
        if not (step := 1 if node.step is None else self.integer(node.step)):
            raise bad_circuit("a range's step can't be 0")
        return step

    def _indexed(self, value: Any, index: Any, node: Any) -> Any:
        indices = [index] if isinstance(index, ast.DiscreteSet) else index
        if isinstance(value, Register) and not value.single and len(indices) == 1:
            chosen = self._positions(indices[0], len(value.members), node)
            if isinstance(chosen, int):
                return Register(value.kind, [value.members[chosen]], single=True)
            return Register(value.kind, [value.members[at] for at in chosen])
        if not isinstance(value, np.ndarray) or len(indices) > value.ndim:
            raise bad_circuit(f"{quoted(node)} has too many indices")
        for axis in reversed(range(len(indices))):
            chosen = self._positions(indices[axis], value.shape[axis], node)
            value = value[(*[slice(None)] * axis, chosen)]
        return value

    def _positions(self, index: Any, length: int, node: Any) -> int | list[int]:
        def position(expression: Any) -> int:
            if not -length <= (at := self.integer(expression)) < length:
                raise bad_circuit(f"the index {at} in {quoted(node)} is outside 0 to {length - 1}")
            return at % length

        if isinstance(index, ast.DiscreteSet):
            return list(map(position, index.values))
        if not isinstance(index, ast.RangeDefinition):
            return position(index)
        step = self._step(index)
        start, end = (0, length - 1) if step > 0 else (length - 1, 0)
        start = start if index.start is None else position(index.start)
        end = end if index.end is None else position(index.end)
        return list(_inclusive(start, end, step))


def _inclusive(start: int, end: int, step: int) -> range:
    """OpenQASM's ranges include their end."""
    return range(start, end + (1 if step > 0 else -1), step)


def _checked(value: float, node: Any) -> float:
    """An integer too large for a float to hold exactly goes on as a float."""
    if not abs(value) < 1.7e308:
        raise bad_circuit(f"{quoted(node)} is not a finite number")
    return value if abs(value) <= 2**53 else float(value)
