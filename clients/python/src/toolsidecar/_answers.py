"""Results in the shapes of the model providers."""

from __future__ import annotations

import base64
from collections.abc import Sequence

from ._definitions import Format, Json
from ._results import Result
from .v1 import sidecar_pb2 as pb

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def answers(format: Format, calls: Sequence[tuple[Json, Result]]) -> list[Json]:
    """Return the messages that answer calls, each given as its block in the history and its result."""
    match format:
        case "openai":
            return [{"role": "tool", "tool_call_id": r.call_id, "content": r.text} for _, r in calls]
        case "openai-responses":
            return [_responses(block, result) for block, result in calls]
        case "anthropic":
            return [{"role": "user", "content": [_anthropic(block, result) for block, result in calls]}]
        case "bedrock":
            return [{"role": "user", "content": [_bedrock(result) for _, result in calls]}]
    return [{"role": "user", "parts": [_gemini(block, result) for block, result in calls]}]


def _images(result: Result) -> list[pb.ContentPart]:
    return [p for p in result.proto.content if result.ok and p.type == "image" and p.mime_type in _IMAGES]


def _base64(part: pb.ContentPart) -> str:
    return base64.b64encode(part.data).decode()


def _echo(block: Json, key: str) -> Json:
    return {key: block[key]} if block.get(key) else {}


def _responses(block: Json, result: Result) -> Json:
    item = {"type": block["type"] + "_output", "call_id": result.call_id, **_echo(block, "caller")}
    if block["type"] == "apply_patch_call":
        return {**item, "status": "completed" if result.ok else "failed", "output": result.text}
    images = [
        {"type": "input_image", "image_url": f"data:{p.mime_type};base64,{_base64(p)}", "detail": "auto"}
        for p in _images(result)
    ]
    return {
        **item,
        "output": [{"type": "input_text", "text": result.text}, *images] if images else result.text,
    }


def _anthropic(block: Json, result: Result) -> Json:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": p.mime_type, "data": _base64(p)}}
        for p in _images(result)
    ]
    return {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": [{"type": "text", "text": result.text}, *images] if images else result.text,
        "is_error": not result.ok,
        **_echo(block, "toolset_name"),
    }


def _bedrock(result: Result) -> Json:
    images = [
        {"image": {"format": p.mime_type.removeprefix("image/"), "source": {"bytes": p.data}}}
        for p in _images(result)
    ]
    status = "success" if result.ok else "error"
    content = [{"text": result.text}, *images]
    return {"toolResult": {"toolUseId": result.call_id, "content": content, "status": status}}


def _gemini(block: Json, result: Result) -> Json:
    call = block["functionCall"]
    response = {"output" if result.ok else "error": result.text}
    answer = {**_echo(call, "id"), "name": call["name"], "response": response}
    if images := [p for p in _images(result) if p.mime_type != "image/gif"]:
        answer["parts"] = [{"inlineData": {"mimeType": p.mime_type, "data": _base64(p)}} for p in images]
    return {"functionResponse": answer}
