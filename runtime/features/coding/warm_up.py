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
        self._begun: set[bool] = set()  # whether each warm-up so far was for `auto`

    def start(self) -> None:
        self.after_mode_switch()

    def after_mode_switch(self) -> None:
        if self.session.mode == "auto":
            self._begin(is_auto=True)

    async def before_attempt(self, route: Route) -> None:
        mode = self.session.mode
        if mode != "allow_all":
            self._begin(is_auto=mode == "auto")

    def _begin(self, *, is_auto: bool) -> None:
        if is_auto not in self._begun and not self.session.parent:
            self._begun.add(is_auto)
            self.session.spawn(self._warm_up(is_auto=is_auto))

    async def _warm_up(self, *, is_auto: bool) -> None:
        await anyio.sleep(DELAY_SECONDS)
        session = self.session
        has_terminal = session.settings.restrictions.allows_tool("terminal", platform_of(session))
        if has_terminal and (is_auto or _is_in_project(session.cwd)):
            from runtime.features.coding.confinement import ThreadSandbox

            async with _one_at_a_time:
                await session.shared(ThreadSandbox).warm_up()


def _is_in_project(folder: Path) -> bool:
    """Any other folder, such as the user's home, is not searched just in case."""
    root = project_root(folder)
    return (root / ".git").exists() and not Path.home().is_relative_to(root)
