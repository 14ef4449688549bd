"""Chooses which of the new and changed files a scan reads, within its limits."""

import os
import stat
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from msgspec import Struct

from runtime.agent.permissions.workspace import Workspace
from runtime.agent.sandbox.build_output import has_build_name
from runtime.agent.sandbox.large_files import is_very_large
from runtime.base.errors import TalariaError

MAX_NEW_FILES = 20_000  # that one scan reads
MAX_NEW_BYTES = 256 * 2**20


class TooLarge(TalariaError):
    """A folder has more in it than a checkpoint may read."""


class Selection(Struct):
    """The files to hold, and the paths to leave out. What has gone is in neither."""

    held: dict[bytes, os.stat_result] = {}
    left_out: set[bytes] = set()
    has_skipped_files: bool = False  # there was more than a scan may read, besides build output


def select_files(
    workspace: Workspace,
    top: Path,
    changed: Collection[bytes],
    new: Sequence[bytes],
    *,
    nested: Collection[bytes],
    may_skip: bool,
    after_command: bool,
) -> Selection:
    """Sorts the changed and new files into those to hold and those to leave out.

    Names are relative to `top`, and `nested` has those of repositories. Past a limit, this raises TooLarge or,
    with `may_skip`, leaves out the fullest folder or the largest files. `after_command`, a changed file is held
    even if it is now very large, or its earlier content would be lost.
    """
    names = {*changed, *new}
    left_out: set[bytes] = set()
    skipped: set[bytes] = set()
    if len(names) > MAX_NEW_FILES and may_skip:  # such as a build, which must not cost the undo of all else
        folder, files = _fullest_folder(new)
        names -= files
        skipped.add(folder)
    if len(names) > MAX_NEW_FILES:
        raise TooLarge(f"It has over {MAX_NEW_FILES:,} files that git neither holds nor ignores.")
    held = {}
    is_real: dict[Path, bool] = {}  # by folder: no link has taken its place
    for name in names:
        path = top / os.fsdecode(name)
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.lstat()
            if path.parent not in is_real:
                is_real[path.parent] = workspace.locate(path.parent) == path.parent
            if not is_real[path.parent] or (stat.S_ISDIR(status.st_mode) and name not in nested):
                continue
            if _can_hold(workspace, path, status, any_size=after_command and name in changed):
                held[name] = status
            else:
                left_out.add(name)
    if surplus := _largest_past_limit(held):
        if not may_skip:
            raise TooLarge(f"It has over {MAX_NEW_BYTES >> 20} MiB in files that git neither holds nor ignores.")
        held = {name: status for name, status in held.items() if name not in surplus}
    has_skipped_files = not all(map(_is_build_output, skipped | surplus))
    return Selection(held, left_out | skipped | surplus, has_skipped_files)


def _can_hold(workspace: Workspace, path: Path, status: os.stat_result, *, any_size: bool) -> bool:
    if stat.S_ISLNK(status.st_mode):
        return True
    if not stat.S_ISREG(status.st_mode) or (is_very_large(status.st_size) and not any_size):
        return False
    return os.access(path, os.R_OK) and not workspace.is_secret(path)


def _is_build_output(name: bytes) -> bool:
    return any(map(has_build_name, os.fsdecode(name).split("/")))


def _largest_past_limit(files: Mapping[bytes, os.stat_result]) -> set[bytes]:
    """The files that do not fit in one scan, if the smallest are read first."""
    names = sorted(files, key=lambda name: files[name].st_size)
    totals = accumulate(files[name].st_size for name in names)
    return {name for name, total in zip(names, totals, strict=True) if total > MAX_NEW_BYTES}


def _fullest_folder(names: Sequence[bytes]) -> tuple[bytes, set[bytes]]:
    """The top-level folder that holds most of these files, and those files."""
    by_folder: dict[bytes, set[bytes]] = defaultdict(set)
    for name in names:
        by_folder[name.partition(b"/")[0]].add(name)
    return max(by_folder.items(), key=lambda item: len(item[1]), default=(b"", set()))
