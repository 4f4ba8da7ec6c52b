"""Numbers that aren't known yet: a row's values, the weights, and expressions in them."""

import cmath
import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ketstream._errors import bad_circuit
from ketstream._inputs.constants import leaves, refuse_trainable
from ketstream._inputs.frameworks import is_a, unwrap

# A sum or a product keeps the order in which it was written up to this many operations.
_LONGEST_CHAIN = 32


def _unary(function: str) -> Callable[["Symbol"], "Symbol"]:
    return lambda self: apply(function, self)


def _binary(function: str, reflected: bool = False) -> Callable[["Symbol", Any], Any]:
    def method(self: "Symbol", other: Any) -> Any:
        if isinstance(other, np.ndarray) and other.ndim:
            return NotImplemented
        if is_a(other, "pennylane.operation", "Operator"):
            return _with_operator(function, self, other, reflected)
        return apply(function, other, self) if reflected else apply(function, self, other)

    return method


def _with_operator(function: str, symbol: "Symbol", other: Any, reflected: bool) -> Any:
    """Arithmetic with one of PennyLane's operators, as in x[0] * qml.X(0).

    Their own methods take an array but no unknown type, so the symbol goes in as an array.
    """
    if function == "multiply":
        return other * np.array(symbol, object)
    if function in ("add", "subtract"):
        term = symbol * sys.modules["pennylane"].Identity(other.wires)
        return other + term if function == "add" else other - term if reflected else term - other
    if not reflected:
        return NotImplemented
    return other * (1 / symbol) if function == "divide" else other ** np.array(symbol, object)


