from contextlib import closing

from runtime.agent.sandbox.file_index import FileIndex
from runtime.agent.sandbox.protected_files import ProtectedFiles


def test_a_refresh_during_a_command_leaves_its_ignored_files_writable(tmp_path):
    root = tmp_path.resolve()
    (root / "users.db").touch()
    index = FileIndex(str(root), lambda _: False, lambda _: False)
    with closing(ProtectedFiles(index, [str(root)])) as files:
        files.refresh()
        with files.command_running():
            (root / "commands.db").touch()
            files.refresh()  # as for a subagent's command
        assert files.paths({f"{root}/users.db", f"{root}/commands.db"}) == [f"{root}/users.db"]
