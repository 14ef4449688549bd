"""Reads and restores all that /undo knows of a file: its content, whether it is a link, and its mode."""

from __future__ import annotations

import asyncio
import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.base.errors import ToolError
from runtime.base.file_text import decode, encode
from runtime.base.files import MAX_TEXT_BYTES, write_file
from runtime.features.undo.selection import MAX_NEW_BYTES

if TYPE_CHECKING:
    from runtime.agent.session import Session


class FileState(Struct, frozen=True):
    """A file at one moment."""

    data: bytes  # for a link, where it leads
    is_link: bool = False
    is_executable: bool = False
    permissions: int | None = None  # for making it again; None leaves them to the umask

    @classmethod
    def with_mode(cls, data: bytes, mode: int) -> FileState:
        return cls(data, is_executable=bool(mode & stat.S_IXUSR), permissions=stat.S_IMODE(mode))


def is_same(one: FileState | None, other: FileState | None) -> bool:
    """Whether two states are equal but for `permissions`, which are restored only when a file is made again."""
    if one is None or other is None:
        return one is other
    return (one.data, one.is_link, one.is_executable) == (other.data, other.is_link, other.is_executable)


async def read_state(session: Session, path: Path) -> FileState | None:
    """The file as the user has it, with any unsaved edits. None if there is none, or a folder is in its place."""
    if session.workspace.locate(path.parent) != path.parent:
        return None  # what lies behind that link is another file
    if path.is_symlink():
        return FileState(os.readlink(os.fsencode(path)), is_link=True)  # noqa: PTH115 (Path would respell it)
    if not path.is_file():
        return None
    status = path.stat()
    if status.st_size > MAX_NEW_BYTES:
        raise ToolError("it is very large now")
    if status.st_size > MAX_TEXT_BYTES:
        return FileState.with_mode(await asyncio.to_thread(path.read_bytes), status.st_mode)
    text = await session.host.read(path)
    return None if text is None else FileState.with_mode(encode(text), status.st_mode)


def has_unsaved_edits(path: Path, state: FileState | None) -> bool:
    return bool(state and not state.is_link and state.data != path.read_bytes())


async def write_state(session: Session, path: Path, now: FileState | None, wanted: FileState) -> None:
    """Turns the file from `now` into `wanted`. Raises ToolError or OSError."""
    _require_no_link_above(session, path)
    if now and (now.is_link or wanted.is_link):
        path.unlink()
        now = None
    if now is None:
        await asyncio.to_thread(_create, path, wanted)
    elif now.data != wanted.data:
        await _rewrite(session, path, now, wanted.data)
    if not wanted.is_link:
        mode = stat.S_IMODE(path.stat().st_mode)
        if wanted.is_executable != bool(mode & stat.S_IXUSR):
            whoever_may_read = (mode & 0o444) >> 2
            path.chmod(mode | whoever_may_read if wanted.is_executable else mode & ~0o111)


def remove(session: Session, path: Path, keep_folders: Collection[Path]) -> None:
    """Delete the file, and the folders in the workspace that this leaves empty. Raises ToolError or OSError."""
    _require_no_link_above(session, path)
    path.unlink(missing_ok=True)
    workspace = session.workspace
    with suppress(OSError):
        for folder in path.parents:
            if folder in keep_folders or folder in workspace.folders or not workspace.contains(folder):
                break
            folder.rmdir()


def _create(path: Path, state: FileState) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        path.rmdir()
    if state.is_link:
        path.symlink_to(os.fsdecode(state.data))
    elif state.permissions is None:
        write_file(path, state.data)
    else:
        write_file(path, state.data, private=True)
        path.chmod(state.permissions)


async def _rewrite(session: Session, path: Path, now: FileState, data: bytes) -> None:
    """Replaces a file's content. Text goes through the editor, so that its buffer follows."""
    text = decode(data)
    is_text = max(len(data), len(now.data)) <= MAX_TEXT_BYTES and b"\0" not in data
    if not is_text or await session.host.write(path, text) != text:  # an editor may format it on saving
        await asyncio.to_thread(write_file, path, data)


def _require_no_link_above(session: Session, path: Path) -> None:
    if session.workspace.locate(path.parent) != path.parent:
        raise ToolError("its folder has become a link")
