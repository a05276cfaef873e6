"""Reads and rewrites what providers put in a LangChain message beside its tool calls."""

from __future__ import annotations

import json
from typing import Any

from langchain_core.messages import AIMessage

from .. import _stops
from .._messages import is_last
from .bridge import Review


def fields_of(message: AIMessage, call_id: str | None) -> dict[str, Any]:
    """What the provider said of a call beside its name and arguments."""
    for block in message.content:
        if isinstance(block, dict) and (block.get("call_id") or block.get("id")) == call_id:
            return {**(block.get("extras") or {}), **block}
    return {}


def stop_of(message: AIMessage) -> _stops.Stop:
    content = {"content": message.content, "refusal": message.additional_kwargs.get("refusal")}
    return max(_stops.of_fields(message.response_metadata), _stops.of_fields(content))


def cut_off_ids(message: AIMessage, written: list[Any], streamed: list[str]) -> set[str | None]:
    """The ids of the calls that must not run. LangChain lists invalid calls apart, which loses the order."""
    ids = [call["id"] for call in written]
    stop = stop_of(message)
    if stop is _stops.Stop.REFUSED:
        return set(ids)
    blocks = message.content if isinstance(message.content, list) else []
    places = {
        call_id: i
        for i, block in enumerate(blocks)
        if isinstance(block, dict) and (call_id := block.get("call_id") or block.get("id")) in ids
    }
    cut_off: set[str | None] = {call_id for call_id, i in places.items() if _stops.of_fields(blocks[i])}
    if stop is _stops.Stop.COMPLETE:
        return cut_off
    if places.keys() == set(ids):
        return cut_off | {call_id for call_id, i in places.items() if is_last(blocks, i)}
    raw = [call.get("id") for call in message.additional_kwargs.get("tool_calls") or ()]
    if order := next((order for order in (streamed, raw) if set(order) == set(ids)), None):
        return cut_off | {order[-1]}
    # An invalid call that ends like an object may have come before the last valid one.
    invalid = message.invalid_tool_calls
    if invalid and not (invalid[-1]["args"] or "").rstrip().endswith("}"):
        return cut_off | {invalid[-1]["id"]}
    return cut_off | {calls[-1]["id"] for calls in (message.tool_calls, invalid) if calls}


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
