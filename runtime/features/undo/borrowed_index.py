"""Starts a shadow repository from a copy of the project's own index, so that committed files need not be read."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from runtime.base.git import GitError, git_bytes
from runtime.features.undo.private_git import PrivateGit, split_names
from runtime.features.undo.side_by_side import side_by_side

# In `ls-files -v --stage`: a submodule, a conflict, or a file that git has been told not to look at.
_UNUSABLE_ENTRY = re.compile(rb"\0(?!H 1[02]0\d{3} \w{40} 0\t)[^\t]+\t([^\0]+)")
_SUBMODULE = re.compile(rb"\0. 160000 [^\t]+\t([^\0]+)")
_BLOB = re.compile(rb"\0H \d{6} (\w{40})")
_NAME = re.compile(rb"\t([^\0]+)")
_SIZE_ON_DISK = re.compile(rb"\0(?:.*\n){4}  size: (\d+)")  # in `ls-files --debug`
_PARTS = ("index", "objects", "info")


class BorrowedIndex:
    """What a shadow repository has from the project and the user.

    The project's repository is only asked for its paths and its settings, which runs none of its programs.
    """

    def __init__(self, git: PrivateGit) -> None:
        self.ignore_files: list[Path] = []  # of patterns, besides those in the work tree
        self.tracked: list[bytes] = []  # the files in the index, in its order
        self.submodules: list[bytes] = []  # those that are checked out
        self._git = git
        self._listing = b""
        self._may_convert = False

    async def borrow(self, user_env: Mapping[str, str]) -> None:
        """Give the shadow repository an index, if the project has one that will do."""
        git, top = self._git, self._git.work_tree
        env = {name: value for name, value in user_env.items() if not name.startswith("GIT_") or "CONFIG" in name}
        is_repository = (top / ".git").exists()
        env["GIT_DIR"] = str(top / ".git" if is_repository else git.folder)
        try:
            listing = await git_bytes(top, env, "config", "--list", "--null")
            index, objects, info = await _locations(top, env)
        except GitError:
            return
        settings = dict(os.fsdecode(item).partition("\n")[::2] for item in split_names(listing))
        config_home = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git"
        self.ignore_files.append(top / Path(settings.get("core.excludesfile", config_home / "ignore")).expanduser())
        if not is_repository:
            return
        self.ignore_files.append(info / "exclude")
        if "extensions.objectformat" in settings:
            return
        try:
            tracks_attributes = await self._copy(index, objects)
        except (OSError, GitError):  # it has no index yet, or one that is split across files
            git.index.unlink(missing_ok=True)
            return
        self._may_convert = (
            tracks_attributes
            or (top / ".gitattributes").exists()
            or (info / "attributes").exists()
            or (config_home / "attributes").exists()
            or "core.attributesfile" in settings
            or settings.get("core.autocrlf", "false") != "false"
        )

    async def converted_files(self) -> list[bytes]:
        """The files whose blob is not what the disk holds, because of their line endings or a filter such as LFS."""
        if not self._may_convert:
            return []
        resized, filtered = await side_by_side(self._of_another_size(), self._filtered())
        return resized + filtered

    async def _copy(self, index: Path, objects: Path) -> bool:
        """Returns whether the project's index has a .gitattributes file, even in an entry that is dropped."""
        git = self._git
        shutil.copy2(index, git.index)  # git trusts an entry only if the file is older than the index
        git.borrow_objects(objects)
        self._listing = whole_listing = await self._list()
        if unusable := _UNUSABLE_ENTRY.findall(whole_listing):
            await git.forget(set(unusable))
            self._listing = await self._list()
            names = _SUBMODULE.findall(whole_listing)
            self.submodules = [name for name in names if (git.work_tree / os.fsdecode(name) / ".git").exists()]
        self.tracked = _NAME.findall(self._listing)
        return b".gitattributes\0" in whole_listing

    async def _list(self) -> bytes:
        return b"\0" + await self._git.run("ls-files", "-v", "--stage", "-z")

    async def _of_another_size(self) -> list[bytes]:
        """The index knows each file's size on disk, which saves a `stat`. Git itself finds one that has changed."""
        blobs = b"\n".join(_BLOB.findall(self._listing))
        blob_sizes, details = await side_by_side(
            self._git.run_with_lender("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=blobs),
            self._git.run("ls-files", "--debug", "-z"),
        )
        disk_sizes = _SIZE_ON_DISK.findall(details)
        if len(disk_sizes) != len(self.tracked):  # git does not promise to keep that format
            return self.tracked
        sizes = zip(self.tracked, blob_sizes.splitlines(), disk_sizes, strict=True)
        return [name for name, in_blob, on_disk in sizes if in_blob != on_disk]

    async def _filtered(self) -> list[bytes]:
        """A filter may keep a file's size."""
        return split_names(await self._git.run("ls-files", "-z", "--", ":(exclude,attr:!filter)"))


async def _locations(top: Path, env: Mapping[str, str]) -> list[Path]:
    """Where the repository keeps each of `_PARTS`."""
    folder = Path(env["GIT_DIR"])
    if folder.is_dir() and not (folder / "commondir").exists():  # not a linked worktree or a submodule
        return [folder / part for part in _PARTS]
    options = [word for part in _PARTS for word in ("--git-path", part)]
    lines = await git_bytes(top, env, "rev-parse", "--path-format=absolute", *options)
    return [Path(os.fsdecode(line)) for line in lines.splitlines()[: len(_PARTS)]]
