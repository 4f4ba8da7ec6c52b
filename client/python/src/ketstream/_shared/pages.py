"""Switches pages of a host region between a shared mapping and a copy-on-write one.

A private mapping of a region shows the same bytes as a shared one. But a write goes to a copy of
the page, which neither the server nor a forked child sees, and Linux tells which pages are copies:
https://docs.kernel.org/admin-guide/mm/pagemap.html
"""

import ctypes
import functools
import mmap
import os
from collections.abc import Callable

import numpy as np

PAGE_BYTES = mmap.PAGESIZE
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
# A page's entry in pagemap has 8 bytes. The last has the bits "present", "swapped" and "of a file".
_ENTRY_BYTES = 8
_IS_COPY = bytes(bool(byte & 0xC0 and not byte & 0x20) for byte in range(256))


@functools.cache
def _mmap() -> Callable[..., int]:
    # It keeps the interpreter's lock, so no other thread comes between a mapping and its record.
    function = ctypes.PyDLL(None).mmap
    function.restype, integer = ctypes.c_size_t, ctypes.c_int
    function.argtypes = ctypes.c_size_t, ctypes.c_size_t, integer, integer, integer, ctypes.c_long
    return function


class Pages:
    """`size` bytes of the file `descriptor` from `offset`, which are mapped at `pointer`."""

    def __init__(self, pointer: int, size: int, descriptor: int, offset: int) -> None:
        self._pointer, self._size = pointer, size
        self._descriptor, self._offset = descriptor, offset
        self.private = False

    def make_private(self) -> bool:
        """False if the system refuses, and they stay shared."""
        if not self._remap(private=True):
            self._remap(private=False)  # A refusal may have left nothing mapped.
        return self.private

    def share(self) -> None:
        """Keeps what was written to the copies. No other thread may be writing to the pages."""
        copies = np.frombuffer(_copies(self._pointer, self._size), np.int8)
        runs = np.flatnonzero(np.diff(copies, prepend=0, append=0)).reshape(-1, 2) * PAGE_BYTES
        for start, stop in runs.tolist():
            while start < stop:
                written = (ctypes.c_char * (stop - start)).from_address(self._pointer + start)
                start += os.pwrite(self._descriptor, written, self._offset + start)
        self._remap(private=False)

    def reset(self) -> None:
        """Shares pages that an earlier owner may have left private, and drops its copies."""
        self.private = True
        self._remap(private=False)

    def differ(self, pointer: int, size: int) -> bool:
        """Whether this process may see other bytes there than the file has."""
        return self.private and (not shows_copies() or 1 in _copies(pointer, size))

    def read_file(self, pointer: int, into: memoryview) -> None:
        """Reads what the file has, where this process sees `pointer`."""
        offset = self._offset + pointer - self._pointer
        while into:
            count = os.preadv(self._descriptor, [into], offset)
            into, offset = into[count:], offset + count

    def _remap(self, private: bool) -> bool:
        flags = _MAP_FIXED | (mmap.MAP_PRIVATE | _MAP_NORESERVE if private else mmap.MAP_SHARED)
        access, remap = mmap.PROT_READ | mmap.PROT_WRITE, _mmap()
        arguments = self._pointer, self._size, access, flags, self._descriptor, self._offset
        if self.private == private:  # A second private mapping would drop the copies.
            return True
        # The record comes first, since Python raises for Ctrl-C as a call returns.
        self.private = private
        return remap(*arguments) == self._pointer


@functools.cache
def _pagemap(_process: int) -> int:
    """A descriptor for each process, since an inherited one shows the parent's pages."""
    return os.open("/proc/self/pagemap", os.O_RDONLY)


def _copies(pointer: int, size: int) -> bytes:
    """For each page of the range, 1 if it is a copy and otherwise 0."""
    first = pointer // PAGE_BYTES
    count = (pointer + size - 1) // PAGE_BYTES - first + 1
    entries = os.pread(_pagemap(os.getpid()), count * _ENTRY_BYTES, first * _ENTRY_BYTES)
    return entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(_IS_COPY)


@functools.cache
def shows_copies() -> bool:
    """Whether pagemap works. A sandbox may lack it, or fill it with zeros."""
    written = np.ones(1)
    try:
        return _copies(written.ctypes.data, 1) == b"\1"
    except OSError:
        return False
