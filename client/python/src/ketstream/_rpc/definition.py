"""A circuit on its way to a server, which each link sends only once."""

import hashlib
import itertools
from collections.abc import Iterator

from ketstream.v1 import encoder_pb2 as pb

# A call keeps this many. Circuits take the numbers in turn, so the latest ones don't share any.
_NUMBERS = itertools.cycle(range(1, 17))
# It fits a doorbell's packet.
_PIECE_BYTES = 60 << 10


class Definition:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.digest = hashlib.sha256(serialized).digest()
        self.number = next(_NUMBERS)

    def requests(self) -> Iterator[bytes]:
        piece = pb.Definition(number=self.number, size=len(self.serialized))
        for start in range(0, len(self.serialized), _PIECE_BYTES):
            piece.data = self.serialized[start : start + _PIECE_BYTES]
            yield pb.EncodeRequest(definition=piece).SerializeToString()
            piece.Clear()
