"""Gathers batches, since in Python a message costs several times what the rest of a batch does."""

import copy
from collections.abc import Callable

from ketstream._errors import Error
from ketstream._shared.workspace import Slot
from ketstream._transport.batch import Batch

# By then a message costs little beside the copying of the rows.
_MAX_INPUT_BYTES = 8 << 20


class Outbox:
    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._bytes = self._input_bytes = 0
        self._full = False

    def add(self, batch: Batch, input_bytes: int) -> None:
        self._batches.append(batch)
        self._bytes += batch.size
        self._input_bytes += input_bytes
        inline = not (batch.output and isinstance(batch.rows, Slot))
        self._full = inline or self._input_bytes >= _MAX_INPUT_BYTES

    def send_if_due(self, bytes_in_flight: int, submit: Callable[..., None]) -> None:
        """Batches stay only while the server has more than as much again ahead of them."""
        if not self._batches or (2 * self._bytes < bytes_in_flight and not self._full):
            return
        batches, self._batches = self._batches, []
        self._bytes = self._input_bytes = 0
        for batch in batches:
            batch.header.reply_may_wait = batch is not batches[-1]
        try:
            submit(*batches)
        except Error as error:
            for batch in batches:
                batch.settle(copy.copy(error))
