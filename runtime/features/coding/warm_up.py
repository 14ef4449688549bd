"""Sets the sandbox up while the user types or the model answers, so that the first command does not wait for that."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from runtime.agent.feature import Feature
from runtime.agent.permissions.audience import platform_of
from runtime.base.project import project_root

if TYPE_CHECKING:
    from providers.route import Route
    from runtime.agent.session import Session

DELAY_SECONDS = 0.1  # so that a request goes out first

_one_at_a_time = asyncio.Lock()  # or the searches of many threads would take every worker


class SandboxWarmUp(Feature):
    """Begins as soon as a thread is in `auto`. Other modes may never run a command, so they wait for a prompt."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._modes_seen: set[str] = set()

    def start(self) -> None:
        self.after_mode_switch()

    def after_mode_switch(self) -> None:
        if self.session.mode == "auto":
            self._begin()

    async def before_attempt(self, route: Route) -> None:
        if self.session.mode != "allow_all":
            self._begin()

    def _begin(self) -> None:
        mode = self.session.mode
        if mode not in self._modes_seen and not self.session.parent:
            self._modes_seen.add(mode)
            self.session.spawn(self._warm_up(mode))

    async def _warm_up(self, mode: str) -> None:
        await anyio.sleep(DELAY_SECONDS)
        session = self.session
        has_terminal = session.settings.restrictions.allows_tool("terminal", platform_of(session))
        if has_terminal and (mode == "auto" or _is_in_project(session.cwd)):
            from runtime.features.coding.confinement import ThreadSandbox

            async with _one_at_a_time:
                await session.shared(ThreadSandbox).warm_up()


def _is_in_project(folder: Path) -> bool:
    """Any other folder, such as the user's home, is not searched just in case."""
    root = project_root(folder)
    return (root / ".git").exists() and not Path.home().is_relative_to(root)
