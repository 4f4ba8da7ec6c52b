"""The one description of an operation: its part of a batch's header, and its arrays.

Each has its counterpart in the server's kernels/operations/. All that sends batches works from this
description, and knows no operation by name.
"""

import functools
from typing import NamedTuple

import numpy as np

from ketstream._errors import InvalidInput, TooLarge
from ketstream._operations.measured import measured_qubits
from ketstream._operations.observables import Observables
from ketstream._types import DType
from ketstream.v1 import encoder_pb2 as pb

# For one row.
MAX_JACOBIAN_ENTRIES = 1 << 26


class NamedArray(NamedTuple):
    """A dense array with a row for each of the batch's or, unless `per_row`, with a single row."""

    name: str
    # With None, it has the type of the batch's rows, and `columns` times as many columns as they.
    dtype: DType | None = None
    columns: int = 1
    per_row: bool = True


class Arrays(NamedTuple):
    # With none, the output is text, whose length only the reply tells.
    outputs: tuple[NamedArray, ...]
    # The first is always the rows. Only the last, the observables' matrices, isn't `per_row`.
    inputs: tuple[NamedArray, ...] = (NamedArray("rows"),)


class Operation(NamedTuple):
    # As the server's Describe lists it.
    name: str
    # A serialized batch header with only the role and the operation's own arguments.
    fields: bytes
    arrays: Arrays
    # The names and the roles of the operations that give its gradient and its Jacobian.
    backward: tuple[str, pb.Role] = "gradient", pb.ROLE_GRADIENT
    derivatives: tuple[str, pb.Role] = "jacobian", pb.ROLE_JACOBIAN
    # A later operation that the server must list too. An earlier server would ignore some fields.
    needs: str = ""


@functools.cache
def real_type(states: DType) -> DType:
    return np.dtype("<f4" if states.itemsize == 8 else "<f8")


def states(qubits: int, dtype: DType) -> Operation:
    return Operation("states", b"", Arrays((NamedArray("states", dtype, 1 << qubits),)))


def _measuring(
    name: str, fields: bytes, observables: Observables, dtype: DType, columns: int
) -> Operation:
    inputs: tuple[NamedArray, ...] = (NamedArray("rows"),)
    if (values := observables.matrices) is not None:
        inputs += (NamedArray("matrices", values.dtype, values.size, per_row=False),)
    arrays = Arrays((NamedArray(name, real_type(dtype), columns),), inputs)
    is_old = observables.is_plain and columns == observables.size
    return Operation(
        name, observables.serialized + fields, arrays, needs="" if is_old else "variances"
    )


_EXPECT = pb.Batch(role=pb.ROLE_EXPECT).SerializeToString()
_MOMENTS = pb.Batch(role=pb.ROLE_EXPECT, moments=True).SerializeToString()
_VARIANCE = pb.Batch(role=pb.ROLE_VARIANCE).SerializeToString()


def expectations(observables: Observables, dtype: DType) -> Operation:
    return _measuring("expectations", _EXPECT, observables, dtype, observables.size)


def moments(observables: Observables, dtype: DType) -> Operation:
    """Each observable's mean, without its multiples of the identity, and then each mean square."""
    return _measuring("expectations", _MOMENTS, observables, dtype, 2 * observables.size)


def variances(observables: Observables, dtype: DType) -> Operation:
    return _measuring("variances", _VARIANCE, observables, dtype, observables.size)


def estimates(observables: Observables, dtype: DType, shots: int) -> Operation:
    fields = pb.Batch(role=pb.ROLE_ESTIMATE, shots=shots).SerializeToString()
    return _measuring("estimates", fields, observables, dtype, observables.size)


def samples(of: object, qubits: int, shots: int) -> Operation:
    header = pb.Batch(role=pb.ROLE_SAMPLE, measured_qubits=measured_qubits(of, qubits), shots=shots)
    outcomes = NamedArray("samples", np.dtype("<i8"), shots)
    return Operation("samples", header.SerializeToString(), Arrays((outcomes,)))


def probabilities(of: object, qubits: int, dtype: DType) -> Operation:
    listed = measured_qubits(of, qubits)
    # The result is allocated before an engine could refuse it.
    if len(listed) > 30:
        message = f"of lists {len(listed)} qubits, whose outcomes are too many for an array"
        raise InvalidInput(message, cause="bad_observable")
    fields = pb.Batch(role=pb.ROLE_PROBABILITIES, measured_qubits=listed).SerializeToString()
    values = NamedArray("probabilities", real_type(dtype), 1 << (len(listed) or qubits))
    backward = "probability_gradient", pb.ROLE_PROBABILITY_GRADIENT
    derivatives = "probability_jacobian", pb.ROLE_PROBABILITY_JACOBIAN
    return Operation("probabilities", fields, Arrays((values,)), backward, derivatives)


@functools.lru_cache(maxsize=16)
def gradient(forward: Operation, weights: int, of_rows: bool) -> Operation:
    """From the cotangents of `forward`'s result, the weights' gradient and perhaps the rows'."""
    # The later role replaces the earlier one, and the other arguments stay.
    name, role = forward.backward
    fields = forward.fields + pb.Batch(role=role, row_gradient=of_rows).SerializeToString()
    outputs = (
        NamedArray("weight gradient", np.dtype("<f8"), weights, per_row=False),
        NamedArray("row gradient"),
    )
    # The cotangents have the form of the result.
    rows, *matrices = forward.arrays.inputs
    arrays = Arrays(outputs if of_rows else outputs[:1], (rows, *forward.arrays.outputs, *matrices))
    return Operation(name, fields, arrays, needs=forward.needs)


@functools.lru_cache(maxsize=16)
def jacobian(forward: Operation, weights: int, columns: int | None) -> Operation:
    """Each row's derivatives of `forward`'s result: by the weights, and by any `columns` it has."""
    name, role = forward.derivatives
    count, variables = forward.arrays.outputs[0].columns, weights + (columns or 0)
    if count * max(variables, 1) > MAX_JACOBIAN_ENTRIES:
        raise TooLarge(
            f"a row's Jacobian has {count} outputs by {variables} variables, and the limit is "
            f"{MAX_JACOBIAN_ENTRIES} entries",
            cause="too_large",
        )
    header = pb.Batch(role=role, row_gradient=columns is not None)
    outputs = (
        NamedArray("weight jacobian", np.dtype("<f8"), count * weights),
        NamedArray("row jacobian", columns=count),
    )
    arrays = Arrays(outputs[:1] if columns is None else outputs, forward.arrays.inputs)
    return Operation(name, forward.fields + header.SerializeToString(), arrays)


@functools.lru_cache(maxsize=64)
def gram(role: pb.Role, columns: int, dtype: DType) -> Operation:
    matrix = NamedArray("matrix", real_type(dtype), columns)
    return Operation("gram", pb.Batch(role=role).SerializeToString(), Arrays((matrix,)))


def explanation(disassemble: bool) -> Operation:
    fields = pb.Batch(role=pb.ROLE_EXPLAIN, disassemble=disassemble).SerializeToString()
    return Operation("explain", fields, Arrays(()))
