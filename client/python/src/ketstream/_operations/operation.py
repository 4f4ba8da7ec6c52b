"""The one description of an operation: its part of a batch's header, and its arrays.

Each has its counterpart in the server's kernels/operations/. All that sends batches works from this
description, and knows no operation by name.
"""

import functools
from typing import NamedTuple

import numpy as np

from ketstream._operations.measured import measured_qubits
from ketstream._operations.observables import observables_of
from ketstream._types import DType
from ketstream.v1 import encoder_pb2 as pb


class NamedArray(NamedTuple):
    """A dense array with a row for each of the batch's or, unless `per_row`, with a single row."""

    name: str
    # With None, it has the type and the columns of the batch's rows.
    dtype: DType | None = None
    columns: int = 0
    per_row: bool = True


class Arrays(NamedTuple):
    # With none, the output is text, whose length only the reply tells.
    outputs: tuple[NamedArray, ...]
    # The first is always the rows.
    inputs: tuple[NamedArray, ...] = (NamedArray("rows"),)


class Operation(NamedTuple):
    # As the server's Describe lists it.
    name: str
    # A serialized batch header with only the role and the operation's own arguments.
    fields: bytes
    arrays: Arrays
    # The name and the role of the operation that gives its gradient.
    backward: tuple[str, pb.Role] = "gradient", pb.ROLE_GRADIENT


@functools.cache
def real_type(states: DType) -> DType:
    return np.dtype("<f4" if states.itemsize == 8 else "<f8")


def states(qubits: int, dtype: DType) -> Operation:
    return Operation("states", b"", Arrays((NamedArray("states", dtype, 1 << qubits),)))


_EXPECT = pb.Batch(role=pb.ROLE_EXPECT).SerializeToString()


def expectations(observables: object, encoding: str, qubits: int, dtype: DType) -> Operation:
    serialized, count = observables_of(observables, encoding, qubits)
    values = NamedArray("expectations", real_type(dtype), count)
    return Operation("expectations", serialized + _EXPECT, Arrays((values,)))


def probabilities(of: object, qubits: int, dtype: DType) -> Operation:
    listed = measured_qubits(of, qubits)
    fields = pb.Batch(role=pb.ROLE_PROBABILITIES, measured_qubits=listed).SerializeToString()
    values = NamedArray("probabilities", real_type(dtype), 1 << (len(listed) or qubits))
    backward = "probability_gradient", pb.ROLE_PROBABILITY_GRADIENT
    return Operation("probabilities", fields, Arrays((values,)), backward)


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
    arrays = Arrays(
        outputs if of_rows else outputs[:1], forward.arrays.inputs + forward.arrays.outputs
    )
    return Operation(name, fields, arrays)


@functools.lru_cache(maxsize=64)
def gram(role: pb.Role, columns: int, dtype: DType) -> Operation:
    matrix = NamedArray("matrix", real_type(dtype), columns)
    return Operation("gram", pb.Batch(role=role).SerializeToString(), Arrays((matrix,)))


def explanation(disassemble: bool) -> Operation:
    fields = pb.Batch(role=pb.ROLE_EXPLAIN, disassemble=disassemble).SerializeToString()
    return Operation("explain", fields, Arrays(()))
