"""Client for Ketstream, which encodes rows of data into quantum state vectors."""

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._errors import (
    Error,
    FileWarning,
    InvalidInput,
    MissingExtra,
    Timeout,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from ketstream._files.reader import read, read_batches
from ketstream._pipeline.stream import Stream
from ketstream._shared.cuda_array import CudaArray

__version__ = "0.1.0"

__all__ = [
    "Circuit",
    "Client",
    "CudaArray",
    "Error",
    "FileWarning",
    "InvalidInput",
    "MissingExtra",
    "Stream",
    "Timeout",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "read",
    "read_batches",
]
