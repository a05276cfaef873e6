"""Helps to rewrite a model's message in a framework's own types."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable, Container, Mapping
from typing import Any

from .._results import Call, Result
from ..v1 import sidecar_pb2 as pb

# Stands in for a name that means no tool, in frameworks that would raise on it. No model is shown it.
UNKNOWN_TOOL = "unknown_tool"
# Stands in for arguments that cannot be read. A model tends to repeat what it sees in its history.
UNREADABLE = '{"invalid_arguments": true}'
_REASONS = ("finish_reason", "native_finish_reason", "stopReason", "finishReason", "done_reason")


def stand_in(name: str, taken: Container[str]) -> str:
    """The name in the history of a call that means no tool. Providers take it, and no tool has it."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64])
    return safe if safe and safe not in taken else UNKNOWN_TOOL


def fresh_id(call_id: str, taken: set[str]) -> str:
    """Return `call_id`, or a new one if it is empty or taken, and add it to `taken`."""
    while not call_id or call_id in taken:
        seed = hashlib.sha256(f"{call_id} {len(taken)}".encode(errors="replace")).digest()
        call_id = base64.b32encode(seed).decode()[:9]  # Mistral takes only nine letters and digits.
    taken.add(call_id)
    return call_id


def qualified(name: str, fields: Mapping[str, Any]) -> str:
    """The "delete" of a namespace is not the session's own. A tool that loads late is its own namespace."""
    namespace = fields.get("namespace") or fields.get("toolset_name") or name
    return name if namespace == name else f"{namespace}.{name}"


def reasons_of(fields: Mapping[str, Any] | None) -> list[Any]:
    """What a provider's fields say of why the model stopped. The sidecar knows what that means."""
    fields = fields or {}
    reasons = [fields.get(key) for key in _REASONS]
    # Beside a finish_reason, vLLM has the token that ended the message under this key.
    reasons.append(None if fields.get("finish_reason") else fields.get("stop_reason"))
    reasons.append((fields.get("incomplete_details") or {}).get("reason") or fields.get("status"))
    return [reason for reason in [*reasons, fields.get("refusal") and "refusal"] if reason]


def take_calls(message: dict[str, Any], parse: Callable[[str], tuple[list[Call], str]]) -> list[Call]:
    """Remove the calls from a message's text. Its parts are read as one: a quotation may span them."""
    content = message.get("content") or ""
    if isinstance(content, str):
        calls, rest = parse(content)
        if calls:
            message["content"] = rest
        return calls
    texts = [part for part in content if _is_text(part)]
    calls, rest = parse("".join(part if isinstance(part, str) else part["text"] for part in texts))
    if calls:
        kept = [rest if isinstance(texts[0], str) else {**texts[0], "text": rest}] if rest else []
        message["content"] = [*(part for part in content if not _is_text(part)), *kept]
    return calls


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or ("text" in part and part.get("type", "text") in ("text", "output_text"))


def images_of(result: Result) -> list[pb.ContentPart]:
    """The images of a result that providers take."""
    kinds = ("image/png", "image/jpeg", "image/gif", "image/webp")
    return [p for p in result.proto.content if result.ok and p.type == "image" and p.mime_type in kinds]
