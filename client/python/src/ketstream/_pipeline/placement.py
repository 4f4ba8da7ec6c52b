"""Reads the arguments `device` and `engine`, which place a call's results and its work."""

import functools
import re
import sys

from ketstream._errors import InvalidInput
from ketstream._settings import is_text


@functools.lru_cache(maxsize=64)
def _ordinal_in(name: str) -> int | None:
    if name == "cpu":
        return None
    if not (match := re.fullmatch(r"cuda(?::(\d{1,9}))?", name)):
        raise InvalidInput(f'device must be "cpu", "cuda" or "cuda:N", not {name!r}')
    return int(match[1] or -1)


def gpu_of(device: object) -> int | None:
    """The ordinal that a `device` argument names, or None for the host."""
    ordinal = None if device is None else _ordinal_in(str(device))
    if ordinal != -1:
        return ordinal
    # A process of a distributed job has chosen its GPU with torch.cuda.set_device.
    torch_cuda = sys.modules.get("torch.cuda")
    return torch_cuda.current_device() if torch_cuda and torch_cuda.is_initialized() else 0


def check_engine(engine: object) -> None:
    if not (engine is None or is_text(engine)):
        raise InvalidInput(f'engine must be a name such as "cuda:0", or a UUID, not {engine!r}')
