"""One thread's sandbox: it builds the policy for each command, and has the system's backend enforce it."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager
from pathlib import Path

import anyio
from msgspec import Struct

from runtime.agent.host import Host
from runtime.agent.permissions.policy import Permissions
from runtime.agent.permissions.rules import Rules
from runtime.agent.sandbox import toolchains
from runtime.agent.sandbox.layout import Layout
from runtime.agent.sandbox.policy import Backend, Policy, Unavailable, is_within
from runtime.agent.sandbox.private_folders import PrivateFolders
from runtime.agent.sandbox.probe import working_backend
from runtime.agent.sandbox.repository import keep_out_of_diffs
from runtime.agent.shell import Launch
from runtime.base.home import Home

MAX_ENTRIES = 500  # of a policy; each is a mount, and an open file while the command starts
PACKAGE_SETTINGS = ".npmrc"  # a secret file, but without it an install would go to the wrong registry


class Needs(Struct, frozen=True):
    """What one command may do besides reading the workspace."""

    write: bool = False
    network: bool = False
    files: tuple[str, ...] = ()  # outside the workspace or secret, and permitted to be read


class Confinement(Struct, frozen=True):
    """All that one command needs to start in the sandbox."""

    needs: Needs
    backend: Backend
    layout: Layout
    policy: Policy
    env: dict[str, str]
    hidden: list[str]  # secret and denied paths
    read_only: list[str]  # protected paths in the workspace

    @contextmanager
    def launch(self, argv: list[str]) -> Iterator[Launch]:
        """How to start `argv`. Ignored files that appear before the context ends count as that command's own."""
        with ExitStack() as stack:
            for files in self.layout.indexed:
                stack.enter_context(files.command_running())
            yield stack.enter_context(self.backend.confine(self.policy, argv, self.env))


class _SetUp(Struct, frozen=True):
    """What all commands have in common, until the workspace's folders or the rules change."""

    backend: Backend
    cache: Path
    layout: Layout


