import os
import subprocess
import sys

import pytest

from scripts.local_server import ROOT

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import ketstream
from tests.support.circuits import layers, weights_for

local = ketstream.Client("local")

def state(**options):
    return local.encode([3, 4], "amplitude", **options).real.tolist()

def endless(**options):
    "A call that would take many minutes."
    circuit = layers(22, 200)
    rows, weights = np.ones((20_000, 22)), weights_for(circuit)
    return local.expect(rows, circuit, observables="Z0", weights=weights, **options)

def status(field):
    "A number from /proc, such as Threads, or VmRSS in KiB."
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0])
"""


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new process, since each has one runtime. Returns its lines of output.

    The program must end well, and write nothing to stderr but what `stderr` matches.
    """

    def run(text, *, first="", stderr=None, devices="cpu", **environment):
        (file := tmp_path / "program.py").write_text(first + PRELUDE + text)
        own = {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), "KETSTREAM_DEVICES": devices}
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", file],
            env=os.environ | own | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        assert stderr(done.stderr) if stderr else done.stderr == "", done.stderr
        return done.stdout.splitlines()

    return run
