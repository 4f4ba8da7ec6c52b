"""Ketstream in PyTorch: functions with gradients, a layer, and a loader of states."""

from ketstream._errors import needs_extra

with needs_extra("torch", "ketstream.torch"):
    from ketstream.torch._functions import encode, expect, gram
    from ketstream.torch._layer import CircuitLayer
    from ketstream.torch._loader import EncodedLoader

__all__ = ["CircuitLayer", "EncodedLoader", "encode", "expect", "gram"]