class Sandbox:
    """Confines the commands of a thread and of its subagents. They share its temporary folder and its loopback.

    Nothing is probed, read or created until the first call to `check`, `warm_up` or `prepare`.
    """

    def __init__(self, permissions: Permissions, home: Home, host: Host) -> None:
        self._permissions = permissions
        self._workspace = permissions.workspace
        self._home = home
        self._host = host
        self._lock = asyncio.Lock()
        self._backend: Backend | None = None
        self._private: PrivateFolders | None = None
        self._layout: Layout | None = None
        self._inputs: object = None  # what the last set-up was made from
        self._outcome: _SetUp | str = ""  # or why there is no sandbox for those inputs

    async def check(self, env: Mapping[str, str]) -> None:
        """Raises Unavailable if no command can be confined here. Only the first call takes time."""
        async with self._lock:
            await self._current_set_up(env)

    async def warm_up(self, env: Mapping[str, str]) -> None:
        """Do the slow part of the first `prepare` ahead of time. A failure is left for that call to report."""
        try:
            await self.prepare(Needs(), env)
        except Unavailable:
            if not self._backend:
                self._inputs = None  # the user may yet install it

    async def prepare(
        self, needs: Needs, env: Mapping[str, str], *, unheld: Set[str] = frozenset(), background: bool = False
    ) -> Confinement:
        """The confinement for a command that is about to run. Raises Unavailable.

        `unheld` has the real paths that its checkpoint has left out.
        """
        async with self._lock:
            set_up = await self._current_set_up(env)
            layout = set_up.layout
            await asyncio.to_thread(layout.refresh)
            policy = layout.base.copy()
            policy.paths |= dict.fromkeys(layout.writable if needs.write else [], "write")
            if needs.network:
                policy.network = True
                policy.grant("write", toolchains.package_stores(layout.user_home, layout.search_path))
                policy.grant("read", [layout.user_home / PACKAGE_SETTINGS])
            read_only = self._protect(layout, policy, unheld) if needs.write else []
            hidden = self._hide(layout, policy, needs)
            policy.paths[str(set_up.cache)] = "write"
            policy.grant("read", [self._home.skills, self._workspace.output_folder, *needs.files])
            env = toolchains.confined_env(
                env, layout.user_home, set_up.cache, self._workspace.cwd, network=needs.network
            )
            for repository in layout.repositories[:1]:
                env = keep_out_of_diffs(policy, env, repository, hidden, self._rules.denied_globs())
            if len(policy.paths) > MAX_ENTRIES:
                raise Unavailable(f"The workspace has over {MAX_ENTRIES} secret, ignored or guarded paths to protect.")
            if background:
                await set_up.backend.share_loopback()
            return Confinement(needs, set_up.backend, layout, policy, env, hidden, read_only)

    async def aclose(self) -> None:
        await self._close_layout()
        if self._backend:
            await self._backend.aclose()
        if self._private:
            await asyncio.to_thread(self._private.remove_session)

    @property
    def _rules(self) -> Rules:
        return self._permissions.rules or Rules([], [], self._workspace)

    async def _current_set_up(self, env: Mapping[str, str]) -> _SetUp:
        rules = self._rules
        has_repository = (self._workspace.cwd / ".git").exists()
        inputs = self._workspace.folders, rules.allow, rules.deny, has_repository
        if inputs != self._inputs:
            self._inputs = None
            try:
                self._outcome = await self._set_up(rules, env)
            except (Unavailable, OSError) as error:
                self._outcome = str(error)
            self._inputs = inputs
        if isinstance(self._outcome, str):
            raise Unavailable(self._outcome)
        return self._outcome

    async def _set_up(self, rules: Rules, env: Mapping[str, str]) -> _SetUp:
        backend = self._backend = self._backend or await working_backend(self._workspace.folders)
        private = await self._private_folders()
        await self._close_layout()
        self._layout = await asyncio.to_thread(Layout, self._workspace, rules, self._home, private.session, env)
        await asyncio.to_thread(self._layout.refresh)
        return _SetUp(backend, private.cache, self._layout)

    async def _private_folders(self) -> PrivateFolders:
        if not self._private:
            with anyio.CancelScope(shield=True):  # or `aclose` would not know of the folder
                self._private = await asyncio.to_thread(PrivateFolders, self._home, self._workspace.cwd)
        assert self._private
        return self._private

    async def _close_layout(self) -> None:
        if self._layout:
            await asyncio.to_thread(self._layout.close)

    def _protect(self, layout: Layout, policy: Policy, unheld: Set[str]) -> list[str]:
        """Make read-only what a command must not change in the workspace, and return it."""
        paths = [os.path.realpath(link) for link in self._workspace.guarded_links()]
        for files in layout.indexed:
            if any(is_within(folder, [files.index.root]) for folder in layout.folders):
                paths += files.paths(unheld)
        denied = self._rules.denied_paths("edit")
        denied += [path for files in layout.indexed for path in files.index.find("denied edit")]
        policy.restrict("read", paths + denied)
        for path in denied:
            policy.pin_parents(path)
        return paths + denied

    def _hide(self, layout: Layout, policy: Policy, needs: Needs) -> list[str]:
        """Hide the files that are secret, denied or refused by the editor, and return those that would be visible."""
        rules = self._rules
        refused = filter(os.path.isfile, self._host.refused_paths())
        paths = [*layout.always_hidden, *map(os.path.realpath, refused)]
        for files in layout.indexed:
            paths += files.index.find("denied", "socket", "unreadable")
            for path in files.index.find("secret"):
                is_settings = path.endswith(f"/{PACKAGE_SETTINGS}")
                is_needed = is_settings and (needs.network or toolchains.has_no_credential(path))
                if is_needed or rules.names_for_reading(path):
                    policy.restrict("read", [path])
                else:
                    paths.append(path)
        hidden = [path for path in dict.fromkeys(paths) if policy.shows(path) and path not in needs.files]
        for path in hidden:
            policy.pin_parents(path)
        policy.restrict("hidden", hidden)
        return hidden
