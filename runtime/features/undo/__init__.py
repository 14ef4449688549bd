"""/undo, /redo and /diff, and the checkpoints that let them cover commands.

An edit stores its own `FileChange`. What a command changed is found by scanning the workspace before and after it
(`checkpoints.py`), and is stored as a `Checkpoint`. `reversal.py` reads both kinds of entry backwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from providers.agent_profile import has_own_tools
from providers.route import Route
from runtime.agent.feature import Command, Feature, Shared
from runtime.agent.permissions.action import Action
from runtime.agent.tools.call import Call
from runtime.features.undo.saved_contents import SavedContents, heartbeat_file

if TYPE_CHECKING:
    from runtime.agent.session import Session
    from runtime.features.undo.checkpoints import Checkpoints


class UndoState(Shared):
    """What a thread and its subagents keep for /undo. A turn that only reads and edits never loads `checkpoints`."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.folder = session.services.store.thread_folder(session.thread.id) / "checkpoints"
        self.contents = SavedContents(self.folder)
        self.loaded_checkpoints: Checkpoints | None = None
        self.note_for_model = ""  # on what an undo left in place

    @property
    def checkpoints(self) -> Checkpoints:
        if self.loaded_checkpoints is None:
            from runtime.features.undo.checkpoints import Checkpoints

            self.loaded_checkpoints = Checkpoints(self.session, self.folder)
        return self.loaded_checkpoints


class Undo(Feature):
    """Offers the commands, and tells `Checkpoints` when something other than an edit may be changing files."""

    def commands(self) -> Sequence[Command]:
        return (
            Command("undo", "Take back the last turn's changes and messages", partial(self._run, "undo"), "keep-files"),
            Command("redo", "Put back what /undo took", partial(self._run, "redo")),
            Command("diff", "Show what this thread has changed", partial(self._run, "diff"), "path"),
        )

    async def before_prompt(self) -> None:
        if not self.session.parent and heartbeat_file(self._state.folder).exists():
            await self._state.checkpoints.recover()

    async def before_turn(self) -> None:
        """Tells the model which changes of an undone turn are still there, since it cannot see that turn."""
        if note := self._state.note_for_model:
            from runtime.agent.tools.late_note import add_late_note

            add_late_note(self.session.thread, note, "The user undid a turn, but these of its changes remain")
            self._state.note_for_model = ""

    async def before_attempt(self, route: Route) -> None:
        """Counts an external agent's whole reply as a command, since it may use its own tools at any time."""
        if has_own_tools(route):
            await self._state.checkpoints.begin(self)
        elif checkpoints := self._state.loaded_checkpoints:
            await checkpoints.end(self)

    async def before_changes(self, call: Call, actions: Sequence[Action]) -> None:
        if _only_reads(actions):
            return
        if _runs_program(actions):
            await self._checkpoint(call, is_confined=any(action.sandbox for action in actions))
        elif checkpoints := self._state.loaded_checkpoints:
            await checkpoints.catch_up()

    async def after_changes(self, call: Call, actions: Sequence[Action]) -> None:
        checkpoints = self._state.loaded_checkpoints
        if checkpoints is None or _only_reads(actions):
            return
        if call.wait_for_job:
            checkpoints.end_later(call, call.wait_for_job)
        elif _runs_program(actions):
            await checkpoints.end(call)
        else:
            await checkpoints.catch_up(edited={action.subject for action in actions})

    async def after_edit(self, path: Path, before: str | None, after: str) -> str:
        self._state.contents.save_edit(self.session, path, after)
        return ""

    async def after_prompt(self) -> None:
        if checkpoints := self._state.loaded_checkpoints:
            await (checkpoints.end(self) if self.session.parent else checkpoints.end_turn())

    @property
    def _state(self) -> UndoState:
        return self.session.shared(UndoState)

    async def _checkpoint(self, call: Call, *, is_confined: bool) -> None:
        checkpoints = self._state.checkpoints
        await checkpoints.begin(call)
        if is_confined:
            call.unheld_paths = await checkpoints.unheld_paths()
        call.is_checkpointed = checkpoints.covers_workspace

    async def _run(self, name: str, text: str) -> str:
        from runtime.features.undo.commands import COMMANDS

        return await COMMANDS[name](self._state, text)


def _runs_program(actions: Sequence[Action]) -> bool:
    return any(action.mcp_tool or action.kind == "command" for action in actions)


def _only_reads(actions: Sequence[Action]) -> bool:
    """Whether these are unconfined commands that only read, by their words. A confined reader never comes here."""
    if any(action.kind != "command" or action.sandbox for action in actions):
        return False
    from runtime.agent.permissions.reading_commands import cannot_write

    return all(cannot_write(action.subject) for action in actions)
