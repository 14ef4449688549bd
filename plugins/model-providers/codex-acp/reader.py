"""Reads Codex's updates. It retries in silence and reports a failure as text, so errors are taken from `_meta`."""

import json
import re
from datetime import datetime, timedelta

from providers.agent_profile import TOOL_SERVER
from providers.errors import Kind, ProviderError
from providers.errors.classify import classify
from providers.events import ToolCard
from providers.ipc.jsonrpc import Json, dig
from providers.wires.acp.strict_reader import SerialReader

STATUS_IN_TEXT = re.compile(r"status:? ([45]\d\d)\b")
RESET_TIME = re.compile(r"try again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)", re.IGNORECASE)
WEBSOCKET = re.compile(r"wss?://|websocket", re.IGNORECASE)
# These have no switch, but they reach only our server, which has no resources.
RESOURCE_TOOLS = ("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource")


class CodexReader(SerialReader):
    """Keeps Codex's own text out of the reply, and fails at the first error that it reports."""

    agent = "Codex"
    own_tool_remedy = "Install the version of codex-acp that docs/acp-routes.md names."
    trailing_seconds = 0
    _own_text = ""  # the last text that no model wrote
    _has_failed = False

    def update(self, update: Json) -> None:
        if retry := dig(update, "_meta", "codex", "error"):
            self._cut_retry_short(retry)
        elif dig(update, "_meta", "codex", "threadStatus", "type") == "systemError":
            self._has_failed = True
        elif update.get("sessionUpdate") == "agent_message_chunk" and not update.get("messageId"):
            self._own_text = dig(update, "content", "text") or ""
        else:
            super().update(update)

    def is_ours(self, call: Json) -> bool:
        """Whether the call is to our server. An MCP call and a command have the same kind, so only `_meta` tells."""
        return bool(dig(call, "_meta", "is_mcp_tool_call")) and dig(call, "rawInput", "server") == TOOL_SERVER

    def own_tool(self, card: ToolCard) -> None:
        is_compaction = card.kind == "think"
        if not is_compaction and dig(card.arguments, "tool") not in RESOURCE_TOOLS:
            super().own_tool(card)

    def failure(self, stop_reason: str, text: str) -> ProviderError | None:
        if self._has_failed:
            return _error(self._own_text.strip())
        return super().failure(stop_reason, text)

    def explain(self, error: ProviderError) -> ProviderError:
        if error.kind is Kind.QUOTA and not error.reset_in:
            error.reset_in = seconds_until_reset(error.message, datetime.now())
        return error

    def _cut_retry_short(self, retry: Json) -> None:
        details = retry.get("additionalDetails") or retry.get("message") or ""
        # Where a proxy blocks WebSockets, Codex turns to HTTP only after these retries.
        if not WEBSOCKET.search(details):
            self.send(_error(details))


def seconds_until_reset(message: str, now: datetime) -> float | None:
    """Reads "Try again at 5:54 PM" or "at Jan 6th, 2027 3:14 AM". Both are in local time, with the seconds cut off."""
    match = RESET_TIME.search(message)
    if not match:
        return None
    day = match[1] + match[2] if match[1] else f"{now:%b %d, %Y}"
    reset = datetime.strptime(f"{day} {match[3]}", "%b %d, %Y %I:%M %p") + timedelta(minutes=1)
    return max(0, reset.timestamp() - now.timestamp())


def _error(text: str) -> ProviderError:
    if text.startswith("{"):  # it passes on the body of a 400, and of no other status
        return classify(400, {}, text)
    status = STATUS_IN_TEXT.search(text)
    error = classify(int(status[1]) if status else 200, {}, json.dumps({"message": text}))
    if "ran out of room" in text:
        error.kind = Kind.CONTEXT_OVERFLOW
    elif text.startswith(("stream disconnected", "Connection failed")) and error.kind is Kind.OVERLOADED:
        error.kind = Kind.CONNECTION
    return error
