"""Run a server. `ketstream serve --help` lists its flags."""

import os
from collections.abc import Sequence
from typing import NoReturn

from ketstream._embedded import files


def run(flags: Sequence[str]) -> NoReturn:
    """This process becomes the server, so signals and the exit status are the server's own."""
    program = str(files.program())
    os.execv(program, [program, *flags])
