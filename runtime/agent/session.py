"""The session: what a front end, the loop and the features share of one open thread. prompts.py runs a prompt."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anyio
from msgspec import Struct, structs

from providers.messages import PromptPart, Text
from providers.request import EFFORTS
from providers.warning import TitledWarning
from runtime.agent.feature import Command, Feature, Shared
from runtime.agent.feature_set import Features, FeatureTypes, close_quietly
from runtime.agent.gates import MaskedEvents, MaskedHost
from runtime.agent.host import Host
from runtime.agent.permissions.audience import platform_of
from runtime.agent.permissions.policy import Permissions
from runtime.agent.services import Services
from runtime.agent.steering import Steering
from runtime.agent.system_prompt import READ_ONLY, system_prompt
from runtime.agent.tools.call import ToolContext
from runtime.agent.tools.tool import AnyTool
from runtime.agent.turn_guard import TurnGuard
from runtime.base.background import Background, BackgroundTask, Work
from runtime.base.errors import ConfigError
from runtime.base.events import Emit, Notice, OptionsChanged, StopReason, TitleChanged
from runtime.config.schema import AgentConfig, McpServerConfig, PermissionsConfig
from runtime.config.settings import Settings
from runtime.routing.main_routes import main_routing
from runtime.routing.model_picker import ModelPicker
from runtime.routing.route_list import RouteList
from runtime.routing.task_routes import task_effort, task_routing
from runtime.storage.spending import SpendTracker
from runtime.storage.thread import Thread

if TYPE_CHECKING:
    from runtime.agent.side_tasks import SideTasks

SharedType = TypeVar("SharedType", bound=Shared)


class SessionOptions(Struct, frozen=True):
    """What a front end asks of a session. Unlike the thread's options, these are not stored."""

    mode: str = ""  # overrides the thread's own
    allow: Sequence[str] = ()  # rules besides those in config.yaml
    spend_cap: float | None = None  # overrides agent.spend_cap_usd
    mcp_servers: Mapping[str, McpServerConfig] = {}  # besides those in config.yaml
    deliver_to: str = "home"  # where the results go of jobs that this session schedules

    def applied_to(self, settings: Settings) -> Settings:
        """The settings with these rules and this spend cap."""
        config = settings.config
        if self.allow:
            permissions = structs.replace(config.permissions, allow=[*config.permissions.allow, *self.allow])
            config = structs.replace(config, permissions=permissions)
        if self.spend_cap is not None:
            config = structs.replace(config, agent=structs.replace(config.agent, spend_cap_usd=self.spend_cap))
        return settings if config is settings.config else structs.replace(settings, config=config)


class SubagentRole(Struct, frozen=True):
    """What makes a session a subagent."""

    parent: Session
    task: str  # `delegation` or an auxiliary task, whose routes it takes
    read_only: bool = False
    max_steps: int | None = None


