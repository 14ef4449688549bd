"""The part of a sandbox's policy that seldom changes: what is visible, and which folders are searched for secrets."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import gettempdir

from runtime.agent.permissions.rules import Rules
from runtime.agent.permissions.workspace import Workspace
from runtime.agent.sandbox import toolchains
from runtime.agent.sandbox.file_index import FileIndex
from runtime.agent.sandbox.policy import Policy, Unavailable, is_within
from runtime.agent.sandbox.protected_files import ProtectedFiles
from runtime.agent.sandbox.repository import find_repository
from runtime.base.child_env import path_outside
from runtime.base.home import Home
from runtime.base.secret_files import SECRET_PATHS


class Layout:
    """What every confined command of one workspace can read, under one set of rules.

    `base` is a policy that grants just that. The files to hide from it are in `always_hidden` and in the indexes.
    """

    def __init__(self, workspace: Workspace, rules: Rules, home: Home, private: Path, env: Mapping[str, str]) -> None:
        """It blocks. Raises Unavailable."""
        self.user_home = Path.home()
        self.folders = [os.path.realpath(folder) for folder in workspace.folders]
        if any(map(workspace.is_in_home, workspace.folders)):
            raise Unavailable("The workspace is inside Talaria's home. Open another folder.")
        self.search_path = path_outside(env, workspace.folders)
        real_home = self.user_home.resolve()
        self.repositories = list(filter(None, (find_repository(Path(folder), real_home) for folder in self.folders)))

        self.base = Policy(cwd=str(workspace.cwd), private=private)
        self._rules = rules
        self.base.grant("read", toolchains.SYSTEM)
        self.base.restrict("hidden", [os.path.realpath(self.user_home)])  # some systems keep homes under /usr
        self.base.grant("scratch", [self.user_home / ".cache"])  # for programs that ignore XDG_CACHE_HOME
        self._awaited = list(map(str, toolchains.toolchain_paths(self.user_home, env, self.search_path)))
        self._grant_new_toolchains()
        projects = [*self.folders, *(str(each.root) for each in self.repositories), *rules.readable_paths()]
        self.base.grant("read", [*projects, *workspace.folders, *(each.git_folder for each in self.repositories)])
        for path in filter(rules.denies_reading, list(self.base.paths)):
            self.base.paths[path] = "hidden"
        self.writable = list(filter(self.base.shows, self.folders))
        self.base.paths = dict(self.base.entries())

        credentials = [self.user_home / path for path in (*SECRET_PATHS, *toolchains.SYSTEM_SECRETS)]
        our_home = os.path.realpath(home.root)
        self._credentials = [home.root, home.config, home.dotenv, *credentials]
        self.always_hidden: list[str] = []

        def is_denied(path: str) -> bool:
            return path == our_home or rules.denies_reading(path)

        roots = [path for path in set(projects) if Path(path).is_dir()]
        outermost = [root for root in roots if not is_within(root, set(roots) - {root})]
        indexes = [FileIndex(root, is_denied, rules.denies_editing) for root in outermost]
        self.indexed = [ProtectedFiles(index, self.folders) for index in indexes]

    def refresh(self) -> None:
        """Catch up with the disk. It blocks. Raises Unavailable."""
        self._grant_new_toolchains()
        present = [os.path.realpath(path) for path in self._credentials if os.access(path, os.R_OK)]
        self.always_hidden = present + self._rules.denied_paths("read")
        for files in self.indexed:
            files.refresh()

    def close(self) -> None:
        """It blocks."""
        for files in self.indexed:
            files.close()

    def _grant_new_toolchains(self) -> None:
        present = {path for path in self._awaited if os.access(path, os.F_OK)}
        self._awaited = [path for path in self._awaited if path not in present]
        for path in present:
            real = os.path.realpath(path)
            holds_too_much = any(is_within(os.path.realpath(each), [real]) for each in (self.user_home, gettempdir()))
            in_workspace = is_within(path, self.folders)  # where a command may have put a link
            if not (holds_too_much or in_workspace or self._rules.denies_reading(real)):
                self.base.grant("read", [path])
