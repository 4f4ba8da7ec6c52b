"""PennyLane's own tests of a device, which come with it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

qml = pytest.importorskip("pennylane")
pytest.importorskip("flaky")
pytest.importorskip("pytest_mock")


# Without shots, lightning.qubit passes 398. The suite skips more with them.
@pytest.mark.parametrize(
    ("shots", "passes"), [(None, 398), pytest.param(20_000, 380, marks=pytest.mark.long)]
)
def test_device_suite_passes(tmp_path, shots, passes):
    suite = Path(qml.__file__).parent / "devices/tests"
    (tmp_path / "pytest.ini").touch()
    options = [
        "-q",
        "--disable-warnings",
        "--no-flaky-report",
        "-c",
        "pytest.ini",
        "--device=ketstream.qubit",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", suite, *options, f"--shots={shots}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) >= passes