def apply_ufunc(_: object, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """NumPy's `__array_ufunc__` hook, for symbols and for arrays of them.

    NumPy's own loops over objects do most of the work. Its `sign` would compare, though, and its
    `sin` and the like fail on the plain numbers in an array that has both.
    """

    def plain(value: Any) -> Any:
        if not isinstance(value, Symbol | np.ndarray):
            refuse_trainable(value)
        return np.asarray(unwrap(value))

    def on_element(value: Any) -> Any:
        is_symbol = isinstance(value, Symbol)
        return getattr(value, ufunc.__name__)() if is_symbol else ufunc(value)

    if "out" in options:
        options["out"] = tuple(map(plain, options["out"]))
    has_method = ufunc.nin == 1 and hasattr(Symbol, ufunc.__name__)
    loop = np.frompyfunc(on_element, 1, 1) if has_method else ufunc
    return _as_symbol_array(getattr(loop, method)(*map(plain, inputs), **options))


def _as_symbol_array(value: Any) -> Any:
    holds_objects = type(value) is np.ndarray and value.dtype == object
    return value.view(SymbolArray) if holds_objects else value


def _refused(what: str, remedy: str = "") -> Callable[..., NoReturn]:
    def method(*_: object) -> NoReturn:
        raise bad_circuit(f"a circuit can't {what} a value of its row or its weights{remedy}")

    return method


class Symbol:
    """NumPy's functions call the methods of their own names on the elements of an object array.

    An `imaginary` one stands for i times its expression, as in the exponent of exp(-i x H).
    `height` is the nesting of the sum or product that it is: 2 for (a + b) - c, and 0 for sin(a).
    """

    __slots__ = ("function", "height", "imaginary", "operands", "value")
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
        self.height = 0
        if function in _CHAINS:
            self.height = 1 + max(_height(each, function) for each in operands)

    __array_ufunc__ = apply_ufunc

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __neg__, __abs__, fabs = _unary("negate"), _unary("abs"), _unary("abs")
    sin, cos, tan, tanh = map(_unary, ["sin", "cos", "tan", "tanh"])
    arcsin, arccos, arctan = map(_unary, ["arcsin", "arccos", "arctan"])
    exp, log, sqrt, sign = map(_unary, ["exp", "log", "sqrt", "sign"])

    __bool__ = _refused("branch on")
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refused("compare or branch on")
    __float__ = __complex__ = _refused("make a plain number of", "; use NumPy's functions on it")
    __int__ = __index__ = __round__ = __floor__ = __ceil__ = _refused("make an integer of")
    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = _refused("take % or // of")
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
        """The second term gives back the digits of a small value that the sum has rounded off."""
        total = apply("add", self, 1)
        return apply("subtract", total.log(), (total - 1 - self) / total)

    def conjugate(self) -> "Symbol":
        return apply("negate", self) if self.imaginary else self._copy()

    def _copy(self) -> "Symbol":
        """A row of amplitudes may be complex, so its conjugate mustn't pass for the row itself."""
        return Symbol(self.function, self.value, self.operands)

    @property
    def real(self) -> "Symbol | float":
        return 0.0 if self.imaginary else self._copy()

    @property
    def imag(self) -> "Symbol":
        """The 0 of a real symbol still reads the row, so the server refuses a complex one."""
        return apply("multiply", self, -1j if self.imaginary else 0)

    def __deepcopy__(self, _: object) -> "Symbol":
        return self


class SymbolArray(np.ndarray):
    """An object array whose NumPy functions go through `apply_ufunc`."""

    __array_ufunc__ = apply_ufunc
    # Above that of PyTorch's tensors, which would otherwise take over `array * tensor`.
    __array_priority__ = 2000

    def __array_function__(self, *arguments: Any) -> Any:
        return _as_symbol_array(super().__array_function__(*arguments))

    # NumPy would take every object for real.
    real = property(np.frompyfunc(operator.attrgetter("real"), 1, 1))
    imag = property(np.frompyfunc(operator.attrgetter("imag"), 1, 1))


Angle = Symbol | float

# The functions that make up sums and products, each with the function that joins their parts.
_CHAINS = {"add": "add", "subtract": "add", "multiply": "multiply"}


def symbols(function: str, shape: tuple[int, ...], first: int = 0) -> Any:
    """An object array of inputs or of weights, numbered from `first`."""
    every = (Symbol(function, first + index) for index in range(math.prod(shape)))
    return np.fromiter(every, object).reshape(shape).view(SymbolArray)


def has_symbols(value: Any) -> bool:
    return any(isinstance(each, Symbol) for each in leaves(value))


def scalar(value: Any) -> Any:
    """A Symbol, or a finite Python complex, from one number of any framework."""
    if not isinstance(value, Symbol | numbers.Number):
        refuse_trainable(value)
        value = np.asarray(unwrap(value))
        if value.ndim:
            raise bad_circuit(f"an angle is one number, not an array of shape {value.shape}")
        value = value.item()
    if isinstance(value, Symbol):
        return value
    if not isinstance(value, numbers.Number):
        raise bad_circuit(f"an angle is a number, not {type(value).__name__}")
    try:
        number = complex(value)  # type: ignore[call-overload]
    except OverflowError:
        raise bad_circuit("a constant is too large for float64") from None
    if not cmath.isfinite(number):
        raise bad_circuit(f"the constant {value} is not a finite number")
    return number


def as_symbol(value: Any) -> Symbol:
    number = scalar(value)
    if isinstance(number, Symbol):
        return number
    if number.real and number.imag:
        raise bad_circuit(f"an angle is real, but {number} is part of one")
    return Symbol("constant", number.imag or number.real, imaginary=bool(number.imag))


def _height(symbol: Symbol, function: str) -> int:
    return symbol.height if _CHAINS.get(symbol.function) == _CHAINS[function] else 0


def _chained(function: str, left: Symbol, right: Symbol) -> Symbol:
    """Adds a term to a sum, or a factor to a product, and keeps a long one shallow.

    NumPy and Python add one term after another, which would nest x @ w as deep as x is long. Past
    _LONGEST_CHAIN, the terms pair up as the bits of a counter carry: ((s + (a + b)) + c) + d
    becomes s + ((a + b) + (c + d)). So n terms are nested about 2 log2(n) deeper, and no more.
    """
    if function != "subtract" and _height(right, function) > max(
        _height(left, function), _LONGEST_CHAIN
    ):
        left, right = right, left
    if function == "subtract" and _height(left, function) >= _LONGEST_CHAIN:
        function, right = "add", Symbol("negate", 0, (right,))
    while (
        left.function == function
        and left.height > _LONGEST_CHAIN
        and _height(left.operands[1], function) <= _height(right, function) < left.height - 1
    ):
        left, right = left.operands[0], Symbol(function, 0, (left.operands[1], right))
    return Symbol(function, 0, (left, right))


def apply(function: str, *values: Any) -> Symbol:
    operands = tuple(map(as_symbol, values))
    if function in ("add", "multiply"):
        for own, other in (operands, operands[::-1]):
            neutral = own.function == "constant" and own.value == (function == "multiply")
            if neutral and not own.imaginary:
                return other
    # An operand's expression leaves out its factor of i, so the result's is worked out apart.
    result = _chained(function, *operands) if function in _CHAINS else Symbol(function, 0, operands)
    powers = [each.imaginary for each in operands]
    if not any(powers):
        return result
    if function in ("multiply", "divide"):
        power = powers[0] + powers[1] if function == "multiply" else powers[0] - powers[1]
    elif function in ("add", "subtract", "negate") and all(powers):
        power = 1
    else:
        raise bad_circuit(f"an angle is real, but one has {function} of an imaginary number")
    if power in (2, -1):
        result = Symbol("negate", 0, (result,))
    result.imaginary = power % 2 == 1
    return result
