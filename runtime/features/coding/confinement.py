"""Decides how one shell line is to run: in which sandbox, if any, and with what permission."""

import os
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from providers.warning import TitledWarning
from runtime.agent.feature import Shared
from runtime.agent.permissions import reading_commands
from runtime.agent.permissions.action import Action
from runtime.agent.permissions.shell_parser import plain_commands
from runtime.agent.permissions.shell_scanner import Scan, git_subcommand, scan
from runtime.agent.permissions.workspace import GUARDED_NAMES, Workspace
from runtime.agent.sandbox import git_history
from runtime.agent.sandbox.policy import Unavailable
from runtime.agent.sandbox.repository import without_secret_diffs
from runtime.agent.sandbox.sandbox import Confinement, Needs, Sandbox
from runtime.agent.session import Session
from runtime.agent.shell import Finished
from runtime.base.events import Notice
from runtime.base.git import GitError, git
from runtime.base.secret_files import has_secret_name
from runtime.base.text import clip

OUTSIDE = "Outside the sandbox"
NETWORK = "With network access"
HISTORY = "May print secret files from git's history"
NO_UNDO = "With no checkpoint for /undo"
MAX_PATHS = 200  # that are looked up on disk, for one line
MAX_SCANNED = 100_000  # characters of a command's output, for the names of files
MAX_NAMED = 5  # in a note to the model
_NEVER_WORK_CONFINED = {"commit", "push", "pull", "fetch"}  # git's subcommands


class Approach(Struct, frozen=True):
    """How a line is to run, and what must be permitted first."""

    actions: list[Action]
    needs: Needs | None = None  # None runs it unconfined


