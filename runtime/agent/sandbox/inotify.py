"""Linux's reports of changes in folders.

The libraries for this look for libc by running programs from the PATH, where a confined command may have put one.
"""

import ctypes
import os
import struct
from collections.abc import Iterator
from io import FileIO

# From <sys/inotify.h>.
MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
OVERFLOW, IGNORED, IS_FOLDER = 0x4000, 0x8000, 0x40000000
_ONLY_FOLDER, _DONT_FOLLOW = 0x1000000, 0x2000000
_CHANGES = MODIFY | ATTRIB | MOVED_FROM | MOVED_TO | CREATE | DELETE
_HEADER = struct.Struct("iIII")  # an event's watch, mask, cookie and length of name


class Inotify:
    """One queue of events. The kernel adds to it before the call that made the change returns."""

    def __init__(self) -> None:
        """Raises OSError."""
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._queue = FileIO(_check(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)))

    def add(self, folder: str) -> int:
        """The number of the folder's watch. Raises OSError."""
        mask = _CHANGES | _ONLY_FOLDER | _DONT_FOLLOW
        return _check(self._libc.inotify_add_watch(self._queue.fileno(), os.fsencode(folder), mask))

    def events(self) -> Iterator[tuple[int, int, str]]:
        """The watch, mask and file name of each event since the last call."""
        while data := self._queue.read(2**16):
            end = 0
            while end < len(data):
                watch, mask, _, length = _HEADER.unpack_from(data, end)
                start = end + _HEADER.size
                end = start + length
                yield watch, mask, os.fsdecode(data[start:end].rstrip(b"\0"))

    def close(self) -> None:
        self._queue.close()


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
