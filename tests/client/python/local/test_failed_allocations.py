"""A function of the library that gets no memory must report that, and never end the process."""

import pytest

STARVED = """
import ctypes, resource
from ketstream._embedded import library

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
blocks = (ctypes.c_void_p * (1 << 20))()

def starved(function):
    "Takes the heap's free blocks of {least} bytes or more while the function runs."
    def call(*arguments):
        time.sleep(0.1)  # A batch that has been started ends meanwhile.
        taken = 0
        resource.setrlimit(resource.RLIMIT_AS, (0, -1))
        for size in [1 << 20, 1 << 16, *range(1032, 0, -16)]:
            while size >= {least} and (block := libc.malloc(size)):
                blocks[taken] = block
                taken += 1
        outcome = function(*arguments)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        for index in range(taken):
            libc.free(blocks[index])
        return outcome
    return call

def outcome():
    try:
        return str({call})
    except ketstream.Error as error:
        return error.cause

state()
(runtime,) = library._runtimes.values()
owner = runtime if "{function}" == "run_unchecked" else runtime.functions
plain = getattr(owner, "{function}")
setattr(owner, "{function}", starved(plain))
print(outcome())
setattr(owner, "{function}", plain)
print(state())
"""
TEXT = "local.explain(layers(8, 400), disassemble=True)"
BAD_ROW = "local.encode([0, 0], 'amplitude')"
# If it can't run on the caller's thread, it is started on an engine's threads, and succeeds there.
SHORT_CALL = "local.encode([0, 1, 0], 'amplitude')[0, 1]"


@pytest.mark.native
@pytest.mark.parametrize(
    ("function", "least", "call", "outcome"),
    [
        ("ketstream_wait", 1 << 16, TEXT, "out_of_memory"),
        ("ketstream_wait", 1, BAD_ROW, "out_of_memory"),
        ("ketstream_start", 1, TEXT, "out_of_memory"),
        ("ketstream_describe", 1, "local.describe()", "out_of_memory"),
        ("ketstream_prepare", 1, SHORT_CALL, "(1+0j)"),
        ("run_unchecked", 1, SHORT_CALL, "(1+0j)"),
        ("ketstream_release", 1, BAD_ROW, "zero_norm"),
        ("ketstream_release", 1, "endless(timeout=0.3)", "timeout"),
    ],
    ids=["text", "error", "start", "describe", "prepare", "short call", "release", "cancel"],
)
def test_call_ends_and_the_next_one_works(python, function, least, call, outcome):
    lines = python(STARVED.format(function=function, least=least, call=call))
    assert lines == [outcome, "[[0.6, 0.8]]"]
