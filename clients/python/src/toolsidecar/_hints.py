"""Turns type hints into JSON Schema, and JSON into values of those types."""

from __future__ import annotations

import collections.abc as abc
import contextlib
import dataclasses
import datetime as dt
import decimal
import enum
import inspect
import json
import pathlib
import sys
import types
import typing
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from . import _docstring

Schema = dict[str, Any]
Decoder = Callable[[Any], Any]

MISSING: Any = inspect.Parameter.empty


class Field(NamedTuple):
    name: str
    hint: Any
    required: bool
    default: Any = MISSING


def _iso(kind: Any) -> Decoder:
    return lambda text: kind.fromisoformat(text.replace("Z", "+00:00"))  # Python 3.10 reads no "Z".


_SCALARS: dict[Any, tuple[Schema, tuple[type, ...], Decoder]] = {
    str: ({"type": "string"}, (str,), str),
    int: ({"type": "integer"}, (int,), int),
    float: ({"type": "number"}, (int, float), float),
    bool: ({"type": "boolean"}, (bool,), bool),
    type(None): ({"type": "null"}, (type(None),), lambda _: None),
    dt.datetime: ({"type": "string", "format": "date-time"}, (str,), _iso(dt.datetime)),
    dt.date: ({"type": "string", "format": "date"}, (str,), dt.date.fromisoformat),
    dt.time: ({"type": "string", "format": "time"}, (str,), _iso(dt.time)),
    uuid.UUID: ({"type": "string", "format": "uuid"}, (str,), uuid.UUID),
    pathlib.Path: ({"type": "string"}, (str,), pathlib.Path),
    # As a string, which keeps every digit. The sidecar turns a number into one.
    decimal.Decimal: ({"type": "string", "pattern": r"^-?\d+(\.\d+)?$"}, (str,), decimal.Decimal),
}
_COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    tuple: tuple,
}


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}, got {type(value).__name__}")
    return value


