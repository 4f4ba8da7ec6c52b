"""One Gram call: its tiles go into each batch's matrix as they arrive."""

from collections import deque

import numpy as np

from ketstream._memory import bytes_of
from ketstream._threads import Task, Threads
from ketstream._transport.batch import Batch
from ketstream._transport.call import Call, Key
from ketstream._transport.connection import Connection
from ketstream._transport.link import Pool
from ketstream._types import Array, DType
from ketstream.v1 import encoder_pb2 as pb

# Tiles and transposes that may wait to be placed. With more, the server waits instead.
_MAX_PLACING = 8
# A transpose is several times quicker in bands that stay in the cache.
_BAND = 64
# Fewer entries are placed sooner than another thread would wake.
_MIN_ENTRIES_FOR_THREAD = 1 << 16


def _place(target: Array, tile: Array) -> None:
    for start in range(0, len(tile), _BAND):
        target[start : start + _BAND] = tile[start : start + _BAND]


class GramCall(Call):
    def __init__(
        self, connection: Connection, pool: Pool, key: Key, max_age: float, threads: Threads
    ) -> None:
        # Of the tiles. Each sender that borrows the call sets it.
        self.entry_type: DType = np.dtype("<f8")
        self._threads = threads
        self._arriving: tuple[pb.Tile, Array] | None = None
        self._placing: deque[tuple[Task, int]] = deque()
        super().__init__(connection, pool, key, max_age)

    def _take_responses(self) -> None:
        try:
            super()._take_responses()
        finally:
            self._await_placing(0)

    def _take_reply(self, reply: pb.Reply, batch: Batch) -> None:
        if not reply.HasField("tile"):
            self._await_placing(0)
            return self._answer(self._error_of(reply.error) if reply.HasField("error") else None)
        place = reply.tile
        rows, columns = (0, 0) if batch.states is None else batch.states.shape
        fits = place.row + place.rows <= rows and place.column + place.columns <= columns
        if (
            not (fits and reply.inline_bytes)
            or reply.inline_bytes != place.rows * place.columns * self.entry_type.itemsize
        ):
            raise self._garbled()
        tile = np.empty((place.rows, place.columns), self.entry_type)
        self._arriving, self._unfilled = (place, tile), bytes_of(tile)

    def _filled(self) -> None:
        assert self._arriving
        (place, tile), self._arriving = self._arriving, None
        batch = self.unanswered[0]
        mirrored = batch.symmetric and place.row != place.column
        for matrix in [batch.states, batch.states.T] if mirrored else [batch.states]:
            target = matrix[place.row :, place.column :][: place.rows, : place.columns]
            if tile.size < _MIN_ENTRIES_FOR_THREAD:
                _place(target, tile)
                batch.entries += tile.size
            else:
                self._placing.append((self._threads.start(_place, target, tile), tile.size))
        self._await_placing(_MAX_PLACING)

    def _await_placing(self, at_most: int) -> None:
        while self._placing and (len(self._placing) > at_most or self._placing[0][0].done):
            task, entries = self._placing.popleft()
            task.wait()
            self.unanswered[0].entries += entries
