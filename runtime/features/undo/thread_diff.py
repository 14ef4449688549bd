"""/diff: what the thread's edits and commands have changed, without the user's own changes."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runtime.base.file_text import decode, valid_unicode
from runtime.display.diffs import unified_lines
from runtime.display.markdown import fenced
from runtime.features.undo.file_state import FileState
from runtime.features.undo.report import bullets, gaps_in, name_of, obstacles_in
from runtime.features.undo.reversal import Reversal, reversals_of

if TYPE_CHECKING:
    from runtime.features.undo import UndoState

MAX_CHARS = 60_000
MAX_COMPARED_BYTES = 2**20

Likeness = tuple[bytes, bool, bool]


async def diff(state: UndoState, text: str) -> str:
    """`text` may name the one file or folder to show."""
    entries = list(state.session.thread.entries())
    reversals = await reversals_of(state, entries, state.session.workspace.locate(text) if text else None)
    sections: list[str] = []
    not_shown = obstacles_in(state, reversals) + ([] if text else gaps_in(state, entries))
    room = MAX_CHARS
    needed = [reversal for reversal in reversals if reversal.is_needed]
    origins = _origins_of_moves(needed)
    moved_away = set(origins.values())
    for reversal in needed:
        if reversal.path in moved_away:
            continue
        if origin := origins.get(reversal.path):
            section = f"Moved {name_of(state, origin)} to {name_of(state, reversal.path)}"
        else:
            section = await asyncio.to_thread(_section, state, reversal) if room > 0 else ""
        if section and len(section) <= room:
            sections.append(section)
            room -= len(section)
        else:
            paths = filter(None, (origin, reversal.path))
            not_shown += [f"{name_of(state, path)} does not fit here; `/diff PATH` shows less" for path in paths]
    if not_shown:
        sections.append(f"Not shown in full:\n\n{bullets(not_shown)}")
    return "\n\n".join(sections) or f"This thread has changed no files{' there' if text else ''}."


def _origins_of_moves(reversals: Sequence[Reversal]) -> dict[Path, Path]:
    """For each added file that is just like one deleted file, and like no other, the path of that one."""
    deleted: dict[Likeness, list[Path]] = defaultdict(list)
    added: dict[Likeness, list[Path]] = defaultdict(list)
    for reversal in reversals:
        if reversal.now is None and reversal.earlier and reversal.earlier.data:  # empty files are alike by chance
            deleted[_likeness(reversal.earlier)].append(reversal.path)
        elif reversal.earlier is None and reversal.now:
            added[_likeness(reversal.now)].append(reversal.path)
    return {added[like][0]: paths[0] for like, paths in deleted.items() if len(paths) == len(added[like]) == 1}


def _likeness(file: FileState) -> Likeness:
    return file.data, file.is_link, file.is_executable


def _section(state: UndoState, reversal: Reversal) -> str:
    old, new = reversal.earlier, reversal.now
    heading = f"{_verb(old, new)} {name_of(state, reversal.path)}"
    if old and new and old.is_executable != new.is_executable:
        heading += ", now executable" if new.is_executable else ", no longer executable"
    contents = [version.data if version else b"" for version in (old, new)]
    if state.session.workspace.is_secret(reversal.path):
        return f"{heading} (secret)"
    if any(b"\0" in data or len(data) > MAX_COMPARED_BYTES for data in contents):
        return f"{heading} (binary or large)"
    old_text, new_text = (valid_unicode(decode(data)) for data in contents)
    body = "\n".join(unified_lines(old_text, new_text))
    return f"{heading}\n\n{fenced(body, 'diff')}" if body else heading


def _verb(old: FileState | None, new: FileState | None) -> str:
    if new is None:
        return "Deleted"
    if new.is_link:
        return "Linked"
    return "Changed" if old else "Added"
