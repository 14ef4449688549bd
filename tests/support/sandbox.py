"""For tests that need a sandbox, or that need there to be none."""

import os
import shutil
import subprocess
from functools import cache

import pytest

from tests.support import until


@cache
def has_sandbox():
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return bool(shutil.which("bwrap")) and subprocess.run(trial, capture_output=True).returncode == 0


needs_sandbox = pytest.mark.skipif(os.environ.get("CI") != "true" and not has_sandbox(), reason="needs bubblewrap")


def fake_bubblewrap(world, script="echo 'No namespaces here' >&2; exit 1"):
    """Put a shell script in bubblewrap's place. By default it fails, so that there is no sandbox."""
    program = world.write(world.root / "fake-bin/bwrap", f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    world.env["PATH"] = f"{program.parent}{os.pathsep}{world.env['PATH']}"


async def warmed_up(world):
    """Waits for the sandbox's set-up in a repository. Its last step writes this file."""
    await until(lambda: list(world.home.glob("talaria/sandbox/*/attributes")))


def git(folder, *args):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.test"
    return subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")
