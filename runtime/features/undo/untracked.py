"""Lists the files that a shadow repository's index lacks, without reading every folder each time."""

import asyncio
import os
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from runtime.base.files import SETTLING_NS
from runtime.base.git import GitError
from runtime.features.undo.private_git import FEW_FILES, PrivateGit, literal_paths, parent_of, split_names, with_parents
from runtime.features.undo.side_by_side import side_by_side

LISTING_SECONDS = 10

Stamp = tuple[int, int, int]  # inode, mtime and ctime
_MISSING = (0, 0, 0)


class LastSearch(Struct):
    """What the work tree held at the last search. Paths are relative to its top, which is the empty path."""

    untracked: list[bytes] = []  # ignored or not. A folder stands for all that it holds
    folders: dict[bytes, Stamp | None] = {}  # those with tracked files. None counts as changed
    ignored: set[bytes] = set()  # of `untracked`, as long as `ignore_files` are unchanged
    ignore_files: dict[bytes, Stamp | None] = {}


class Untracked:
    """The untracked files in `folder`, which lies in the work tree of `git`.

    Adding, removing or renaming a file changes its folder's times. So an untracked file is either at a path that the
    last search found, or below a folder that has changed since, and git need look nowhere else.
    """

    def __init__(self, git: PrivateGit, folder: Path, last: LastSearch) -> None:
        self._git = git
        self._last = last
        self._top = os.fsencode(git.work_tree) + b"/"
        self._start = b"" if folder == git.work_tree else os.fsencode(folder.relative_to(git.work_tree))
        self.scope = literal_paths([self._start] if self._start else [])

    def restart(self, tracked: list[bytes]) -> None:
        """Begin with a new index, which holds these files."""
        self._last.untracked = []
        self._last.folders = {self._start: None}
        self._mark_parents(self.within_folder(tracked))

    def within_folder(self, names: list[bytes]) -> list[bytes]:
        return list(filter(self._is_below_start, names)) if self._start else names

    async def not_ignored(self) -> bytes:
        """Those that git does not ignore. A nested repository is one name, which ends in a slash. Raises GitError."""
        changed = await asyncio.to_thread(self._changed_folders)
        return await self._not_ignored(self._places_to_search(changed))

    async def survey(self) -> bytes:
        """`not_ignored`, after `everything` has brought the last search up to date."""
        await self.everything()
        return await self._not_ignored([])

    async def not_ignored_at(self, places: Collection[bytes]) -> bytes:
        """`not_ignored`, for these files and folders. With many, it searches everywhere."""
        if not places:
            return b""
        paths = literal_paths(places) if self._can_limit_search(places) else self.scope
        return await self._list("--exclude-standard", *paths)

    async def everything(self) -> list[bytes]:
        """All of them, ignored or not. A folder with no tracked file stands for all that it holds. Raises GitError."""
        last = self._last
        # A folder that changes from now on has not settled, so it may be stamped before the search or during it.
        stamping = asyncio.to_thread(self._settled_stamps, list(last.folders), _settled_before())
        if any(last.folders.values()):
            stamps = await stamping
            changed = [folder for folder, stamp in stamps.items() if not stamp or stamp != last.folders.get(folder)]
            untracked = await self._search_again(self._places_to_search(changed))
        else:
            stamps, untracked = await side_by_side(stamping, self._search(self.scope))
        if untracked != last.untracked:
            last.ignore_files = {}
        last.untracked = untracked
        last.folders = stamps
        return untracked

    async def ignored(self) -> set[bytes]:
        """The known untracked paths that git ignores whole. It is asked again only when they or their rules change."""
        names = [name.rstrip(b"/") for name in self._last.untracked]
        stamps = await asyncio.to_thread(self._settled_stamps, _ignore_files(names), _settled_before())
        if None in stamps.values() or stamps != self._last.ignore_files:
            self._last.ignored = await self._git.ignored_among(names)
            self._last.ignore_files = stamps
        return self._last.ignored

    def note_index_change(self, names: Collection[bytes]) -> None:
        """Has the next search look at these files. Call it before they join or leave the index."""
        self._mark_parents(names)
        once_folders = self._last.folders.keys() & names
        self._last.folders.update(dict.fromkeys(once_folders))

    def _mark_parents(self, names: Iterable[bytes]) -> None:
        folders = self._last.folders
        for folder in set(map(parent_of, names)):
            while folder not in folders and self._is_below_start(folder):  # up to the first that is known
                folders[folder] = None
                folder = parent_of(folder)
            folders[folder] = None

    async def _not_ignored(self, changed: Collection[bytes]) -> bytes:
        places = {name.rstrip(b"/") for name in self._last.untracked}
        if not changed or len(places) > FEW_FILES:  # otherwise git must run anyway, and they cost it little
            with suppress(GitError):  # as when a link has taken the place of a folder
                places -= await self.ignored()
        return await self.not_ignored_at(places.union(changed))

    async def _search_again(self, places: Collection[bytes]) -> list[bytes]:
        """The last search's result, with what these places hold now."""
        known = self._last.untracked
        if not places:
            return known
        # A folder that was listed whole stops standing for all it holds once a file below it is tracked.
        listed_whole = tuple(name for name in known if name.endswith(b"/"))
        if not self._can_limit_search(places) or any(place.startswith(listed_whole) for place in places):
            return await self._search(self.scope)
        prefixes = tuple(place + b"/" for place in places)
        elsewhere = [name for name in known if not (name + b"/").startswith(prefixes)]
        return sorted(elsewhere + await self._search(literal_paths(places)))

    async def _search(self, paths: Sequence[str]) -> list[bytes]:
        return sorted(split_names(await self._list("--directory", *paths)))

    async def _list(self, *options: str) -> bytes:
        return await self._git.run("ls-files", "--others", "-z", *options, seconds=LISTING_SECONDS)

    def _places_to_search(self, changed: Collection[bytes]) -> Collection[bytes]:
        """The changed folders. The top changes often, so its own files stand for it, or all would be searched."""
        if self._start or b"" not in changed:
            return changed
        try:
            names = set(os.listdir(self._top))  # noqa: PTH208 (git's names are bytes)
        except OSError:
            return changed
        names.update(name.partition(b"/")[0] for name in self._last.untracked)  # they may have gone
        return {*changed, *(names - self._last.folders.keys())} - {b"", b".git"}

    def _changed_folders(self) -> list[bytes]:
        return [folder for folder, stamp in self._last.folders.items() if self._stamp(folder) != stamp]

    def _settled_stamps(self, names: Iterable[bytes], settled_before: int) -> dict[bytes, Stamp | None]:
        stamps = {name: self._stamp(name) for name in names}
        return {name: stamp if stamp[2] < settled_before else None for name, stamp in stamps.items()}

    def _stamp(self, name: bytes) -> Stamp:
        try:
            status = os.lstat(self._top + name)
        except OSError:
            return _MISSING
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def _can_limit_search(self, places: Collection[bytes]) -> bool:
        return len(places) <= FEW_FILES and all(map(self._is_below_start, places))

    def _is_below_start(self, name: bytes) -> bool:
        return name.startswith(self._start + b"/") if self._start else bool(name)


def _settled_before() -> int:
    return time.time_ns() - SETTLING_NS


def _ignore_files(names: Iterable[bytes]) -> set[bytes]:
    """Each place where a .gitignore would have a say over one of these paths."""
    folders = {folder for parent in set(map(parent_of, names)) for folder in with_parents(parent)}
    return {b".gitignore", *(folder + b"/.gitignore" for folder in folders)}
