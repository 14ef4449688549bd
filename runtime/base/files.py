"""Reads and writes whole files on disk. Every file that Talaria saves goes through `write_file`."""

import errno
import os
import stat
from pathlib import Path

from runtime.base.errors import ToolError
from runtime.base.file_text import decode
from talaria import posix

MAX_TEXT_BYTES = 8 * 2**20  # a larger file is read in pages, and not edited
PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
SETTLING_NS = 2 * 10**9  # what changed this recently could change again within the same tick of the clock


class TooLarge(ToolError):
    """A file is over MAX_TEXT_BYTES."""


def read_disk(path: Path) -> str | None:
    """The file's text, in the lossless form of `runtime.base.file_text`, or None if there is no such file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a folder.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    if status.st_size > MAX_TEXT_BYTES:
        raise TooLarge(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, too large to edit here. Use a command.")
    return decode(path.read_bytes())


def mode_of(path: Path) -> int | None:
    """The file's permission bits, or None if there is no such file."""
    return stat.S_IMODE(path.stat().st_mode) if path.exists() else None


def write_file(path: Path, data: bytes, *, private: bool = False) -> None:
    """Give a file new content, so that neither a crash nor a full disk loses the old. Raises OSError.

    A symbolic link's target is written. Hard links, owner, mode and extended attributes stay as they are, except that
    a `private` file, and any folder made for it, is closed to other users.
    """
    path = Path(os.path.realpath(path))
    _make_folder(path.parent, PRIVATE_FOLDER if private else 0o777)
    try:
        old = path.stat()
    except FileNotFoundError:
        _create(path, data, PRIVATE_FILE if private else 0o666)
        return
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    mode = PRIVATE_FILE if private else stat.S_IMODE(old.st_mode)
    has_other_names = old.st_nlink > 1
    if has_other_names or not _try_replace(path, data, mode):
        if private:
            path.chmod(mode)
        _overwrite(path, data)


def write_scratch_file(path: Path, data: bytes) -> None:
    """Write into a private folder quickly, not atomically. It is for files that can be made again. Raises OSError."""
    make_private_folder(path.parent)
    path.write_bytes(data)


def make_private_folder(folder: Path) -> None:
    _make_folder(folder, PRIVATE_FOLDER)


def _make_folder(folder: Path, mode: int) -> None:
    """Make the folder and its missing parents, all with this mode. `Path.mkdir` gives it only to the last."""
    if not folder.is_dir():
        _make_folder(folder.parent, mode)
        folder.mkdir(mode, exist_ok=True)


def _create(path: Path, data: bytes, mode: int) -> None:
    draft = _write_beside(path, data, mode)
    try:
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _try_replace(path: Path, data: bytes, mode: int) -> bool:
    """Swap a new file in atomically. False if it could not stand in for the old one, which is then untouched."""
    draft = _write_beside(path, data, PRIVATE_FILE)
    try:
        posix.copy_owner_and_attributes(path, draft)
        draft.chmod(mode)
        draft.replace(path)
    except OSError:  # the file is another user's, say, or is mounted into a container
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def _overwrite(path: Path, data: bytes) -> None:
    """Write into the file itself. That is not atomic, so a backup stays beside it until the content is whole."""
    with path.open("r+b", buffering=0) as file:
        old = file.readall()
        backup = _write_beside(path, old, PRIVATE_FILE, suffix=f"-backup-of-{path.name[:40]}")
        posix.sync_folder(path.parent)
        try:
            _fill(file.fileno(), data)
        except OSError:
            _fill(file.fileno(), old)  # if this fails too, the backup stays
            backup.unlink()
            raise
        backup.unlink()


def _write_beside(path: Path, data: bytes, mode: int, suffix: str = "") -> Path:
    """A new hidden file in the folder of `path`, with `data` safely on disk."""
    sibling = path.with_name(f".talaria-{os.urandom(6).hex()}{suffix}")
    descriptor = os.open(sibling, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        _fill(descriptor, data)
    except BaseException:
        sibling.unlink()
        raise
    finally:
        os.close(descriptor)
    return sibling


def _fill(descriptor: int, data: bytes) -> None:
    """Make `data` the whole content. The file is cut last, so that it keeps the disk space it already has."""
    os.lseek(descriptor, 0, os.SEEK_SET)
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
    os.ftruncate(descriptor, len(data))
    os.fsync(descriptor)
