"""An index that is kept up to date finds what a new one would, whether or not inotify vouches for its folders."""

import os
import shutil
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from runtime.agent.sandbox import file_index, folder_watch
from runtime.agent.sandbox.file_index import FileIndex
from runtime.agent.sandbox.policy import Unavailable
from runtime.agent.sandbox.protected_files import CLOCK_LAG_NS
from tests.support import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A small tree that is watched, and in which no folder is read again just for being new."""
    monkeypatch.setattr(file_index, "SETTLING_NS", -(10**9))
    monkeypatch.setattr(file_index, "MIN_STAMPS_TO_WATCH", 0)
    mounts = tmp_path / "mounts"
    mounts.write_text("disk / ext4 rw 0 0\n")
    monkeypatch.setattr(folder_watch, "_MOUNTS", mounts)
    folder = tmp_path.resolve() / "above/my project"
    (folder / "a/b/c").mkdir(parents=True)
    return folder


@pytest.fixture
def watch(root):
    with closing(folder_watch.FolderWatch(str(root))) as watch:
        yield watch


def unchanged(watch, root):
    folders = {folder for folder, _, _ in os.walk(root)}
    return {os.path.relpath(folder, root) for folder in watch.unchanged(folders)}


def new_index(root):
    return FileIndex(str(root), lambda _: False, lambda _: False)


def test_a_new_secret_is_found_in_a_watched_folder(root, monkeypatch):
    # Its entries stand in for a folder's ctime, which may not move within a tick of the clock.
    monkeypatch.setattr(file_index, "_changed_ns", lambda folder: 1 + len(list(Path(folder).iterdir())))
    with closing(new_index(root)) as index:
        for _ in range(3):
            index.refresh()
        (root / "a/b/c/.env").touch()
        index.refresh()
        assert index.find("secret") == [f"{root}/a/b/c/.env"]


@pytest.mark.parametrize("min_stamps", [0, 10**6], ids=["watched", "not watched"])
async def test_a_write_in_place_is_noticed(root, monkeypatch, min_stamps):
    monkeypatch.setattr(file_index, "MIN_STAMPS_TO_WATCH", min_stamps)
    key, video = root / "a/server.pem", root / "a/b/video.mp4"
    key.touch()
    video.touch()
    os.truncate(video, 2**25)
    with closing(new_index(root)) as index:
        for _ in range(3):
            index.refresh()
        created_ns = video.stat().st_ctime_ns
        await until(lambda: time.time_ns() > created_ns + CLOCK_LAG_NS)
        os.truncate(video, 0)
        key.write_text("-----BEGIN PRIVATE KEY-----\n" + "kiwi" * 20)
        index.refresh()
        assert (index.find("secret"), index.find("large")) == ([str(key)], [])


def test_only_folders_that_were_watched_and_left_alone_are_vouched_for(watch, root):
    assert unchanged(watch, root) == set()
    assert unchanged(watch, root) == {".", "a", "a/b", "a/b/c"}
    (root / "a/b/new").mkdir()
    assert unchanged(watch, root) == {".", "a", "a/b/c"}
    (root / "a/b/new/.env").touch()
    assert unchanged(watch, root) == {".", "a", "a/b", "a/b/c"}


@pytest.mark.parametrize("replaced", ["a", ".", ".."])
@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: path.rename(f"{path}-old")])
def test_a_folder_that_took_the_place_of_another_is_watched_anew(watch, root, replaced, remove):
    unchanged(watch, root)
    held = [os.open(root / name, os.O_RDONLY) for name in (".", "a/b/c")]  # as by a shell that is in them
    remove((root / replaced).resolve())
    (root / "a/b/c").mkdir(parents=True)
    assert unchanged(watch, root) == set()
    (root / "a/b/c/.env").touch()
    assert unchanged(watch, root) & {"a/b", "a/b/c"} == {"a/b"}
    for descriptor in held:
        os.close(descriptor)


def test_lost_events_leave_no_folder_vouched_for(watch, root):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 10**5:
        pytest.skip("the queue takes too long to fill")
    files = [root / "one", root / "two"]  # a repeat of the last event is not queued
    for file in files:
        file.touch()
    unchanged(watch, root)
    for number in range(limit + 1):
        files[number % 2].chmod(0o600)
    (root / "a/b/c/.env").touch()
    assert unchanged(watch, root) == set()


@pytest.mark.parametrize(("place", "kind"), [(".", "nfs4"), ("..", "virtiofs"), ("a/b", "ext4")])
def test_nothing_is_vouched_for_on_a_remote_disk_or_around_a_mount(watch, root, place, kind):
    unchanged(watch, root)
    escaped = str((root / place).resolve()).replace(" ", r"\040")
    folder_watch._MOUNTS.write_text(f"disk / ext4 rw 0 0\nother {escaped} {kind} rw 0 0\n")
    assert unchanged(watch, root) == set()


def test_most_of_the_users_watches_are_left_to_other_programs(watch, root, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_watch.FolderWatch, "_active", set())
    monkeypatch.setattr(folder_watch, "_WATCH_LIMIT", tmp_path / "limit")
    (tmp_path / "limit").write_text("8\n")
    unchanged(watch, root)
    assert unchanged(watch, root) == {".", "a"}


def test_an_abandoned_search_ends_and_passes_for_nothing(root):
    index = new_index(root)
    index.is_abandoned = True
    with pytest.raises(Unavailable):
        index.refresh()
    assert list(index.files_at(str(root))) == []


def test_a_tree_too_deep_for_recursion_is_listed_and_forgotten(root, monkeypatch):
    monkeypatch.setattr(file_index, "SETTLING_NS", 10**15)  # every folder is read again, whatever its ctime
    folders = [f"{root}{'/d' * depth}" for depth in range(1, 1101)]
    for folder in folders:
        Path(folder).mkdir()
    file = Path(folders[-1], "file")
    file.touch()
    with closing(new_index(root)) as index:
        try:
            index.refresh()
            assert list(index.files_at(str(root))) == [str(file)]
        finally:
            file.unlink()
            for folder in reversed(folders):  # pytest's own clearing up is recursive
                Path(folder).rmdir()
        index.refresh()
        assert list(index.files_at(str(root))) == []
