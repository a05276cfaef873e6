"""Turns a function's type hints into JSON Schema, and JSON into values of those types."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

Decoder = Callable[[str], dict[str, Any]]
_CONFIG = pydantic.ConfigDict(extra="forbid")


class _Schema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """As a string, which keeps every digit. The sidecar turns a number into one."""
        return {"type": "string", "pattern": r"^-?\d+(\.\d+)?$"}


def hint_of(parameter: inspect.Parameter, names: Mapping[str, Any]) -> Any:
    """Each hint is read by itself, so that one which is imported only for type checkers harms no other."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return typing.get_type_hints(holder, dict(names), include_extras=True)["hint"]


def describe(
    parameters: Iterable[inspect.Parameter], descriptions: Mapping[str, str], names: Mapping[str, Any]
) -> tuple[dict[str, Any], Decoder]:
    """Give the schema of the parameters, and a function that reads arguments or raises ValidationError."""
    parameters = list(parameters)
    try:
        model = _model(parameters, names)
        schema = model.model_json_schema(schema_generator=_Schema)
    except (NameError, AttributeError, TypeError, pydantic.PydanticUserError) as error:
        if len(parameters) > 1:
            for parameter in parameters:
                describe([parameter], {}, names)
        culprit = " or ".join(repr(parameter.name) for parameter in parameters)
        why = str(error).partition("\n")[0]
        raise TypeError(
            f"the hint of {culprit} gives no JSON Schema ({why}); mend it, or pass schema="
        ) from error
    del schema["title"]
    for name, described in schema["properties"].items():
        if descriptions.get(name):
            described.setdefault("description", descriptions[name])

    def decode(arguments: str) -> dict[str, Any]:
        values = model.model_validate_json(arguments)
        return {
            parameter.name: value
            for parameter, (field, value) in zip(parameters, values, strict=True)
            if field in values.model_fields_set or isinstance(parameter.default, FieldInfo)
        }

    return {"required": [], **schema}, decode


def _model(parameters: list[inspect.Parameter], names: Mapping[str, Any]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for i, parameter in enumerate(parameters):
        hint, default = hint_of(parameter, names), parameter.default
        if sys.version_info < (3, 12):
            _admit_typed_dicts(hint, names, set())
        notes = [
            pydantic.Field(description=n) for n in getattr(hint, "__metadata__", ()) if isinstance(n, str)
        ]
        if isinstance(default, FieldInfo):
            notes, default = [*notes, default], parameter.empty
        # Under an alias, a parameter may have a name that a model's field may not.
        hint = Annotated[(hint, *notes, pydantic.Field(alias=parameter.name))]
        fields[f"field{i}"] = hint, (pydantic.Field() if default is parameter.empty else default)
    model = pydantic.create_model("Arguments", __config__=_CONFIG, **fields)
    model.model_rebuild(_types_namespace=names)
    return model


def _admit_typed_dicts(hint: Any, names: Mapping[str, Any], seen: set[int]) -> None:
    """Before Python 3.12 pydantic takes only the TypedDict of typing_extensions, so each gets a twin."""
    inner = typing.get_args(hint)
    is_record = isinstance(hint, type) and (dataclasses.is_dataclass(hint) or typing.is_typeddict(hint))
    if is_record and id(hint) not in seen:
        seen.add(id(hint))
        hints = typing.get_type_hints(hint, localns={**names, hint.__name__: hint}, include_extras=True)
        inner = tuple(hints.values())
        if typing.is_typeddict(hint):
            marks: Any = typing_extensions.NotRequired, typing_extensions.Required
            keys = {
                key: h if typing.get_origin(h) in marks else marks[key in hint.__required_keys__][h]
                for key, h in hints.items()
            }
            twin = typing_extensions.TypedDict(hint.__name__, keys)  # type: ignore[misc]
            hint.__get_pydantic_core_schema__ = staticmethod(lambda _, handler: handler.generate_schema(twin))
    for part in inner:
        with contextlib.suppress(NameError):  # Pydantic looks further, and says what it misses.
            _admit_typed_dicts(part, names, seen)
