"""Computes a whole Gram matrix, in blocks on as many engines as there are."""

import functools
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import InvalidInput
from ketstream._inputs.rows import Rows
from ketstream._operations.operation import real_type
from ketstream._operations.template import Template
from ketstream._pipeline.transport import Result
from ketstream._remote.blocks import Blocks
from ketstream._remote.gram_transport import MIN_SHARED_BYTES, GramTransport, Target
from ketstream._remote.session import Session
from ketstream._rpc.batch import Batch
from ketstream._threads import start_safely
from ketstream._types import Array, wire_type

# Products of two amplitudes in the smallest block that is worth a call of its own.
_LEAST_WORK = 1 << 26
# With so many for each engine, the last ones leave little of any engine's time unused.
_BLOCKS_FOR_ENGINE = 4
_MOST_SHARED_ENTRIES = 4096**2


def check_out(out: object, shape: tuple[int, int], gpu: int | None) -> None:
    if gpu is not None:
        raise InvalidInput("out is for a matrix on the host, so leave out one of out and device")
    if not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise InvalidInput("out must be a NumPy array or memory map that can be written")
    if out.shape != shape or out.dtype.kind != "f":
        raise InvalidInput(f"out must be floats of shape {shape}, not {out.dtype} of {out.shape}")


@dataclass
class Matrix:
    """With no `against`, it is symmetric. `progress` is called on the caller's thread."""

    session: Session
    template: Template
    rows: Rows
    against: Rows | None
    deadline: Deadline
    progress: Callable[[int], object]

    def compute(self, engine: str, gpu: int | None, out: Array | None) -> Result:
        shape = len(self.rows), len(self.rows if self.against is None else self.against)
        targets, blocks = self._plan(shape, engine, gpu)
        done = [0] * len(targets)
        transports = [
            GramTransport(
                self.session,
                target,
                self.template,
                functools.partial(done.__setitem__, number) if len(targets) > 1 else self.progress,
            )
            for number, target in enumerate(targets)
        ]
        try:
            new = functools.partial(
                transports[0].new_result, shape, real_type(self.template.state_type)
            )
            matrix = transports[0].persist(new, self.deadline) if out is None else out
            if len(transports) == 1:
                self._work(transports[0], blocks, matrix)
            else:
                self._work_together(transports, blocks, matrix, done)
        finally:
            for transport in transports:
                transport.close()
        return transports[0].deliver(matrix)

    def _plan(
        self, shape: tuple[int, int], engine: str, gpu: int | None
    ) -> tuple[list[Target], Blocks]:
        session, devices = self.session, self.session.description.devices
        entries, entry_bytes = shape[0] * shape[1], real_type(self.template.state_type).itemsize
        row_bytes = max(self.rows.shape[1], 1) * wire_type(self.rows.dtype).itemsize
        is_large = max(entries * entry_bytes, max(shape) * row_bytes) >= MIN_SHARED_BYTES
        shares = is_large and session.wants_host_regions
        targets, most_entries = [Target(engine, gpu, shares)], entries
        # Beyond states, an entry takes about this many products.
        qubits = self.template.qubits
        worth = entries * (1 << qubits if qubits <= 30 else 64 * qubits) // _LEAST_WORK
        if gpu is None and worth > 1:
            replicas = 1 if session.wants_host_regions else session.replicas(self.deadline)
            if replicas > 1:
                targets = (
                    [Target(engine, takes_turn=True)] * replicas * (1 if engine else len(devices))
                )
            elif len(devices) > 1 and not engine:
                targets = [Target(each.name, None, shares) for each in devices]
        wanted = min(_BLOCKS_FOR_ENGINE * len(targets), worth) if len(targets) > 1 else 1
        if shares and gpu is None:
            room = min(session.max_bytes, session.settings.shared_host_bytes // len(targets)) // 4
            most_entries = min(max(room, MIN_SHARED_BYTES) // entry_bytes, _MOST_SHARED_ENTRIES)
            if devices[0].uuid:  # A GPU goes on with one block while another is copied.
                targets *= 2
        # The rest of a batch's memory is for its tiles.
        most_rows = min(min(session.max_host_bytes // 4, 256 << 20) // row_bytes, session.max_rows)
        blocks = Blocks(shape, self.against is None, wanted, most_entries, max(most_rows, 1))
        return targets[: blocks.count], blocks

    def _work(self, transport: GramTransport, blocks: Blocks, matrix: Any) -> None:
        held: range | None = None
        while block := blocks.take(held):
            rows, columns = (slice(each.start, each.stop) for each in block)
            if self.against is None and block.rows == block.columns:
                transport.refer_to(held := None)
            elif block.columns != held:
                side, prefix = (
                    (self.rows, "batch 0: ")
                    if self.against is None
                    else (self.against, "against: ")
                )
                transport.refer_to(side[columns], columns.start, prefix)
                held = block.columns
            batch = Batch(0, self.rows[rows])
            batch.first_row, batch.stable, batch.last = rows.start, True, blocks.count == 1
            batch.into = matrix[rows, columns] if isinstance(matrix, np.ndarray) else matrix[rows]
            if self.against is None and held is not None:
                batch.mirror = matrix[columns, rows]
            transport.persist(functools.partial(transport.send, batch), self.deadline)
            transport.wait((batch,), self.deadline)
            transport.collect(batch)

    def _work_together(
        self, transports: list[GramTransport], blocks: Blocks, matrix: Result, done: list[int]
    ) -> None:
        outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def work(transport: GramTransport) -> None:
            try:
                self._work(transport, blocks, matrix)
            except Exception as error:
                outcomes.put(error)
            else:
                outcomes.put(None)

        running = reported = 0
        try:
            for transport in transports:
                transport.in_use = True
                start_safely(threading.Thread(None, work, "ketstream-blocks", [transport]))
                running += 1
            while running:
                try:
                    error = outcomes.get(timeout=0.1)
                except queue.Empty:
                    pass
                else:
                    running -= 1
                    if error:
                        raise error
                if sum(done) > reported:
                    self.progress(reported := sum(done))
        finally:
            # Nothing may write to the matrix once the call has returned.
            for transport in transports if running else ():
                transport.close()
            for _ in range(running):
                outcomes.get()
        for transport in transports:
            transport.in_use = False
