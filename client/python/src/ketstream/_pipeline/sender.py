"""Runs any operation on rows that are all known from the start, in as many batches as they need."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ketstream._deadline import Deadline
from ketstream._inputs.rows import Rows
from ketstream._operations.form import form_of
from ketstream._pipeline.transport import MAX_COPIED_BYTES, Result, Transport
from ketstream._pipeline.window import Window
from ketstream._rpc.batch import Batch

# So many batches are in flight, so that each is copied while those before it are computed.
_PREFETCH = 8


def run_alone(transport: Transport, batch: Batch, into: Any, deadline: Deadline) -> Result:
    """A call's only batch, without the cost of a window."""
    batch.into, batch.stable, batch.last = into, True, True
    transport.persist(functools.partial(transport.send, batch), deadline)
    transport.wait((batch,), deadline)
    return transport.collect(batch)


def _outputs(
    transport: Transport, inputs: Sequence[Rows], into: Any, step: int, deadline: Deadline
) -> list[Result]:
    """Each batch's output, which is its own rows of `into` unless that is None."""
    rows, *others = inputs
    shared = transport.template.shared_inputs
    # With no rows there is still one batch, so that the server checks the encoding.
    if len(rows) <= step:
        return [run_alone(transport, Batch(0, rows, [*others, *shared]), into, deadline)]
    starts = range(0, len(rows), step)

    def batches() -> Iterator[Batch]:
        for number, start in enumerate(starts):
            own = slice(start, start + step)
            batch = Batch(number, rows[own], [*(each[own] for each in others), *shared])
            batch.first_row, batch.stable = start, True
            batch.into = None if into is None else into[own]
            yield batch

    window, outputs = Window(transport, batches(), _PREFETCH, deadline, renews=False), []
    while (output := window.advance()) is not None:
        outputs.append(output)
        deadline.check()
    return outputs


def run(transport: Transport, inputs: Sequence[Rows], deadline: Deadline) -> Result:
    """For an operation with one output, which has a row for each row. It closes the transport."""
    try:
        rows = inputs[0]
        step = transport.rows_per_batch(rows)
        output = form_of(transport.template.operation.arrays, rows.shape, rows.dtype).output
        if len(rows) <= step and (transport.gpu is not None or output.nbytes <= MAX_COPIED_BYTES):
            return _outputs(transport, inputs, None, step, deadline)[0]
        new = functools.partial(transport.new_result, output.shape, output.dtype)
        result = transport.persist(new, deadline)
        _outputs(transport, inputs, result, step, deadline)
        return transport.deliver(result)
    finally:
        transport.close()


def run_by_batch(
    transport: Transport, inputs: Sequence[Rows], deadline: Deadline
) -> list[list[Result]]:
    """For any operation: each batch's output arrays. It closes the transport."""
    try:
        rows, arrays = inputs[0], transport.template.operation.arrays
        step = transport.rows_per_batch(rows)
        results = []
        for number, output in enumerate(_outputs(transport, inputs, None, step, deadline)):
            shape = min(step, len(rows) - number * step), rows.shape[1]
            results.append(form_of(arrays, shape, rows.dtype).output.split(output))
        return results
    finally:
        transport.close()
