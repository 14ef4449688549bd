"""The tools of daily work: read, write, edit, search, run and plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runtime.agent.feature import Command, Feature
from runtime.agent.tools.call import Call
from runtime.agent.tools.late_note import add_late_note
from runtime.agent.tools.tool import NO_ACTIONS, AnyTool, Stage, Tool, without_actions
from runtime.base.events import Plan, PlanStep
from runtime.features.coding import patch
from runtime.features.coding.arguments import (
    EditArguments,
    JobArguments,
    PatchArguments,
    PlanArguments,
    ReadArguments,
    SearchArguments,
    TerminalArguments,
    WriteArguments,
)
from runtime.features.coding.background import BackgroundCommands
from runtime.features.coding.read_tracker import ReadTracker

if TYPE_CHECKING:
    from providers.route import Route
    from runtime.agent.session import Session

MAX_OUTPUT = 20_000  # characters of a command's result


class Coding(Feature):
    """Offers the coding tools, and holds their state: what the model has read, and its background commands."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._tracker = ReadTracker()
        self._background = BackgroundCommands()

    def commands(self) -> Sequence[Command]:
        return (Command("jobs", "List or stop the commands running in the background", self._list_jobs, "stop"),)

    async def tools(self) -> Sequence[AnyTool]:
        workspace = self.session.workspace
        return (
            Tool(
                name="read_file",
                description="Read a text file, notebook or image, or list a folder.",
                arguments=ReadArguments,
                title=lambda read: f"Read {workspace.display_path(read.path)}",
                action_kinds=["read"],
                prepare=self._read,
                kind="read",
                parallel=True,
            ),
            Tool(
                name="search_files",
                description="Search file contents with ripgrep, skipping ignored and secret files.",
                arguments=SearchArguments,
                title=self._search_title,
                action_kinds=["read"],
                prepare=self._search,
                kind="search",
                parallel=True,
            ),
            Tool(
                name="edit_file",
                description="Replace old_text, which must occur once unless replace_all is set.",
                arguments=EditArguments,
                title=lambda edit: f"Edit {workspace.display_path(edit.path)}",
                action_kinds=["read", "edit"],
                prepare=self._edit,
                kind="edit",
            ),
            Tool(
                name="write_file",
                description="Create a file, or replace one that you have read whole.",
                arguments=WriteArguments,
                title=lambda write: f"Write {workspace.display_path(write.path)}",
                action_kinds=["edit"],
                prepare=self._write,
                kind="edit",
            ),
            Tool(
                name="apply_patch",
                description=patch.DESCRIPTION,
                arguments=PatchArguments,
                title=lambda _: "Apply a patch",
                action_kinds=["read", "edit"],
                prepare=self._patch,
                kind="edit",
                grammar=patch.GRAMMAR,
                offered_to=lambda profile: profile.edits_by_patch,
            ),
            Tool(
                name="terminal",
                description=(
                    "Run a command in a new shell, in the project. It gets no input, and what it starts with & ends "
                    "with it. Long output is cut, and saved whole for you to search."
                ),
                arguments=TerminalArguments,
                title=lambda run: f"{run.command}  # in the background" if run.background else run.command,
                action_kinds=["command", "read"],
                prepare=self._terminal,
                has_read_only_uses=True,
                kind="execute",
                untracked_changes=True,
                max_result=MAX_OUTPUT,
            ),
            Tool(
                name="job",
                description="Read a background job's new output, wait for it or stop it. You hear of its end.",
                arguments=JobArguments,
                title=lambda job: f"{'Stop' if job.stop else 'Check on'} job {job.number}",
                action_kinds=["command"],  # it can stop one, so plan mode does not offer it
                prepare=without_actions(self._follow_job),
                max_result=MAX_OUTPUT,
            ),
            Tool(
                name="plan",
                description="Show the user your plan for a long task. Send every step each time.",
                arguments=PlanArguments,
                title=lambda _: "Update the plan",
                action_kinds=NO_ACTIONS,
                prepare=without_actions(_show_plan),
                kind="think",
            ),
        )

    async def before_attempt(self, route: Route) -> None:
        if ended := self._background.take_newly_ended():
            add_late_note(self.session.thread, "\n".join(job.end_note for job in ended), "From your background jobs")

    def has_background_jobs(self) -> bool:
        return bool(self._background.running)

    async def aclose(self) -> None:
        await self._background.aclose()

    def _read(self, arguments: ReadArguments, call: Call) -> Stage:
        from runtime.features.coding.read import read_file

        return read_file(self._tracker, arguments, call)

    def _search(self, arguments: SearchArguments, call: Call) -> Stage:
        from runtime.features.coding.search import search_files

        return search_files(arguments, call)

    def _edit(self, arguments: EditArguments, call: Call) -> Stage:
        from runtime.features.coding.edit import edit_file

        return edit_file(self._tracker, arguments, call)

    def _write(self, arguments: WriteArguments, call: Call) -> Stage:
        from runtime.features.coding.edit import write_file

        return write_file(self._tracker, arguments, call)

    def _patch(self, arguments: PatchArguments, call: Call) -> Stage:
        from runtime.features.coding.patch.apply import Patch

        return Patch(self._tracker, arguments.input, call).first_stage()

    def _terminal(self, arguments: TerminalArguments, call: Call) -> Stage:
        from runtime.features.coding.terminal import terminal

        return terminal(self.session, self._background, arguments, call)

    async def _follow_job(self, arguments: JobArguments, call: Call) -> str:
        from runtime.features.coding.terminal import follow_job

        return await follow_job(self._background, arguments, call)

    async def _list_jobs(self, text: str) -> str:
        running = self._background.running
        if not running:
            return "No job is running."
        listing = "".join(f"    {job.number}  {' '.join(job.command.split())}\n" for job in running)
        if text.lower() != "stop":
            return f"Running:\n\n{listing}\n`/jobs stop` stops them."
        await self._background.stop_all()
        return f"Stopped:\n\n{listing}"

    def _search_title(self, search: SearchArguments) -> str:
        title = f"Search for {search.pattern}" if search.pattern else "List files"
        if search.glob:
            title += f" in {search.glob}"
        if search.path not in ("", "."):
            workspace = self.session.workspace
            title += f" in {workspace.display_path(workspace.locate(search.path))}"
        return title


async def _show_plan(arguments: PlanArguments, call: Call) -> str:
    plan = Plan(tuple(PlanStep(step.content, step.status) for step in arguments.steps))
    call.thread.append(plan)
    call.emit(plan)
    completed = sum(step.status == "completed" for step in plan.steps)
    return f"{completed} of {len(plan.steps)} steps done."
