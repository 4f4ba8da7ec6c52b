"""Ketstream in PyTorch: functions with gradients, a layer, and a loader of states."""

from ketstream._errors import needs_extra
from ketstream._versions import check_version

with needs_extra("torch", "ketstream.torch"):
    check_version("torch")

    from ketstream.torch._functions import encode, expect, gram, probabilities, variance
    from ketstream.torch._layer import CircuitLayer
    from ketstream.torch._loader import EncodedLoader

__all__ = ["CircuitLayer", "EncodedLoader", "encode", "expect", "gram", "probabilities", "variance"]
