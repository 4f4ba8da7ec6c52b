"""Loads libketstream_embedded.so, and opens this process's runtime in it.

server/embedded/ketstream.h declares the structs and the functions, and says what each does. ctypes
releases the interpreter's lock for every call.
"""

import ctypes
import logging
import os
import struct
import sys
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_double, c_int32, c_uint64, c_void_p

from ketstream import _errors, _fork
from ketstream._deadline import Deadline
from ketstream._embedded import files
from ketstream._errors import Error, TooLarge
from ketstream._operations.form import Form
from ketstream._operations.template import Template
from ketstream.v1 import encoder_pb2 as pb

DONE, FAILED, RUNNING = range(3)

_LOG = logging.getLogger("ketstream")


class _Reply(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_uint64))


def error_in(reply: bytes) -> Error:
    if not reply:  # The library had no memory even for its error.
        return TooLarge("the process has run out of memory", cause="out_of_memory")
    return _errors.from_message(pb.Error.FromString(reply))


class _Text(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("size", c_uint64))


class Call(ctypes.Structure):
    """KetstreamCall, with each KetstreamBytes as two fields, which are quicker to fill."""

    _fields_ = (
        *(
            field
            for name in ("header", "circuit", "digest", "engine")
            for field in ((name, c_char_p), (f"{name}_size", c_uint64))
        ),
        ("array_bytes", c_uint64),
        ("weights", c_uint64),
        ("gpu", c_int32),
        ("inputs_on_gpu", c_int32),
        ("weights_on_gpu", c_int32),
        ("weights_are_single", c_int32),
        ("is_checked", c_int32),
        ("is_whole", c_int32),
    )


def call_for(
    template: Template, form: Form, engine: bytes, gpu: int | None, inputs_on_gpu: bool
) -> Call:
    """The call takes the template's own number of weights, in float64 on the host."""
    header, circuit = template.unweighted_header + form.header, template.circuit
    serialized, digest = (circuit.serialized, circuit.digest) if circuit else (b"", b"")
    return Call(
        header,
        len(header),
        serialized,
        len(serialized),
        digest,
        len(digest),
        engine,
        len(engine),
        form.array_bytes,
        template.weights,
        -1 if gpu is None else gpu,
        inputs_on_gpu,
    )


# KetstreamArrays as bytes, by the number of arrays. Each takes the addresses of the weights, the
# stream and then the arrays. The second kind also takes the seed and the first row, and the first
# leaves those 0.
PACK_ARRAYS = [struct.Struct(f"{2 + count}P{8 * (7 - count)}x").pack for count in range(6)]
PACK_BATCH = [struct.Struct(f"{2 + count}P{8 * (5 - count)}x2Q").pack for count in range(6)]


class Route(ctypes.Structure):
    _fields_ = (("is_on_gpu", c_int32), ("is_short", c_int32))


class _Limits(ctypes.Structure):
    _fields_ = (("keep_idle", c_double), ("max_rows", c_uint64), ("batch_bytes", c_uint64))


_REPLY, _CALL = POINTER(_Reply), POINTER(Call)
_ARGUMENTS = {
    "free": (_REPLY,),
    "open": (POINTER(_Limits), _REPLY),
    "take_notice": (_REPLY,),
    "describe": (_REPLY,),
    "check_gpu": (c_int32, POINTER(_Text), _REPLY),
    "prepare": (_CALL, POINTER(Route), _REPLY),
    "start": (c_uint64, _CALL, c_char_p, c_uint64, _REPLY),
    "wait": (c_uint64, c_double, POINTER(c_uint64), _REPLY),
    "cancel": (c_uint64,),
    "release": (c_uint64,),
}


def _load() -> ctypes.CDLL:
    path = files.library()
    try:
        functions = ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(f'"local" can\'t load its library: {error}', cause="cannot_start") from None
    functions.ketstream_version.restype = c_char_p
    theirs, ours = functions.ketstream_version().decode(), sys.modules["ketstream"].__version__
    if theirs != ours:
        raise Error(
            f'"local" needs ketstream-server {ours}, as this client is, but {path} is {theirs}',
            cause="cannot_start",
        )
    for name, types in _ARGUMENTS.items():
        getattr(functions, f"ketstream_{name}").argtypes = types
    return functions


class Runtime:
    """All of a process's clients share it. Threads may too."""

    def __init__(self) -> None:
        self.functions = _load()
        # Indexing gives a function that checks no argument's type, which takes half the time.
        self.run_unchecked = self.functions["ketstream_run"]
        outcome, reply = self.ask(self.functions.ketstream_open, limits := _Limits())
        if outcome == FAILED:
            raise Error(f'"local" can\'t start: {error_in(reply)}', cause="cannot_start")
        self.keep_idle_seconds: float = limits.keep_idle
        self.max_rows: int = limits.max_rows
        self.batch_bytes: int = limits.batch_bytes

    def ask(self, function: Callable[..., int], *arguments: object) -> tuple[int, bytes]:
        """Calls a function whose last argument is a reply. Gives its outcome and that reply."""
        reply = _Reply()
        try:
            outcome = function(*arguments, reply)
            return outcome, ctypes.string_at(reply.data, reply.size)
        finally:
            if reply.size:
                self.functions.ketstream_free(reply)

    def checked(self, function: Callable[..., int], *arguments: object) -> bytes:
        """Gives a function's reply or raises its error, and logs a GPU that it found unusable."""
        outcome, reply = self.ask(function, *arguments)
        self.log_notice()
        if outcome == FAILED:
            raise error_in(reply)
        return reply

    def log_notice(self) -> None:
        if notice := self.ask(self.functions.ketstream_take_notice)[1]:
            _LOG.warning("this machine's GPU can't be used: %s", notice.decode())

    def describe(self) -> pb.DescribeResponse:
        return pb.DescribeResponse.FromString(self.checked(self.functions.ketstream_describe))

    def check_gpu(self, gpu: int, engine: str) -> None:
        name = engine.encode()
        self.checked(self.functions.ketstream_check_gpu, gpu, _Text(name, len(name)))

    def prepare(self, call: Call) -> tuple[list[str], Route]:
        """Checks and compiles a call. Gives the names of the engines of the kind that it takes."""
        engines = self.checked(self.functions.ketstream_prepare, call, route := Route())
        return engines.decode().split(","), route


# By process, since a forked child opens its own runtime, and another thread may hold the lock then.
_runtimes: dict[int, Runtime] = {}
_locks: "dict[int, threading.RLock]" = {}


def runtime(deadline: Deadline) -> Runtime:
    process = os.getpid()

    def open_once() -> Runtime:
        if process not in _runtimes:
            with _fork.gate.briefly():
                _runtimes[process] = Runtime()
            _runtimes[process].log_notice()
        return _runtimes[process]

    lock = _locks.setdefault(process, threading.RLock())
    return _runtimes.get(process) or deadline.run_locked(lock, open_once)
