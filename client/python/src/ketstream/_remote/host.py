"""A server as the host of a client's calls."""

import functools
import math

from ketstream._deadline import Deadline
from ketstream._memory import array_at, new_array
from ketstream._operations.operation import real_type
from ketstream._operations.template import Template
from ketstream._pipeline.blocks import BLOCKS_FOR_ENGINE, MOST_COPIED_ENTRIES, Blocks, blocks_worth
from ketstream._pipeline.direct import Direct, Signature
from ketstream._pipeline.host import Host, MatrixRequest, OpenMatrix
from ketstream._pipeline.transport import MatrixTransport, Transport
from ketstream._remote.direct import direct_for
from ketstream._remote.gram_transport import MIN_SHARED_BYTES, GramTransport, Target
from ketstream._remote.session import Session
from ketstream._remote.transport import RemoteTransport
from ketstream._types import Array, DType, wire_type


class RemoteHost(Session, Host):
    def transport(
        self, template: Template, gpu: int | None, engine: str, deadline: Deadline
    ) -> Transport:
        return RemoteTransport(self, template, gpu, engine).attached(deadline)

    def direct(self, template: Template, signature: Signature) -> Direct | None:
        return direct_for(self, template, signature)

    def matrix_transport(self, template: Template, gpu: int | None, engine: str) -> MatrixTransport:
        return GramTransport(self, Target(engine, gpu, self.wants_host_regions), template)

    def plan_matrix(
        self, request: MatrixRequest, deadline: Deadline
    ) -> tuple[list[OpenMatrix], Blocks]:
        template, rows, shape, symmetric, gpu, engine, _ = request
        devices = self.description.devices
        entries, entry_bytes = shape[0] * shape[1], real_type(template.state_type).itemsize
        row_bytes = max(rows.shape[1], 1) * wire_type(rows.dtype).itemsize
        is_large = max(entries * entry_bytes, max(shape) * row_bytes) >= MIN_SHARED_BYTES
        shares = is_large and self.wants_host_regions
        targets, most_entries = [Target(engine, gpu, shares)], entries
        worth = blocks_worth(shape, template.qubits)
        if gpu is None and worth > 1:
            replicas = 1 if self.wants_host_regions else self.replicas(deadline)
            if replicas > 1:
                targets = (
                    [Target(engine, takes_turn=True)] * replicas * (1 if engine else len(devices))
                )
            elif len(devices) > 1 and not engine:
                targets = [Target(each.name, None, shares) for each in devices]
        wanted = min(BLOCKS_FOR_ENGINE * len(targets), worth) if len(targets) > 1 else 1
        if shares and gpu is None:
            room = min(self.max_bytes, self.settings.shared_host_bytes // len(targets)) // 4
            most_entries = min(max(room, MIN_SHARED_BYTES) // entry_bytes, MOST_COPIED_ENTRIES)
            if devices[0].uuid:  # A GPU goes on with one block while another is copied.
                targets *= 2
        # The rest of a batch's memory is for its tiles.
        most_rows = min(min(self.max_host_bytes // 4, 256 << 20) // row_bytes, self.max_rows)
        # A call carries a block's rows and its columns, each with a header.
        edge = self.connection.proxy.rows_in_call(
            2 * template.request_bytes, 2 * max(row_bytes, 8 * rows.shape[1])
        )
        most_edge = edge if gpu is None else math.inf
        blocks = Blocks(shape, symmetric, wanted, most_entries, max(most_rows, 1), most_edge)
        used = targets[: blocks.count]
        return [functools.partial(GramTransport, self, each, template) for each in used], blocks

    def empty(self, shape: tuple[int, ...], dtype: DType, engine: str, deadline: Deadline) -> Array:
        workspace = self.workspace(None, engine, deadline)
        if workspace is None or workspace.no_descriptors:
            return new_array(shape, dtype)
        slot = workspace.lasting_slot(math.prod(shape) * dtype.itemsize, deadline)
        return array_at(slot, slot.pointer, shape, dtype)
