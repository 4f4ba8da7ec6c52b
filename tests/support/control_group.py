"""A real memory limit: a control group within the test's own, as a container has."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from tests.support.wire import eventually


def _own_group():
    """Its folder, and the name of the file that limits a group there."""
    text = Path("/proc/self/cgroup").read_text()
    if version_1 := re.search(r"(?m)^\d+:memory:/(.*)", text):
        return Path("/sys/fs/cgroup/memory", version_1[1]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup", re.search(r"(?m)^0::/(.*)", text)[1]), "memory.max"


@contextlib.contextmanager
def memory_limit(limit):
    """Gives a launcher for LocalServer. The kernel kills what passes the limit, with no swap."""
    parent, name = _own_group()
    group = parent / f"ketstream-test-{os.getpid()}"
    with contextlib.ExitStack() as stack:
        try:
            group.mkdir()
            stack.callback(group.rmdir)
            (group / name).write_text(str(limit))
        except OSError as error:
            pytest.skip(f"this user can't make a control group with a memory limit: {error}")
        for swap in [group / "memory.swap.max", group / "memory.swappiness"]:
            if swap.exists():
                swap.write_text("0")
        stack.callback(eventually, lambda: not (group / "cgroup.procs").read_text())
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group]
