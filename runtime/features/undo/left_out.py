"""Watches the files that no checkpoint holds, so that /undo can name them and never deletes one."""

import os
import stat
from collections import deque
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from runtime.agent.sandbox.build_output import DEPENDENCY_FOLDERS, has_build_name
from runtime.features.undo.private_git import absolute, parent_of, with_parents

MAX_WATCHED = 2000  # past this many paths, a folder is watched as a whole

Stamp = tuple[int, int, int]  # inode, time of the last write and size, all of which a move keeps


class LeftOut(Struct):
    """What lay in a work tree, besides the files that are held, when one of the turn's commands began.

    Paths are bytes, relative to the top of the work tree, as git prints them.
    """

    files: dict[bytes, Stamp] = {}
    folders: dict[bytes, Stamp] = {}  # not looked into
    empty_folders: set[bytes] = set()

    @classmethod
    def survey(cls, top: Path, names: Iterable[bytes]) -> "LeftOut":
        """`names` are the paths that git does not track. A folder among them stands for all that it holds."""
        found = cls()
        pending = deque(name.rstrip(b"/") for name in names)
        while pending:
            name = pending.popleft()
            with suppress(OSError):
                path = absolute(top, name)
                status = os.lstat(path)
                if not stat.S_ISDIR(status.st_mode):
                    found.files[name] = _stamp(status)
                elif (children := _children(path, MAX_WATCHED - len(found.files) - len(pending))) is None:
                    found.folders[name] = _stamp(status)
                elif children:
                    pending += (name + b"/" + child for child in children)
                else:
                    found.empty_folders.add(name)
        return found

    def catch_up(self, top: Path, found: "LeftOut", *, commands_ran: range) -> None:
        """Adds what a later survey has found, unless its ctime says that one of the turn's commands made it."""
        self.take_changes(top)
        for known, stamps in (self.files, found.files), (self.folders, found.folders):
            for name in stamps.keys() - known.keys():
                status = _status_of(top, name)
                if status and status.st_ctime_ns not in commands_ran:
                    known[name] = _stamp(status)

    def inodes(self) -> set[int]:
        return {inode for inode, _, _ in (*self.files.values(), *self.folders.values())}

    def follow_moves(self, found: "LeftOut", inodes: Set[int]) -> None:
        """Adds what a later survey has found with one of these inodes, which a move keeps."""
        for known, stamps in (self.files, found.files), (self.folders, found.folders):
            known.update((name, stamp) for name, stamp in stamps.items() if stamp[0] in inodes)

    def add(self, top: Path, name: bytes) -> None:
        if stamp := _stamp_of(top, name):
            is_folder = (top / os.fsdecode(name)).is_dir()
            (self.folders if is_folder else self.files)[name] = stamp

    def earlier_files(self, top: Path, new_names: Iterable[bytes]) -> set[bytes]:
        """Those of the files that only seem new: they were left out before, in this place or where they moved from."""
        stamps = {*self.files.values(), *self.folders.values()}

        def is_earlier(name: bytes) -> bool:
            return name in self.files or name in self.folders or _stamp_of(top, name) in stamps

        return {name for name in new_names if stamps and any(map(is_earlier, with_parents(name)))}

    def filled_folders(self, names: Iterable[bytes]) -> set[bytes]:
        """The folders that were empty, and hold one of these files."""
        parents = set(map(parent_of, names))
        return {folder for parent in parents for folder in with_parents(parent) if folder in self.empty_folders}

    def take_changes(self, top: Path) -> list[bytes]:
        """The files that have changed or gone since the last call, and the folders that have gone."""
        changed = [name for name, stamp in self.files.items() if _stamp_of(top, name) != stamp]
        changed += [name for name in self.folders if _stamp_of(top, name) is None]
        for name in changed:
            self.files.pop(name, None)
            self.folders.pop(name, None)
            self.add(top, name)
        return [name for name in changed if not _is_build_output(name)]


def _children(folder: bytes, room: int) -> list[bytes] | None:
    """None if the folder is to be watched as a whole."""
    children: list[bytes] = []
    is_build_output = _is_build_output(folder)
    with os.scandir(folder) as entries:
        for entry in entries:
            if len(children) >= room or entry.name == b".git" or is_build_output:
                return None
            children.append(entry.name)
    return children


def _is_build_output(path: bytes) -> bool:
    name = os.fsdecode(path.rpartition(b"/")[2])
    return name in DEPENDENCY_FOLDERS or has_build_name(name)


def _status_of(top: Path, name: bytes) -> os.stat_result | None:
    try:
        return os.lstat(absolute(top, name))
    except OSError:
        return None


def _stamp_of(top: Path, name: bytes) -> Stamp | None:
    status = _status_of(top, name)
    return _stamp(status) if status else None


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mtime_ns, status.st_size
