"""Finds what has changed in one work tree since the last look, and keeps each file's content from before."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from runtime.agent.permissions.workspace import Workspace
from runtime.agent.sandbox.build_output import DEPENDENCY_FOLDERS
from runtime.base.files import write_scratch_file
from runtime.base.git import GitError
from runtime.features.undo.borrowed_index import BorrowedIndex
from runtime.features.undo.ignored_paths import ignored_paths
from runtime.features.undo.left_out import LeftOut
from runtime.features.undo.private_git import (
    FEW_FILES,
    PrivateGit,
    absolute,
    literal_paths,
    null_separated,
    split_names,
)
from runtime.features.undo.selection import Selection, select_files
from runtime.features.undo.side_by_side import side_by_side
from runtime.features.undo.untracked import LISTING_SECONDS, LastSearch, Untracked
from runtime.storage.entries import Blob, BlobChange

_NEVER_HELD = sorted(DEPENDENCY_FOLDERS - {"__pycache__"} | {".venv"})  # too many files, even if nothing ignores them


class Scan(Struct):
    """What has happened in a work tree since the scan before. All paths are absolute."""

    changes: list[BlobChange] = []
    not_held: list[bytes] = []  # changed, but their earlier content is not known
    empty_folders: list[bytes] = []  # these were there before, so an undo that empties one leaves it


class _Notes(Struct):
    """What a scan needs to know of the last one besides the index. It is saved, in case the process is killed."""

    left_out: LeftOut = msgspec.field(default_factory=LeftOut)
    last_search: LastSearch = msgspec.field(default_factory=LastSearch)
    private: set[bytes] = set()  # the files that only their owner may read, which git does not record
    nested: set[bytes] = set()  # repositories, each of which needs a shadow of its own


class ShadowRepository:
    """A private git index of the files in `folder`, which lies in the work tree of `git`.

    Each scan brings the index up to date, so the difference that git reports is what happened since the last one.
    An instance serves one turn.
    """

    def __init__(self, git: PrivateGit, folder: Path, workspace: Workspace) -> None:
        self.git = git
        self.folder = folder
        self._top = git.work_tree
        self._workspace = workspace
        self._notes_file = git.folder / "notes"
        self._index_before_scan = git.folder / "index-before-scan"
        self._notes = _Notes()
        self._turn_began_ns = self._scanned_ns = 0
        self._selection = Selection()  # of the latest look
        self._is_surveyed = False  # that look was a baseline, which lists ignored files too
        with suppress(OSError, ValueError):
            self._notes = msgspec.msgpack.decode(self._notes_file.read_bytes(), type=_Notes)
        self._untracked = Untracked(git, folder, self._notes.last_search)

    @property
    def has_baseline(self) -> bool:
        return self._notes_file.exists()

    @property
    def has_skipped_files(self) -> bool:
        return self._selection.has_skipped_files

    @property
    def nested(self) -> list[Path]:
        return [self._path(name) for name in self._notes.nested]

    def drop_baseline(self) -> None:
        """Forgets the baseline. After a failure, a scan from it would take the user's changes for a command's."""
        with suppress(OSError):
            self._notes_file.unlink()

    async def baseline(self, user_env: Mapping[str, str]) -> None:
        """Take the files as they are now, and note those that are left out. Raises TalariaError."""
        self.finish_scan()  # one that failed must not be gone back to
        is_first = not self.has_baseline
        is_first_in_turn = is_first or not self._turn_began_ns
        if is_first_in_turn:
            self._turn_began_ns = time.time_ns()
        changed, new = await (self._create(user_env) if is_first else self._survey())
        held = (await self._select(changed, new, may_skip=not is_first)).held
        await self._update_index(changed, held)
        self._note_modes(held)
        if held.keys() != changed:  # files have joined or left the index since the survey
            await self._untracked.everything()
        found = await self._survey_left_out(self._notes.last_search.untracked)
        if is_first_in_turn:
            self._notes.left_out = found
        else:
            self._notes.left_out.catch_up(self._top, found, commands_ran=range(self._turn_began_ns, self._scanned_ns))
        self._save_notes()
        self._is_surveyed = True

    async def unheld_paths(self) -> list[str]:
        """The real paths that the latest look has left out. A folder stands for all that it holds. Raises GitError."""
        untracked = self._notes.last_search.untracked if self._is_surveyed else await self._untracked.everything()
        names = await ignored_paths(self.git, untracked, await self._untracked.ignored(), self._notes.nested)
        top = os.path.realpath(self._top).rstrip("/")
        return [f"{top}/{os.fsdecode(name)}" for name in names | self._selection.left_out]

    async def scan(self) -> Scan:
        """What has changed since the last look. Call `finish_scan` once that is stored. Raises TalariaError."""
        self._scanned_ns = time.time_ns()
        self._is_surveyed = False
        self._begin_scan()
        before, new = await self._differences(self._untracked.not_ignored)
        held = (await self._select(before, new, may_skip=True, after_command=True)).held
        watched = self._notes.left_out
        inodes_before = watched.inodes()
        uncovered, not_held = self._changes_to_left_out(before.keys(), held.keys())
        earlier = {name: blob for name, blob in before.items() if name not in not_held}
        now: dict[bytes, Blob] = {}

        async def store_new_contents() -> None:
            await self._update_index(before.keys(), held)
            self._note_modes(held)
            now.update(await self._blobs_of(sorted(held.keys() - uncovered - not_held)))

        await side_by_side(store_new_contents(), self._keep_blobs(earlier))
        if lost := inodes_before - watched.inodes():  # they may have moved to other ignored names
            watched.follow_moves(await self._survey_left_out(await self._untracked.everything()), lost)
        changes = [
            BlobChange(self._absolute(name), earlier.get(name), now.get(name))
            for name in sorted(earlier.keys() | now.keys())
            if earlier.get(name) != now.get(name)
        ]
        if self.has_baseline:
            self._save_notes()
        filled = watched.filled_folders(now)
        return Scan(changes, list(map(self._absolute, sorted(not_held))), list(map(self._absolute, filled)))

    def finish_scan(self) -> None:
        with suppress(OSError):
            self._index_before_scan.unlink()

    def _changes_to_left_out(self, changed: Set[bytes], held: Set[bytes]) -> tuple[set[bytes], set[bytes]]:
        """The files that were left out and are held from now on, and those with a change that cannot be taken back."""
        watched, left_out = self._notes.left_out, self._selection.left_out
        uncovered = watched.earlier_files(self._top, held - changed)
        not_held = uncovered - watched.files.keys()  # of those that were watched, we know whether they have changed
        not_held.update(set(watched.take_changes(self._top)) - changed)
        not_held.update(self._watch(left_out), left_out & changed)
        not_held.update(name for name in changed - held if self._workspace.is_secret(self._path(name)))
        return uncovered, not_held

    def _begin_scan(self) -> None:
        """Keeps the index as it is, or goes back to the one that a killed scan kept, so that no change is missed.

        A hard link is enough, since git replaces its index and never writes into it.
        """
        with suppress(OSError):  # a file system with no hard links
            if self._index_before_scan.exists():
                self.git.index.unlink(missing_ok=True)
                self.git.index.hardlink_to(self._index_before_scan)
            else:
                self._index_before_scan.hardlink_to(self.git.index)

    async def _create(self, user_env: Mapping[str, str]) -> tuple[set[bytes], list[bytes]]:
        """Start the repository, and return its first survey."""
        self.git.create()
        self.git.index.unlink(missing_ok=True)
        borrowed = BorrowedIndex(self.git)
        await borrowed.borrow(user_env)
        if not self.git.index.exists():
            await self.git.run("read-tree", "--empty")
        self._untracked.restart(borrowed.tracked)
        self._notes.nested.update(self._untracked.within_folder(borrowed.submodules))  # a search misses ignored ones
        self._write_excludes(borrowed.ignore_files)
        (changed, new), converted = await side_by_side(self._survey(), borrowed.converted_files())
        if len(changed) > FEW_FILES:  # in a repository that was copied, every file seems changed
            await self.git.run("update-index", "-q", "--refresh", seconds=LISTING_SECONDS)
            (changed, new), converted = await side_by_side(self._survey(), borrowed.converted_files())
        converted = self._untracked.within_folder(converted)
        await self.git.forget(converted)  # or git would not read them again
        return changed.union(converted), new

    def _write_excludes(self, ignore_files: Sequence[Path]) -> None:
        patterns = ["\n".join(f"{name}/" for name in _NEVER_HELD).encode()]
        patterns += [file.read_bytes() for file in ignore_files if file.is_file()]
        if (home := self._workspace.home_folder).is_relative_to(self._top):
            patterns.append(b"/" + re.sub(rb"[][*?\\ ]", rb"\\\g<0>", os.fsencode(home.relative_to(self._top))))
        write_scratch_file(self.git.folder / "info/exclude", b"\n".join(patterns))

    async def _survey(self) -> tuple[set[bytes], list[bytes]]:
        """The files that may have changed, and the new ones. The search for those also notes the ignored ones."""
        before, new = await self._differences(self._untracked.survey)
        # That search passes over a folder that has taken the place of a tracked file.
        now_folders = [name for name in before if os.path.isdir(self._absolute(name))]  # noqa: PTH112 (never raises)
        return set(before), new + self._new_names(await self._untracked.not_ignored_at(now_folders))

    async def _differences(self, list_new: Callable[[], Awaitable[bytes]]) -> tuple[dict[bytes, Blob], list[bytes]]:
        """The index's entry for each file that may have changed, and the files that it lacks."""
        (self.git.folder / "index.lock").unlink(missing_ok=True)  # left by a git that was stopped
        raw, untracked = await side_by_side(
            self.git.run("diff-files", "--raw", "--no-abbrev", "--ignore-submodules", "-z", *self._untracked.scope),
            list_new(),
        )
        new = self._new_names(untracked)
        before = {}
        fields = split_names(raw)
        for header, name in zip(fields[::2], fields[1::2], strict=True):
            mode, _, blob, *_ = header.removeprefix(b":").decode().split()
            if int(mode, 8):
                before[name] = self._blob(name, mode, blob)
            else:  # `git add --intent-to-add`
                new.append(name)
        return before, new

    def _new_names(self, listing: bytes) -> list[bytes]:
        """The names in a listing of untracked files. Those of repositories are noted."""
        names = split_names(listing)
        self._notes.nested.update(name.rstrip(b"/") for name in names if name.endswith(b"/"))
        return [name.rstrip(b"/") for name in names]

    async def _select(
        self, before: Collection[bytes], new: Sequence[bytes], *, may_skip: bool, after_command: bool = False
    ) -> Selection:
        select = partial(select_files, nested=self._notes.nested, may_skip=may_skip, after_command=after_command)
        self._selection = Selection()
        if before or new:
            self._selection = await asyncio.to_thread(select, self._workspace, self._top, before, new)
        return self._selection

    async def _update_index(self, before: Set[bytes], held: Mapping[bytes, object]) -> None:
        if added_or_gone := before ^ held.keys():
            self._untracked.note_index_change(added_or_gone)
            if self.has_baseline:  # in case we are stopped once the index has changed
                self._save_notes()
        await self.git.forget(before - held.keys())
        if held:
            one_pack = ["-c", "core.bigFileThreshold=1"] if len(held) > FEW_FILES else []
            update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            await self.git.run(*one_pack, *update, stdin=null_separated(sorted(held)))

    async def _keep_blobs(self, blobs: Mapping[bytes, Blob]) -> None:
        """Copy those that are only borrowed, since the project's repository may drop them."""
        objects = self.git.folder / "objects"
        wanted = {blob.id for blob in blobs.values() if not (objects / blob.id[:2] / blob.id[2:]).exists()}
        if not wanted or not self.git.has_lender:
            return
        pack = ("-c", "core.fsync=none", "pack-objects", "--quiet", "--window=0", str(objects / "pack/pack"))
        try:
            await self.git.run_with_lender(*pack, stdin="".join(f"{blob}\n" for blob in wanted).encode())
        except GitError:  # it has dropped them already, so the next baseline starts afresh
            self.drop_baseline()

    async def _blobs_of(self, names: Sequence[bytes]) -> dict[bytes, Blob]:
        if not names:
            return {}
        only = literal_paths(names if len(names) <= FEW_FILES else [])
        wanted = set(names)
        blobs = {}
        for line in split_names(await self.git.run("ls-files", "--stage", "-z", *only)):
            header, _, name = line.partition(b"\t")
            if name in wanted:
                mode, blob, _ = header.decode().split()
                blobs[name] = self._blob(name, mode, blob)
        return blobs

    def _blob(self, name: bytes, mode: str, blob: str) -> Blob:
        return Blob(blob, int(mode, 8), private=name in self._notes.private)

    def _note_modes(self, held: Mapping[bytes, os.stat_result]) -> None:
        self._notes.private -= held.keys()
        self._notes.private |= {name for name, status in held.items() if not status.st_mode & 0o077}

    def _watch(self, left_out: set[bytes]) -> set[bytes]:
        """Watch these paths from now on. Returns those that are new."""
        watched = self._notes.left_out
        new = left_out - watched.files.keys() - watched.folders.keys()
        for name in new:
            watched.add(self._top, name)
        return new

    async def _survey_left_out(self, untracked: Sequence[bytes]) -> LeftOut:
        home = self._workspace.home_folder
        not_ours = [name for name in untracked if not home.is_relative_to(self._path(name))]
        return await asyncio.to_thread(LeftOut.survey, self._top, not_ours)

    def _save_notes(self) -> None:
        write_scratch_file(self._notes_file, msgspec.msgpack.encode(self._notes))

    def _path(self, name: bytes) -> Path:
        return self._top / os.fsdecode(name)

    def _absolute(self, name: bytes) -> bytes:
        return absolute(self._top, name)
