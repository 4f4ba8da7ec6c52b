"""Lowers an OpenQASM 3 program to the protocol's gates, by running its statements on symbols.

Loops and the program's own gates are unrolled. Any statement that isn't handled here is refused.
"""

import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ketstream._circuits import ends, gates, qasm_braket, qasm_gates
from ketstream._circuits.gates import Gate, Qubits
from ketstream._circuits.parameters import Declared, Roles
from ketstream._circuits.qasm_gates import Definition
from ketstream._circuits.qasm_syntax import ast, parse, quoted
from ketstream._circuits.qasm_values import CONSTANTS, Evaluator, Register
from ketstream._circuits.symbols import Symbol
from ketstream._circuits.unrolling import Unrolling
from ketstream._errors import Error, bad_circuit
from ketstream.v1 import encoder_pb2 as pb

_MAX_QUBITS = 4096
# More than a server takes of inputs and weights together.
_MAX_INPUTS = 1 << 21

Scope = ChainMap[str, Any]


class Program(NamedTuple):
    qubits: int
    # The `input` declarations. In `gates`, the k-th of all their values is the symbol for input k.
    parameters: list[Declared]
    gates: list[Gate]

    def message(self, roles: Roles) -> pb.Circuit:
        message = pb.Circuit(
            qubits=self.qubits, inputs=len(roles.row) or 1, weight_shape=roles.weight_shape
        )
        gates.add_gates(message, self.gates)
        places = {at: ("input", index) for index, at in enumerate(roles.row)}
        places |= {at: ("weight", index) for index, at in enumerate(roles.weights)}
        for node in message.nodes:
            if node.function == "input":
                node.function, node.index = places[node.index]
        return message


def read(text: str) -> Program:
    interpreter = _Interpreter()
    try:
        lowered = interpreter.run(parse(text), interpreter.globals)
    except RecursionError:
        raise bad_circuit("an expression, a block or a gate is nested too deeply") from None
    if not interpreter.qubits:
        raise bad_circuit("it declares no qubits")
    return Program(interpreter.qubits, interpreter.parameters, ends.without_ends(lowered))


