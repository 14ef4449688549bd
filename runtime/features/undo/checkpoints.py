"""Decides which changes in the workspace are the turn's: those made while one of its commands was running."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from providers.warning import TitledWarning
from runtime.agent.sandbox.repository import find_repository
from runtime.base.background import BackgroundTask
from runtime.base.child_env import path_outside
from runtime.base.errors import TalariaError
from runtime.base.file_text import digest
from runtime.base.files import write_scratch_file
from runtime.base.git import GitError, GitTimeout, git
from runtime.features.undo.private_git import PrivateGit
from runtime.features.undo.pruning import prune
from runtime.features.undo.saved_contents import heartbeat_file
from runtime.features.undo.selection import TooLarge
from runtime.features.undo.shadow_repository import Scan, ShadowRepository
from runtime.storage.entries import Checkpoint

if TYPE_CHECKING:
    from runtime.agent.session import Session

MAX_REPOSITORIES = 32
HEARTBEAT_SECONDS = 0.2
PRUNING_SECONDS = 600


class Checkpoints:
    """Scans the workspace when a command begins and when it ends, and stores the difference in the thread.

    A command here is also an MCP call, a background job or an external agent's reply. Several may overlap. What changes
    while none is running is the user's work, so it only moves the baseline.
    """

    def __init__(self, session: Session, folder: Path) -> None:
        self._session = session
        self._folder = folder
        self._shadows: dict[Path, ShadowRepository] = {}  # by the folder that each covers
        self._too_large: dict[Path, str] = {}  # why; these are not tried again
        self._running: set[object] = set()
        self._jobs: set[object] = set()  # the commands of this turn that were left in the background
        self._lock = asyncio.Lock()
        self._heartbeat: BackgroundTask | None = None
        self._next_pruning = 0.0
        self.job_outlived_turn = False

    @property
    def covers_workspace(self) -> bool:
        """Whether the latest scan holds every file but the ignored, secret and very large ones."""
        shadows = [shadow for shadow in self._shadows.values() if shadow.folder.is_dir()]
        return not self._too_large and all(shadow.has_baseline and not shadow.has_skipped_files for shadow in shadows)

    async def begin(self, command: object) -> None:
        async with self._lock:
            if self._running:
                await self._record()
                await self._take_baseline(only_missing=True)  # such as that of a new repository
            else:
                self.job_outlived_turn = False
                await self._take_baseline()
                self._start_heartbeat()
            self._running.add(command)

    async def unheld_paths(self) -> set[str]:
        """The real paths that the latest scan has left out. A folder stands for all that it holds."""
        paths: set[str] = set()
        async with self._lock:
            for shadow in self._shadows.values():
                try:
                    paths.update(await shadow.unheld_paths() if shadow.has_baseline else ())
                except (TalariaError, OSError) as error:
                    self._give_up(shadow, error)
        return paths - {os.path.realpath(folder) for folder, shadow in self._shadows.items() if shadow.has_baseline}

    async def end(self, command: object) -> None:
        async with self._lock:
            if command in self._running:
                await self._record()
                self._running.discard(command)
                if not self._running:
                    self._stop_heartbeat()

    def end_later(self, command: object, wait: Callable[[], Awaitable[None]]) -> None:
        """Ends a background job's checkpoint when `wait` returns, or when the turn ends."""

        async def follow() -> None:
            await wait()
            await self.end(command)

        self._jobs.add(command)
        self._session.spawn(follow())

    async def catch_up(self, edited: Collection[str] = ()) -> None:
        """Scans before and after an edit, so that it does not pass for the work of a command that is running."""
        async with self._lock:
            if self._running:
                await self._record(skip={os.fsencode(path) for path in edited})

    async def end_turn(self) -> None:
        async with self._lock:
            if self._running:
                await self._record()
                self.job_outlived_turn = not self._running.isdisjoint(self._jobs)
                self._running.clear()
                self._stop_heartbeat()
            self._jobs.clear()
            self._shadows.clear()  # another window may take the next turn
            if time.monotonic() > self._next_pruning:
                self._next_pruning = time.monotonic() + PRUNING_SECONDS
                self._session.spawn(asyncio.to_thread(prune, self._folder.parent.parent))

    async def recover(self) -> None:
        """Records a command during which Talaria was killed. Changes up to the last heartbeat count as its work."""
        async with self._lock:
            last_alive = heartbeat_file(self._folder).stat().st_mtime + 2 * HEARTBEAT_SECONDS
            await self._record(until=last_alive)
            self._stop_heartbeat()

    async def note_changes_after_turn(self) -> None:
        """Names what changed while a job outlived its turn. It is not undone, as it may be the user's work."""
        async with self._lock:
            if self.job_outlived_turn:
                self.job_outlived_turn = False
                await self._record(until=0)

    def git(self, name: str, work_tree: Path | None = None) -> PrivateGit:
        """The shadow repository that a `Checkpoint` names."""
        return PrivateGit(self._folder / name, work_tree or self._folder, self._env()["PATH"])

    async def _take_baseline(self, *, only_missing: bool = False) -> None:
        async for shadow in self._each_shadow():
            is_due = not only_missing if shadow.has_baseline else shadow.folder.is_dir()
            try:
                if is_due:
                    await shadow.baseline(self._env())
            except (TalariaError, OSError) as error:
                self._give_up(shadow, error)
        if self._too_large:
            self._session.thread.append(*(_missed(folder, why) for folder, why in self._too_large.items()))

    async def _record(self, *, skip: Collection[bytes] = (), until: float | None = None) -> None:
        """Store what has changed. A change made after `until` may be the user's, and is only named."""
        with anyio.CancelScope(shield=True):  # the index moves on, so a scan that has begun must be stored
            async for shadow in self._each_shadow():
                try:
                    scan = await shadow.scan() if shadow.has_baseline else Scan()
                except (TalariaError, OSError) as error:
                    self._give_up(shadow, error)
                    continue
                changes = [change for change in scan.changes if change.path not in skip]
                late = {change.path for change in changes if until is not None and _is_later(change.path, until)}
                checkpoint = Checkpoint(
                    repository=shadow.git.folder.name,
                    changes=tuple(change for change in changes if change.path not in late),
                    not_held=tuple(path for path in scan.not_held if path not in skip),
                    uncertain=tuple(sorted(late)),
                    empty_folders=tuple(scan.empty_folders),
                )
                if changes or checkpoint.not_held:
                    self._session.thread.append(checkpoint)
                shadow.finish_scan()

    async def _each_shadow(self) -> AsyncIterator[ShadowRepository]:
        """One for each workspace folder, and then for each repository that its scan has found inside."""
        workspace = self._session.workspace
        pending = sorted(set(map(workspace.locate, workspace.folders)))  # outer ones first
        for count, folder in enumerate(pending):
            if count >= MAX_REPOSITORIES:
                self._too_large.setdefault(folder, f"The workspace holds over {MAX_REPOSITORIES} repositories.")
            if folder not in self._too_large and (shadow := await self._shadow_of(folder)):
                yield shadow
                pending += [nested for nested in shadow.nested if nested not in pending]

    async def _shadow_of(self, folder: Path) -> ShadowRepository | None:
        """None if that of a folder around it has the same work tree, and so covers it."""
        if folder not in self._shadows:
            top = await self._top_of(folder)
            if any(each.git.work_tree == top and each.folder in folder.parents for each in self._shadows.values()):
                return None
            private_git = self.git(digest(str(folder))[:16], top)
            self._shadows[folder] = ShadowRepository(private_git, folder, self._session.workspace)
        return self._shadows[folder]

    async def _top_of(self, folder: Path) -> Path:
        """The work tree of the folder's shadow. It stays the same, even if a repository is made or deleted later."""
        record = self._folder / f"{digest(str(folder))[:16]}.top"
        with suppress(OSError):
            return Path(os.fsdecode(record.read_bytes()))
        is_real = self._session.workspace.locate(folder) == folder.resolve()
        repository = find_repository(folder, Path.home().resolve()) if is_real else None
        top = repository.root if repository else folder
        if await _is_wholly_ignored(folder, top, self._env()):  # or no checkpoint would hold any of it
            top = folder
        with suppress(OSError):
            write_scratch_file(record, os.fsencode(top))
        return top

    def _give_up(self, shadow: ShadowRepository, error: Exception) -> None:
        reason = str(error)
        shadow.drop_baseline()
        if isinstance(error, TooLarge | GitTimeout):
            reason = f"It is too large. {reason} Open a smaller folder, or list some in .gitignore."
            self._too_large[shadow.folder] = reason
        self._session.warn_once([TitledWarning(f"/undo will not cover commands in {shadow.folder}", reason)])
        self._session.thread.append(_missed(shadow.folder, reason))

    def _start_heartbeat(self) -> None:
        async def beat() -> None:
            with suppress(OSError):
                while True:
                    await anyio.sleep(HEARTBEAT_SECONDS)
                    os.utime(heartbeat_file(self._folder))

        with suppress(OSError):
            heartbeat_file(self._folder).touch()
        self._heartbeat = self._session.spawn(beat())

    def _stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        with suppress(OSError):
            heartbeat_file(self._folder).unlink()

    def _env(self) -> dict[str, str]:
        env = self._session.settings.child_env()
        return env | {"PATH": path_outside(env, self._session.workspace.folders)}


async def _is_wholly_ignored(folder: Path, top: Path, env: Mapping[str, str]) -> bool:
    """Whether the repository at `top` ignores `folder` and tracks nothing in it."""
    if folder == top:
        return False
    env = {**env, "GIT_DIR": str(top / ".git"), "GIT_WORK_TREE": str(top), "GIT_ALLOW_PROTOCOL": "none"}
    try:
        await git(top, env, "check-ignore", "--quiet", f"./{folder.relative_to(top)}/")
    except GitError:  # which is also how git says no
        return False
    return True


def _missed(folder: Path, reason: str) -> Checkpoint:
    return Checkpoint(problem=f"Commands in {folder} were not checkpointed. {reason}")


def _is_later(path: bytes, moment: float) -> bool:
    """Whether the file changed after `moment`. A deleted one has no time, and is later only than a moment of 0."""
    try:
        return os.lstat(path).st_ctime > moment
    except OSError:
        return moment == 0  # otherwise it is restored, which loses nothing
