"""Tells the server of the caller's OpenTelemetry span, if the program uses OpenTelemetry."""

import sys

from ketstream.v1 import encoder_pb2 as pb


def parent_field() -> bytes:
    """The serialized field of a batch's header, which is empty outside any span."""
    # Another thread may be importing the module.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not (span := current_span().get_span_context()).is_valid:
        return b""
    parent = f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    return pb.Batch(traceparent=parent).SerializeToString()
