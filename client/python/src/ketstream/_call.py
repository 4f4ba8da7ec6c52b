"""One Encode call, with rows and states inline."""

import queue
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray

from ketstream import _errors
from ketstream._rows import DATA_TYPES
from ketstream.v1 import encoder_pb2 as pb

CHUNK_BYTES = 1 << 20


@dataclass
class _Batch:
    header: pb.Batch
    rows: NDArray[Any]
    states: NDArray[Any]
    outcome: Future[NDArray[Any]] = field(default_factory=Future)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Call:
    """A thread takes in replies as they come, so a caller that pauses never stalls the server."""

    def __init__(self, channel: grpc.Channel, address: str, template: pb.Batch, route: pb.Route):
        self._address = address
        self._template = template
        self._unsent: queue.SimpleQueue[_Batch | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._unanswered: deque[_Batch] = deque()
        self._failure: _errors.Error | None = None
        encode: grpc.StreamStreamMultiCallable[pb.EncodeRequest, pb.EncodeResponse]
        encode = channel.stream_stream(
            "/ketstream.v1.Encoder/Encode",
            pb.EncodeRequest.SerializeToString,
            pb.EncodeResponse.FromString,
        )
        self._responses = encode(self._requests(route))
        self._reader = threading.Thread(target=self._read, name="ketstream-reader", daemon=True)
        self._reader.start()

    def send(
        self, number: int, rows: NDArray[Any], states: NDArray[Any], first_row: int = 0
    ) -> Future[NDArray[Any]]:
        """Fills `states`. Both arrays are contiguous, and the call's until the future is done."""
        header = pb.Batch(
            id=number,
            rows=rows.shape[0],
            columns=rows.shape[1],
            input_type=DATA_TYPES[rows.dtype],
            first_row=first_row,
        )
        header.MergeFrom(self._template)
        batch = _Batch(header, rows, states)
        with self._lock:
            if self._failure:
                batch.outcome.set_exception(self._failure)
            else:
                self._unanswered.append(batch)
                self._unsent.put(batch)
        return batch.outcome

    def finish(self) -> None:
        """Ends a call whose batches have all been answered."""
        self._unsent.put(None)
        self._reader.join()

    def cancel(self) -> None:
        self._responses.cancel()

    def _requests(self, route: pb.Route) -> Iterator[pb.EncodeRequest]:
        while batch := self._unsent.get():
            data = _bytes_of(batch.rows)
            yield pb.EncodeRequest(
                route=route, batches=[batch.header], data=bytes(data[:CHUNK_BYTES])
            )
            for start in range(CHUNK_BYTES, len(data), CHUNK_BYTES):
                if batch.outcome.done():  # It has been refused.
                    break
                yield pb.EncodeRequest(data=bytes(data[start : start + CHUNK_BYTES]))

    def _read(self) -> None:
        failure = _errors.Error(f"{self._address}: the stream has ended")
        try:
            self._take_responses()
        except grpc.RpcError as error:
            failure = _errors.from_call(error, self._address)
        finally:
            self._unsent.put(None)
            with self._lock:
                self._failure = failure
            while self._unanswered:
                self._unanswered.popleft().outcome.set_exception(failure)

    def _take_responses(self) -> None:
        unfilled = memoryview(b"")
        for response in self._responses:
            for reply in response.replies:
                if reply.HasField("error"):
                    error = _errors.from_message(reply.error)
                    self._unanswered.popleft().outcome.set_exception(error)
                elif reply.inline_bytes:
                    unfilled = _bytes_of(self._unanswered[0].states)
                else:
                    self._succeed()
            if data := response.data:
                unfilled[: len(data)] = data
                unfilled = unfilled[len(data) :]
                if not unfilled:
                    self._succeed()

    def _succeed(self) -> None:
        batch = self._unanswered.popleft()
        batch.outcome.set_result(batch.states)
