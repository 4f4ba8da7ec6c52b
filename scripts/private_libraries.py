"""Gives staged shared libraries, and their symbols, names that no other package uses.

The library behind "local" is loaded into processes that have their own libstdc++, Abseil, Protocol
Buffers or OpenSSL, of any version. The loader takes whichever copy of a name it has seen first, so
each side would otherwise run parts of the other's.
"""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

# A process has only one unwinder, and the linker defines these symbols in every file.
_SHARED = {"libgcc_s.so.1", "_init", "_fini", "_end", "_edata", "__bss_start"}


def _run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _lower_version_names(versions: set[str], users: Sequence[Path]) -> None:
    """Or auditwheel takes a need for our own GLIBCXX_3.4.31 for one that the system must meet.

    patchelf can't rename versions. A name of the same length moves nothing in the file.
    """
    names = re.compile(b"|".join(re.escape(f"{each}\0".encode()) for each in versions))
    for user in users:
        user.write_bytes(names.sub(lambda name: name[0].lower(), user.read_bytes()))


def rename(libraries: Sequence[Path], users: Sequence[Path], nm: str) -> None:
    """`users` are all the files that may refer to the libraries, those included."""
    names = {
        each: f"libketstream-{each.name[3:]}" for each in libraries if each.name not in _SHARED
    }
    listing = _run(nm, "--dynamic", "--defined-only", "--without-symbol-versions", "-P", *names)
    # The kind A is that of a version's name.
    entries = [words for words in map(str.split, listing.splitlines()) if len(words) > 2]
    symbols = {name for name, kind, *_ in entries if kind != "A"} - _SHARED
    _lower_version_names({name for name, kind, *_ in entries if kind == "A"}, users)
    needs = [word for old, new in names.items() for word in ("--replace-needed", old.name, new)]
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{name} ketstream.{name}\n" for name in symbols)
        table.flush()
        _run("patchelf", "--rename-dynamic-symbols", table.name, *users)
    _run("patchelf", *needs, *users)
    for old, new in names.items():
        _run("patchelf", "--set-soname", new, old)
        old.rename(old.with_name(new))
