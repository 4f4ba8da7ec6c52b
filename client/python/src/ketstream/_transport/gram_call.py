"""One Gram call: its tiles go into each batch's matrix as they arrive."""

from collections import deque
from concurrent.futures import Executor, Future, wait

import numpy as np

from ketstream import _errors
from ketstream._memory import bytes_of
from ketstream._pipeline.session import Session
from ketstream._transport import framing
from ketstream._transport.batch import Batch
from ketstream._transport.call import Call
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

# Tiles and transposes that may wait to be placed. With more, the server waits instead.
_MAX_PLACING = 8
# A transpose is several times quicker in bands that stay in the cache.
_BAND = 64


def entry_type(template: pb.Batch) -> np.dtype[np.floating]:
    return np.dtype("<f4" if template.output_type == pb.DATA_TYPE_COMPLEX64 else "<f8")


def _place(target: Array, tile: Array) -> int:
    for start in range(0, len(tile), _BAND):
        target[start : start + _BAND] = tile[start : start + _BAND]
    return tile.size


class GramCall(Call):
    METHOD = "Gram"

    def __init__(self, session: Session, route: pb.Route) -> None:
        self._pool: Executor = session.copier.pool
        self._placing: deque[Future[int]] = deque()
        super().__init__(session.connection, 0, route, session.calls)

    def _take_responses(self) -> None:
        try:
            for raw in self._responses:
                replies, data = framing.response(raw)
                for reply in replies:
                    batch = self._unanswered[0]
                    if reply.HasField("tile"):
                        place = reply.tile
                        tile = np.empty((place.rows, place.columns), entry_type(batch.header))
                        unfilled = bytes_of(tile)
                        continue
                    self._await_placing(batch, 0)
                    error = _errors.from_message(reply.error) if reply.HasField("error") else None
                    self._unanswered.popleft().settle(error)
                if data:
                    unfilled[: len(data)] = np.frombuffer(data, np.uint8)
                    unfilled = unfilled[len(data) :]
                    if not len(unfilled):
                        self._start_placing(batch, place, tile)
        finally:
            wait(self._placing)

    def _start_placing(self, batch: Batch, place: pb.Tile, tile: Array) -> None:
        window = np.s_[
            place.row : place.row + place.rows, place.column : place.column + place.columns
        ]
        self._placing.append(self._pool.submit(_place, batch.states[window], tile))
        if batch.header.role == pb.ROLE_SYMMETRIC and place.row != place.column:
            self._placing.append(self._pool.submit(_place, batch.states.T[window], tile))
        self._await_placing(batch, _MAX_PLACING)

    def _await_placing(self, batch: Batch, at_most: int) -> None:
        while self._placing and (len(self._placing) > at_most or self._placing[0].done()):
            batch.entries += self._placing.popleft().result()
