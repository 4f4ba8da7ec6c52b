"""The client's methods that give Gram matrices."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import DTypeLike

from ketstream._client.base import BaseClient
from ketstream._deadline import Deadline
from ketstream._errors import InvalidInput, prefixed
from ketstream._inputs.names import names_of
from ketstream._inputs.rows import in_order
from ketstream._memory import own_copy
from ketstream._operations.catalogue import (
    Encoding,
    Options,
    fewest_qubits,
    lists_encodings,
)
from ketstream._operations.shapes import as_plain_table
from ketstream._operations.template import (
    MAX_WIDE_QUBITS,
    template_for,
)
from ketstream._pipeline.matrix import Matrix, check_out
from ketstream._pipeline.placement import gpu_of
from ketstream._pipeline.stream import Stream
from ketstream._pipeline.window import batches_of
from ketstream._settings import check_count
from ketstream._types import Array

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Matrices(BaseClient):
    @lists_encodings
    def gram(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        against: object = None,
        out: Array | None = None,
        progress: Callable[[int, int], object] | None = None,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns K[i, j] = |<state of rows[i] | state of against[j]>|^2.

        Without `against` it is the symmetric matrix of `rows`, of which half is computed. It is
        float64, or with `dtype="float32"` or "complex64" float32. Two tables' columns are matched
        by name. Blocks are written to `out`, such as a memory map, as they arrive. `progress` is
        called now and then with the entries done and their total. A large matrix for the host uses
        every engine and replica, unless `engine` names one. The other arguments are those of
        `encode`.
        """
        deadline = Deadline(timeout, self._settings.address)
        if not (progress is None or callable(progress)):
            raise InvalidInput(f"progress must be a function, not {progress!r}")
        gpu = gpu_of(device)
        table = as_plain_table(in_order(rows, names_of(against)), encoding, gpu)
        if qubits is None and isinstance(encoding, str):
            qubits = fewest_qubits(encoding, table.shape[1], MAX_WIDE_QUBITS)
        template = template_for(encoding, qubits, dtype, options, MAX_WIDE_QUBITS)
        reference = None
        if against is not None and against is not rows:
            # Real rows are made complex on the host, if they have to be.
            with prefixed("against: "):
                reference = as_plain_table(against, encoding, gpu)
                if table.dtype.kind == "c" and reference.dtype.kind != "c":
                    reference = as_plain_table(against, encoding, None)
        shape = len(table), len(table if reference is None else reference)
        if out is not None:
            check_out(out, shape, gpu)

        def report(entries: int) -> None:
            if progress:
                progress(entries, shape[0] * shape[1])

        host = self._ready(engine, deadline)
        matrix = Matrix(host, template, table, reference, deadline, report)
        return host.on_current_server(lambda: matrix.compute(engine, gpu, out), deadline)

    @lists_encodings
    def gram_stream(
        self,
        batches: Iterable[object],
        encoding: Encoding,
        qubits: int | None = None,
        *,
        against: object,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        prefetch: int = 4,
        **options: "Unpack[Options]",
    ) -> Stream[Any]:
        """Iterates over each batch's matrix against the same rows, which are sent only once.

        The arguments are those of `gram` and `stream`.
        """
        check_count("prefetch", prefetch)
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        with prefixed("against: "):
            reference = own_copy(cast(Array, as_plain_table(against, encoding, None)))
        if qubits is None and isinstance(encoding, str):
            qubits = fewest_qubits(encoding, reference.shape[1], MAX_WIDE_QUBITS)
        template = template_for(encoding, qubits, dtype, options, MAX_WIDE_QUBITS)
        transport = self._ready(engine, deadline).matrix_transport(template, gpu, engine)
        transport.refer_to(reference)
        source = batches_of(batches, encoding, gpu, names_of(against))
        return Stream(transport, source, prefetch, deadline)
