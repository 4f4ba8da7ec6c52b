"""Runs a call that has all of its rows from the start, as `encode` does."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ketstream._deadline import Deadline
from ketstream._errors import TooLarge, Unavailable
from ketstream._inputs.rows import Rows
from ketstream._remote.resending import Sender
from ketstream._remote.session import Session
from ketstream._remote.transport import Moved, States, StateSender
from ketstream._remote.window import Window
from ketstream._rpc.batch import Batch
from ketstream._shared.cuda_array import CudaArray
from ketstream._shared.through_host import upload

T = TypeVar("T")


def on_current_server(attempt: Callable[[], T], session: Session, deadline: Deadline) -> T:
    """Starts again if the attempt was cut to fit a server that has since been replaced."""
    restarts = 0
    while True:
        limits = session.max_rows, session.max_host_bytes, session.max_bytes
        try:
            return attempt()
        except Moved as error:
            if restarts >= session.settings.retries:
                raise Unavailable(str(error)) from None
        except TooLarge:
            with contextlib.suppress(Unavailable):  # Then the refusal stands.
                session.describe(deadline)
            same = limits == (session.max_rows, session.max_host_bytes, session.max_bytes)
            if same or restarts > session.settings.retries:
                raise
        restarts += 1


def run_alone(sender: Sender, batch: Batch, into: Any, deadline: Deadline) -> Any:
    """A call's only batch, without the cost of a window."""
    batch.into, batch.stable, batch.last = into, True, True
    sender.persist(functools.partial(sender.send, batch), deadline)
    sender.wait((batch,), deadline)
    return sender.collect(batch)


def run_in_parts(sender: Sender, rows: Rows, into: States, step: int, deadline: Deadline) -> None:
    """Each part is copied while those before it are encoded."""
    # With no rows there is still one batch, so that the server checks the encoding.
    if len(rows) <= step:
        run_alone(sender, Batch(0, rows), into, deadline)
        return

    def parts() -> Iterator[Batch]:
        for number, start in enumerate(range(0, len(rows), step)):
            batch = Batch(number, rows[start : start + step])
            batch.first_row, batch.into, batch.stable = start, into[start : start + step], True
            yield batch

    window = Window(sender, parts(), 8, deadline, renews=False)
    while window.advance() is not None:
        deadline.check()


def encode(sender: StateSender, rows: Rows, deadline: Deadline) -> States:
    try:
        step = sender.rows_per_batch(rows)
        states: States
        if sender.gpu is not None and len(rows) <= step:
            states = run_alone(sender, Batch(0, rows), None, deadline)
        else:
            states = sender.persist(functools.partial(sender.new_states, rows), deadline)
            run_in_parts(sender, rows, states, step, deadline)
            if sender.uploads_to and not isinstance(states, CudaArray):
                return upload(sender.uploads_to, states)
        return states
    finally:
        sender.close()
