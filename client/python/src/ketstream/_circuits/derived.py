"""Circuits that are made from another, and take more of their numbers from the row."""

import functools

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
