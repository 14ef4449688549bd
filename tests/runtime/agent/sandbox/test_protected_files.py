import os
import shutil
from contextlib import closing

import pytest

from runtime.agent.sandbox.file_index import FileIndex
from runtime.agent.sandbox.protected_files import ProtectedFiles


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
async def test_a_refresh_during_a_command_leaves_its_ignored_files_writable(tmp_path):
    root = tmp_path.resolve()
    (root / ".gitignore").write_text("*.db\n")
    (root / "users.db").touch()
    index = FileIndex(str(root), lambda _: False, lambda _: False)
    with closing(ProtectedFiles(index, [str(root)])) as files:
        files.refresh()
        with files.command_running():
            (root / "commands.db").touch()
            files.refresh()  # as for a subagent's command
        assert await files.paths({"PATH": os.environ["PATH"]}) == [f"{root}/users.db"]
