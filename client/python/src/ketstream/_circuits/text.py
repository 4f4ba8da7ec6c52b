"""A circuit as text: for people to read, and as the JSON of its files."""

import json
from collections.abc import Iterator, Sequence

from google.protobuf import json_format

from ketstream._circuits.gates import VERSION
from ketstream._errors import bad_circuit
from ketstream.v1 import encoder_pb2 as pb

# Each operator's sign, and how tightly it binds.
_OPERATORS = {
    "add": (" + ", 1),
    "subtract": (" - ", 1),
    "multiply": (" * ", 2),
    "divide": (" / ", 2),
    "power": ("**", 4),
}
_NEGATIVE, _ATOM = 3, 5
# A longer expression gets a name and a line of its own.
_LONGEST = 72


def _word(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _weight(index: int, shape: Sequence[int]) -> str:
    places: list[int] = []
    for size in reversed(shape[1:]):
        index, place = divmod(index, size or 1)
        places.insert(0, place)
    return f"w[{', '.join(map(str, [index, *places]))}]"


def _formula(
    node: pb.Node, earlier: list[tuple[str, int]], shape: Sequence[int]
) -> tuple[str, int]:
    def operand(number: int, tightness: int) -> str:
        text, own = earlier[number] if number < len(earlier) else ("?", _ATOM)
        return text if own >= tightness else f"({text})"

    function, operands = node.function, node.operands
    if function == "constant":
        return f"{node.value:.6g}", _NEGATIVE if node.value < 0 else _ATOM
    if function in ("input", "weight"):
        return f"x[{node.index}]" if function == "input" else _weight(node.index, shape), _ATOM
    if function in _OPERATORS and len(operands) == 2:
        sign, own = _OPERATORS[function]
        left = operand(operands[0], own + (function == "power"))
        return f"{left}{sign}{operand(operands[1], own + 1)}", own
    if function == "negate" and len(operands) == 1:
        return f"-{operand(operands[0], _NEGATIVE + 1)}", _NEGATIVE
    return f"{_word(function)}({', '.join(operand(each, 0) for each in operands)})", _ATOM


def lines_of(message: pb.Circuit) -> Iterator[str]:
    """One for each gate, with the number that errors give it."""
    if message.HasField("amplitude_start"):
        pad = message.amplitude_start.pad_with
        yield f"start from the row's amplitudes, padded with {complex(pad.real, pad.imag):g}"
    formulas: list[tuple[str, int]] = []
    for number, node in enumerate(message.nodes):
        formulas.append(_formula(node, formulas, message.weight_shape))
        if len(formulas[-1][0]) > _LONGEST:
            yield f"e{number} = {formulas[-1][0]}"
            formulas[-1] = f"e{number}", _ATOM
    width = len(str(len(message.gates) - 1))
    for number, gate in enumerate(message.gates):
        text = _word(f"R{gate.paulis}" if gate.kind == "rotation" else gate.kind.upper())
        if gate.HasField("angle"):
            text += f"({formulas[gate.angle][0] if gate.angle < len(formulas) else '?'})"
        controls = [f"{each}=1" for each in gate.controls] + [
            f"{each}=0" for each in gate.open_controls
        ]
        if gate.qubits:
            text += f" on {', '.join(map(str, gate.qubits))}"
        if controls:
            text += f" where {', '.join(controls)}"
        yield f"{number:>{width}}  {text}{f'  # {_word(gate.label)}' if gate.label else ''}"


def to_json(message: pb.Circuit) -> str:
    """A node or a gate has a line to itself."""

    def text_of(value: object) -> str:
        if isinstance(value, list) and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return (
        "{\n" + ",\n".join(f' "{name}": {text_of(each)}' for name, each in fields.items()) + "\n}\n"
    )


def from_json(text: str | bytes) -> pb.Circuit:
    try:
        fields = json.loads(text)
        version = fields.get("version") if isinstance(fields, dict) else None
        if version == VERSION:
            return json_format.ParseDict(fields, pb.Circuit())
    except (json_format.ParseError, RecursionError, TypeError, ValueError) as error:
        raise bad_circuit(f"it is not a circuit's JSON: {str(error).splitlines()[0]}") from None
    if version is None:
        raise bad_circuit('it is not a circuit\'s JSON: it has no "version"')
    raise bad_circuit(
        f"the circuit has version {version!r}, and this package reads version {VERSION}"
    )
