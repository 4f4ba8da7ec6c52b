"""Puts requests together from pieces, and splits payloads off responses.

Serialized messages merge when they are joined, so the pieces that repeat are serialized only once.
Payloads bypass protobuf, which would copy them twice more.
"""

import functools
from collections.abc import Sequence

from ketstream._rpc.tracing import parent_field
from ketstream._types import DATA_TYPES, DType
from ketstream.v1 import encoder_pb2 as pb


def _key(field: int) -> int:
    """The byte that starts a length-delimited field."""
    return field << 3 | 2


_BATCHES = bytes([_key(pb.EncodeRequest.BATCHES_FIELD_NUMBER)])
_REQUEST_DATA = bytes([_key(pb.EncodeRequest.DATA_FIELD_NUMBER)])
_WEIGHTS = bytes([_key(pb.Batch.WEIGHTS_FIELD_NUMBER)])
_ID = bytes([pb.Batch.ID_FIELD_NUMBER << 3])
_FIRST_ROW = bytes([pb.Batch.FIRST_ROW_FIELD_NUMBER << 3])
_REPLIES = _key(pb.EncodeResponse.REPLIES_FIELD_NUMBER)
_RESPONSE_DATA = _key(pb.EncodeResponse.DATA_FIELD_NUMBER)
_BYTES = [bytes([value]) for value in range(256)]

HEARTBEATS = pb.EncodeRequest(route=pb.Route(heartbeats=True)).SerializeToString()
THEN_IDLE = pb.EncodeRequest(then_idle=True).SerializeToString()


def _varint(value: int) -> bytes:
    return _BYTES[value] if value < 0x80 else _BYTES[value & 0x7F | 0x80] + _varint(value >> 7)


@functools.lru_cache(maxsize=64)
def route(device: str = "", workspace_id: str = "") -> bytes:
    request = pb.EncodeRequest(route=pb.Route(device=device, workspace_id=workspace_id))
    return request.SerializeToString()


def shape(rows: int, columns: int, dtype: DType) -> bytes:
    return pb.Batch(rows=rows, columns=columns, input_type=DATA_TYPES[dtype]).SerializeToString()


def weights(values: bytes) -> bytes:
    """The field of a batch's header for weights in float64."""
    return values and _WEIGHTS + _varint(len(values)) + values


def seed(value: int) -> bytes:
    return pb.Batch(seed=value).SerializeToString()


@functools.lru_cache(maxsize=4096)
def place(field: str, region: int, offset: int) -> bytes:
    """`field` is "input" or "output"."""
    batch = pb.Batch()
    getattr(batch, field).CopyFrom(pb.Place(region_id=region, offset=offset))
    return batch.SerializeToString()


def header(fields: bytes, number: int, first_row: int) -> bytes:
    """A request with one batch, which has these serialized `fields` too."""
    fields += _ID + _varint(number) + parent_field()
    if first_row:
        fields += _FIRST_ROW + _varint(first_row)
    return _BATCHES + _varint(len(fields)) + fields


def with_data(request: bytes, data: memoryview) -> bytes:
    return b"".join([request, _REQUEST_DATA, _varint(len(data)), data])


def response(raw: bytes) -> tuple[Sequence[pb.Reply], memoryview]:
    # Two more copies of a short message cost less than looking for its payload does.
    start = 0 if len(raw) > 4096 else len(raw)
    while start < len(raw) and raw[start] in (_REPLIES, _RESPONSE_DATA):
        body, end = _extent(raw, start + 1)
        if raw[start] == _RESPONSE_DATA and end == len(raw):
            return pb.EncodeResponse.FromString(raw[:start]).replies, memoryview(raw)[body:]
        start = end
    message = pb.EncodeResponse.FromString(raw)
    return message.replies[:], memoryview(message.data)


def _extent(raw: bytes, at: int) -> tuple[int, int]:
    """Where the contents start and end, for the field whose length is written `at`."""
    length = shift = 0
    while raw[at] & 0x80:
        length |= (raw[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return at + 1, at + 1 + (length | raw[at] << shift)
