"""Assistant messages in the shapes of the model providers."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _stops
from ._answers import answers
from ._definitions import Format, Json, safe_name
from ._results import Call, CutOffCall, Result, Status, json_object
from .v1 import sidecar_pb2 as pb

# Stands in for arguments that cannot be read. A model tends to repeat what it sees in its history.
UNREADABLE = '{"invalid_arguments": true}'
# What SDKs and responses add to a message, and no request takes.
_OUTPUT_ONLY = ("parsed", "parsed_arguments", "parsed_output", "created_by")
_PATCH_HEADS = {"create_file": "Add File", "update_file": "Update File", "delete_file": "Delete File"}


@dataclass(frozen=True)
class Turn:
    """What became of one assistant message."""

    # Append these in place of the message: it comes first, as the provider will take it back, and
    # then the results. Empty while paused.
    messages: list[Json]
    # Empty if the model called no tool.
    results: list[Result]
    idempotency_key: str

    @property
    def escalations(self) -> list[pb.Escalation]:
        return [r.proto.escalation for r in self.results if r.status is Status.APPROVAL_REQUIRED]

    @property
    def paused(self) -> bool:
        """A call waits for approval. Send the same message again later; what has run is replayed."""
        return bool(self.escalations)


def fresh_id(call_id: str, taken: set[str]) -> str:
    """Return `call_id`, or a new one if it is empty or taken, and add it to `taken`."""
    while not call_id or call_id in taken:
        seed = f"{call_id} {len(taken)}".encode(errors="replace")
        call_id = "call_" + hashlib.sha256(seed).hexdigest()[:24]
    taken.add(call_id)
    return call_id


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True, by_alias=True)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return copy.deepcopy(value)


class Message:
    """A copy of an assistant message, in which only the calls are ever changed."""

    def __init__(self, message: Any, stop_reason: str | None, text_parameter: Callable[[str], str]) -> None:
        """`text_parameter` names the parameter of a tool that takes a custom call's free text."""
        plain, self._format, stop = _unwrap(message)
        self._stop = max(stop, _stops.of_reason(stop_reason))
        self._blocks: list[Any]
        self._messages: list[Json]
        if isinstance(plain, list):
            if any(map(_is_part, plain)):
                raise ValueError("expected the whole assistant message, not its content or its tool_calls")
            self._blocks = self._messages = plain
        elif self._format == "gemini":
            self._blocks = list(map(_camel_call, plain.get("parts") or ()))
            # A candidate that was blocked has no parts, and Gemini takes no empty message back.
            self._messages = [{**plain, "role": "model", "parts": self._blocks}] if self._blocks else []
        elif isinstance(plain, dict) and plain.get("role") == "assistant":
            if plain.get("type") == "message" and "usage" in plain:  # A whole response of Anthropic's.
                plain = {"role": "assistant", "content": plain["content"]}
            blocks = plain.get("tool_calls") or plain.get("content")
            self._blocks, self._messages = blocks if isinstance(blocks, list) else [], [plain]
        else:
            raise ValueError("expected an assistant message, or the output of a Responses request")
        for item in self._messages:
            _strip(item)
        self._places: list[int] = []
        self.calls: list[Call] = []
        taken: set[str] = set()
        for i, block in enumerate(self._blocks):
            if found := _read(block, text_parameter):
                self._format, call = found
                self._places.append(i)
                call = call._replace(call_id=fresh_id(call.call_id, taken))
                cut_off = self._stop.cuts(is_last(self._blocks, i)) or _stops.of_fields(block)
                self.calls.append(CutOffCall(*call) if cut_off else call)

    def adopt(self, parse: Callable[[str], tuple[list[Call], str]], format: Format | None) -> None:
        """Turn the calls in the text into proper ones."""
        listed = self._format == "openai-responses"
        if self._format == "gemini":
            self._adopt_parts(parse)
            return
        messages = [m for m in self._messages if not listed or m.get("type") == "message"]
        calls = [call for message in messages for call in take_calls(message, parse)]
        if not calls:
            return
        if listed:
            self._messages[:] = [m for m in self._messages if m.get("type") != "message" or m.get("content")]
        else:
            self._format = format or self._format
            self._blocks = _room_for_calls(self._messages[0], self._format)
        self._append(calls)

    def _adopt_parts(self, parse: Callable[[str], tuple[list[Call], str]]) -> None:
        said = {"content": [part for part in self._blocks if not part.get("thought")]}
        if calls := take_calls(said, parse):
            self._blocks[:] = [*(part for part in self._blocks if part.get("thought")), *said["content"]]
            self._append(calls)

    def _append(self, calls: list[Call]) -> None:
        self.calls = [CutOffCall(*call) if self._stop.cuts(last=False) else call for call in calls]
        self._places = list(range(len(self._blocks), len(self._blocks) + len(calls)))
        self._blocks.extend({} for _ in calls)

    def answer(self, groups: Sequence[Sequence[Result]], repaired: Callable[[Call], str]) -> list[Json]:
        """Return the message with a block for each call that was made, and then the results."""
        answered: list[tuple[Json, Result]] = []
        for place, call, group in reversed(list(zip(self._places, self.calls, groups, strict=True))):
            original, blocks = self._blocks[place], []
            if original.get("type") in ("custom", "custom_tool_call", "apply_patch_call"):
                original["id" if self._format == "openai" else "call_id"] = call.call_id
                answered.insert(0, (original, _as_one(group, call)))
                continue
            for i, result in enumerate(group):
                # The arguments of a large call are not echoed, and only an envelope's differ from ours.
                written = call if result.call.tool == call.tool else result.call
                text = written.arguments
                if not isinstance(text, str):
                    text = json.dumps(text, default=str)
                if isinstance(call, CutOffCall) and result.status is Status.REFUSED:
                    text = UNREADABLE  # What an SDK made of it would look like a call to send again.
                elif json_object(text) is None:
                    text = repaired(written) if result.repairs else "{}"
                made = Call(safe_name(result.tool or written.tool), text, result.call_id)
                if i == 0 and _namespace(original):
                    made = made._replace(tool=safe_name(original.get("name") or ""))
                blocks.append(_write(self._format, original if i == 0 else {}, made, text))
            answered[:0] = zip(blocks, group, strict=True)
            self._blocks[place : place + 1] = blocks
        return [*self._messages, *answers(self._format, answered)] if answered else self._messages


