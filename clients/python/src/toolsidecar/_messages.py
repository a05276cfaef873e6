"""Carries a provider's response to the sidecar as JSON, and the messages back."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ._results import Result, Status, escalations_of
from .v1 import sidecar_pb2 as pb

Format = Literal["openai", "openai-responses", "anthropic", "bedrock", "gemini"]


@dataclass(frozen=True)
class Turn:
    """What became of one assistant message."""

    # Append these in place of the message: it comes first, as the provider will take it back, and
    # then the results. Empty while paused.
    messages: list[dict[str, Any]]
    # Empty if the model called no tool.
    results: list[Result]
    idempotency_key: str

    @property
    def escalations(self) -> list[pb.Escalation]:
        return escalations_of(result.proto for result in self.results)

    @property
    def paused(self) -> bool:
        """A call waits for approval. Send the same message again later; what has run is replayed."""
        return any(result.status is Status.APPROVAL_REQUIRED for result in self.results)


def to_json(response: Any) -> str:
    return json.dumps(response, default=_plain)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        options = {"by_alias": True, "warnings": False}
        given = value.model_dump(exclude_unset=True, **options)
        return _with_nulls(value.model_dump(exclude_none=True, **options), given)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return dict(value) if isinstance(value, Mapping) else str(value)


def _with_nulls(fields: Any, given: Any) -> Any:
    """A null that the provider sent says something: as a stop reason, that its stream has not ended."""
    if isinstance(fields, dict) and isinstance(given, dict):
        return {key: _with_nulls(fields.get(key), given.get(key)) for key in {**fields, **given}}
    if isinstance(fields, list) and isinstance(given, list):
        return list(map(_with_nulls, fields, given))
    return fields


def require_stop_reason(message: Any) -> None:
    """An SDK's stream completes a call that was cut off, and keeps the reason outside of the message."""

    def field(holder: Any, name: str) -> Any:
        return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)

    def parsed(part: Any) -> bool:
        return type(part).__name__.startswith("Parsed")

    blocks = content if isinstance(content := field(message, "content"), list) else []
    openai = any(parsed(c) and field(c, "index") is not None for c in field(message, "tool_calls") or ())
    anthropic = any(map(parsed, blocks)) and any(field(block, "type") == "tool_use" for block in blocks)
    if (openai or anthropic) and not field(message, "usage") and not field(message, "stop_reason"):
        raise ValueError("this message is from a stream; give the whole response, or else its stop_reason=")


def from_json(reply: pb.RespondResponse) -> list[dict[str, Any]]:
    messages = json.loads(reply.messages_json)
    return _with_bytes(messages) if reply.format == "bedrock" else messages  # type: ignore[no-any-return]


def _with_bytes(value: Any, key: str = "") -> Any:
    """boto3 takes bytes where Bedrock's JSON has Base64."""
    if isinstance(value, dict) and key != "input":
        return {name: _with_bytes(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_bytes(item) for item in value]
    return base64.b64decode(value) if key in ("bytes", "redactedContent") else value
