"""Runs git in a repository of our own, which has a project's folder as its work tree and none of its config."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from runtime.base.files import make_private_folder, write_scratch_file
from runtime.base.git import SECONDS, git_bytes

MAX_OUTPUT_BYTES = 2**30
FEW_FILES = 100  # more are stored in one pack, and listed without naming each
_CONFIG = f"[core]\nrepositoryformatversion = 0\nbare = false\ncompression = 1\nattributesFile = {os.devnull}\n"
# This overrides the project's attributes, so that bytes are stored as they are. No filter is defined that could run.
_ATTRIBUTES = "* -text -ident !working-tree-encoding\n"


class PrivateGit:
    """A git folder in Talaria's home. It holds an index and blobs, and no commits."""

    def __init__(self, folder: Path, work_tree: Path, path_variable: str) -> None:
        self.folder = folder
        self.work_tree = work_tree
        self.index = folder / "index"
        self._env = {
            "PATH": path_variable,
            "GIT_DIR": str(folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_ATTR_NOSYSTEM": "1",
        }

    def create(self) -> None:
        for name in "objects/pack", "refs", "info", "empty":
            make_private_folder(self.folder / name)
        for name, text in {"config": _CONFIG, "info/attributes": _ATTRIBUTES, "HEAD": "ref: refs/heads/none\n"}.items():
            write_scratch_file(self.folder / name, text.encode())

    def borrow_objects(self, objects: Path) -> None:
        write_scratch_file(self.folder / "lender", os.fsencode(objects))

    @property
    def has_lender(self) -> bool:
        return (self.folder / "lender").exists()

    async def run(self, *args: str, stdin: bytes | None = None, seconds: float = SECONDS) -> bytes:
        """The output of a git command. Raises GitError."""
        return await self._run(args, self._env, stdin, seconds)

    async def run_with_lender(self, *args: str, stdin: bytes) -> bytes:
        """Runs a command that also sees the project's objects. It must only read: a write would touch their times."""
        env = dict(self._env)
        if self.has_lender:
            objects = os.fsdecode((self.folder / "lender").read_bytes())
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = '"{}"'.format(objects.replace("\\", "\\\\").replace('"', '\\"'))
        return await self._run(args, env, stdin, SECONDS)

    async def forget(self, names: Iterable[bytes]) -> None:
        if listing := null_separated(names):
            await self.run("update-index", "--force-remove", "-z", "--stdin", stdin=listing)

    async def ignored_among(self, names: Collection[bytes]) -> set[bytes]:
        """Those that an ignore rule matches, whether or not the index has them. Raises GitError."""
        if not names:
            return set()
        question = null_separated(b"./" + name for name in names)  # or a leading colon would be special
        check = ("check-ignore", "--no-index", "-z", "--stdin")
        answer = await self._run(check, self._env, question, SECONDS, may_match_nothing=True)
        return {name.removeprefix(b"./") for name in split_names(answer)}

    async def read_blobs(self, blobs: Iterable[str]) -> dict[str, bytes]:
        """The content of each blob that can be found, by its id."""
        output = await self.run_with_lender("cat-file", "--batch", stdin="\n".join(blobs).encode())
        found = {}
        position = 0
        while position < len(output):
            line_end = output.index(b"\n", position)
            blob, kind, *size = output[position:line_end].decode().split()
            position = line_end + 1
            if kind != "missing":
                found[blob] = output[position : position + int(size[0])]
                position += int(size[0]) + 1
        return found

    async def _run(
        self,
        args: Iterable[str],
        env: Mapping[str, str],
        stdin: bytes | None,
        seconds: float,
        *,
        may_match_nothing: bool = False,
    ) -> bytes:
        # A folder that has been deleted reads as one whose files all have been.
        work_tree = self.work_tree if self.work_tree.is_dir() else self.folder / "empty"
        env = {**env, "GIT_WORK_TREE": str(work_tree)}
        return await git_bytes(
            work_tree,
            env,
            *args,
            stdin=stdin,
            seconds=seconds,
            max_bytes=MAX_OUTPUT_BYTES,
            may_match_nothing=may_match_nothing,
        )


def literal_paths(names: Iterable[bytes]) -> list[str]:
    """The arguments that limit a command to these paths. With no names there is no limit."""
    return ["--", *(f":(literal){os.fsdecode(name)}" for name in names)]


def null_separated(names: Iterable[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in names)


def split_names(listing: bytes) -> list[bytes]:
    return listing.split(b"\0")[:-1]


def parent_of(name: bytes) -> bytes:
    return name.rpartition(b"/")[0]


def with_parents(name: bytes) -> Iterable[bytes]:
    while name:
        yield name
        name = parent_of(name)


def absolute(top: Path, name: bytes) -> bytes:
    return os.fsencode(top).rstrip(b"/") + b"/" + name
