"""Finds this system's sandbox program, and checks that it really confines a command before it is trusted."""

import os
import select
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from shutil import which
from tempfile import TemporaryDirectory

from providers.ipc.child import Child
from runtime.agent.sandbox.policy import Backend, Policy, Unavailable
from runtime.agent.sandbox.toolchains import SYSTEM
from runtime.base.child_env import path_outside
from runtime.base.files import write_file

SECONDS = 20
_SECRET = b"not to be read"
_SCRIPT = """
echo > allowed
echo > read-only/written
cat hidden ../unlisted
echo > /dev/tcp/127.0.0.1/$1
echo finished
"""

_passed: set[str] = set()  # the search paths whose program has passed, so that only the first thread waits for that


async def working_backend(workspace: Sequence[Path]) -> Backend:
    """A backend that has blocked a write, a read and a connection. Raises Unavailable."""
    search_path = path_outside(os.environ, workspace)
    backend = _backend(search_path)
    if search_path in _passed:
        return backend
    bash = which("bash", path=search_path)
    if bash is None:
        raise Unavailable("The sandbox needs bash, which is not installed.")
    try:
        with TemporaryDirectory(prefix="talaria-probe-") as folder, socket.create_server(("127.0.0.1", 0)) as server:
            await _probe(backend, Path(bash).resolve(), Path(folder).resolve(), server)
    except OSError as error:
        raise Unavailable(f"{backend.name} could not be tried: {error}.") from error
    _passed.add(search_path)
    return backend


def _backend(search_path: str) -> Backend:
    if sys.platform == "linux":
        from runtime.agent.sandbox.bubblewrap import Bubblewrap

        return Bubblewrap(search_path)
    from runtime.agent.sandbox.seatbelt import Seatbelt

    return Seatbelt()


async def _probe(backend: Backend, bash: Path, folder: Path, server: socket.socket) -> None:
    work = folder / "work"
    policy = Policy(cwd=str(work), private=folder)
    (work / "read-only").mkdir(parents=True)
    policy.temp.mkdir()
    for file in work / "hidden", folder / "unlisted":
        write_file(file, _SECRET)
    policy.grant("read", [*SYSTEM, bash, work / "read-only"])
    policy.grant("write", [work])
    policy.restrict("hidden", [str(work / "hidden")])

    argv = [str(bash), "-c", _SCRIPT, "probe", str(server.getsockname()[1])]
    with backend.confine(policy, argv, {"PATH": os.environ.get("PATH", os.defpath)}) as launch:
        done = await Child.run(launch.argv, cwd=work, env=launch.env, seconds=SECONDS, pass_fds=launch.descriptors)

    if b"finished" not in done.stdout or not (work / "allowed").exists():
        error = " ".join(done.stderr.decode(errors="replace").split()).rstrip(".") or "it gave no reason"
        raise Unavailable(f"{backend.name} cannot run a command here ({error}). {backend.remedy(error)}")
    escapes = {
        "a write": (work / "read-only/written").exists(),
        "a read": _SECRET in done.stdout,
        "a connection": bool(select.select([server], [], [], 0)[0]),
    }
    if missed := [name for name, happened in escapes.items() if happened]:
        raise Unavailable(f"{backend.name} did not block {' or '.join(missed)}. Install it again, from its makers.")
