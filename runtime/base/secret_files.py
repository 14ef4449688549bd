"""Says which files are secret: `.env` and its variants, private keys and the usual credential files."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

# Globs for a file's name, in lower case, with at most one `*`.
SECRET_NAMES = (
    ".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".dev.vars",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
    "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "master.key",
    ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd", ".git-credentials", ".vault-token",
    ".s3cfg", ".boto", ".authinfo", "credentials.json", ".credentials.json", "client_secret*.json", "kubeconfig",
    "secrets.yaml", "secrets.yml", "secrets.toml", "secrets.json", "*.tfstate", "*.tfstate.backup",
    ".bash_history", ".zsh_history",
)  # fmt: skip
# Files, and folders with all that they hold, known by the end of their path. Most are found in a user's home.
SECRET_PATHS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".password-store", ".config/gcloud", ".local/share/keyrings",
    "Library/Keychains", ".kube/config", ".docker/config.json", ".config/gh/hosts.yml", ".config/github-copilot",
    ".config/rclone/rclone.conf", ".config/git/credentials", ".cargo/credentials", ".cargo/credentials.toml",
    ".gem/credentials", ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token",
    ".hermes/auth.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".qwen/oauth_creds.json",
)  # fmt: skip
EXAMPLE_WORDS = {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}

# The same as plain strings, which need no time to compile.
_WHOLE_NAMES = frozenset(SECRET_NAMES)
_NAME_ENDS = [glob.split("*") for glob in SECRET_NAMES if "*" in glob]
_PATH_PARTS = [f"/{path.lower()}/" for path in SECRET_PATHS]
# These rule out most paths quickly, as the sandbox asks about every file of a project.
_FIRST_FOLDERS = frozenset(path.lower().partition("/")[0] for path in SECRET_PATHS)
_STARTS = tuple(start for start, _ in _NAME_ENDS if start)
_ENDS = tuple(end for start, end in _NAME_ENDS if not start)

# A private key can have any name, so small files with these suffixes or none are looked into.
_KEY_SUFFIXES = {"pem", "key", "p8", "asc", "json", "bak", "old"}
_KEY_FILE_BYTES = range(64, 2**15)
_PRIVATE_KEY = rb'(?m)(^|"private_key": *")-----BEGIN [A-Z0-9 ]*PRIVATE KEY'  # a certificate is no secret


def is_secret_file(path: str | Path, *, follow_links: bool = True) -> bool:
    """Whether this absolute path, or the place that its links lead to, is a secret file or folder."""
    real = os.path.realpath(path) if follow_links else os.fspath(path)
    if has_secret_name(path) or has_secret_name(real):
        return not _is_virtual_environment(real)
    return holds_private_key(real)


def has_secret_name(path: str | Path) -> bool:
    """Whether the path alone says so. This reads no disk, so it also serves for a path in git's history."""
    text = os.fspath(path).lower()
    parts = text.split("/")
    if not _FIRST_FOLDERS.isdisjoint(parts) and any(map(f"/{text}/".__contains__, _PATH_PARTS)):
        return True
    name = parts[-1]
    return _is_listed(name) and EXAMPLE_WORDS.isdisjoint(re.split(r"[._-]", name))


def _is_listed(name: str) -> bool:
    if name in _WHOLE_NAMES or name.endswith(_ENDS):
        return True
    return name.startswith(_STARTS) and any(name.endswith(end) and name.startswith(start) for start, end in _NAME_ENDS)


def secret_link_targets(folder: Path) -> Iterator[str]:
    """Where the links with secret names in this folder lead. `.env` may be a link to a file of any name."""
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (os.path.realpath(entry) for entry in entries if entry.is_symlink() and has_secret_name(entry.path))


def _is_virtual_environment(path: str) -> bool:
    """Some people call theirs `.env`."""
    return os.path.exists(f"{path}/pyvenv.cfg")  # noqa: PTH110 (never raises)


def has_key_suffix(name: str) -> bool:
    """Whether a file of this name is looked into for a private key."""
    _, dot, suffix = name.lstrip(".").rpartition(".")
    return not dot or suffix.lower() in _KEY_SUFFIXES


def holds_private_key(path: str) -> bool:
    if not has_key_suffix(path.rpartition("/")[2]):
        return False
    try:
        status = os.stat(path)  # noqa: PTH116 (Path is slow, and this runs for many files of a project)
        if not stat.S_ISREG(status.st_mode) or status.st_size not in _KEY_FILE_BYTES:
            return False
        with FileIO(path) as file:
            data = file.readall()
    except OSError:
        return False
    return b"PRIVATE KEY" in data and bool(re.search(_PRIVATE_KEY, data))  # the first test is far quicker
