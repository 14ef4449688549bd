"""Tells which folders of a large tree are certainly unchanged, which saves a `stat` of each before every command."""

import os
import re
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from runtime.agent.sandbox import inotify
from runtime.agent.sandbox.policy import is_within

SHARE_OF_WATCHES = 0.25  # of the user's limit, as editors and development servers need them too
MAX_QUEUES = 8  # a user has only 128 by default
# Only this kernel can change these. A network or a virtual machine's host changes others with no event.
_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "overlay"}
_MOUNTS = Path("/proc/self/mounts")
_WATCH_LIMIT = Path("/proc/sys/fs/inotify/max_user_watches")


class FolderWatch:
    """The inotify watches on one tree. In any doubt, and on other systems, it vouches for no folder."""

    _active: ClassVar[set["FolderWatch"]] = set()  # those of this process that have a queue

    def __init__(self, root: str) -> None:
        self._root = root
        self._identity: tuple[int, int] | None = None  # the root's device and inode
        self._queue: inotify.Inotify | None = None
        self._paths: dict[int, str] = {}  # by the number of the watch
        self._watched: set[str] = set()

    def unchanged(self, folders: Set[str]) -> Set[str]:
        """Those that were watched at the last call and have not changed since. The others are watched from now on."""
        with suppress(OSError):
            if _is_local(self._root):
                return self._update(folders)
        self.close()
        return set()

    def close(self) -> None:
        if self._queue:
            self._queue.close()
        self._queue = None
        self._paths.clear()
        self._watched.clear()
        self._active.discard(self)

    def _update(self, folders: Set[str]) -> Set[str]:
        status = os.lstat(self._root)
        identity = status.st_dev, status.st_ino
        if identity != self._identity:  # the root, or a folder above it, was replaced
            self.close()
            self._identity = identity
        if self._queue is None:
            if len(self._active) >= MAX_QUEUES:
                return set()
            self._queue = inotify.Inotify()
            self._active.add(self)
        changed = self._read_events(self._queue)
        unchanged = self._watched - changed
        self._add_watches(self._queue, folders - self._watched)
        return unchanged

    def _read_events(self, queue: inotify.Inotify) -> set[str]:
        """Returns the folders that have changed, and forgets those whose path may now name another folder."""
        changed = set()
        for watch, mask, name in queue.events():
            folder = self._paths.get(watch, "")
            changed.add(folder)
            is_folder = mask & inotify.IS_FOLDER
            if mask & inotify.OVERFLOW or (is_folder and mask & (inotify.MOVED_FROM | inotify.MOVED_TO)):
                self._paths.clear()
                self._watched.clear()
            elif mask & inotify.IGNORED:  # the watch has ended
                self._watched.discard(self._paths.pop(watch, ""))
            elif is_folder and mask & inotify.DELETE:  # its watch lasts for as long as a process is in it
                self._watched.discard(f"{folder}/{name}")
        return changed

    def _add_watches(self, queue: inotify.Inotify, folders: Set[str]) -> None:
        in_use = sum(len(watch._watched) for watch in self._active.copy())
        room = max(0, int(int(_WATCH_LIMIT.read_text()) * SHARE_OF_WATCHES) - in_use)
        for folder in sorted(folders)[:room]:
            # Only its parent's events tell that a folder was moved or replaced.
            if folder == self._root or folder.rpartition("/")[0] in self._watched:
                with suppress(OSError):
                    self._paths[queue.add(folder)] = folder
                    self._watched.add(folder)


def _is_local(root: str) -> bool:
    """Whether the whole tree is on one local file system. Raises OSError."""
    kinds = {}
    for line in _MOUNTS.read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        kinds[os.fsdecode(path)] = os.fsdecode(kind)
    if any(path.startswith(f"{root}/") for path in kinds):
        return False
    nearest = max((path for path in kinds if is_within(root, [path])), key=len, default="")
    return kinds.get(nearest) in _LOCAL_FILE_SYSTEMS
