"""The client's methods that measure each row's state."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ketstream._client.arranged import Arranged
from ketstream._client.base import BaseClient
from ketstream._deadline import Deadline
from ketstream._inputs.rows import is_basis
from ketstream._operations import operation
from ketstream._operations.catalogue import (
    Encoding,
    Options,
    lists_encodings,
    qubits_for,
)
from ketstream._operations.measured import basis_qubits_for, measured_qubits
from ketstream._operations.observables import as_list
from ketstream._operations.template import (
    MAX_QUBITS,
    MAX_WIDE_QUBITS,
    Template,
    basis_qubits_to_measure,
    most_qubits_for,
    state_type,
    template_for,
)
from ketstream._pipeline.placement import gpu_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _for_observables(
    call: Arranged,
    qubits: int | None,
    dtype: DTypeLike,
    observables: tuple[object, ...],
    most: int = MAX_WIDE_QUBITS,
) -> Template:
    if qubits is None and is_basis(call.encoding) and isinstance(call.table, np.ndarray):
        qubits = basis_qubits_to_measure([call.table], observables)
    qubits = qubits_for(call.encoding, qubits, call.table, most)
    states = dtype if most == MAX_WIDE_QUBITS else state_type(dtype, for_reals=True)
    return template_for(call.encoding, qubits, states, call.options, most)


def _for_qubits(
    call: Arranged, qubits: int | None, dtype: DTypeLike, of: object, most: int = MAX_QUBITS
) -> tuple[Template, object]:
    """It returns `of` too, since an iterator can be read only once."""
    if qubits is None and is_basis(call.encoding) and isinstance(call.table, np.ndarray):
        listed = measured_qubits(of, MAX_QUBITS)
        of, qubits = listed or None, basis_qubits_for([call.table], listed, MAX_QUBITS)
    qubits = qubits_for(call.encoding, qubits, call.table, most)
    states = state_type(dtype, for_reals=True)
    return template_for(call.encoding, qubits, states, call.options, most), of


class Measurements(BaseClient):
    @lists_encodings
    def expect(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        observables: object,
        shots: int | None = None,
        seed: int | np.random.Generator | None = None,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns each observable's expectation in each row's state, as (rows, observables).

        An observable is text such as "Z0" or "X1 Y4 - 0.5 Z2", a dict of such texts and their
        coefficients, a dense or sparse matrix on the whole state, or an operator of Qiskit or
        PennyLane. The result is float64, or with `dtype="float32"` or "complex64" float32. The
        other arguments are those of `encode`, except that `basis` needs `qubits` for a PennyLane
        operator.

        With `shots`, the result is an estimate from so many outcomes in each basis that the terms
        need, and `seed` is as for `sample`.
        """
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        call, observables = Arranged(rows, encoding, options, gpu), as_list(observables)
        if shots is not None:
            template = _for_observables(call, qubits, dtype, observables, MAX_QUBITS)
            template = template.estimates(observables, shots, seed)
        else:
            template = _for_observables(call, qubits, dtype, observables).measuring(observables)
        return self._shaped_values(template, call, gpu, engine, deadline)

    @lists_encodings
    def variance(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        observables: object,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns each observable's variance in each row's state. The rest is as for `expect`."""
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        call, observables = Arranged(rows, encoding, options, gpu), as_list(observables)
        template = _for_observables(call, qubits, dtype, observables)
        template = template.measuring(observables, operation.variances)
        return self._shaped_values(template, call, gpu, engine, deadline)

    @lists_encodings
    def probabilities(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        of: int | Iterable[int] | None = None,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns the probability of each outcome of measuring the qubits `of`, by default all.

        The shape is (rows, 2**len(of)). The qubits are ordered as the encoding's framework orders
        them, so a row equals `qml.probs(wires=of)` or `Statevector.probabilities(of)`. The result
        is float64, or with `dtype="float32"` or "complex64" float32. The other arguments are those
        of `encode`.
        """
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        call = Arranged(rows, encoding, options, gpu)
        template, measured = _for_qubits(call, qubits, dtype, of, most_qubits_for(of))
        return self._shaped_values(template.probabilities(measured), call, gpu, engine, deadline)

    @lists_encodings
    def sample(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        shots: int,
        of: int | Iterable[int] | None = None,
        seed: int | np.random.Generator | None = None,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns outcomes of measuring the qubits `of`, as int64 of the shape (rows, shots).

        An outcome is an index into a row of `probabilities`, whose arguments these are too. A row's
        outcomes depend only on its state, its number in the call, and `seed`, which by default is
        new for each call.
        """
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        call = Arranged(rows, encoding, options, gpu)
        template, measured = _for_qubits(call, qubits, dtype, of)
        return self._shaped_values(
            template.samples(measured, shots, seed), call, gpu, engine, deadline
        )
