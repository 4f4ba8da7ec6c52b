"""Each client library behind one interface: an endless stream of numbered batches."""

import contextlib
import itertools
import subprocess

import ketstream
from scripts.local_server import BIN

LANGUAGES = ["python", "c++"]


@contextlib.contextmanager
def numbered(language, address, **files):
    """Gives a function that takes so many more results, and checks them and a Gram matrix.

    `files` are ca_file, cert_file, key_file and token_file, in that order.
    """
    expected = itertools.cycle(range(1 << 12))
    with (_python if language == "python" else _cpp)(address, files) as results:

        def take(count):
            assert results(count) == [*map(str, itertools.islice(expected, count)), "."]

        yield take


@contextlib.contextmanager
def _python(address, files):
    with ketstream.Client(address, **files) as client:
        stream = client.stream(itertools.cycle(range(1 << 12)), "basis", 12)
        gram = client.gram_stream(itertools.repeat([0, 1]), "basis", 1, against=[0, 1])

        def results(count):
            numbers = [str(next(stream).argmax()) for _ in range(count)]
            return [*numbers, "." if next(gram).tolist() == [[1, 0], [0, 1]] else "!"]

        yield results


@contextlib.contextmanager
def _cpp(address, files):
    command = [BIN / "ketstream-numbered-client", address, *files.values()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as program:

        def results(count):
            print(count, file=program.stdin, flush=True)
            words = program.stdout.readline().split()
            if words[-1:] not in (["."], ["!"]):
                raise ketstream.Error(" ".join(words))
            return words

        try:
            yield results
        finally:
            program.kill()
