"""terminal, which runs one shell line, and job, which follows one that was left running."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

import anyio

from runtime.agent.permissions.action import Action
from runtime.agent.shell import Finished, HeadTailBuffer, Launch, run_process, shell_argv
from runtime.agent.tools.call import Call
from runtime.agent.tools.passthrough import Passthrough
from runtime.agent.tools.tool import NO_ACTIONS, Stage
from runtime.base.errors import ToolError
from runtime.base.masking import PLACEHOLDER
from runtime.base.text import without_escapes
from runtime.features.coding.arguments import JobArguments, TerminalArguments
from runtime.features.coding.background import BackgroundCommand, BackgroundCommands, job_argv

if TYPE_CHECKING:
    from runtime.agent.sandbox.sandbox import Needs
    from runtime.agent.session import Session
    from runtime.features.coding.confinement import ThreadSandbox

MAX_SECONDS = 3600
FIRST_LOOK_SECONDS = 1  # long enough to see a job fail at once
PROGRESS_SECONDS = 1
CONFINED_JOB = (
    "[It is in the sandbox: your commands can reach it, but the user's browser cannot unless you set network.]"
)
# With `true` as its editor, Git keeps a message that it has, as in `rebase --continue`, and refuses an empty one.
NON_INTERACTIVE_ENV = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def terminal(session: Session, background: BackgroundCommands, arguments: TerminalArguments, call: Call) -> Stage:
    if not arguments.command.strip() or "\0" in arguments.command:
        raise ToolError("command must be a shell line.")
    if PLACEHOLDER in arguments.command:
        raise ToolError(f"{PLACEHOLDER} stands for a secret that you cannot see. Leave it out of commands.")
    run = _Run(session, background, arguments, call)
    if session.mode == "allow_all" and not session.read_only:
        return run.unconfined_stage()
    return Stage(NO_ACTIONS, run.choose_stage)


async def follow_job(background: BackgroundCommands, arguments: JobArguments, call: Call) -> str:
    """The job tool. It needs no permission, as the command was permitted when it started."""
    job = background.find(arguments.number)
    call.show_card(status="in_progress")
    await job.wait(min(arguments.wait, MAX_SECONDS))
    if arguments.stop:
        await job.stop()
    return _report(background, job)


class _Run:
    """One call of `terminal`, from the choice of a sandbox to the result."""

    def __init__(self, session: Session, jobs: BackgroundCommands, arguments: TerminalArguments, call: Call) -> None:
        self._session = session
        self._jobs = jobs
        self._arguments = arguments
        self._call = call
        self._command = arguments.command
        self._cwd = call.workspace.cwd
        self._seconds = min(max(arguments.timeout, 1), MAX_SECONDS)
        self._env = call.settings.child_env() | session.shared(Passthrough).variables() | NON_INTERACTIVE_ENV
        if arguments.background:
            self._env["PYTHONUNBUFFERED"] = "1"

    def unconfined_stage(self) -> Stage:
        return Stage([Action("command", self._command)], self._run_unconfined)

    async def choose_stage(self) -> Stage:
        from runtime.features.coding.confinement import ThreadSandbox

        sandbox = self._session.shared(ThreadSandbox)
        network, outside = self._arguments.network, self._arguments.outside_sandbox
        approach = await sandbox.choose(
            self._command, network=network, outside=outside, read_only=self._session.read_only
        )
        if approach.needs is None:
            self._env = sandbox.unconfined_env(self._command, self._env)
            return Stage(approach.actions, self._run_unconfined)
        self._call.update_card(untracked_changes=approach.needs.write)
        run = self._run_if_checkpointed if approach.needs.write else self._run_confined
        return Stage(approach.actions, partial(run, sandbox, approach.needs))

    async def _run_if_checkpointed(self, sandbox: ThreadSandbox, needs: Needs) -> str | Stage:
        """A command may write only if /undo can take that back, or if the user knows that it cannot."""
        if self._call.is_checkpointed:
            return await self._run_confined(sandbox, needs)
        return Stage([sandbox.without_checkpoint(self._command)], partial(self._run_confined, sandbox, needs))

    async def _run_unconfined(self) -> str:
        def show_terminal(terminal_id: str) -> None:
            self._call.show_card(terminal_id=terminal_id)

        if self._arguments.background:
            job = await self._jobs.start(self._command, Launch(job_argv(self._command), self._env), self._cwd)
            return await self._first_report(job)
        return self._result(
            await self._call.host.run(self._command, self._cwd, self._env, self._seconds, show_terminal)
        )

    async def _run_confined(self, sandbox: ThreadSandbox, needs: Needs) -> str | Stage:
        """Run it in the sandbox. That is never in an editor's terminal, which could not inherit the open files."""
        background = self._arguments.background
        confinement = await sandbox.prepare(needs, self._env, unheld=self._call.unheld_paths, background=background)
        if confinement is None:
            self._call.update_card(untracked_changes=True)
            return Stage([sandbox.leaving(self._command)], self._run_unconfined)
        if background:
            with confinement.launch(job_argv(self._command)) as launch:
                job = await self._jobs.start(self._command, launch, self._cwd)
            report = await self._first_report(job)
            return report if needs.network else f"{report}\n{CONFINED_JOB}"
        with sandbox.watching_guarded_names(needs), confinement.launch(shell_argv(self._command)) as launch:
            finished = await self._run_in_view(launch)
        return self._result(finished, sandbox.note_for_model(confinement, self._command, finished))

    async def _run_in_view(self, launch: Launch) -> Finished:
        """Shows the output on the card while the command runs."""
        output = HeadTailBuffer()

        async def show_progress() -> None:
            while True:
                await anyio.sleep(PROGRESS_SECONDS)
                whole_lines = output.latest().rpartition("\n")[0]  # half a secret could not be masked
                card = self._call.card
                self._call.update_card(output=_clean_output(whole_lines))
                if self._call.card != card:
                    self._call.show_card()

        progress = self._session.spawn(show_progress())
        try:
            return await run_process(launch, self._cwd, self._seconds, output)
        finally:
            progress.cancel()
            self._call.update_card(output="")

    def _result(self, finished: Finished, note: str = "") -> str:
        failure = f"[{finished.failure}]" if finished.failure else ""
        text = "\n".join(filter(None, [_clean_output(finished.output), failure, note]))
        if failure:
            raise ToolError(text)
        return text

    async def _first_report(self, job: BackgroundCommand) -> str:
        try:
            await job.wait(FIRST_LOOK_SECONDS)
        except asyncio.CancelledError:  # the model will never learn the job's number
            await job.stop()
            raise
        if job.running:
            self._call.wait_for_job = job.wait
        return _report(self._jobs, job)


def _report(background: BackgroundCommands, job: BackgroundCommand) -> str:
    if not job.running:
        background.forget(job)
    return f"{_clean_output(job.new_output())}\n[Job {job.number} {job.state}.]".lstrip("\n")


def _clean_output(output: str) -> str:
    """Drops colour codes, and keeps only the last state of a line that was redrawn, as progress bars are."""
    text = without_escapes(output).replace("\r\n", "\n")
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return text.strip("\n")
