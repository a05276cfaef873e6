"""Reads why a provider stopped a model, to tell which of its calls may be incomplete.

An SDK completes arguments that were cut off to a valid object, so the arguments do not tell.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any


class Stop(enum.IntEnum):
    """A greater one holds more calls back."""

    COMPLETE = 0
    # The last thing that the model wrote is incomplete.
    CUT_OFF = 1
    # The provider withdrew the message.
    REFUSED = 2

    def cuts(self, last: bool) -> bool:
        """Report whether a call must not run. `last` says that the model wrote nothing after it."""
        return self is Stop.REFUSED or (self is Stop.CUT_OFF and last)


_CUT_OFF = {
    "length",
    "model_length",
    "max_tokens",
    "max_output_tokens",
    "model_context_window_exceeded",
    "malformed_function_call",
    "malformed_tool_use",
    "malformed_model_output",
    "insufficient_system_resource",
    "token_limit",
    "time_limit",
    "timeout",
    "error_limit",
    "network_error",
    "abort",
    "error",
    # These are the status of a response, or of one of its items.
    "incomplete",
    "in_progress",
    "cancelled",
    "failed",
}
_REFUSED = {
    "refusal",
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "safety",
    "recitation",
    "blocklist",
    "prohibited_content",
    "spii",
    "image_safety",
    "model_armor",
    "language",
    "error_toxic",
    "sensitive",
}
_KEYS = (
    "finish_reason",
    "native_finish_reason",
    "stop_reason",
    "stopReason",
    "finishReason",
    "done_reason",
    "status",
)


def of_reason(reason: object) -> Stop:
    word = str(getattr(reason, "name", reason)).lower()
    if _names(word, _REFUSED):
        return Stop.REFUSED
    return Stop.CUT_OFF if _names(word, _CUT_OFF) else Stop.COMPLETE


def _names(word: str, reasons: set[str]) -> bool:
    """LangChain joins the reasons of a stream's chunks, so one that came twice reads "lengthlength"."""
    return any(word.endswith(r) and word.replace(r, "") in ("", "tool_calls", "stop") for r in reasons)


def of_fields(fields: Any) -> Stop:
    """Read a response, a choice, a message or an item of any provider, as a mapping."""
    if not isinstance(fields, Mapping):
        return Stop.COMPLETE
    content = fields.get("content")
    parts = [fields, *content] if isinstance(content, list) else [fields]
    if any(isinstance(part, Mapping) and part.get("refusal") for part in parts):
        return Stop.REFUSED
    details = fields.get("incomplete_details")
    reason = details.get("reason") if isinstance(details, Mapping) else None
    return max(map(of_reason, [reason, *map(fields.get, _KEYS)]))
