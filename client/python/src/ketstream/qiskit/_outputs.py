"""Turns the outcomes of a circuit's measurements into the outputs of a SamplerQNN."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from ketstream._operations.observables import Observables, observables_of
from ketstream._types import Array
from ketstream.qiskit._circuits import Measured


def _bits_of(indices: Array, places: dict[int, int]) -> Array:
    """Bit k of each result is the bit `places[k]` of its index."""
    return sum(((indices >> source & 1) << bit for bit, source in places.items()), 0 * indices)


class Outputs:
    """An output is the total probability of the outcomes that `interpret` maps to it."""

    def __init__(
        self, circuit: Any, interpret: Callable[[int], Any], shape: tuple[int, ...], most: int
    ) -> None:
        """An outcome of `most` or more counts for no output, as in Qiskit's network."""
        self._qubits, self.size = circuit.num_qubits, math.prod(shape)
        measured = Measured.of(circuit)
        if measured.qubits:
            # Qiskit reads the register of measure_all if there is one, and otherwise all of them.
            registers = [each for each in circuit.cregs if each.name == "meas"] or circuit.cregs
            bits = enumerate(bit for register in registers for bit in register)
            self.of = measured.qubits
            places = {place: measured.bits[bit] for place, bit in bits if bit in measured.bits}
        else:
            layout = circuit.layout
            self.of = tuple(layout.final_index_layout() if layout else range(circuit.num_qubits))
            places = {place: place for place in range(len(self.of))}
        values = _bits_of(np.arange(1 << len(self.of)), places)
        (outcomes,) = np.nonzero(values < most)
        numbers = np.arange(self.size).reshape(shape)
        chosen = [interpret(each) for each in values[outcomes].tolist()]
        outputs = numbers[tuple(np.array(chosen, int).reshape(len(chosen), -1).T)]
        # A row for each outcome of the qubits `of`, with a 1 in the column of its output.
        self.matrix = scipy.sparse.csr_array(
            (np.ones(len(outcomes)), (outcomes, outputs)), (len(values), self.size)
        )

    @functools.cached_property
    def projectors(self) -> Observables:
        """An observable for each output. A Jacobian takes one backward pass for each of them."""
        outcomes = _bits_of(np.arange(1 << self._qubits), dict(enumerate(self.of)))
        diagonals = self.matrix[outcomes].T.tocsr()
        each = [scipy.sparse.diags_array(row.toarray().ravel()).tocsr() for row in diagonals]
        return observables_of(each, "circuit", self._qubits)