class Session:
    """An open thread, joined to a front end and to its features.

    A front end supplies `host`, which reaches the user and the files, and `emit`, which shows events. It then calls
    `prompt`, `cancel`, `commands`, the `set_` methods and `aclose`. The other methods serve the loop and the features.
    A subagent is a session too: `parent` started it, and `root` is the one that the user opened.
    """

    def __init__(
        self,
        services: Services,
        feature_types: FeatureTypes,
        thread: Thread,
        host: Host,
        emit: Emit,
        options: SessionOptions | None = None,
        subagent: SubagentRole | None = None,
    ) -> None:
        self.services = services
        self.thread = thread
        self.host = cast(Host, MaskedHost(host, services.home.secrets))
        self.events = MaskedEvents(emit, services.home.secrets)
        self.emit: Emit = self.events.emit
        self.subagent = subagent
        self.options = options or SessionOptions()
        self.parent = subagent.parent if subagent else None
        self.root: Session = self.parent.root if self.parent else self
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self.settings = self.root.options.applied_to(services.settings())  # as when the latest prompt began
        self.turn_routes = RouteList()  # of the latest turn
        self.spend_tracker = SpendTracker(services.store, self.root.thread.number, self.warn_once)
        self.models = ModelPicker(services.settings, services.catalogue, thread)
        self.permissions: Permissions = self.parent.permissions if self.parent else self._new_permissions()
        self.workspace = self.permissions.workspace
        self._shared: dict[type[Shared], Shared] = {}
        self._feature_types = feature_types
        self.features = Features(lambda: [kind(self) for kind in feature_types()], self.warn_once)
        self._open_lock = ExitStack()
        self._instructions: list[str] | None = None  # read for the first turn, then kept
        self.tools_version = 0  # the root's goes up when a feature's tools change
        self._warned: set[str] = set()
        self._background = Background()
        self._guard = TurnGuard()
        self.steering = Steering(self, self._guard)
        thread.on_changed_elsewhere = lambda: self.emit(OptionsChanged())

    @property
    def cwd(self) -> Path:
        return self.thread.cwd

    @property
    def effort(self) -> str:
        """The reasoning effort: the subagent's, else the thread's, else the config's. Empty leaves it to the model."""
        for_task = task_effort(self.settings, self.subagent.task) if self.subagent else ""
        effort = (for_task or self.root.thread.options.effort or self.settings.config.agent.reasoning_effort).lower()
        return effort if effort in EFFORTS else ""

    @property
    def busy(self) -> bool:
        return self._guard.turn is not None

    @property
    def has_background_jobs(self) -> bool:
        return any(self.features.each(Feature.has_background_jobs))

    @property
    def mode(self) -> str:
        return self.permissions.mode

    @property
    def read_only(self) -> bool:
        return self.permissions.is_read_only(bool(self.subagent and self.subagent.read_only))

    @property
    def max_steps(self) -> int:
        if self.subagent and self.subagent.max_steps:
            return self.subagent.max_steps
        return self.settings.config.agent.max_turns or AgentConfig().max_turns

    @property
    def side_tasks(self) -> SideTasks:
        """Model calls outside the turn. It is made on each use, to have the current settings and model."""
        from runtime.agent.side_tasks import SideTasks

        return SideTasks(
            services=self.services.for_chain(self.settings, self.spend_tracker),
            settings=self.settings,
            thread_id=self.thread.id,
            options=self.root.thread.options,
            notify=self.notify,
            warn=self.warn_once,
        )

    def start(self) -> Session:
        """Marks the thread as open, so that nothing prunes it. The features start once the front end has answered."""
        self._open_lock.enter_context(self.services.store.locks.keep_open(self.thread.number))
        self.spawn(self.features.start())
        return self

    async def open_subagent(
        self, emit: Emit, task: str, *, read_only: bool = False, max_steps: int | None = None
    ) -> Session:
        """A session with an empty thread of its own, and this one's host, options and spend cap. Close it after."""
        async with self.services.store.write_lock():
            thread = Thread.create(self.services.store, self.cwd, self.thread.options, parent=self.thread.id)
        role = SubagentRole(self, task, read_only or self.read_only, max_steps)
        return Session(self.services, self._feature_types, thread, self.host, emit, subagent=role).start()

    def shared(self, kind: type[SharedType]) -> SharedType:
        """The one instance of `kind` for the root session and all its subagents, made on first use."""
        root = self.root
        if kind not in root._shared:
            root._shared[kind] = kind(root)
        return cast(SharedType, root._shared[kind])

    def commands(self) -> dict[str, Command]:
        return self.features.commands()

    async def tools(self) -> dict[str, AnyTool]:
        """Every tool that the config allows. The runner withholds those that plan mode has no use for."""
        by_feature = await self.features.await_each(Feature.tools)
        tools = (tool for group in by_feature for tool in group)
        platform = platform_of(self)
        return {tool.name: tool for tool in tools if self.settings.restrictions.allows_tool(tool.name, platform)}

    def tools_changed(self) -> None:
        """Have running turns list their tools again before their next step."""
        self.root.tools_version += 1

    def tool_context(self) -> ToolContext:
        return ToolContext(
            thread=self.thread,
            root_thread=self.root.thread,
            host=self.host,
            settings=self.settings,
            permissions=self.permissions,
            read_only=bool(self.subagent and self.subagent.read_only),
            emit=self.emit,
            around_changes=self.features.around_changes,
            after_edit=self.features.after_edit,
            wait_for_store=self.services.store.flush,
            raise_if_cancelled=self.raise_if_cancelled,
        )

    def system_prompt(self, tools: Iterable[AnyTool] = ()) -> str:
        if self._instructions is None:
            self._instructions = self.features.each(Feature.instructions)
        about_tools = dict.fromkeys(tool.instructions for tool in tools if tool.instructions)
        sections = [*self._instructions, *about_tools, READ_ONLY if self.read_only else ""]
        if not self.host.attended:
            from runtime.agent.permissions.unattended import unattended_notice

            sections.append(unattended_notice(self.permissions))
        return system_prompt(self.thread, sections)

    def routing(self) -> RouteList:
        """The routes that a turn tries, in order."""
        if self.subagent:
            return task_routing(self.settings, self.thread.options, self.subagent.task)
        return main_routing(self.settings, self.thread.options.provider, self.thread.options.model)

    async def prompt(self, parts: Sequence[PromptPart]) -> StopReason:
        """Run a slash command or a turn, or join the running turn. Raises TalariaError when it fails."""
        from runtime.agent.prompts import run_prompt

        kept = [part for part in parts if not isinstance(part, Text) or part.text.strip()]
        try:
            return await self.steering.offer(kept) or await self._guard.run(lambda: run_prompt(self, kept))
        except Exception as error:
            self.services.home.secrets.mask_error(error)  # a front end will show it
            raise

    def reload_settings(self) -> None:
        """Take up the settings and rules as they are on disk. They then hold until the next prompt."""
        self.settings = self.root.options.applied_to(self.services.settings())
        self.warn_once(self.services.warnings())
        if not self.parent:
            self.permissions.begin_turn()

    def cancel(self) -> None:
        """Stops the running prompt, which then returns "cancelled"."""
        self._guard.stop()

    def raise_if_cancelled(self) -> None:
        self.root._guard.raise_if_stopped()

    def notify(self, notice: Notice) -> None:
        """Show a notice, and keep it in the transcript."""
        self.emit(notice)
        self.thread.append(notice)

    def warn_once(self, warnings: Sequence[TitledWarning]) -> None:
        """Show each warning that the user has not yet seen in this session."""
        for warning in warnings:
            if warning not in self.root._warned:
                self.root._warned.add(warning)
                self.emit(Notice(warning.heading, str(warning), "warning"))

    def set_options(self, **changes: Any) -> None:
        if changes.get("mode") == "plan" and self.mode != "plan":
            changes["mode_before_plan"] = self.thread.options.mode
        self.thread.update_options(**changes)
        self.emit(OptionsChanged())
        if "mode" in changes:
            self.features.each(Feature.after_mode_switch)

    def set_model(self, choice: str) -> None:
        """Raises ConfigError if the chosen model could not be used."""
        route = self.models.resolve(choice)
        self.set_options(provider=route.provider, model=route.model)
        self.features.each(Feature.after_model_switch)

    def set_effort(self, effort: str) -> None:
        effort = effort.lower()
        if effort not in ("default", *EFFORTS):
            raise ConfigError(f"Unknown effort {effort!r}. Use default, {', '.join(EFFORTS)}.")
        self.set_options(effort=effort)

    def set_title(self, title: str) -> None:
        self.thread.set_title(title)
        self.emit(TitleChanged(title))

    def spawn(self, work: Work) -> BackgroundTask:
        """Run something beside the turns, until it ends or the session closes. Its failure is only logged."""
        return self._background.spawn(work)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):  # a subagent is closed inside its parent's stopped turn
            await self._guard.aclose()
            await self._background.aclose()
            async with anyio.create_task_group() as closing:
                parts: list[Feature | Shared] = [*self.features.started, *self._shared.values()]
                for part in parts:
                    closing.start_soon(close_quietly, part)
                closing.start_soon(self.services.wires.release, self.thread.id)
            self._open_lock.close()

    def _new_permissions(self) -> Permissions:
        async def judge(instructions: str, question: str) -> str:
            return await self.side_tasks.ask("approval", instructions, question)

        def config() -> PermissionsConfig:
            return self.settings.config.permissions

        return Permissions(self.thread, self.services.home, self.host, judge, config, self.options.mode)