class _Interpreter:
    def __init__(self) -> None:
        self.qubits = 0
        self.parameters: list[Declared] = []
        self.globals: Scope = ChainMap(dict(CONSTANTS))
        self._gates = dict(qasm_gates.BUILT_IN)
        # The globals that a gate's body sees, which are all but the qubits.
        self._numbers: dict[str, Any] = dict(CONSTANTS)
        # The gates that a program may use with no definition, and those of them that it has used.
        self._implicit = qasm_gates.STANDARD | qasm_braket.GATES
        self._used_implicitly: set[str] = set()
        self._inputs = 0
        self._kinds_of_qubit: set[str] = set()
        self._unrolling = Unrolling()

    def run(self, statements: Iterable[Any], scope: Scope) -> list[Gate]:
        lowered: list[Gate] = []
        for statement in statements:
            try:
                self._unrolling.count()
                lowered += self._statement(statement, scope)
                gates.check_count(len(lowered))
            except Error as error:
                raise _on_line(error, statement) from None
        return lowered

    def _statement(self, node: Any, scope: Scope) -> list[Gate]:
        evaluator = Evaluator(scope)
        for annotation in getattr(node, "annotations", []):
            raise bad_circuit(f"the annotation @{annotation.keyword} is not supported")
        match node:
            case ast.QuantumGate() if node.duration is None:
                return self._call(node.name.name, node.arguments, node, evaluator)
            case ast.QuantumPhase():
                return self._call("gphase", [node.argument], node, evaluator)
            case ast.ForInLoop():
                return self._loop(node, scope)
            case ast.Box():
                return self.run(node.body, scope.new_child())
            case ast.CompoundStatement():
                return self.run(node.statements, scope.new_child())
            case ast.QuantumBarrier() | ast.DelayInstruction():
                for operand in node.qubits:
                    self._qubits_of(operand, evaluator)
            case ast.Include():
                if node.filename != "stdgates.inc":
                    raise bad_circuit(
                        f"only stdgates.inc can be included, not {node.filename!r}"
                        + ", which needs the header OPENQASM 2.0;" * (node.filename == "qelib1.inc")
                    )
                for name, definition in qasm_gates.STANDARD.items():
                    self._check_new(name, scope)
                    self._gates[name] = definition
                self._implicit = qasm_gates.OF_CIRQ
            case ast.Pragma() if node.command.startswith("braket "):
                return qasm_braket.pragma(node.command, lambda text: self._named(text, evaluator))
            case ast.QuantumGateDefinition():
                self._check_new(node.name.name, scope)
                definition = self._definition(node)
                if node.name.name in self._used_implicitly:
                    raise bad_circuit(f"the gate {node.name.name} is used before its definition")
                self._gates[node.name.name] = definition
            case ast.QubitDeclaration():
                register = _register("qubit", self.qubits, node.size, evaluator)
                self._note_qubits(register)
                self._declare(node.qubit.name, register, scope)
            case ast.AliasStatement():
                self._declare(node.target.name, evaluator.register(node.value), scope)
            case ast.IODeclaration() if node.io_identifier is ast.IOKeyword.input:
                self._declare(node.identifier.name, self._input(node, evaluator), scope)
            case ast.QuantumMeasurementStatement():
                if node.target is not None and evaluator.register(node.target).kind != "bit":
                    raise bad_circuit(f"{quoted(node.target)} is not a bit or a register of bits")
                return self._markers("measure", node.measure.qubit, node, evaluator)
            case ast.QuantumReset():
                return self._markers("reset", node.qubits, node, evaluator)
            case (
                ast.ClassicalDeclaration(
                    type=ast.BitType(), init_expression=None | ast.QuantumMeasurement()
                )
                | ast.IODeclaration(type=ast.BitType(), io_identifier=ast.IOKeyword.output)
            ):
                register = _register("bit", 0, node.type.size, evaluator)
                self._declare(node.identifier.name, register, scope)
                if measurement := getattr(node, "init_expression", None):
                    return self._markers("measure", measurement.qubit, node, evaluator)
            case ast.ClassicalDeclaration() | ast.ConstantDeclaration() if node.init_expression:
                value = evaluator.typed(node.type, node.init_expression)
                self._declare(node.identifier.name, value, scope)
            case _:
                raise bad_circuit(f"the statement {quoted(node)} is not supported")
        return []

    def _markers(self, kind: str, operand: Any, node: Any, evaluator: Evaluator) -> list[Gate]:
        qubits = self._qubits_of(operand, evaluator).members
        return ends.markers(kind, qubits, f"line {node.span.start_line}")

    def _named(self, operands: str, evaluator: Evaluator) -> Qubits:
        """The qubits in text such as "q[0], q[1]"."""
        (barrier,) = parse(f"barrier {operands};")
        return [at for each in barrier.qubits for at in self._qubits_of(each, evaluator).members]

    def _check_new(self, name: str, scope: Scope) -> None:
        if scope is self.globals and name in self._gates:
            standard = " in stdgates.inc" * (self._gates[name] is qasm_gates.STANDARD.get(name))
            raise bad_circuit(f"{name} is already the name of a gate{standard}; choose another")
        if name in scope.maps[0]:
            raise bad_circuit(f"the name {name} is already in use; choose another")

    def _declare(self, name: str, value: Any, scope: Scope) -> None:
        self._check_new(name, scope)
        scope[name] = value
        if scope is self.globals and not isinstance(value, Register):
            self._numbers[name] = value

    def _input(self, node: Any, evaluator: Evaluator) -> Any:
        """As in Qiskit, an input of any width is a float64, and an angle isn't wrapped."""
        is_array = isinstance(node.type, ast.ArrayType)
        kind = node.type.base_type if is_array else node.type
        if not isinstance(kind, ast.FloatType | ast.AngleType):
            raise bad_circuit(f"an input must be a float or an angle, not {quoted(kind)}")
        shape = evaluator.shape(node.type) if is_array else ()
        indices = range(self._inputs, self._inputs + math.prod(shape))
        if indices.stop > _MAX_INPUTS:
            raise bad_circuit(f"the inputs have more than {_MAX_INPUTS} values")
        self._inputs = indices.stop
        self.parameters.append(Declared(node.identifier.name, shape))
        return np.fromiter((Symbol("input", at) for at in indices), object).reshape(shape)[()]

    def _note_qubits(self, register: Register) -> None:
        self._kinds_of_qubit.add(register.kind)
        if len(self._kinds_of_qubit) > 1:
            raise bad_circuit("declared qubits and physical ones, such as $0, can't be mixed")
        self.qubits = max(self.qubits, register.members[-1] + 1)
        if self.qubits > _MAX_QUBITS:
            raise bad_circuit(f"a circuit has 1 to {_MAX_QUBITS} qubits, not {self.qubits}")

    def _qubits_of(self, operand: Any, evaluator: Evaluator) -> Register:
        register = evaluator.register(operand)
        if register.kind == "bit":
            raise bad_circuit(f"{quoted(operand)} is classical, where a qubit is needed")
        if register.kind == "physical qubit":
            self._note_qubits(register)
        return register

    def _loop(self, node: Any, scope: Scope) -> list[Gate]:
        values = Evaluator(scope).loop_values(node.set_declaration)
        name = node.identifier.name
        # Qiskit's exporter gives its loop variables such names, and means i / 2 to be a fraction.
        kind = ast.FloatType() if name.startswith("_loop_i_") else node.type
        lowered: list[Gate] = []
        with self._unrolling.repeated(values, self._size(node.block)):
            for value in values:
                self._unrolling.count()
                own = Evaluator(scope.new_child({name: value})).typed(kind, ast.Identifier(name))
                lowered += self.run(node.block, scope.new_child({name: own}).new_child())
                gates.check_count(len(lowered))
        return lowered

    def _size(self, statements: Iterable[Any]) -> int:
        """As Definition.size. This also refuses a gate that isn't defined yet, and so recursion."""
        size = 0
        for node in statements:
            if isinstance(node, ast.QuantumGate):
                try:
                    size += self._gate(node.name.name).size
                except Error as error:
                    raise _on_line(error, node) from None
            else:
                blocks = [getattr(node, field, []) for field in ("block", "body", "statements")]
                size += 1 + sum(self._size(each) for each in blocks if isinstance(each, list))
        return size

    def _definition(self, node: Any) -> Definition:
        names = [each.name for each in (*node.arguments, *node.qubits)]
        if len(set(names)) < len(names):
            raise bad_circuit(f"two arguments of the gate {node.name.name} have the same name")

        def lower(qubits: Qubits, *angles: Any) -> list[Gate]:
            values = [*angles, *(Register("qubit", [qubit], single=True) for qubit in qubits)]
            scope = ChainMap(dict(zip(names, values, strict=True)), self._numbers)
            lowered = self.run(node.body, scope)
            if "physical qubit" in self._kinds_of_qubit and any(
                qubit not in qubits
                for gate in lowered
                for qubit in (*gate.qubits, *gate.controls, *gate.open_controls)
            ):
                raise bad_circuit(f"the gate {node.name.name} acts on a qubit that it wasn't given")
            return lowered

        return Definition(len(node.arguments), len(node.qubits), lower, 1 + self._size(node.body))

    def _gate(self, name: str) -> Definition:
        if name in self._gates:
            return self._gates[name]
        if name in self._implicit:
            self._used_implicitly.add(name)
            return self._implicit[name]
        advice = "; it is Braket's, whose files have no include" * (name in qasm_braket.GATES)
        raise bad_circuit(f"the gate {name} is not defined{advice}")

    def _call(self, name: str, arguments: list[Any], node: Any, evaluator: Evaluator) -> list[Gate]:
        definition = self._gate(name)
        if len(arguments) != definition.angles:
            raise bad_circuit(f"{name} takes {definition.angles} angles, not {len(arguments)}")
        angles = list(map(evaluator.angle, arguments))
        modifiers = [_modifier(each, evaluator) for each in node.modifiers]
        controls = sum(int(each.amount) for each in modifiers if each.kind != "pow")
        operands = [self._qubits_of(each, evaluator) for each in node.qubits]
        # gphase may name further qubits, and its phase is the same on any number of them.
        if len(operands) != controls + definition.qubits and (
            definition.qubits or len(operands) < controls
        ):
            wanted = controls + definition.qubits
            raise bad_circuit(f"{name} takes {wanted} qubits here, not {len(operands)}")
        uses = _broadcast(operands, name)
        lowered: list[Gate] = []
        with self._unrolling.repeated(uses, definition.size):
            for qubits in uses:
                self._unrolling.count(len(uses) > 1)
                own = definition.lower(qubits[controls:][: definition.qubits], *angles)
                lowered += _modified(
                    own, modifiers, qubits[: controls + definition.qubits], definition
                )
                gates.check_count(len(lowered))
        return gates.labelled(lowered, name)


