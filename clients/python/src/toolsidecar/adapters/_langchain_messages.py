"""Reads and rewrites what providers put in a LangChain message beside its tool calls."""

from __future__ import annotations

import json
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk

from ._history import reasons_of
from ._review import Review


def fields_of(message: AIMessage, call_id: str | None) -> dict[str, Any]:
    """What the provider said of a call beside its name and arguments."""
    for block in message.content:
        if isinstance(block, dict) and (block.get("call_id") or block.get("id")) == call_id:
            return {**(block.get("extras") or {}), **block}
    return {}


def stop_reasons(message: AIMessage) -> list[Any]:
    parts = [message.additional_kwargs, *(block for block in message.content if isinstance(block, dict))]
    refusals = ["refusal" for part in parts if part.get("refusal")]
    reasons = [*reasons_of(message.response_metadata), *refusals]
    # A stream's arguments have been completed, so without a reason they cannot be trusted.
    return reasons or (["missing_from_stream"] if isinstance(message, AIMessageChunk) else [])


def calls_of(message: AIMessage, streamed: list[str]) -> tuple[list[Any], bool]:
    """The calls in their order, and whether the last valid one may in truth have come last.

    LangChain lists the invalid calls apart, which loses the order.
    """
    valid, invalid = message.tool_calls, message.invalid_tool_calls
    calls: list[Any] = [*valid, *invalid]
    blocks = [b.get("call_id") or b.get("id") for b in message.content if isinstance(b, dict)]
    raw = [call.get("id") for call in message.additional_kwargs.get("tool_calls") or ()]
    if order := next((o for o in (blocks, streamed, raw) if all(call["id"] in o for call in calls)), None):
        return sorted(calls, key=lambda call: order.index(call["id"])), False
    # A call that does not end like an object is where the message was cut.
    return calls, bool(valid and invalid) and (invalid[-1]["args"] or "").rstrip().endswith("}")


def reviewed_block(block: Any, reviews: dict[str, Review]) -> Any:
    """Some providers' calls also stand among the content, and are sent back from there."""
    if not isinstance(block, dict) or not (r := reviews.get(block.get("call_id") or block.get("id") or "")):
        return block
    match block.get("type"):
        case "function_call":
            return {**block, "name": r["name"], "arguments": r["arguments"]}
        case "tool_use":
            return {**block, "name": r["name"], "input": json.loads(r["arguments"])}
        case "tool_call" | "invalid_tool_call":
            rest = {key: value for key, value in block.items() if key != "error"}
            return {**rest, "type": "tool_call", "name": r["name"], "args": json.loads(r["arguments"])}
    return block
