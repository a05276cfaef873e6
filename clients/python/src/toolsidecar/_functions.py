"""Makes a tool of a plain function."""

from __future__ import annotations

import contextvars
import functools
import inspect
import json
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _docstring, _hints
from ._errors import ToolError, encodable
from .v1 import sidecar_pb2 as pb


@dataclass(frozen=True, kw_only=True)
class CallContext:
    """The call that a function serves. Get it from `current_call()`, or by a parameter of this type."""

    tool: str
    # The repaired arguments, as JSON.
    arguments: str
    session: pb.Session
    # Unique only within the session.
    idempotency_key: str
    # The same in each attempt and replay, and unique everywhere. Pass it on to services that take a key.
    effect_id: str = ""
    call_id: str
    execution_id: str
    attempt: int
    # Set once the call is interrupted or times out. An async function is cancelled too.
    cancelled: threading.Event = field(default_factory=threading.Event)


running: contextvars.ContextVar[CallContext] = contextvars.ContextVar("toolsidecar_call")


def current_call() -> CallContext:
    """Return the call that is being served. Outside a tool this raises LookupError."""
    return running.get()


# A handler returns the tool's output, or an awaitable of it.
Handler = Callable[[CallContext], Any]


@dataclass(frozen=True)
class Function:
    spec: pb.HostedTool
    handler: Handler


def make_function(
    function: Callable[..., Any],
    spec: pb.HostedTool,
    schema: Mapping[str, Any] | None,
    local_names: Mapping[str, Any],
) -> Function:
    """Fill in what `spec` leaves empty from the function's name, docstring and hints."""
    if not callable(function):
        raise TypeError(f"a tool is a function, not {function!r}; pass a name as name=")
    inner: Any = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    spec.name = spec.name or getattr(inner, "__name__", type(inner).__name__)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", spec.name):
        raise ValueError(
            f"providers refuse the tool name {spec.name!r}; pass name= with 1 to 64 of A-Za-z0-9_-"
        )
    summary, descriptions = _docstring.parse(inspect.getdoc(inner))
    spec.description = spec.description or summary

    reader = _hints.Reader(local_names)
    hints = reader.hints(inner if inspect.isroutine(inner) else inner.__call__)
    parameters = inspect.signature(function).parameters.values()
    contexts = [p.name for p in parameters if hints.get(p.name) in (CallContext, CallContext | None)]
    positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
    # What a partial has bound is the program's choice, and not for the model to replace.
    hidden = {*contexts, *getattr(function, "keywords", ())}
    decode: _hints.Decoder = dict
    if schema is None:
        fields = [
            _hints.Field(p.name, hints.get(p.name, Any), p.default is p.empty, p.default)
            for p in parameters
            if p.name not in hidden and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        schema, decode = reader.fields(fields, descriptions)
        if reader.definitions:
            schema = {**schema, "$defs": reader.definitions}
    spec.input_schema_json = json.dumps(dict(schema))

    def handler(call: CallContext) -> Any:
        try:
            named = decode(json.loads(call.arguments))
        except (TypeError, ValueError) as error:
            raise ToolError(str(error), category="invalid_parameters", code="invalid_arguments") from None
        named.update(dict.fromkeys(contexts, call))
        leading = [named.pop(p.name, p.default) for p in positional]
        value = function(*leading, **named)
        # A generator has done nothing yet, and may still fail.
        if isinstance(value, AsyncIterator):
            return _collect(value)
        return list(value) if isinstance(value, Iterator) else value

    return Function(spec, handler)


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def success(value: Any) -> pb.HostedResult:
    if value is None or isinstance(value, str):
        return pb.HostedResult(text=encodable(value or ""))
    if isinstance(value, pb.ContentPart):
        return pb.HostedResult(content=[value])
    try:
        return pb.HostedResult(output_json=encodable(_hints.dumps(value)))
    except (TypeError, ValueError, RecursionError):  # The tool has run, so this is no failure.
        return pb.HostedResult(text=encodable(repr(value)))
