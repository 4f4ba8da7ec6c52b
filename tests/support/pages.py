"""Runs a page of the manual from top to bottom, as a reader would, in one Python process.

Every `python` block runs. A comment on the line before a block changes that:

    <!-- run -->     a `sh` block runs too. Its background jobs last to the page's end.
    <!-- gpu -->     the block runs only where there is a GPU

A page that has `<!-- needs a server -->` finds one in $KETSTREAM_SERVER.
"""

import contextlib
import os
import re
import signal
import subprocess

from scripts.local_server import ROOT, LocalServer
from tests.support.ports import free_port

_BLOCK = re.compile(r"(?ms)^(?:<!-- (run|gpu) -->\n)?```(\w*)\n(.*?)^```$")
# The server's default ports, which another test may be using.
_PORTS = re.compile(r"\b(50051|9464)\b")


def pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def program_of(page, has_gpu=False):
    """Each block keeps its line number, for a traceback."""
    text = page.read_text()
    lines = [""] * (text.count("\n") + 1)
    for block in _BLOCK.finditer(text):
        mark, language, code = block.groups()
        first = text.count("\n", 0, block.start(3))
        if language == "python" and (has_gpu or mark != "gpu"):
            lines[first : first + code.count("\n")] = code.splitlines()
        elif mark == "run":
            lines[first] = f"__import__('subprocess').check_call(['bash', '-ec', {code!r}])"
    return "\n".join(lines) if any(lines) else ""


def run_page(page, python, folder, environment, has_gpu=False):
    """Returns all that it printed."""
    ports = {each: str(free_port()) for each in ("50051", "9464")}
    program = _PORTS.sub(lambda port: ports[port[0]], program_of(page, has_gpu))
    (folder / "page.py").write_text(program)
    environment = environment | {
        "KETSTREAM_LISTEN": f"127.0.0.1:{ports['50051']}",
        "KETSTREAM_METRICS_LISTEN": f"127.0.0.1:{ports['9464']}",
    }
    with contextlib.ExitStack() as stack, open(folder / "said.txt", "w+") as said:
        if "<!-- needs a server -->" in page.read_text():
            environment["KETSTREAM_SERVER"] = stack.enter_context(LocalServer()).tcp
        reader = subprocess.Popen(
            [python, "page.py"],
            cwd=folder,
            env=environment,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
        try:
            status = reader.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(reader.pid, signal.SIGKILL)
        said.seek(0)
        text = said.read()
    assert status == 0, f"{page.relative_to(ROOT)} failed, at the same line as page.py:\n{text}"
    return text
