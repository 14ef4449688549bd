"""Works out which files of a writable folder must stay read-only: guarded ones, and those that no checkpoint holds."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import which

from runtime.agent.sandbox.build_output import has_build_name, is_compiled_program
from runtime.agent.sandbox.checkpoint_rule import ignored_paths, is_wholly_ignored
from runtime.agent.sandbox.file_index import FileIndex
from runtime.agent.sandbox.policy import Unavailable, is_within, parents
from runtime.base.git import GitError

MAX_ASKED_BY_NAME = 100  # with more new files, git lists the whole folder again
CLOCK_LAG_NS = 20 * 10**6  # file times come from a coarser clock than ours


class ProtectedFiles:
    """The read-only part of one indexed folder.

    An ignored file that a confined command made stays writable, or a second run of the same build would fail.
    """

    def __init__(self, index: FileIndex, workspace_folders: Sequence[str]) -> None:
        self.index = index
        self._workspace_folders = [folder for folder in workspace_folders if is_within(folder, [index.root])]
        self._standalone: list[str] | None = None  # those of them that the repository ignores whole
        self._ignored: set[str] = set()  # it only grows, so that editing .gitignore frees nothing
        self._ignore_files: object = None  # their state when git last listed the whole folder
        self._unjudged: set[str] = set()  # new files that git has not been asked about
        self._made_by_commands: set[str] = set()
        self._command_times: list[range] = []  # of those that have ended since the last refresh began
        self._running_since: list[int] = []
        self._refreshing = threading.Lock()  # a cancelled turn leaves its refresh running

    @contextmanager
    def command_running(self) -> Iterator[None]:
        started = time.time_ns() - CLOCK_LAG_NS
        self._running_since.append(started)
        try:
            yield
        finally:
            self._command_times.append(range(started, time.time_ns()))
            self._running_since.remove(started)

    def refresh(self) -> None:
        """It blocks. Raises Unavailable."""
        with self._refreshing:
            ended_before = len(self._command_times)
            new_files = self.index.refresh()
            times = [range(started, time.time_ns()) for started in self._running_since.copy()] + self._command_times
            del self._command_times[:ended_before]
            for path, changed_ns in new_files.items():
                if any(changed_ns in period for period in times):
                    self._made_by_commands.add(path)
                else:
                    self._made_by_commands.discard(path)
                    self._unjudged.add(path)

    def close(self) -> None:
        """It blocks until a refresh that is under way has given up."""
        self.index.is_abandoned = True
        with self._refreshing:
            self.index.close()

    async def paths(self, env: Mapping[str, str]) -> list[str]:
        """Raises Unavailable."""
        if which("git", path=env.get("PATH")):
            try:
                await self._ask_git(env)
            except GitError as error:
                raise Unavailable(f"Cannot tell which files are ignored. {error}") from error
        unheld = [path for path in (*self._ignored, *self.index.find("large")) if self._is_worth_keeping(path)]
        guarded = [path for path in self.index.find("guarded") if not self._is_in_ignored_build(path)]
        return unheld + guarded

    async def _ask_git(self, env: Mapping[str, str]) -> None:
        root = self.index.root
        if self._standalone is None:
            folders = self._workspace_folders
            self._standalone = [each for each in folders if await is_wholly_ignored(Path(each), Path(root), env)]
        tops = sorted({root, *self._standalone, *self.index.find("repository")})
        ignore_files = _stamps([*self.index.find("ignore file"), *(f"{top}/.git/info/exclude" for top in tops)])
        new_files = [path for path in self._unjudged if not self._is_build_output(path)]
        known = ignore_files == self._ignore_files and len(new_files) <= MAX_ASKED_BY_NAME
        for top in tops:
            if self._ignored.intersection([top, *parents(top)]):
                continue
            inside = [path for path in new_files if is_within(path, [top])]
            if known and not inside:
                continue
            ignored = await ignored_paths(Path(top), env, only=inside if known else ())
            self._ignored.update(path for path in ignored if top != root or not self._meets_standalone(path))
        self._ignore_files = ignore_files
        self._unjudged.clear()

    def _meets_standalone(self, path: str) -> bool:
        """The repository around such a folder has no say over its files."""
        return any(is_within(path, [folder]) or is_within(folder, [path]) for folder in self._standalone or ())

    def _is_worth_keeping(self, path: str) -> bool:
        if self._is_build_output(path):
            return False
        files = (file for file in self.index.files_at(path) if file not in self._made_by_commands)
        return any(not self._is_build_output(file) and not is_compiled_program(file) for file in files)

    def _is_build_output(self, path: str) -> bool:
        return any(map(has_build_name, path.removeprefix(self.index.root).split("/")))

    def _is_in_ignored_build(self, path: str) -> bool:
        """Builds clone their dependencies, and must be able to delete them."""
        return any(folder in self._ignored and self._is_build_output(folder) for folder in parents(path))


def _stamps(paths: list[str]) -> dict[str, int]:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            stamps[path] = os.lstat(path).st_ctime_ns
    return stamps