class ThreadSandbox(Shared):
    """The sandbox of a thread and its subagents."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._sandbox = Sandbox(session.permissions, session.services.home, session.host)

    async def choose(self, command: str, *, network: bool, outside: bool, read_only: bool) -> Approach:
        """`network` and `outside` are what the model asked for. `read_only` is plan mode, or a reviewer."""
        line = scan(command)
        is_auto = self.session.mode == "auto" and not read_only
        reads = reading_commands.only_reads(line)
        unconfined = Approach([Action("command", command)])
        if not (is_auto or reads) or not await self._is_available():
            return unconfined
        leave = Approach([self.leaving(command)])
        if outside or (is_auto and _only_commits_or_syncs(line)):
            return leave
        if network and not is_auto:
            return leave
        if network:
            return Approach([Action("command", command, sandbox="write", escalation=NETWORK)], Needs(True, True))
        escalation = HISTORY if await self._may_print_secrets(line) else ""
        if not reads:
            return Approach([Action("command", command, sandbox="write", escalation=escalation)], Needs(write=True))
        paths = self._unseen_paths(line)
        if any(path.is_dir() for path in paths):  # to show it, we would have to search it for secrets
            return leave if is_auto else unconfined
        actions = [Action("command", command, sandbox="read", escalation=escalation), *map(Action.read, paths)]
        return Approach(actions, Needs(files=tuple(map(os.path.realpath, paths))))

    async def warm_up(self) -> None:
        await self._sandbox.warm_up(self.session.settings.child_env())

    def leaving(self, command: str) -> Action:
        return Action("command", command, escalation=OUTSIDE)

    def without_checkpoint(self, command: str) -> Action:
        return Action("command", command, sandbox="write", escalation=NO_UNDO)

    def unconfined_env(self, command: str, env: dict[str, str]) -> dict[str, str]:
        """A plain line may run unasked on a standing approval, so its diffs leave out secret files too."""
        workspace, rules = self.session.workspace, self.session.permissions.rules
        commands = plain_commands(command, workspace.cwd, workspace.is_public) if "git" in command else None
        subcommands = _git_subcommands(commands or [])
        if "commit" in subcommands or subcommands.isdisjoint({"diff", "log", "show"}):  # a hook may scan for secrets
            return env
        file = self.session.services.home.make_state() / "git-attributes"
        return without_secret_diffs(env, rules.denied_globs() if rules else [], file)

    async def prepare(
        self, needs: Needs, env: Mapping[str, str], *, unheld: Set[str], background: bool
    ) -> Confinement | None:
        """None if this command cannot be confined after all. The user is told why."""
        try:
            return await self._sandbox.prepare(needs, env, unheld=unheld, background=background)
        except Unavailable as failure:
            self._report(failure)
            return None

    @contextmanager
    def watching_guarded_names(self, needs: Needs) -> Iterator[None]:
        """Tell the user of one that appears at the top of the workspace. Only existing ones can be made read-only."""
        workspace = self.session.workspace
        before = _guarded_entries(workspace) if needs.write else None
        try:
            yield
        finally:
            if before is not None:
                added = _guarded_entries(workspace) - before
                for path in sorted(workspace.display_path(path) for path, _ in added):
                    advice = "Editors, shells or git may run what it holds, so look at it before you trust it."
                    self.session.notify(Notice(f"A command created {path}", advice, "warning"))

    def note_for_model(self, confinement: Confinement, command: str, finished: Finished) -> str:
        """What the model must know to make sense of a confined command's result."""
        text = f"{command}\n{finished.output}"
        failed = bool(finished.failure) or "Read-only file system" in text
        words = set(re.split(r"[\s/'\"`:,;()]+", clip(text, MAX_SCANNED)))
        notes = []
        for paths, state in (confinement.hidden, "hidden"), (confinement.read_only if failed else [], "read-only"):
            names = {self.session.workspace.display_path(Path(path)) for path in paths if Path(path).name in words}
            if names:
                notes.append(f"The sandbox keeps these {state}: {', '.join(sorted(names)[:MAX_NAMED])}.")
        if failed:
            notes.append(_describe(confinement.needs))
        return f"[{' '.join(notes)}]" if notes else ""

    def _report(self, failure: Unavailable) -> None:
        self.session.warn_once([TitledWarning("There is no sandbox, so commands ask first", str(failure))])

    async def aclose(self) -> None:
        await self._sandbox.aclose()

    async def _is_available(self) -> bool:
        try:
            await self._sandbox.check(self.session.settings.child_env())
        except Unavailable as failure:
            self._report(failure)
            return False
        return True

    def _unseen_paths(self, line: Scan) -> list[Path]:
        """The existing paths in the line that cannot be read without permission."""
        workspace, permissions = self.session.workspace, self.session.permissions
        paths = {workspace.locate(str(path)) for path in line.as_paths(line.arguments)[:MAX_PATHS]}
        existing = [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113
        unseen = [path for path in existing if not permissions.mode_allows(Action.read(path))]
        rules = permissions.rules
        return sorted(path for path in unseen if not (rules and path.is_dir() and rules.allows(Action.read(path))))

    async def _may_print_secrets(self, line: Scan) -> bool:
        commands = [git_subcommand(words[1:]) for words in line.commands if words[0] == "git"]
        if not commands:
            return False
        # `show REVISION:PATH`, `log -L RANGE:PATH` and `blame PATH` print the file that they name.
        named = [word.rpartition(":")[2] for words in commands for word in words if ":" in word]
        named += [word for words in commands if words[:1] in (["blame"], ["annotate"]) for word in words]
        workspace, paths = self.session.workspace, map(str, line.as_paths(named))
        if any(map(has_secret_name, named)) or any(map(workspace.is_secret, map(workspace.locate, paths))):
            return True
        return git_history.prints_history_raw(line) or await self._names_a_blob(line)

    async def _names_a_blob(self, line: Scan) -> bool:
        workspace = self.session.workspace
        env = self.session.settings.child_env() | {"GIT_ALLOW_PROTOCOL": "none"}
        for name in git_history.named_objects(line):
            with suppress(GitError):  # there is no such object
                if await git(workspace.cwd, env, "cat-file", "-t", name) in ("blob\n", "tree\n"):
                    return True
        return False


def _describe(needs: Needs) -> str:
    if not needs.write:
        return "It ran in the sandbox, which can read only the project."
    limits = "its own /tmp, and only the project to read and write, without .git"
    if needs.network:
        return f"It ran in the sandbox, with the network, {limits}. If that is why it failed, set outside_sandbox."
    return (
        f"It ran in the sandbox, with no network, {limits}. If that is why it failed, set network or outside_sandbox."
    )


def _only_commits_or_syncs(line: Scan) -> bool:
    """Such a line could only fail in the sandbox, so the user is asked at once."""
    others = [words for words in line.top_commands if words[0] not in ("git", "echo")]
    subcommands = _git_subcommands(line.top_commands)
    return bool(subcommands & _NEVER_WORK_CONFINED) and all(map(reading_commands.is_reader, others))


def _git_subcommands(commands: list[list[str]]) -> set[str]:
    return {word for words in commands if words[0] == "git" for word in git_subcommand(words[1:])[:1]}


def _guarded_entries(workspace: Workspace) -> set[tuple[Path, int]]:
    found = set()
    for folder in workspace.folders:
        with suppress(OSError), os.scandir(folder) as entries:
            found |= {(Path(entry), entry.inode()) for entry in entries if entry.name.casefold() in GUARDED_NAMES}
    return found
