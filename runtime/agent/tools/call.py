"""What a tool is handed when the model calls it."""

import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from providers.events import ToolCard
from providers.messages import ToolCall
from runtime.agent.host import Host
from runtime.agent.permissions.action import Action
from runtime.agent.permissions.policy import Permissions
from runtime.base.events import Emit
from runtime.base.text import clip
from runtime.config.settings import Settings
from runtime.storage.entries import FileChange
from runtime.storage.thread import Thread

MAX_TITLE = 300  # characters
MAX_CARD_OUTPUT = 4000


class ToolContext(Struct, frozen=True, kw_only=True):
    """What a session lends to the tool calls of one turn."""

    thread: Thread
    root_thread: Thread  # the user's thread, which differs from `thread` in a subagent
    host: Host
    settings: Settings
    permissions: Permissions
    read_only: bool  # a subagent that may change nothing, whatever the mode
    emit: Emit
    around_changes: Callable[["Call", Sequence[Action]], AbstractAsyncContextManager[None]]  # tells the features
    after_edit: Callable[[Path, str | None, str], Awaitable[Sequence[str]]]  # runs each `Feature.after_edit`
    wait_for_store: Callable[[], Awaitable[None]]  # returns once every change to the thread is stored
    raise_if_cancelled: Callable[[], None]


class Call:
    """One use of a tool: the model's request, the card that the user sees, and all that the tool works with."""

    def __init__(self, request: ToolCall, context: ToolContext) -> None:
        self._context = context
        self.request = request
        self.thread = context.thread
        self.host = context.host
        self.settings = context.settings
        self.workspace = context.permissions.workspace
        self.emit = context.emit
        self.card = ToolCard(f"call-{os.urandom(6).hex()}", "", name=request.name)
        self.arguments: dict[str, Any] = {}  # whole, for a permission question; those on the card are cut short
        self.wait_for_job: Callable[[], Awaitable[None]] | None = None  # set if it leaves a command running
        self.is_checkpointed = False  # set once /undo is ready to take back what its command does in the workspace
        self.unheld_paths: set[str] = set()  # what that checkpoint has left out, for the sandbox to keep read-only

    def update_card(self, **changes: Any) -> None:
        """Change the card without showing it yet. Its text is kept short."""
        for field, limit in (("title", MAX_TITLE), ("output", MAX_CARD_OUTPUT)):
            if field in changes:
                changes[field] = clip(changes[field], limit)
        self.card = structs.replace(self.card, **changes)

    def show_card(self, **changes: Any) -> None:
        self.update_card(**changes)
        self.emit(self.card)

    def may_read_unasked(self, path: Path) -> bool:
        """For a tool that would quote a file in passing, which is not worth a question."""
        return self._context.permissions.mode_allows(Action.read(path)) and path not in self.host.refused_paths()

    def is_denied(self, path: Path) -> bool:
        """Whether a deny rule or the editor forbids reading it. For a tool that comes across files."""
        return bool(self.denied_among([str(path)]))

    def denied_among(self, paths: Collection[str]) -> set[str]:
        """`is_denied` for many paths at once."""
        permissions = self._context.permissions
        denied = {path for path in paths if permissions.denies(Action("read", path))} if permissions.rules else set()
        return denied | set(map(str, self.host.refused_paths())).intersection(paths)

    def record_change(self, change: FileChange) -> None:
        """Keep an edit for /undo, which takes back a subagent's edits with the user's turn."""
        self._context.root_thread.append(change)

    async def after_edit(self, path: Path, before: str | None, after: str) -> Sequence[str]:
        """Tell the features of an edit. Returns what they have to add to its result, such as new compile errors."""
        return await self._context.after_edit(path, before, after)
