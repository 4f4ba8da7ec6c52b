"""Finds the server's program and its library, which are installed together."""

import importlib.util
import shutil
from pathlib import Path

from ketstream._errors import MissingExtra


def program(purpose: str = "running a server") -> Path:
    """The one in the wheel ketstream-server, or else the one on the path."""
    package = importlib.util.find_spec("ketstream_server")
    if package and package.origin:
        return Path(package.origin).with_name("bin") / "ketstream-server"
    if found := shutil.which("ketstream-server"):
        return Path(found)
    message = f"{purpose} needs Linux and ketstream-server: pip install 'ketstream[server]'"
    raise MissingExtra(message, cause="missing_extra")


def library() -> Path:
    return program('the address "local"').resolve().parents[1] / "lib/libketstream_embedded.so"
