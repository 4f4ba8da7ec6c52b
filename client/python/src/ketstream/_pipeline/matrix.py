"""Computes a whole Gram matrix, in blocks on as many engines as there are."""

import contextvars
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
from ketstream._pipeline.blocks import Blocks
from ketstream._pipeline.host import Host, MatrixRequest
from ketstream._pipeline.transport import MatrixTransport, Result
from ketstream._rpc.batch import Batch
from ketstream._threads import start_safely
from ketstream._types import Array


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

    host: Host
    template: Template
    rows: Rows
    against: Rows | None
    deadline: Deadline
    progress: Callable[[int], object]

    def compute(self, engine: str, gpu: int | None, out: Array | None) -> Result:
        shape = len(self.rows), len(self.rows if self.against is None else self.against)
        symmetric = self.against is None
        request = MatrixRequest(self.template, self.rows, shape, symmetric, gpu, engine, out)
        openers, blocks = self.host.plan_matrix(request, self.deadline)
        done = [0] * len(openers)
        transports = [
            each(functools.partial(done.__setitem__, number) if len(done) > 1 else self.progress)
            for number, each in enumerate(openers)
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

    def _work(self, transport: MatrixTransport, blocks: Blocks, matrix: Any) -> None:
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
        self, transports: list[MatrixTransport], blocks: Blocks, matrix: Result, done: list[int]
    ) -> None:
        outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def work(transport: MatrixTransport) -> None:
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
                # The context has the caller's span.
                run = contextvars.copy_context().run
                start_safely(threading.Thread(None, run, "ketstream-blocks", [work, transport]))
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
