import json
import subprocess

from scripts.local_server import BIN


def bench(address, *flags):
    """Runs ketstream-bench, and returns its figures."""
    command = [BIN / "ketstream-bench", f"--server={address}", "--json", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout)
