"""Narrows a list of untracked paths down to the ignored ones, which the sandbox keeps read-only."""

import os
from collections.abc import Iterable, Set
from contextlib import suppress

from runtime.agent.sandbox.build_output import DEPENDENCY_FOLDERS, DEPENDENCY_MARKS
from runtime.features.undo.private_git import PrivateGit, parent_of, with_parents

MAX_LISTED = 200  # entries of folders that are not ignored; each may cost the sandbox a mount


async def ignored_paths(
    git: PrivateGit, untracked: Iterable[bytes], ignored: Set[bytes], repositories: Set[bytes]
) -> set[bytes]:
    """`ignored` has those of `untracked` that git ignores whole. The nested `repositories` are never among the result.

    Git lists any folder with no tracked file as one path. A command may add to such a folder unless it is ignored,
    so its entries are judged one by one. One with too many counts as ignored.
    """
    top = os.fsencode(git.work_tree) + b"/"
    around_repositories = {folder for name in repositories for folder in with_parents(name)}
    found = set(ignored) - around_repositories
    folders = {name.rstrip(b"/") for name in untracked if name.endswith(b"/")}
    inside: list[bytes] = []
    for folder in sorted(folders - found - repositories):
        entries = _entries_below(top, folder, repositories, MAX_LISTED - len(inside))
        if entries is None:
            found.add(folder)
        else:
            inside += entries
    found |= await git.ignored_among(set(inside) - around_repositories)
    return {name for name in found if parent_of(name) not in found}


def _entries_below(top: bytes, folder: bytes, repositories: Set[bytes], room: int) -> list[bytes] | None:
    """None if they do not fit, or are a virtual environment's. Repositories and dependencies are not entered."""
    names: list[bytes] = []
    folders = [folder]
    for parent in folders:
        with suppress(OSError), os.scandir(top + parent) as entries:
            for entry in entries:
                name, own_name = parent + b"/" + entry.name, os.fsdecode(entry.name)
                names.append(name)
                if len(names) > room or own_name in DEPENDENCY_MARKS:
                    return None
                is_passed_over = name in repositories or own_name in DEPENDENCY_FOLDERS
                if entry.is_dir(follow_symlinks=False) and not is_passed_over:
                    folders.append(name)
    return names
