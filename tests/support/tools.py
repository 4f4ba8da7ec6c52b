"""Running other people's programs."""

import contextlib
import shutil
import subprocess

import pytest

from scripts.local_server import ROOT

# The environment that the server is built in, which has the compilers.
TOOLCHAIN = ROOT / ".pixi/envs/default"


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@contextlib.contextmanager
def background(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def copy_as_repository(folder):
    """The URL of a copy of the checkout. It has no symbolic link, which Windows would make text."""
    for name in run("git", "-C", ROOT, "ls-files", "-co", "--exclude-standard").splitlines():
        assert not (ROOT / name).is_symlink()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in [["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Copy"]]:
        run(*git, *words)
    return f"git+{folder.as_uri()}"
