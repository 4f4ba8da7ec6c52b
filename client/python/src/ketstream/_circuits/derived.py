"""Circuits that are made from another, and take more of their numbers from the row."""

import functools
import itertools
from collections.abc import Sequence

from ketstream._circuits.circuit import Circuit
from ketstream.v1 import encoder_pb2 as pb


def bare_message(circuit: Circuit) -> pb.Circuit:
    """The circuit's message without its weights and without the shape of its rows."""
    message = circuit.to_message()
    for field in ("weight_shape", "weight_arrays", "input_shape"):
        message.ClearField(field)
    return message


@functools.lru_cache(maxsize=32)
def with_weights_in_rows(circuit: Circuit, in_pairs: bool) -> Circuit:
    """The same gates for rows that bring their own weights:

        | weights | the circuit's own row |

    With `in_pairs`, that own row is complex, and has two real values for each amplitude.
    """
    message, count = bare_message(circuit), circuit._weight_count
    for node in message.nodes:
        if node.function == "input":
            node.index += count
        elif node.function == "weight":
            node.function = "input"
    message.inputs = count + circuit.inputs * (2 if in_pairs else 1)
    if message.HasField("amplitude_start"):
        message.amplitude_start.first_column += count
        message.amplitude_start.in_pairs |= in_pairs
    derived = Circuit(message)
    derived._weights_in_row = count, in_pairs
    return derived


@functools.lru_cache(maxsize=32)
def with_some_weights_in_rows(circuit: Circuit, are_in_row: tuple[bool, ...]) -> Circuit:
    """As `with_weights_in_rows` for real rows, but the other weights stay, in one flat array."""
    message, count = bare_message(circuit), sum(are_in_row)
    counters = itertools.count(), itertools.count()
    places = [next(counters[each]) for each in are_in_row]
    for node in message.nodes:
        if node.function == "input":
            node.index += count
        elif node.function == "weight":
            node.function = "input" if are_in_row[node.index] else "weight"
            node.index = places[node.index]
    message.inputs += count
    message.weight_shape.append(len(are_in_row) - count)
    if message.HasField("amplitude_start"):
        message.amplitude_start.first_column += count
    return Circuit(message)


def with_angles_in_rows(
    circuit: Circuit, varying: Sequence[int], start_values: int, in_pairs: bool
) -> Circuit:
    """The same gates for rows that hold the angles themselves:

        | the angle of each gate in `varying` | `start_values` for an amplitude start |

    The other gates' angles must be constant. The start is normalised, and padded with 0.
    """
    message = bare_message(circuit)
    for node in message.nodes:
        if node.function in ("input", "weight"):
            node.CopyFrom(pb.Node(function="constant"))
    for column, number in enumerate(varying):
        message.gates[number].angle = len(message.nodes)
        message.nodes.add(function="input", index=column)
    message.inputs = max(len(varying) + start_values, 1)
    if start_values:
        start = pb.AmplitudeStart(first_column=len(varying), in_pairs=in_pairs)
        message.amplitude_start.CopyFrom(start)
    return Circuit(message)
