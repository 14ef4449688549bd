"""Works out which files of a writable folder must stay read-only: guarded ones, and those that no checkpoint holds."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager

from runtime.agent.sandbox.build_output import has_build_name, is_compiled_program
from runtime.agent.sandbox.file_index import FileIndex
from runtime.agent.sandbox.policy import is_within, parents

CLOCK_LAG_NS = 20 * 10**6  # file times come from a coarser clock than ours

Identity = tuple[int, int]  # inode and mtime, which a move keeps


class ProtectedFiles:
    """The read-only part of one indexed folder.

    An ignored file that a confined command made stays writable, or a second run of the same build would fail.
    """

    def __init__(self, index: FileIndex, workspace_folders: Sequence[str]) -> None:
        self.index = index
        self._tops = sorted({index.root, *workspace_folders}, reverse=True)  # inner ones first
        self._made_by_commands: set[str] = set()
        self._kept: dict[str, Identity | None] = {}  # what was read-only for the last command
        self._moved: set[str] = set()  # such paths that went with their folder, perhaps to one with a build's name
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
            self._follow_moves(new_files)
            for path, changed_ns in new_files.items():
                if any(changed_ns in period for period in times):
                    self._made_by_commands.add(path)
                else:
                    self._made_by_commands.discard(path)

    def close(self) -> None:
        """It blocks until a refresh that is under way has given up."""
        self.index.is_abandoned = True
        with self._refreshing:
            self.index.close()

    def paths(self, unheld: Set[str]) -> list[str]:
        """`unheld` is what the command's checkpoint has left out."""
        large = self.index.find("large")  # even if git tracks it, a checkpoint cannot hold a change to it
        kept = [path for path in {*unheld, *large} if self._is_worth_keeping(path)]
        kept += [path for path in self._moved if not unheld.isdisjoint([path, *parents(path)])]
        self._kept = {path: _identity(path) for path in kept}
        guarded = [path for path in self.index.find("guarded") if not self._is_in_unheld_build(path, unheld)]
        return kept + guarded

    def _follow_moves(self, new_files: Iterable[str]) -> None:
        gone = {path for path in self._kept if _identity(path) is None}
        self._moved -= gone
        if lost := {self._kept[path] for path in gone} - {None}:
            new_paths = {path for file in new_files for path in (file, *parents(file))}
            self._moved.update(path for path in new_paths if _identity(path) in lost)

    def _is_worth_keeping(self, path: str) -> bool:
        if self._is_build_output(path):
            return False
        files = (file for file in self.index.files_at(path) if file not in self._made_by_commands)
        return any(not self._is_build_output(file) and not is_compiled_program(file) for file in files)

    def _is_build_output(self, path: str) -> bool:
        """Only names below the workspace's folder count."""
        top = next((top for top in self._tops if is_within(path, [top])), "")
        return any(map(has_build_name, path.removeprefix(top).split("/")))

    def _is_in_unheld_build(self, path: str, unheld: Set[str]) -> bool:
        """Builds clone their dependencies, and must be able to delete them."""
        return any(folder in unheld and self._is_build_output(folder) for folder in parents(path))


def _identity(path: str) -> Identity | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
