"""Numbers that aren't known yet: a row's values, the weights, and expressions in them."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ketstream._errors import bad_circuit


def _unary(function: str) -> Callable[["Symbol"], "Symbol"]:
    return lambda self: apply(function, self)


def _binary(function: str, reflected: bool = False) -> Callable[["Symbol", Any], Any]:
    def method(self: "Symbol", other: Any) -> Any:
        if isinstance(other, np.ndarray) and other.ndim:
            return NotImplemented
        return apply(function, other, self) if reflected else apply(function, self, other)

    return method


def _refused(what: str, remedy: str = "") -> Callable[..., NoReturn]:
    def method(*_: object) -> NoReturn:
        raise bad_circuit(f"a circuit can't {what} a value of its row or its weights{remedy}")

    return method


class Symbol:
    """NumPy's functions call the methods of their own names on the elements of an object array.

    An `imaginary` one stands for i times its expression, as in the exponent of exp(-i x H).
    """

    __slots__ = ("function", "imaginary", "operands", "value")
    # As a NumPy scalar has.
    shape = ()
    ndim = 0
    dtype = np.dtype(object)

    def __init__(
        self,
        function: str,
        value: float = 0,
        operands: tuple["Symbol", ...] = (),
        imaginary: bool = False,
    ) -> None:
        """`value` is a constant's, or the index of an input or a weight."""
        self.function, self.value = function, value
        self.operands, self.imaginary = operands, imaginary

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __neg__, __abs__, fabs = _unary("negate"), _unary("abs"), _unary("abs")
    sin, cos, tan, tanh = map(_unary, ["sin", "cos", "tan", "tanh"])
    arcsin, arccos, arctan = map(_unary, ["arcsin", "arccos", "arctan"])
    exp, log, sqrt = _unary("exp"), _unary("log"), _unary("sqrt")

    __bool__ = _refused("branch on")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refused("compare or branch on")
    __float__ = __complex__ = _refused("make a plain number of", "; use NumPy's functions on it")
    __int__ = __index__ = __round__ = __floor__ = __ceil__ = _refused("make an integer of")
    __mod__ = __floordiv__ = _refused("take % or // of")
    __hash__ = object.__hash__

    def __pos__(self) -> "Symbol":
        return self

    def deg2rad(self) -> "Symbol":
        return apply("multiply", self, math.pi / 180)

    def log2(self) -> "Symbol":
        return apply("divide", self.log(), math.log(2))

    def log10(self) -> "Symbol":
        return apply("divide", self.log(), math.log(10))

    def log1p(self) -> "Symbol":
        return apply("log", apply("add", self, 1))

    def conjugate(self) -> "Symbol":
        return apply("negate", self) if self.imaginary else self

    def __deepcopy__(self, _: object) -> "Symbol":
        return self


Angle = Symbol | float


def symbols(function: str, shape: tuple[int, ...]) -> Any:
    """An object array of all the inputs, or of all the weights."""
    every = (Symbol(function, index) for index in range(math.prod(shape)))
    return np.fromiter(every, object).reshape(shape)


def as_symbol(value: Any) -> Symbol:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, Symbol):
        return value
    if not isinstance(value, numbers.Number) and np.ndim(value):
        raise bad_circuit(f"an angle is one number, not an array of shape {np.shape(value)}")
    number = complex(value)
    if number.real and number.imag:
        raise bad_circuit(f"an angle is real, but {number} is part of one")
    return Symbol("constant", number.imag or number.real, imaginary=bool(number.imag))


def apply(function: str, *values: Any) -> Symbol:
    operands = tuple(map(as_symbol, values))
    if function in ("add", "multiply"):
        for own, other in (operands, operands[::-1]):
            neutral = own.function == "constant" and own.value == (function == "multiply")
            if neutral and not own.imaginary:
                return other
    powers = [each.imaginary for each in operands]
    if not any(powers):
        return Symbol(function, 0, operands)
    if function == "multiply" and all(powers):
        return Symbol("negate", 0, (Symbol(function, 0, operands),))
    if function in ("multiply", "negate") or (function == "divide" and not powers[1]):
        return Symbol(function, 0, operands, imaginary=True)
    raise bad_circuit(f"an angle is real, but one has {function} of an imaginary number")
