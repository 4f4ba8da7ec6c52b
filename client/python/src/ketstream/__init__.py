"""Client for Ketstream, which runs quantum machine learning models on the CPU or on GPUs."""

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._client.derivatives import Derivatives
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

# The version of the whole project: CMake and the wheels read it from here.
__version__ = "0.2.0"

__all__ = [
    "Circuit",
    "Client",
    "CudaArray",
    "Derivatives",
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
