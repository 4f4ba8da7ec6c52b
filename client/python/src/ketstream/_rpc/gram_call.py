"""One Gram call: tiles that come inline go into each batch's matrix as they arrive."""

from collections import deque

import numpy as np

from ketstream._memory import bytes_of
from ketstream._rpc.batch import Batch
from ketstream._rpc.call import Call, Key
from ketstream._rpc.connection import Connection
from ketstream._rpc.link import Pool
from ketstream._threads import Task, Threads, in_bands
from ketstream._types import Array, DType
from ketstream.v1 import encoder_pb2 as pb

# Tiles and transposes that may wait to be placed. With more, the server waits instead.
_MAX_PLACING = 8
# Fewer entries are placed sooner than another thread would wake.
_MIN_ENTRIES_FOR_THREAD = 1 << 16


def _is_mirrored(batch: Batch, tile: pb.Tile) -> bool:
    return batch.mirror is not None or (batch.symmetric and tile.row != tile.column)


class GramCall(Call):
    def __init__(
        self, connection: Connection, pool: Pool, key: Key, max_age: float | None, threads: Threads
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
        rows, columns = (0, 0) if batch.result is None else batch.result.shape
        fits = place.row + place.rows <= rows and place.column + place.columns <= columns
        entries = place.rows * place.columns
        size = 0 if batch.output else entries * self.entry_type.itemsize
        if not (fits and entries) or reply.inline_bytes != size:
            raise self._garbled()
        if batch.output:
            batch.entries += entries * (2 if _is_mirrored(batch, place) else 1)
            return
        tile = np.empty((place.rows, place.columns), self.entry_type)
        self._arriving, self._unfilled = (place, tile), bytes_of(tile)

    def _filled(self) -> None:
        assert self._arriving
        (place, tile), self._arriving = self._arriving, None
        batch = self.unanswered[0]
        mirror = batch.result if batch.mirror is None else batch.mirror
        for matrix in [batch.result, mirror.T] if _is_mirrored(batch, place) else [batch.result]:
            target = matrix[place.row :, place.column :][: place.rows, : place.columns]
            if tile.size < _MIN_ENTRIES_FOR_THREAD:
                in_bands(target, tile)
                batch.entries += tile.size
            else:
                self._placing.append((self._threads.start(in_bands, target, tile), tile.size))
        self._await_placing(_MAX_PLACING)

    def _await_placing(self, at_most: int) -> None:
        while self._placing and (len(self._placing) > at_most or self._placing[0][0].done):
            task, entries = self._placing.popleft()
            task.wait()
            self.unanswered[0].entries += entries
