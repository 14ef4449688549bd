"""Reads Claude Code's updates. A failure looks like a reply, and only its SDK's messages tell the two apart."""

import json
import time

from providers.errors import Kind, ProviderError
from providers.errors.classify import classify
from providers.ipc.jsonrpc import Json, dig
from providers.wires.acp.strict_reader import SerialReader

NO_MODEL = "<synthetic>"  # the `model` of a message that Claude Code wrote itself
KINDS = {"rate_limit": Kind.RATE_LIMIT, "billing_error": Kind.QUOTA, "model_not_found": Kind.NOT_FOUND}


class ClaudeReader(SerialReader):
    """Keeps Claude Code's own messages out of the reply, and turns them into failures."""

    agent = "Claude Code"
    own_tool_remedy = "Install the version of claude-agent-acp that docs/acp-routes.md names."
    trailing_seconds = 0
    _own_message_id = ""  # of the last message that no model wrote
    _resets_at: float | None = None  # set while the plan is spent

    def extension(self, method: str, params: Json) -> None:
        event = params.get("message") or {}
        if limit := event.get("rate_limit_info"):
            self._resets_at = limit.get("resetsAt") if limit.get("status") == "rejected" else None
        elif dig(event, "message", "model") == NO_MODEL:
            self._own_message_id = dig(event, "message", "id")
            self.reported_error = self._error_in(event)
        else:
            self.reported_error = None  # it has recovered

    def update(self, update: Json) -> None:
        if update.get("messageId") == self._own_message_id:
            return
        super().update(update)

    def _error_in(self, event: Json) -> ProviderError | None:
        cause = event.get("error")
        if not cause:
            return None
        text = dig(event, "message", "content", 0, "text") or cause
        status = event.get("api_error_status")
        text = text.removeprefix("API Error: ").removeprefix(f"{status} ")
        error = classify(status or 200, {}, json.dumps({"message": text, "type": event.get("api_error_type")}))
        error.kind = KINDS.get(cause, error.kind)
        if not status and "connect" in text.lower():
            error.kind = Kind.CONNECTION
        if cause == "rate_limit" and self._resets_at:
            error.kind, error.reset_in = Kind.QUOTA, max(0, self._resets_at - time.time())
        return error
