"""The reader for an agent that we start with its own tools switched off."""

from providers.errors import Kind, ProviderError
from providers.events import ToolCard
from providers.ipc.jsonrpc import Json
from providers.wires.acp.reader import Reader


class StrictReader(Reader):
    """A reader that fails the attempt if the agent runs a tool of its own, or answers without having loaded ours.

    Either means that a switch no longer works, as after an update of the agent.
    """

    agent = "The agent"  # its name in messages
    own_tool_remedy = ""
    missing_tools_remedy = "Check that your organisation's policy allows MCP servers, and update the agent."

    def own_tool(self, card: ToolCard) -> None:
        """A model may try a tool that was removed, which is harmless. Only one that runs is a failure."""
        if card.status in ("in_progress", "completed"):
            self._reject(card.title)

    async def permission(self, call: Json) -> bool:
        card = self._merge(call)
        if card:
            self._reject(card.title)
        return card is None

    def require_our_tools(self) -> None:
        """Fail if the agent never listed our tools. If it cannot reach our server, it silently answers without them."""
        if self.scope.tools and not self.scope.listed:
            message = f"{self.agent} did not load Talaria's tools"
            self.send(ProviderError(Kind.UNAVAILABLE, message, remedy=self.missing_tools_remedy))

    def _reject(self, title: str) -> None:
        message = f"{self.agent} used a tool of its own ({title})"
        self.send(ProviderError(Kind.UNAVAILABLE, message, remedy=self.own_tool_remedy))


class SerialReader(StrictReader):
    """For an agent that loads our tools before it answers, and makes a call only once the one before has its result."""

    def update(self, update: Json) -> None:
        super().update(update)
        if self.announced:
            self.batch_size = 1

    def text(self, text: str) -> None:
        self.require_our_tools()
        super().text(text)
