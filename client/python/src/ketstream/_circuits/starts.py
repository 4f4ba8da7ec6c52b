"""A circuit's amplitude start: the values of its row that are the state before its gates."""

from collections.abc import Sequence

from ketstream._circuits import gates
from ketstream.v1 import encoder_pb2 as pb


def is_whole_row(start: pb.AmplitudeStart) -> bool:
    """Otherwise the rows must be real, and have no Gram matrix."""
    return not (start.first_column or start.in_pairs or start.columns_after or start.padded_qubits)


def amplitudes_in(message: pb.Circuit) -> int:
    """How many amplitudes a row has, without any padding."""
    start = message.amplitude_start
    return (message.inputs - start.first_column - start.columns_after) >> start.in_pairs


def take_columns(message: pb.Circuit, columns: range) -> None:
    message.amplitude_start.first_column = columns.start
    message.amplitude_start.columns_after = message.inputs - columns.stop


def moved_to(places: Sequence[int], message: pb.Circuit) -> list[gates.Gate]:
    """A start fills the least significant qubits, and these swaps take it to `places`.

    `places` are in the circuit's own order of significance.
    """
    every = range(message.qubits)
    own = every[len(every) - len(places) :] if message.qubit0_is_high else every[: len(places)]
    filled, spare = dict(zip(places, own, strict=True)), (each for each in every if each not in own)
    return gates.permutation(
        [filled[each] if each in filled else next(spare) for each in every], every
    )
