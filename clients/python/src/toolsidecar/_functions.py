"""Makes a tool of a plain function."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import json
import re
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import docstring_parser
import pydantic

from . import _hints
from ._errors import ToolError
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
    # Tells of the work. It starts the timeout anew, up to ten times that in all. wait_call shows it.
    progress: Callable[[str], None] = lambda text: None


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
    summary, descriptions = _read_docstring(inspect.getdoc(inner) or "")
    spec.description = spec.description or summary

    module = getattr(sys.modules.get(getattr(inner, "__module__", "")), "__dict__", {})
    names = {**local_names, **getattr(inspect.unwrap(inner), "__globals__", module)}
    parameters = inspect.signature(function).parameters.values()
    contexts = [p.name for p in parameters if _is_context(p, names)]
    positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
    # What a partial has bound is the program's choice, and not for the model to replace.
    hidden = {*contexts, *getattr(function, "keywords", ())}
    decode: _hints.Decoder = json.loads
    if schema is None:
        shown = (
            p for p in parameters if p.name not in hidden and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        )
        schema, decode = _hints.describe(shown, descriptions, names)
    spec.input_schema_json = json.dumps(dict(schema))

    def handler(call: CallContext) -> Any:
        try:
            named = decode(call.arguments)
        except pydantic.ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ToolError(problems, category="invalid_parameters", code="invalid_arguments") from None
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


def _is_context(parameter: inspect.Parameter, names: Mapping[str, Any]) -> bool:
    with contextlib.suppress(NameError, AttributeError, TypeError):
        return _hints.hint_of(parameter, {"CallContext": CallContext, **names}) in (
            CallContext,
            CallContext | None,
        )
    return False


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the text without its list of parameters, and what that list says of each."""
    doc = docstring_parser.parse(text)
    if not doc.params:
        return text, {}
    descriptions = {p.arg_name: " ".join((p.description or "").split()) for p in doc.params}
    # A model has use for what a tool returns and raises too.
    others = [
        f"{m.args[0].title()}: {m.description}" for m in doc.meta if m not in doc.params and m.description
    ]
    return "\n\n".join(filter(None, [(doc.description or "").strip(), *others])), descriptions