def _as_one(group: Sequence[Result], call: Call) -> Result:
    """A call in free text keeps its one block, even if the text was an envelope of several."""
    if len(group) == 1 and group[0].call_id == call.call_id:
        return group[0]
    text = "\n\n".join(result.text for result in group)
    return Result(pb.ToolResult(call_id=call.call_id, status=group[0].proto.status, text=text), call)


def _camel_call(part: Json) -> Json:
    """Gemini takes both spellings of a field, and its SDK writes either."""
    return {"functionCall" if key == "function_call" else key: v for key, v in part.items() if v is not None}


def _strip(message: Any) -> None:
    if not isinstance(message, dict):
        return
    calls = message.get("tool_calls") or []
    content = message["content"] if isinstance(message.get("content"), list) else []
    for fields in [message, *content, *calls, *(call.get("function") for call in calls)]:
        if isinstance(fields, dict):
            for key in _OUTPUT_ONLY:
                fields.pop(key, None)
    for call in calls:
        call.pop("index", None)
    message.pop("annotations", None)
    if not calls:
        message.pop("tool_calls", None)
    if isinstance(message.get("audio"), dict):
        message["audio"] = {"id": message["audio"].get("id")}


def _unwrap(given: Any) -> tuple[Any, Format, _stops.Stop]:
    """Take the message out of a whole response, with its likely format and why it ended."""
    plain = _plain(given)
    stop = _stops.of_fields(plain)
    match plain:
        case {"object": "response", "output": list(items)} | list(items):
            refused = any(_stops.of_fields(item) is _stops.Stop.REFUSED for item in items)
            return items, "openai-responses", _stops.Stop.REFUSED if refused else stop
        case {"choices": [{"message": message} as choice]}:
            return message, "openai", max(_stops.of_fields(choice), _stops.of_fields(message))
        case {"message": dict(message)}:
            return message, "openai", max(stop, _stops.of_fields(message))
        case {"candidates": [dict(candidate)]}:
            return candidate.get("content") or {}, "gemini", _stops.of_fields(candidate)
        case {"content": {"role": "model"} as content}:
            return content, "gemini", stop
        case {"role": "model"}:
            return plain, "gemini", stop
        case {"output": {"message": message}}:
            return message, "bedrock", stop
        case {"type": "message", "usage": _}:
            # Anthropic's is null only in the snapshot of a stream that has not ended.
            fields = given if isinstance(given, Mapping) else getattr(given, "model_fields_set", ())
            unfinished = "stop_reason" in fields and plain.get("stop_reason") is None
            return plain, "anthropic", _stops.Stop.CUT_OFF if unfinished else stop
        case {"content": [dict(first), *_]}:
            return plain, "anthropic" if "type" in first else "bedrock", stop
    return plain, "openai", stop


