"""Checks that each C++ folder includes only itself and the folders that its target links.

The folders and their links are read from the calls of `ketstream_folder` in the CMake files.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

_CALL = re.compile(r"ketstream_folder\((\w+) LINKS([^)]*)\)")
_INCLUDE = re.compile(r'^#include [<"]([^>"]+)', re.MULTILINE)
_OWN = ("common/", "kernels/", "server/", "client/", "tests/", "benchmarks/")
# Headers from elsewhere that a folder may include only if it links this target.
_TARGETS = {"grpc": "credentials", "ketstream/v1/": "message_headers"}


def violations(root: Path) -> Iterator[str]:
    folders, links = {"common": "common/"}, {"common": set[str]()}
    for top in ("kernels", "server"):
        for name, linked in _CALL.findall((root / top / "CMakeLists.txt").read_text()):
            direct = set(re.findall(r"ketstream_(\w+)", linked))
            folders[name] = f"{top}/{name}/"
            # A target that is defined later brings nothing with it, so there can be no cycle.
            links[name] = direct.union(*(links.get(each, ()) for each in direct))
    for name, folder in folders.items():
        earlier = list(folders)[: list(folders).index(name)]
        allowed = (folder, *(folders[each] for each in earlier if each in links[name]))
        for file in sorted((root / folder).rglob("*.[ch]*")):
            for header in _INCLUDE.findall(file.read_text()):
                needs = [target for start, target in _TARGETS.items() if header.startswith(start)]
                is_above = header.startswith(_OWN) and not header.startswith(allowed)
                # The credentials are in common/, as a target of their own.
                if is_above or (name != "common" and not links[name].issuperset(needs)):
                    yield f"{file.relative_to(root)} includes {header}, which {name} doesn't link"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parents[1])) or None)
