"""Finds the files below a folder that a confined command may not read or change, and keeps that list up to date."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from runtime.agent.permissions.workspace import GUARDED_NAMES
from runtime.agent.sandbox.build_output import DEPENDENCY_FOLDERS, DEPENDENCY_MARKS
from runtime.agent.sandbox.folder_watch import FolderWatch
from runtime.agent.sandbox.large_files import is_very_large
from runtime.agent.sandbox.policy import Unavailable
from runtime.base.files import SETTLING_NS
from runtime.base.secret_files import has_key_suffix, has_secret_name, holds_private_key, is_secret_file

Finding = Literal["secret", "denied", "denied edit", "unreadable", "socket", "guarded", "large"]
PathTest = Callable[[str], bool]

MAX_ENTRIES = 500_000
MIN_STAMPS_TO_WATCH = 200  # fewer take under a millisecond to check


class _Listing(Struct):
    """What one folder held when it was last read."""

    # The ctimes of the folder, of its large files and of those that may hold a key. None: it is to be read again.
    stamps: dict[str, int] | None = None
    joined_names: str = ""  # of its files; as one string they take a tenth of the memory
    subfolders: set[str] = set()
    findings: list[tuple[Finding, str]] = []
    holds_dependencies: bool = False  # so its subfolders are left out

    @property
    def names(self) -> list[str]:
        return self.joined_names.split("/") if self.joined_names else []

    def has_changed(self) -> bool:
        return self.stamps is None or any(_changed_ns(path) != stamp for path, stamp in self.stamps.items())


class FileIndex:
    """The notable files below one folder, whose path has no link in it. Every path here is absolute.

    The first `refresh` reads every folder. Later ones read only those whose stamps have changed, and take no `stat`
    in those that the watch vouches for.
    """

    def __init__(self, root: str, is_denied: PathTest, is_denied_edit: PathTest) -> None:
        self.root = root
        self._is_denied = is_denied
        self._is_denied_edit = is_denied_edit
        self._listings: dict[str, _Listing] = {}
        self._notable: dict[str, _Listing] = {}  # the few that have findings
        self._new_files: dict[str, int] | None = None  # none count as new in the first refresh
        self._entries_read = 0
        self._watch = FolderWatch(root)
        self.is_abandoned = False  # any thread may set it, to end a refresh early

    def refresh(self) -> dict[str, int]:
        """Returns the files that are new since the last call, each with its ctime. It blocks. Raises Unavailable."""
        self._entries_read = 0
        if not self._listings:
            self._new_files = None
            self._read_tree(self.root)
            return {}
        self._new_files = {}
        for folder in self._stale_folders():
            if folder in self._listings:  # or it went with its parent, which was read first
                self._read_tree(folder)
        return self._new_files

    def close(self) -> None:
        self._watch.close()

    def find(self, *kinds: Finding) -> list[str]:
        return [path for listing in self._notable.values() for kind, path in listing.findings if kind in kinds]

    def files_at(self, path: str) -> Iterator[str]:
        """The file itself, or the files below the folder. Those of dependencies are left out."""
        if path not in self._listings:
            folder, _, name = path.rpartition("/")
            if folder in self._listings and name in self._listings[folder].names:
                yield path
            return
        for folder in self._tree(path):
            if not self._listings[folder].holds_dependencies:
                yield from (f"{folder}/{name}" for name in self._listings[folder].names)

    def _tree(self, top: str) -> list[str]:
        """The folder and all that are indexed below it."""
        folders = [top]
        for folder in folders:  # it grows as it goes, since a tree may be too deep for recursion
            folders += self._listings[folder].subfolders
        return folders

    def _stale_folders(self) -> list[str]:
        stamps = accumulate(len(listing.stamps or ()) for listing in self._listings.values())
        is_worth_watching = any(count >= MIN_STAMPS_TO_WATCH for count in stamps)
        unchanged = self._watch.unchanged(self._listings.keys()) if is_worth_watching else set()
        return [
            folder
            for folder, listing in self._listings.items()
            if listing.stamps is None or (folder not in unchanged and listing.has_changed())
        ]

    def _read_tree(self, top: str) -> None:
        """Read the folder, and the subfolders that are new."""
        pending = [top]
        while pending:
            folder = pending.pop()
            before = self._listings.get(folder)
            listing = self._listings[folder] = self._read(folder, before)
            self._notable.pop(folder, None)
            if listing.findings:
                self._notable[folder] = listing
            known = before.subfolders if before else set()
            pending += listing.subfolders - known
            for gone in known - listing.subfolders:
                self._forget(gone)
            if self.is_abandoned:
                self._listings.clear()
                raise Unavailable("The thread is closed.")
            if self._entries_read > MAX_ENTRIES:
                self._listings.clear()  # half a list must never pass for a whole one
                raise Unavailable(
                    f"{self.root} has over {MAX_ENTRIES:,} files to search for secrets. Open a smaller folder."
                )

    def _read(self, folder: str, before: _Listing | None) -> _Listing:
        stamps = {folder: _changed_ns(folder)}
        settled_before = time.time_ns() - SETTLING_NS
        listing = _Listing()
        try:
            with os.scandir(folder) as scan:
                entries = list(scan)
            self._entries_read += len(entries)
            was_searched = folder == self.root or (before and before.subfolders)  # a mark added later does not count
            listing.holds_dependencies = not was_searched and any(entry.name in DEPENDENCY_MARKS for entry in entries)
            files = [entry for entry in entries if self._note_path(entry, listing)]
            self._add_files(files, listing, stamps, set(before.names if before else ()))
        except (FileNotFoundError, NotADirectoryError):
            return _Listing()
        except OSError:  # a command could make it readable again, and we do not know what it holds
            return _Listing(findings=[("unreadable", folder)])
        if max(stamps.values()) < settled_before:
            listing.stamps = stamps
        return listing

    def _note_path(self, entry: os.DirEntry[str], listing: _Listing) -> bool:
        """Note what the entry's path says. Returns whether it is a file that must be looked at."""
        path, name = entry.path, entry.name
        if name.casefold() in GUARDED_NAMES:
            listing.findings.append(("guarded", os.path.realpath(path)))
        if self._is_denied_edit(path) and not self._is_denied_edit(path.rpartition("/")[0]):
            listing.findings.append(("denied edit", os.path.realpath(path)))
        if self._is_denied(path):
            listing.findings.append(("denied", os.path.realpath(path)))
        elif has_secret_name(path) and is_secret_file(path):
            listing.findings.append(("secret", os.path.realpath(path)))
        elif not entry.is_dir(follow_symlinks=False):
            return not entry.is_symlink()
        elif not listing.holds_dependencies and name != ".git" and name not in DEPENDENCY_FOLDERS:
            listing.subfolders.add(path)
        return False

    def _add_files(
        self, files: list[os.DirEntry[str]], listing: _Listing, stamps: dict[str, int], known_names: set[str]
    ) -> None:
        names = []
        for file in files:
            try:
                status = file.stat()
            except FileNotFoundError:
                continue
            path, name = file.path, file.name
            names.append(name)
            if self._new_files is not None and name not in known_names:
                self._new_files[path] = status.st_ctime_ns
            if not stat.S_ISREG(status.st_mode):
                if stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode):
                    listing.findings.append(("socket", path))
            elif is_very_large(status.st_size):
                stamps[path] = status.st_ctime_ns
                listing.findings.append(("large", path))
            elif has_key_suffix(name):
                stamps[path] = status.st_ctime_ns
                if holds_private_key(path):
                    listing.findings.append(("secret", path))
        listing.joined_names = "/".join(names)

    def _forget(self, top: str) -> None:
        for folder in self._tree(top):
            self._notable.pop(folder, None)
            del self._listings[folder]


def _changed_ns(path: str) -> int:
    """Its ctime, which no command can set back. -1 if it has gone."""
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return -1
