"""How a feature joins a session."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from providers.messages import PromptPart
from runtime.base.errors import CommandFailed
from runtime.base.events import StopReason

if TYPE_CHECKING:
    from pathlib import Path

    from providers.messages import Message
    from providers.request import Request
    from providers.route import Route
    from runtime.agent.permissions.action import Action
    from runtime.agent.session import Session
    from runtime.agent.tools.call import Call
    from runtime.agent.tools.tool import AnyTool


class Prompt(Struct, frozen=True):
    """What a command returns when the model should take it from here."""

    parts: tuple[PromptPart, ...]


class Report(Struct, frozen=True):
    """What a command returns when its reply may have stopped short, as a model's can."""

    text: str
    stop: StopReason


class Command(Struct, frozen=True):
    """A slash command, defined once for every front end. `run` gets the text after the name and returns Markdown."""

    name: str
    description: str
    run: Callable[[str], Awaitable[str | Prompt | Report]]
    hint: str = ""  # what may follow the name
    name_if_taken: str = ""  # for a user's command, which gives way to a built-in one of the same name
    runs_in_mid_turn: bool = False  # it is answered at once; any other waits for the running turn to end

    async def answer(self, argument: str, *, attended: bool) -> Prompt | Report:
        """Run it. With nobody there to read that it failed, CommandFailed is raised."""
        try:
            outcome = await self.run(argument)
        except CommandFailed as failure:
            if not attended:
                raise
            outcome = str(failure)
        return Report(outcome, "end_turn") if isinstance(outcome, str) else outcome


class Shared:
    """State that a root session shares with all its subagents. Get it with `session.shared(Subclass)`."""

    def __init__(self, session: Session) -> None:
        self.session = session  # always the root

    async def aclose(self) -> None:
        """The root session is closing."""


class Feature:
    """One ability of a session beyond the bare loop, such as memory or MCP tools.

    Each session has one instance of each subclass in `runtime.features.FEATURES`. A subclass overrides only the hooks
    that it needs, and never uses another feature.
    """

    def __init__(self, session: Session) -> None:
        self.session = session

    def start(self) -> None:
        """The session is open. Anything slow belongs in `session.spawn`."""

    def instructions(self) -> str:
        """A section of the system prompt. Read once for each session, so that the prefix stays cacheable."""
        return ""

    def commands(self) -> Sequence[Command]:
        """The slash commands that it adds."""
        return ()

    async def before_prompt(self) -> None:
        """The user has sent a prompt or a slash command. The thread still ends with the turn before."""

    async def before_turn(self) -> None:
        """The prompt is stored, and nothing has been sent yet."""

    async def tools(self) -> Sequence[AnyTool]:
        """The tools for the turn that is starting. It only lists them: preparation belongs in `before_turn`."""
        return ()

    async def before_attempt(self, route: Route) -> None:
        """`route` is about to read the thread, which may be spliced to suit it."""

    def context_size(self, request: Request) -> int:
        """The request's tokens, from the feature that can shrink it."""
        return 0

    async def shrink_context(self, request: Request, limit: int, *, lossy: bool) -> None:
        """The chain wants the request within `limit` tokens. Text may go without a summary only if `lossy`."""

    async def before_compaction(self, leaving: Sequence[Message]) -> None:
        """These messages are about to be replaced by a summary."""

    async def before_changes(self, call: Call, actions: Sequence[Action]) -> None:
        """A tool has been permitted to do more than read, and is about to."""

    async def after_changes(self, call: Call, actions: Sequence[Action]) -> None:
        """That work is over, even if it failed or was cancelled."""

    def kept_through_compaction(self, leaving: Sequence[Message], max_chars: int) -> Sequence[PromptPart]:
        """What the model must still have word for word, once a summary has replaced these messages."""
        return ()

    async def after_edit(self, path: Path, before: str | None, after: str) -> str:
        """Text to add to the result of the tool that changed `path`."""
        return ""

    def after_turn(self) -> None:
        """A turn has ended well."""

    async def after_prompt(self) -> None:
        """The prompt or slash command is over, even if it failed or was cancelled."""

    def after_model_switch(self) -> None:
        """The user has chosen another model for the thread."""

    def after_mode_switch(self) -> None:
        """The user has chosen a mode for the thread."""

    def after_command(self) -> None:
        """A slash command has been answered without a turn."""

    def has_background_jobs(self) -> bool:
        """Whether something that the user started runs on between turns, and would end with the session."""
        return False

    async def aclose(self) -> None:
        """The session is closing."""
