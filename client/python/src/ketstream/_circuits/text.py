"""A circuit as text: for people to read, and as the JSON of its files."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf import json_format

from ketstream._circuits.check import check_circuit
from ketstream._errors import Error, bad_circuit
from ketstream.v1 import encoder_pb2 as pb

_VERSIONS = 1, 2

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
    if message.amplitude_start.first_column or message.amplitude_start.in_pairs:
        pairs = ", each as its real and its imaginary part" * message.amplitude_start.in_pairs
        yield f"the amplitudes start at x[{message.amplitude_start.first_column}]{pairs}"
    if after := message.amplitude_start.columns_after:
        yield f"the amplitudes end before x[{message.inputs - after}]"
    if padded := message.amplitude_start.padded_qubits:
        yield f"only the amplitudes of {padded} qubits are padded"
    if message.amplitude_start.unit_rows:
        yield "start from the row's amplitudes, whose norm must be 1"
    elif message.HasField("amplitude_start"):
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has {json.dumps(name):.100} twice")
    return fields


def _check_types(fields: Any, descriptor: Any, path: str) -> None:
    """Refuses what protobuf's parser would take for a default: null, or [] for an object.

    It would also take true for 1.0, and both of weight_shape and weightShape.
    """
    if not isinstance(fields, dict):
        raise ValueError(f"{path[:-1]} must be an object, not {json.dumps(fields):.100}")
    seen = set()
    for name, given in fields.items():
        field = descriptor.fields_by_name.get(name) or descriptor.fields_by_camelcase_name.get(name)
        if field is None:
            raise ValueError(f"{path[:-1] or 'it'} has no field named {json.dumps(name):.100}")
        if field.name in seen:
            raise ValueError(f"{path}{field.name} is given twice")
        seen.add(field.name)
        is_list = isinstance(given, list) and field.default_value == []
        for number, value in enumerate(given if is_list else [given]):
            place = f"{path}{name}[{number}]" if is_list else path + name
            if value is None or (isinstance(value, bool) and field.type != field.TYPE_BOOL):
                raise ValueError(f"{place} can't be {json.dumps(value)}")
            if isinstance(value, int) and value.bit_length() > 1023:
                raise ValueError(f"{place} is too large for float64")
            if field.message_type is not None:
                _check_types(value, field.message_type, f"{place}.")


def from_json(text: str | bytes) -> pb.Circuit:
    """A number that is left out is 0, since protobuf's JSON leaves out every 0."""
    failure = "it is not a circuit's JSON"
    try:
        fields = json.loads(text, object_pairs_hook=_without_repeats)
        version = fields.get("version") if isinstance(fields, dict) else None
        if version is None:
            raise ValueError('it has no "version"')
        if version not in _VERSIONS:
            raise bad_circuit(
                f"the circuit has version {version!r:.100}, and this package reads versions 1 and 2"
            )
        failure = f"it has version {version}, but is not a circuit's JSON"
        _check_types(fields, pb.Circuit.DESCRIPTOR, "")
        message: pb.Circuit = json_format.ParseDict(fields, pb.Circuit())
    except Error:
        raise
    except (json_format.ParseError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise bad_circuit(f"{failure}: {str(error).splitlines()[0]}") from None
    check_circuit(message)
    return message