def is_last(blocks: Sequence[Any], place: int) -> bool:
    """Report whether the model wrote nothing after a block. Some servers put a message's text last."""
    return all(
        isinstance(b, dict) and (b.get("type") == "message" or b.get("text") == "")
        for b in blocks[place + 1 :]
    )


def take_calls(message: Json, parse: Callable[[str], tuple[list[Call], str]]) -> list[Call]:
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


def _room_for_calls(message: Json, format: Format) -> list[Any]:
    """Return the list of the message in which calls stand."""
    content = message["content"]
    blocks: list[Any] = []
    if format == "openai":
        message.update(content=content or None, tool_calls=blocks)
        return blocks
    if format in ("openai-responses", "gemini"):
        raise ValueError(f"for {format}, give its own response, not a message in another shape")
    if isinstance(content, list):
        blocks = content
    elif content:
        blocks = [{"type": "text", "text": content} if format == "anthropic" else {"text": content}]
    message["content"] = blocks
    return blocks


def _is_part(item: Any) -> bool:
    """Only the Responses API has items that stand in the history by themselves."""
    found = _read(item, lambda _: "")
    return found[0] != "openai-responses" if found else isinstance(item, dict) and "text" in item


def _namespace(block: Json) -> str:
    return str(block.get("namespace") or block.get("toolset_name") or "")


def qualified(name: str, fields: Json) -> str:
    """The name of a call with these fields. The "delete" of a namespace is not the session's own.

    A tool that the provider loads late has its own name for a namespace.
    """
    namespace = _namespace(fields)
    return name if namespace in ("", name) else f"{namespace}.{name}"


def _patch(operation: Json) -> str:
    head = f"*** {_PATCH_HEADS.get(operation.get('type', ''))}: {operation.get('path', '')}"
    diff = (operation.get("diff") or "").removesuffix("\n")
    return "\n".join(filter(None, ["*** Begin Patch", head, diff, "*** End Patch"]))


def _read(block: Any, text_parameter: Callable[[str], str]) -> tuple[Format, Call] | None:
    def call(fields: Json, arguments: str, call_id: Any) -> Call:
        return Call(qualified(fields.get("name") or "", fields), fields.get(arguments), call_id or "")

    def custom(fields: Json, call_id: Any) -> Call:
        made, text = call(fields, "input", call_id), fields.get("input") or ""
        key, parsed = text_parameter(made.tool), json_object(text)
        return (
            made
            if parsed is not None and (key == "input" or key in parsed)
            else made._replace(arguments={key: text})
        )

    match block:
        case {"type": "custom", "custom": dict(fields)}:
            return "openai", custom(fields, block.get("id"))
        case {"type": "custom_tool_call"}:
            return "openai-responses", custom(block, block.get("call_id"))
        case {"type": "apply_patch_call", "operation": dict(operation)}:
            return "openai-responses", Call(
                "apply_patch", {"input": _patch(operation)}, block.get("call_id") or ""
            )
        case {"functionCall": dict(fields)}:
            return "gemini", call(fields, "args", fields.get("id"))
        case {"function": dict(function)}:
            return "openai", call(function, "arguments", block.get("id"))
        case {"type": "function_call"}:
            return "openai-responses", call(block, "arguments", block.get("call_id"))
        case {"type": "tool_use"}:
            return "anthropic", call(block, "input", block.get("id"))
        case {"toolUse": dict(use)} if use.get("type") != "server_tool_use":
            return "bedrock", call(use, "input", use.get("toolUseId"))
    return None


def _write(format: Format, block: Json, call: Call, arguments: str) -> Json:
    """Keep the other fields of `block`, where some providers put a signature."""
    name, call_id = call.tool, call.call_id
    match format:
        case "openai":
            function = {**block.get("function", {}), "name": name, "arguments": arguments}
            return {**block, "id": call_id, "type": "function", "function": function}
        case "openai-responses":
            return {
                **block,
                "type": "function_call",
                "call_id": call_id,
                "name": name,
                "arguments": arguments,
            }
        case "anthropic":
            return {**block, "type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
        case "gemini":
            # The id is kept as it came: some of Gemini's APIs give none, and take none.
            fields = {**block.get("functionCall", {}), "name": name, "args": json.loads(arguments)}
            return {**block, "functionCall": fields}
    use = {"toolUseId": call_id, "name": name, "input": json.loads(arguments)}
    return {**block, "toolUse": {**block.get("toolUse", {}), **use}}
