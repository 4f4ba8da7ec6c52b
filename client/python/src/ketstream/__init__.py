"""Client for Ketstream, which encodes rows of data into quantum state vectors."""

from ketstream._client import Client
from ketstream._errors import Error, InvalidInput, TooLarge, Unavailable
from ketstream._stream import Stream

__all__ = ["Client", "Error", "InvalidInput", "Stream", "TooLarge", "Unavailable"]
