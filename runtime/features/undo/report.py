"""The words in which /undo, /redo and /diff name files, and what they could not cover."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runtime.base.file_text import valid_unicode
from runtime.display.approval_text import escape_controls
from runtime.display.markdown import escape
from runtime.features.undo.reversal import Reversal
from runtime.storage.entries import Checkpoint, Entry, FileChange

if TYPE_CHECKING:
    from runtime.features.undo import UndoState

MAX_LINES = 30
NOT_HELD = "is in no checkpoint, being ignored, secret, very large or a repository"
UNCERTAIN = "changed after the turn ended, so the change may be yours"


def name_of(state: UndoState, path: Path) -> str:
    name = escape_controls(valid_unicode(state.session.workspace.display_path(path)))
    return escape(name.replace("`", "'")) if "`" in name or "\n" in name else f"`{name}`"


def bullets(lines: Sequence[str]) -> str:
    listed = [f"- {line}" for line in lines[:MAX_LINES]]
    if len(lines) > MAX_LINES:
        listed.append(f"- And {len(lines) - MAX_LINES:,} more")
    return "\n".join(listed)


def obstacles_in(state: UndoState, reversals: Iterable[Reversal]) -> list[str]:
    return [f"{name_of(state, reversal.path)} {reversal.obstacle}" for reversal in reversals if reversal.obstacle]


def gaps_in(state: UndoState, entries: Iterable[Entry]) -> list[str]:
    """A line for each thing that the checkpoints among `entries` do not cover."""
    lines = []
    created: set[bytes] = set()  # by edits, which know that there was no such file before
    for entry in entries:
        if isinstance(entry, FileChange) and entry.before is None:
            created.add(os.fsencode(entry.path))
        elif isinstance(entry, Checkpoint):
            lines += [escape(entry.problem)] if entry.problem else []
            not_held = [path for path in entry.not_held if path not in created]
            for paths, reason in (not_held, NOT_HELD), (entry.uncertain, UNCERTAIN):
                lines += [f"{name_of(state, Path(os.fsdecode(path)))} {reason}" for path in paths]
    return list(dict.fromkeys(lines))