def _from_pydantic(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("pydantic", "annotated_types")


class Reader:
    """Reads the hints of one function. A decoder raises TypeError or ValueError for what does not fit."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names = dict(names)
        self._records: dict[type, tuple[Schema, Decoder]] = {}

    def hints(self, owner: Any) -> dict[str, Any]:
        try:
            return typing.get_type_hints(owner, include_extras=True)
        except NameError:  # The type may be local to the function that declares the tool.
            return typing.get_type_hints(owner, localns=self._names, include_extras=True)

    def fields(self, fields: Iterable[Field], descriptions: Mapping[str, str]) -> tuple[Schema, Decoder]:
        properties: dict[str, Schema] = {}
        decoders: dict[str, Decoder] = {}
        required: list[str] = []
        filled: dict[str, Callable[[], Any]] = {}
        for name, hint, needed, default in fields:
            if _from_pydantic(default) and hasattr(default, "is_required"):  # x: int = Field(...)
                hint, needed = Annotated[hint, default], default.is_required()
                if not needed:
                    filled[name] = lambda f=default: f.get_default(call_default_factory=True)  # type: ignore[misc]
                default = MISSING
            schema, decoders[name] = self.read(hint)
            properties[name] = schema = dict(schema)
            if descriptions.get(name):
                schema.setdefault("description", descriptions[name])
            if needed:
                required.append(name)
            elif default is not MISSING:
                with contextlib.suppress(TypeError, ValueError):
                    schema["default"] = json.loads(dumps(default, strict=True))

        def decode(value: Any) -> dict[str, Any]:
            if not set(required) <= _expect(value, dict).keys() <= decoders.keys():
                raise ValueError("the keys do not fit")
            decoded = {name: make() for name, make in filled.items() if name not in value}
            for name, item in value.items():
                try:
                    decoded[name] = decoders[name](item)
                except (TypeError, ValueError) as error:
                    raise ValueError(f"{name}: {error}") from None
            return decoded

        schema = {"type": "object", "properties": properties, "required": required}
        return {**schema, "additionalProperties": False}, decode

    def read(self, hint: Any) -> tuple[Schema, Decoder]:
        origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object or hint is MISSING:
            return {}, lambda value: value
        if origin is Annotated:
            notes = [arg for arg in args[1:] if isinstance(arg, str)]
            constrained = any(map(_from_pydantic, args[1:]))
            schema, decode = self._by_pydantic(hint) if constrained else self.read(args[0])
            return ({**schema, "description": notes[0]} if notes else schema), decode
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            return self.read(args[0])
        if hasattr(hint, "__supertype__"):
            return self.read(hint.__supertype__)
        if origin is typing.Union or origin is types.UnionType:
            return self._union(args)
        if origin is Literal or isinstance(hint, enum.EnumMeta):
            return _options(args or list(hint))
        if origin in _SCALARS:
            schema, kinds, convert = _SCALARS[origin]
            return schema, lambda value: convert(_expect(value, *kinds))
        if origin is tuple and args and args[-1] is not ...:
            return self._tuple(args)
        if origin in _COLLECTIONS:
            items, item = self.read(args[0] if args else Any)
            schema = {"type": "array", "items": items}
            return schema, lambda value: _COLLECTIONS[origin](map(item, _expect(value, list)))
        if origin in (dict, abc.Mapping, abc.MutableMapping) and (not args or args[0] in (str, Any)):
            values, item = self.read(args[1] if args else Any)
            schema = {"type": "object", "additionalProperties": values or True}
            return schema, lambda value: {k: item(v) for k, v in _expect(value, dict).items()}
        is_record = dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__")
        if isinstance(hint, type) and is_record and not hasattr(hint, "__pydantic_core_schema__"):
            return self._record(hint)
        return self._by_pydantic(hint)

    def _union(self, members: tuple[Any, ...]) -> tuple[Schema, Decoder]:
        branches = [self.read(member) for member in members]

        def decode(value: Any) -> Any:
            if type(value) in members:
                return value
            problems = []
            for _, branch in branches:
                try:
                    return branch(value)
                except (TypeError, ValueError) as error:
                    problems.append(str(error))
            raise ValueError("; ".join(problems))

        return {"anyOf": [schema for schema, _ in branches]}, decode

    def _tuple(self, members: tuple[Any, ...]) -> tuple[Schema, Decoder]:
        schemas, decoders = zip(*map(self.read, members), strict=True)
        size = {"minItems": len(members), "maxItems": len(members)}
        # Some providers refuse an array without "items".
        schema = {"type": "array", "prefixItems": list(schemas), "items": {}, **size}
        return schema, lambda value: tuple(d(v) for d, v in zip(decoders, _expect(value, list), strict=True))

    def _record(self, kind: Any) -> tuple[Schema, Decoder]:
        if kind in self._records:
            return self._records[kind]
        name = self._free_name(kind.__name__)
        self.definitions[name] = {}
        self._records[kind] = {"$ref": "#/$defs/" + name}, lambda value: kind(**decode(value))
        self._names.setdefault(kind.__name__, kind)
        hints = self.hints(kind)
        if dataclasses.is_dataclass(kind):
            unset = dataclasses.MISSING
            fields = [
                Field(f.name, hints[f.name], f.default_factory is unset)
                if f.default is unset
                else Field(f.name, hints[f.name], False, f.default)
                for f in dataclasses.fields(kind)
                if f.init
            ]
        else:
            fields = [Field(key, hint, _key_required(kind, key, hint)) for key, hint in hints.items()]
        self.definitions[name], decode = self.fields(fields, _docstring.parse(kind.__doc__)[1])
        return self._records[kind]

    def _free_name(self, name: str) -> str:
        while name in self.definitions:
            name += "_"
        return name

    def _by_pydantic(self, hint: Any) -> tuple[Schema, Decoder]:
        try:
            adapter = sys.modules["pydantic"].TypeAdapter(hint)
            schema = adapter.json_schema()
            if any(self.definitions.get(name, d) != d for name, d in schema.get("$defs", {}).items()):
                prefix = f"{len(self.definitions)}_"
                schema = adapter.json_schema(ref_template="#/$defs/" + prefix + "{model}")
                schema["$defs"] = {prefix + name: d for name, d in schema["$defs"].items()}
        except Exception as error:
            raise TypeError(f"{hint!r} has no JSON Schema; use a simpler type, or pass schema=") from error
        self.definitions.update(schema.pop("$defs", {}))

        def decode(value: Any) -> Any:
            try:
                return adapter.validate_json(json.dumps(value))
            except sys.modules["pydantic"].ValidationError as error:
                problems = (" ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
                raise ValueError("; ".join(problems)) from None

        return schema, decode


def _key_required(kind: Any, key: str, hint: Any) -> bool:
    """A TypedDict does not see Required and NotRequired in hints that were strings."""
    marker = getattr(typing.get_origin(hint), "_name", None)
    return marker == "Required" or (marker != "NotRequired" and key in kind.__required_keys__)


def _options(options: Iterable[Any]) -> tuple[Schema, Decoder]:
    by_value = {o.value if isinstance(o, enum.Enum) else o: o for o in options}
    schema: Schema = {"enum": list(by_value)}
    if len(kinds := set(map(type, by_value))) == 1:
        schema = {**_SCALARS[kinds.pop()][0], **schema}

    def decode(value: Any) -> Any:
        if value not in by_value:
            raise ValueError(f"expected one of {list(by_value)}")
        return by_value[value]

    return schema, decode


def dumps(value: Any, *, strict: bool = False) -> str:
    """Write JSON. Unless `strict`, an object that has no JSON form is written as its str."""

    def plain(v: Any) -> Any:
        if hasattr(v, "model_dump"):
            return v.model_dump(mode="json")
        if dataclasses.is_dataclass(v) and not isinstance(v, type):
            return {f.name: getattr(v, f.name) for f in dataclasses.fields(v)}
        if isinstance(v, enum.Enum):
            return v.value
        if isinstance(v, dt.date | dt.time):
            return v.isoformat()
        if isinstance(v, abc.Set | abc.Iterator):
            return list(v)
        if isinstance(v, Mapping):
            return dict(v)
        if strict and not isinstance(v, pathlib.PurePath | uuid.UUID | decimal.Decimal):
            raise TypeError(type(v))
        return str(v)

    return json.dumps(value, default=plain, ensure_ascii=False, allow_nan=False)