class _Modifier(NamedTuple):
    # "ctrl", "negctrl" or "pow". An inverse is a power of -1.
    kind: str
    # The number of controls, or the exponent.
    amount: float


def _modifier(node: Any, evaluator: Evaluator) -> _Modifier:
    kind = node.modifier.name
    if kind in ("inv", "pow"):
        return _Modifier("pow", -1 if kind == "inv" else evaluator.constant(node.argument))
    if (count := 1 if node.argument is None else evaluator.integer(node.argument)) < 1:
        raise bad_circuit(f"{kind} takes 1 or more qubits, not {count}")
    return _Modifier(kind, count)


def _modified(
    lowered: list[Gate], modifiers: list[_Modifier], qubits: Qubits, definition: Definition
) -> list[Gate]:
    """The last modifier applies first, and its controls are those nearest to the gate's qubits."""
    start, scales = len(qubits) - definition.qubits, definition.scales
    for kind, amount in reversed(modifiers):
        if kind != "pow":
            start -= (count := int(amount))
            controls = qubits[start : start + count]
            lowered = gates.controlled(lowered, controls, [kind == "ctrl"] * count)
            # Qiskit takes the principal root of a controlled rotation.
            scales = scales and lowered[0].kind == "phase"
        elif scales:
            (gate,) = lowered
            assert gate.angle is not None
            lowered = [gate._replace(angle=gate.angle * amount)]
        elif amount == int(amount):
            lowered = gates.power(lowered, int(amount))
        else:
            lowered = qasm_gates.fractional_power(lowered, qubits[start:], amount)
    return lowered


def _register(kind: str, first: int, size: Any, evaluator: Evaluator) -> Register:
    if (count := 1 if size is None else evaluator.integer(size)) < 1:
        raise bad_circuit(f"a register has 1 or more {kind}s, not {count}")
    if kind == "bit":
        gates.check_count(count)
    return Register(kind, range(first, first + count), single=size is None)


def _broadcast(operands: Sequence[Register], name: str) -> list[Qubits]:
    """The qubits of each use. `cx a, b[0]` is one use for each qubit of the register a."""
    lengths = {len(each.members) for each in operands if not each.single}
    if len(lengths) > 1:
        raise bad_circuit(f"{name} is given registers of different sizes, {sorted(lengths)}")
    uses: list[Qubits] = [
        [each.members[0 if each.single else at] for each in operands]
        for at in range(max(lengths, default=1))
    ]
    if any(len(set(qubits)) < len(qubits) for qubits in uses):
        raise bad_circuit(f"{name} is given the same qubit twice")
    return uses


def _on_line(error: Error, statement: Any) -> Error:
    """The innermost statement gives the line."""
    if not str(error).startswith("line "):
        error.args = (f"line {statement.span.start_line}: {error}",)
    return error
