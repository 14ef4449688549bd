"""Runs git, with limits on its time and output, and without running any program that a repository names."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from providers.ipc.child import Child
from runtime.base.child_env import path_outside
from runtime.base.errors import TalariaError
from runtime.base.project import project_root

SECONDS = 120
MAX_OUTPUT_BYTES = 2**21
_OPTIONS = (
    *("-c", "core.fsmonitor=false"),
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.quotePath=false"),
    "--no-optional-locks",
)
# A submodule is compared by its commit alone, since looking inside would run git under another config.
DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty", "--submodule=short", "--no-color")


class GitError(TalariaError):
    """Git could not be run, failed, or took too long."""


class GitTimeout(GitError):
    """Git took too long."""


async def git_untrusted(cwd: Path, env: Mapping[str, str], *args: str) -> str:
    """`git`, for reading a project without the user's approval. Its config may have come in a downloaded archive."""
    root = project_root(cwd.resolve())
    env = {
        "GIT_WORK_TREE": str(root),  # core.worktree could name any folder
        **env,
        "GIT_ALLOW_PROTOCOL": "none",  # a partial clone fetches what it lacks, with a command of its own choosing
    }
    if "GIT_DIR" not in env:  # otherwise the user has chosen the repository
        await _require_own_repository(root, env)
    keys = await git(cwd, env, "config", "--list", "--name-only", "--null")
    if len(keys.encode()) >= MAX_OUTPUT_BYTES or "\ufffd" in keys:
        raise GitError("This repository's git config is too long or is not UTF-8. Check .git/config.")
    # Git has no switch that turns filters off, so each is set to nothing. `-c` would misread a name that holds `=`.
    no_filters = [f"--config-env={key}=TALARIA_EMPTY" for key in keys.split("\0") if key.startswith("filter.")]
    return await git(cwd, {**env, "TALARIA_EMPTY": ""}, *no_filters, *args)


async def _require_own_repository(root: Path, env: Mapping[str, str]) -> None:
    """Raise GitError if `.git` leads out of the project, to a repository that does not name it as its work tree."""
    folders = await git(root, env, "rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")
    own, _, common = folders.removesuffix("\n").partition("\n")
    git_dir, common_dir = Path(own).resolve(), Path(common).resolve()
    stores = [git_dir / "index", common_dir / "objects", common_dir / "refs"]
    if all(Path(os.path.realpath(store)).is_relative_to(root) for store in stores):
        return
    named = None
    with suppress(OSError, GitError):
        if git_dir.parent == common_dir / "worktrees":
            named = (git_dir / os.fsdecode((git_dir / "gitdir").read_bytes()).strip()).parent
        elif git_dir == common_dir:  # a submodule
            named = git_dir / (await git(root, env, "config", "--get", "core.worktree")).strip()
    if git_dir.is_relative_to(root) or named is None or named.resolve() != root:
        raise GitError(
            f"{root / '.git'} leads to a repository that does not name this folder as its work tree. If it is yours, "
            'run `git worktree repair` here or, for a separate git folder, `git config core.worktree "$PWD"`.'
        )


async def git(cwd: Path, env: Mapping[str, str], *args: str) -> str:
    """What git prints, up to MAX_OUTPUT_BYTES. Raises GitError if it fails."""
    return (await git_bytes(cwd, env, *args)).decode(errors="replace")


async def git_bytes(
    cwd: Path,
    env: Mapping[str, str],
    *args: str,
    stdin: bytes | None = None,
    seconds: float = SECONDS,
    max_bytes: int = MAX_OUTPUT_BYTES,
    may_match_nothing: bool = False,
) -> bytes:
    """`git`, for file names and contents that need not be text. With `may_match_nothing`, status 1 is no failure."""
    subcommand = next(arg for arg in args if not arg.startswith("-") and "=" not in arg)
    env = {**env, "GIT_TERMINAL_PROMPT": "0", "PATH": path_outside(env, [project_root(cwd)])}
    argv = ["git", *_OPTIONS, *args]
    try:
        done = await Child.run(argv, cwd=cwd, env=env, seconds=seconds, stdin=stdin, max_bytes=max_bytes)
    except OSError as error:
        raise GitError(f"Cannot run git: {error.strerror}. Install it, or put it on the PATH.") from error
    if done.timed_out:
        raise GitTimeout(f"git {subcommand} took over {seconds} s and was stopped.")
    if done.status and not (may_match_nothing and done.status == 1):
        reason = " ".join(done.stderr.decode(errors="replace").split())
        raise GitError(f"git {subcommand} failed: {reason}")
    return done.stdout
