import os
import random
import shutil
from contextlib import suppress

import pytest

from runtime.features.undo import untracked
from runtime.features.undo.private_git import PrivateGit, null_separated, split_names
from runtime.features.undo.untracked import LastSearch, Untracked
from tests.support import until

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


class Tree:
    """A work tree with a private index. Its folders count as settled once the clock has moved on."""

    def __init__(self, root):
        self.top = root / "top"
        self.top.mkdir()
        self.git = PrivateGit(root / "git", self.top, os.environ["PATH"])
        self.git.create()
        self._clock = root / "clock"

    def write(self, name, text=""):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text)

    def is_folder(self, name):
        path = self.top / os.fsdecode(name)
        return path.is_dir() and not path.is_symlink()

    async def track(self, names):
        await self.git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=null_separated(names))

    async def settle(self):
        def now():
            self._clock.touch()
            return self._clock.stat().st_ctime_ns

        start = now()
        await until(lambda: now() > start)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(untracked, "SETTLING_NS", 0)
    return Tree(tmp_path)


def change_something(tree, choose):
    def any_name():
        top = choose(["src", "src", "src", "other"])
        return "/".join([top, *(choose(["a", "b", "*"]) for _ in range(choose([0, 1, 1, 2, 3])))])

    name = any_name()
    path = tree.top / name
    changes = [
        lambda: tree.write(f"{name}/file"),
        lambda: tree.write(f"{name}/x.log"),
        lambda: tree.write(f"{name}/.gitignore", choose(["", "*.log", "!*.log", "a/"])),
        lambda: tree.write("src/.gitignore", choose(["", "*.log", "b/"])),
        lambda: tree.write(choose(["note", "x.log"])),
        lambda: (tree.top / choose(["note", "x.log"])).unlink(),
        lambda: tree.write(".gitignore", choose(["", "*.log", "other/"])),
        lambda: path.mkdir(parents=True),
        lambda: path.rename(tree.top / any_name()),
        lambda: shutil.rmtree(path),
        lambda: path.symlink_to(tree.top / "src/b"),
        lambda: shutil.copytree(tree.git.folder, path / ".git"),
    ]
    with suppress(OSError):
        choose(changes)()


@pytest.mark.parametrize(("seed", "start"), [(0, ""), (1, "src"), (2, "")])
async def test_it_finds_what_a_search_of_every_folder_does(tree, seed, start):
    choose = random.Random(seed).choice
    tracked = ["src/.gitignore", "src/a/a/file", "src/a/b/file", "src/b/file"]
    for name in *tracked, "beside":
        tree.write(name)
    await tree.track(map(str.encode, tracked))
    files = Untracked(tree.git, tree.top / start, LastSearch())
    files.restart([name.encode() for name in (*tracked, "beside")])
    search = ("ls-files", "--others", "-z")

    for step in range(25):
        await tree.settle()
        if step % 3 == 0:
            assert await files.everything() == split_names(await tree.git.run(*search, "--directory", *files.scope))
        change_something(tree, choose)
        listing = await files.not_ignored()
        assert listing == await tree.git.run(*search, "--exclude-standard", *files.scope)
        if choose([True, False]):
            names = [name for name in split_names(listing) if not name.endswith(b"/")]
            files.note_index_change(names)
            await tree.track(names)
        now_folders = [name for name in split_names(await tree.git.run("ls-files", "-z")) if tree.is_folder(name)]
        files.note_index_change(now_folders)  # as a scan does
        await tree.git.forget(now_folders)


async def test_a_file_that_leaves_the_index_is_found_though_its_folder_is_unchanged(tree):
    tree.write("src/a")
    await tree.track([b"src/a"])
    files = Untracked(tree.git, tree.top, LastSearch())
    files.restart([b"src/a"])
    assert await files.everything() == []

    files.note_index_change([b"src/a"])
    await tree.git.forget([b"src/a"])
    assert await files.not_ignored() == b"src/a\0"
    assert await files.everything() == [b"src/"]


async def test_a_folder_that_comes_back_is_not_untracked_once_its_file_is_held(tree):
    tree.write("src/deep/a")
    files = Untracked(tree.git, tree.top, LastSearch())
    files.restart([b"src/deep/a"])  # which has since left the index
    await tree.settle()
    assert await files.everything() == [b"src/"]

    files.note_index_change([b"src/deep/a"])
    await tree.track([b"src/deep/a"])
    assert await files.everything() == []


async def test_a_file_in_the_place_of_a_tracked_folder_is_untracked_until_it_is_held(tree):
    tree.write("src")
    files = Untracked(tree.git, tree.top, LastSearch())
    files.restart([b"src/a"])  # which has since left the index
    await tree.settle()
    assert await files.everything() == [b"src"]

    files.note_index_change([b"src"])
    await tree.track([b"src"])
    assert await files.everything() == []


async def test_git_is_not_run_while_no_folder_changes(tree):
    tree.write("src/a")
    await tree.track([b"src/a"])
    files = Untracked(tree.git, tree.top, LastSearch())
    files.restart([b"src/a"])
    await files.everything()

    shutil.rmtree(tree.git.folder)
    tree.write("src/a", "changed")
    assert await files.everything() == [] and await files.not_ignored() == b""


async def test_ignored_paths_are_passed_over_until_their_rules_change(tree):
    for name in "src/a", "src/build/out", ":log":
        tree.write(name)
    tree.write(".gitignore", ".gitignore\nbuild/\n:log")
    await tree.track([b"src/a"])
    files = Untracked(tree.git, tree.top, LastSearch())
    files.restart([b"src/a"])
    await tree.settle()
    await files.everything()
    assert await files.not_ignored() == b""

    away = tree.git.folder.rename(tree.git.folder.with_name("away"))
    assert await files.not_ignored() == b""
    away.rename(tree.git.folder)
    tree.write(".gitignore", ".gitignore\n:log\nbuild/*\n!src/build/out")
    assert await files.not_ignored() == b"src/build/out\0"
