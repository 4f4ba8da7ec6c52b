"""Joins payloads to messages and splits them off, which protobuf would do with two more copies."""

from collections.abc import Sequence

from ketstream.v1 import encoder_pb2 as pb


def _key(field: int) -> int:
    """The byte that starts a length-delimited field."""
    return field << 3 | 2


_REQUEST_DATA = _key(pb.EncodeRequest.DATA_FIELD_NUMBER)
_REPLIES = _key(pb.EncodeResponse.REPLIES_FIELD_NUMBER)
_RESPONSE_DATA = _key(pb.EncodeResponse.DATA_FIELD_NUMBER)


def request(message: pb.EncodeRequest, data: memoryview) -> bytes:
    prefix, length = [_REQUEST_DATA], len(data)
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return b"".join([message.SerializeToString(), bytes([*prefix, length]), data])


def response(raw: bytes) -> tuple[Sequence[pb.Reply], memoryview]:
    start = 0
    while start < len(raw) and raw[start] in (_REPLIES, _RESPONSE_DATA):
        body, end = _extent(raw, start + 1)
        if raw[start] == _RESPONSE_DATA and end == len(raw):
            return pb.EncodeResponse.FromString(raw[:start]).replies, memoryview(raw)[body:]
        start = end
    message = pb.EncodeResponse.FromString(raw)
    return message.replies, memoryview(message.data)


def _extent(raw: bytes, at: int) -> tuple[int, int]:
    """Where the contents start and end, for the field whose length is written `at`."""
    length = shift = 0
    while raw[at] & 0x80:
        length |= (raw[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return at + 1, at + 1 + (length | raw[at] << shift)
