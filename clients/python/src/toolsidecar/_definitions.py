"""Tool definitions in the shapes that the model providers accept."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from ._results import json_object
from .v1 import sidecar_pb2 as pb

Format = Literal["openai", "openai-responses", "anthropic", "bedrock", "gemini"]
Json = dict[str, Any]

# Providers refuse these at the top of a schema. The sidecar still checks calls against the real one.
_NOT_AT_TOP = ("anyOf", "oneOf", "allOf", "$ref", "not", "enum", "const", "if", "then", "else")
# How many references and alternatives of one schema are followed.
_MAX_PARTS = 256


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unknown_tool"


def define(tools: Sequence[pb.Tool], format: Format) -> list[Json]:
    """Return the value of a request's `tools`."""
    described = [
        ({"name": safe_name(tool.name), "description": tool.description or tool.name}, parameters(tool))
        for tool in tools
    ]
    match format:
        case "openai":
            return [{"type": "function", "function": {**about, "parameters": s}} for about, s in described]
        case "openai-responses":
            return [{"type": "function", **about, "parameters": s, "strict": False} for about, s in described]
        case "anthropic":
            return [{**about, "input_schema": _with_plain_keys(s)} for about, s in described]
        case "bedrock":
            return [
                {"toolSpec": {**about, "inputSchema": {"json": _with_plain_keys(s)}}}
                for about, s in described
            ]
        case "gemini":
            declarations = [{**about, "parametersJsonSchema": s} for about, s in described]
            return [{"functionDeclarations": declarations}] if declarations else []
    raise ValueError(f"the format is openai, openai-responses, anthropic, bedrock or gemini, not {format!r}")


def parameters(tool: pb.Tool) -> Json:
    """The tool's schema as one plain object, which allows at least what the real one does."""
    root = json_object(tool.input_schema_json) or {}
    schema = {key: value for key, value in root.items() if key not in _NOT_AT_TOP}
    schema["type"] = "object"
    if not root.keys().isdisjoint(_NOT_AT_TOP):
        merger = _Merger(root)
        required = merger.add(root)
        schema["properties"] = {
            k: v[0] if len(v) == 1 else {"anyOf": v} for k, v in merger.properties.items()
        }
        if required:
            schema["required"] = required
        if merger.notes:
            schema["description"] = " ".join([str(root.get("description", "")), *merger.notes]).strip()
    if not isinstance(schema.get("properties"), dict):
        schema["properties"] = {}
    _normalize(schema)
    return schema


def _with_plain_keys(schema: Json) -> Json:
    """Anthropic refuses a request for one parameter such as "$filter". It is then described in words."""
    odd = {k: v for k, v in schema["properties"].items() if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", k)}
    if not odd:
        return schema
    required = _of_type(schema, "required", list)
    notes = [
        f"{'Also give' if key in required else 'Also takes'} the key {json.dumps(key)}: {json.dumps(value)}."
        for key, value in odd.items()
    ]
    return {
        **{k: v for k, v in schema.items() if k not in ("additionalProperties", "unevaluatedProperties")},
        "properties": {key: value for key, value in schema["properties"].items() if key not in odd},
        "required": [key for key in required if key not in odd],
        "description": " ".join([str(schema.get("description", "")), *notes]).strip(),
    }


class _Merger:
    """Gathers the properties of a schema's alternatives."""

    def __init__(self, root: Json) -> None:
        self.properties: dict[str, list[Any]] = {}
        # What the merged schema no longer says.
        self.notes: list[str] = []
        self._root, self._left = root, _MAX_PARTS

    def add(self, schema: Any) -> list[str]:
        """Take the properties of `schema`, and return the keys that it always requires."""
        self._left -= 1
        if not isinstance(schema, dict) or self._left < 0:
            return []
        for key, value in _of_type(schema, "properties", dict).items():
            if value not in self.properties.setdefault(key, []):
                self.properties[key].append(value)
        required = [key for key in _of_type(schema, "required", list) if isinstance(key, str)]
        for part in [self._resolve(_of_type(schema, "$ref", str)), *_of_type(schema, "allOf", list)]:
            required += self.add(part)
        for keyword in ("anyOf", "oneOf"):
            choices = [self.add(part) for part in _of_type(schema, keyword, list)]
            common = [key for choice in choices[:1] for key in choice if all(key in c for c in choices)]
            required += common
            own = [" and ".join(key for key in choice if key not in common) for choice in choices]
            if own and all(own):
                self.notes.append(f"Give {', or '.join(own)}.")
        for keyword in ("then", "else"):
            self.add(schema.get(keyword))
        return list(dict.fromkeys(required))

    def _resolve(self, reference: str) -> Any:
        node: Any = self._root if reference.startswith("#/") else None
        for key in reference.split("/")[1:]:
            node = node.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node


def _of_type(schema: Json, keyword: str, kind: type) -> Any:
    return schema[keyword] if isinstance(schema.get(keyword), kind) else kind()


def _upgrade(node: Json) -> bool:
    """Rewrite the keywords of old drafts that draft 2020-12 does not allow. Report whether there were any."""
    changed = False
    if isinstance(node.get("items"), list):
        if listed := node["items"]:
            node["prefixItems"] = listed
        node["items"], changed = {}, True
        node.pop("additionalItems", None)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool):
            changed = True
            if node.pop(exclusive) and bound in node:
                node[exclusive] = node.pop(bound)
    return changed


def _normalize(root: Json) -> None:
    """OpenAI refuses an array that does not say what it holds, and Anthropic reads only draft 2020-12."""
    nodes: list[Any] = [root]
    while nodes:
        if not isinstance(node := nodes.pop(), dict):
            continue
        if _upgrade(node):
            root.pop("$schema", None)
        if node.get("type") == "array" or "array" in _of_type(node, "type", list):
            node.setdefault("items", {})
        nodes += [node.get("items"), node.get("additionalProperties")]
        for keyword in ("properties", "$defs", "definitions"):
            nodes += _of_type(node, keyword, dict).values()
        for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            nodes += _of_type(node, keyword, list)
