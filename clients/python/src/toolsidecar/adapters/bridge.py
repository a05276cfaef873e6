"""What an adapter for a framework is built on. docs/adapters.md shows how.

An adapter has three hooks. Before the model, `Bridge.refresh` and `Bridge.arrange` say which tools
to show. After the model, `review` says how a call must be written for the framework and the provider
to take it. Where the framework would run the tool, `Run` sends the model's own words to the sidecar,
and the sidecar calls back to run the framework's tool.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import hashlib
import inspect
import json
import logging
import re
import threading
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

from .. import _operator
from .._calls import SEARCH_TOOLS, Scope, as_list, new_key
from .._definitions import parameters, safe_name
from .._errors import SidecarError, ToolError
from .._failures import Reworded
from .._functions import CallContext, Handler, running
from .._messages import UNREADABLE, fresh_id
from .._results import Call, Decision, Result, Status, json_object, new_call
from .._session import AsyncSession, Session
from .._threads import Steps, await_steps, block_on, off_loop
from ..v1 import sidecar_pb2 as pb

__all__ = [
    "UNKNOWN_TOOL",
    "Bridge",
    "Recent",
    "Review",
    "Run",
    "Scope",
    "call_of",
    "fresh_id",
    "hostable",
    "inside_tool",
    "off_loop",
    "parameters",
    "review",
    "safe_name",
    "stable_key",
    "unreviewed",
]

log = logging.getLogger("toolsidecar")

# Stands in for a name that means no tool, in frameworks that would raise on it. No model is shown it.
UNKNOWN_TOOL = "unknown_tool"
_HANDED_BACK = "handed_to_framework"
# Set while a tool runs that the sidecar does not, such as an agent that is another's tool.
inside_tool = contextvars.ContextVar("toolsidecar_inside_tool", default=False)


class Review(TypedDict):
    """A call as the model wrote it and as the framework is to see it. It is plain JSON."""

    raw_name: str
    raw_arguments: str
    # Empty if the name means no tool.
    name: str
    arguments: str
    status: str
    key: str
    # An earlier call of its message was the same. A review that 0.1.0 saved lacks this.
    duplicate: bool
    # The provider stopped the model before the call was complete. 0.1.0 lacks this too.
    cut_off: bool


class Bridge:
    """One session, as an adapter uses it. Methods that ask the sidecar block: await them with `off_loop`."""

    def __init__(
        self,
        session: Session | AsyncSession,
        pause: bool = True,
        read_only: Iterable[str] = (),
        needs_approval: Iterable[str] = (),
        hold_repeats: bool = True,
        text_calls: bool = False,
    ) -> None:
        self.text_calls = text_calls
        self._scope = session._scope.for_model(hold_repeats)
        self._read_only, self._needs_approval = set(as_list(read_only)), set(as_list(needs_approval))
        self._warned: set[str] = set()
        self._unrouted: set[str] = set()
        self._recorded = Recent(4096)
        # A callback decides on the spot.
        self.pauses = pause and self._scope.on_approval is None
        self.session_id = session.id
        # The session's tools, also those that the model is not shown yet.
        self.offered: dict[str, pb.Tool] = {}
        self.refresh()
        # What the framework's tools returned, for a step that runs again and is replayed.
        self.outputs: Recent = Recent(256)

    def refresh(self) -> None:
        """Bring `offered` up to date. Call it before each request to the model."""
        self.offered = {tool.name: tool for tool in self._scope.all_tools()}

    def is_helper(self, name: str) -> bool:
        """Report whether the sidecar adds this tool unasked. A framework's tool of that name replaces it."""
        tool = self.offered.get(name)
        return tool is not None and (
            self._scope.is_latent(tool) or (name, tool.source) == (SEARCH_TOOLS, "builtin")
        )

    def arrange(
        self, names: Iterable[str], natives: Iterable[pb.HostedTool], theirs: Iterable[str] = ()
    ) -> dict[str, str]:
        """Say which of the tools that an agent has are shown to the model, and in what order.

        `theirs` are those that do not pass the sidecar. Each name maps to a new description, or to "".
        """
        names, found, kept = list(names), self._scope.memory.found, set(theirs)
        scope = self.scope((name for name in names if name not in kept), natives)
        ours = set(scope.tools or ())
        listed = {tool.name: tool for tool in scope.list_tools()} if scope.session.deferred_tools else None
        hidden = set() if listed is None else ours - listed.keys()
        helpers = {name for name in ours - scope.extra.keys() if self.is_helper(name)}
        hidden |= helpers - {SEARCH_TOOLS, *found}
        late = [name for name in found if name in ours and (listed is not None or name in helpers)]
        shown = dict.fromkeys([*(name for name in names if name not in late), *late], "")
        if listed and SEARCH_TOOLS in helpers - hidden:
            shown[SEARCH_TOOLS] = listed[SEARCH_TOOLS].description
        return {name: description for name, description in shown.items() if name not in hidden}

    def warn_unrouted(self, names: Iterable[str]) -> None:
        """Say, once for each, that the calls of these tools go round the sidecar."""
        for name in names:
            if name not in self._unrouted:
                self._unrouted.add(name)
                log.warning(
                    "The tool %r does not pass the sidecar: no policy or journal applies to it.", name
                )

    def describe(
        self, name: str, description: str | None, schema: Mapping[str, Any], hints: Any = None
    ) -> pb.HostedTool:
        """Describe a framework's tool. `hints` are its MCP annotations, as an object or a mapping."""
        fields = hints if isinstance(hints, Mapping) else getattr(hints, "__dict__", {})
        hinted = any(fields.get(key) is True for key in ("readOnlyHint", "read_only_hint"))
        return pb.HostedTool(
            name=name,
            description=(description or "")[:16000],
            input_schema_json=json.dumps(schema, default=str),
            read_only=hinted or name in self._read_only,
            needs_approval=name in self._needs_approval,
        )

    def verify(self, natives: Iterable[pb.HostedTool], shown: Iterable[str] | None = None) -> None:
        """Refuse a `needs_approval` that would hold no call back.

        Where tools come and go, give those that are `shown`. A name that is none of them may still come.
        """
        idle = self._needs_approval - {tool.name for tool in natives}
        if unguarded := idle if shown is None else idle.intersection(shown):
            raise ValueError(
                f"needs_approval names {min(unguarded)!r}, which is no tool of the agent's that passes the "
                "sidecar. For a tool of the session, use @sidecar.tool(needs_approval=True) or a policy rule."
            )
        for name in sorted(idle - self._warned):
            self._warned.add(name)
            log.warning("needs_approval names %r, and the model was shown no such tool.", name)

    def record_user(self, contents: Iterable[Any]) -> None:
        """Tell the gate of the user's messages, each given as text or as a list of parts.

        An agent that runs inside a tool is given a model's words as its user's, and they are left out.
        """
        if inside_tool.get() or running.get(False):
            return
        for text in filter(None, map(_text_of, contents)):
            if not self._recorded.get(hash(text)):
                # Without it the gate only asks more often.
                with contextlib.suppress(SidecarError):
                    self._scope.record_context(text, "user")
                self._recorded.put(hash(text), True)

    def abandon(self, keys: Iterable[str]) -> None:
        """Take the calls that the framework's user has said no to out of the operator's inbox."""
        for key in keys:
            self._scope.abandon(key)

    def scope(self, shown: Iterable[str], natives: Iterable[pb.HostedTool]) -> Scope:
        """The session, cut down to an agent's tools, deferred or not. `natives` are the framework's."""
        names = set(shown)
        extra = {tool.name: tool for tool in natives if tool.name in names}
        tools = sorted(names & {*extra, *self.offered})
        return replace(self._scope, tools=tools, builtins=(), extra=extra, offered=self.offered)


def _text_of(content: Any) -> str:
    parts = [content] if isinstance(content, str) else content or ()
    texts = (
        p.get("text") if isinstance(p, dict) and p.get("type") in ("text", "input_text") else p for p in parts
    )
    return "\n".join(text for text in texts if isinstance(text, str))


def hostable(name: str) -> bool:
    """Report whether the sidecar takes a tool of this name. It keeps its envelopes' names to itself."""
    letters = re.sub(r"[_.-]", "", name.lower()).removeprefix("functions")
    taken = letters in ("toolcall", "multitooluseparallel")
    return not taken and re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", name) is not None


def review(scope: Scope, name: str, raw: str, seen: set[str], cut_off: bool = False) -> Review:
    """Check a call as the model wrote it, and run nothing. `seen` is shared by the calls of one message."""
    checked = scope.check(new_call(name, raw, cut_off=cut_off))
    repaired, arguments = checked.call.arguments, raw
    if any(not repair.kind.startswith("name_") for repair in checked.repairs):
        # The framework's own checks should see what will run. But a check masks secrets and cuts
        # long arguments; then the text stays, if need be in a wrapper that the sidecar removes.
        if isinstance(repaired, str) and "[REDACTED]" not in repaired:
            arguments = repaired
        elif json_object(raw) is None:
            arguments = json.dumps({"arguments": raw})
    if cut_off or json_object(arguments) is None:  # Even if the review is lost, this does not run.
        arguments = UNREADABLE
    tool = checked.tool if checked.tool in (scope.tools or ()) else ""
    identity = _identity(scope, tool, arguments)
    duplicate = identity in seen and checked.status is not Status.REFUSED
    if checked.status is not Status.REFUSED:
        seen.add(identity)
    if duplicate:
        checked = scope.check(Call(name, raw), duplicate)
    return Review(
        raw_name=name,
        raw_arguments=raw,
        name=tool,
        arguments=arguments,
        status=checked.status.value,
        key=new_key(),
        duplicate=duplicate,
        cut_off=cut_off,
    )


def _identity(scope: Scope, tool: str, arguments: str) -> str:
    """The same for calls that differ only in a default that is spelled out, or as 50.0 does from 50."""
    known = scope.extra.get(tool) or scope.offered.get(tool)
    properties = (json_object(known.input_schema_json if known else "") or {}).get("properties")
    fields = properties.items() if isinstance(properties, dict) else ()
    defaults = {
        name: field["default"] for name, field in fields if isinstance(field, dict) and "default" in field
    }
    filled = json.dumps({**defaults, **(json_object(arguments) or {})})
    return json.dumps([tool, json.loads(filled, parse_float=_number)], sort_keys=True)


def _number(text: str) -> float:
    return int(text[:-2]) if text.endswith(".0") else float(text)


def call_of(reviewed: Review, call_id: str = "") -> Call:
    """The call as the model wrote it."""
    return new_call(reviewed["raw_name"], reviewed["raw_arguments"], call_id, reviewed.get("cut_off", False))


def stable_key(*parts: object) -> str:
    """A key that is the same whenever a saved run is resumed."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def unreviewed(name: str, arguments: str, key: str) -> Review:
    """For a call whose review is lost, or that somebody has edited since."""
    raw = "<unreadable>" if arguments == UNREADABLE else arguments
    return Review(
        raw_name=name,
        raw_arguments=raw,
        name=name,
        arguments=arguments,
        status="",
        key=key,
        duplicate=False,
        cut_off=False,
    )


class Run:
    """One call on its way through the sidecar."""

    def __init__(
        self,
        bridge: Bridge,
        scope: Scope,
        reviewed: Review,
        call_id: str,
        native: Handler | None = None,
        render: Callable[[Any], str] = str,
        passes: tuple[type[BaseException], ...] = (),
        caught: Callable[[Any], BaseException | None] = lambda output: None,
    ) -> None:
        """`native` runs the framework's tool, and `passes` are the exceptions that steer the framework.

        `caught` gives the exception that the framework has turned into an output, if there is one.
        """
        self._bridge, self._scope, self._key = bridge, scope, reviewed["key"]
        self._call = call_of(reviewed, call_id)
        self._native, self._render, self._passes = native, render, passes
        self._caught = caught
        # The output that the framework made of an exception, and its text.
        self._failure: tuple[Any, str] | None = None
        self._duplicate = reviewed.get("duplicate", False)
        self._raised: BaseException | None = None
        self._edit_note = ""

    def needs_approval(self) -> bool:
        return self._scope.check(self._call, self._duplicate).status is Status.APPROVAL_REQUIRED

    def execute(self, *, answer: bool | Decision | None = None, wait: bool = False) -> Result:
        """`answer` is what a person told the framework. It counts if the process is the operator."""
        return block_on(self.steps(answer=answer, wait=wait))

    async def aexecute(self, *, answer: bool | Decision | None = None, wait: bool = False) -> Result:
        """`execute` for asyncio. It holds no thread while it waits for approval."""
        return await await_steps(self.steps(answer=answer, wait=wait))

    def steps(self, *, answer: bool | Decision | None = None, wait: bool = False) -> Steps[Result]:
        if isinstance(answer, Decision) and answer.approve and answer.arguments is not None:
            yield from self._edit(answer, answer.arguments)
            answer = replace(answer, arguments=None)
        result = yield from self._execute(answer, wait)
        if self._edit_note:
            result.proto.text = f"{self._edit_note}\n\n{result.text}"
        return result

    def _edit(self, answer: Decision, arguments: Mapping[str, Any]) -> Steps[None]:
        """Approve the call with other arguments. Failing that, they become a call of their own."""
        if self.needs_approval():
            result = yield from self._send(wait=False)
            if result.replayed:
                return
            if result.status is Status.APPROVAL_REQUIRED:
                if self._scope.connection.endpoint.operator_token:
                    with contextlib.suppress(SidecarError):  # The call of its own is told what is wrong.
                        _operator.decide(self._scope.connection, result.proto.escalation.id, answer)
                        return
                self._scope.withdraw(result.proto.escalation.id)
        edited = json.dumps(arguments, separators=(",", ":"), ensure_ascii=False)
        self._call, self._key = (
            new_call(self._call.tool, edited, self._call.call_id),
            stable_key(self._key, edited),
        )
        self._edit_note = (
            f"The user edited this call. In place of your arguments, it was sent with: {edited[:4096]}"
        )

    def _execute(self, answer: bool | Decision | None, wait: bool) -> Steps[Result]:
        result = yield from self._send(wait=False)
        if result.status is not Status.APPROVAL_REQUIRED:
            return result
        if answer is not None and self._scope.connection.endpoint.operator_token:
            self._scope.settle(result.proto.escalation.id, answer)
        elif answer is False or (isinstance(answer, Decision) and not answer.approve):
            self._scope.withdraw(result.proto.escalation.id)
            return result
        elif self._bridge.pauses and not wait:
            return result
        return (yield from self._send(wait=wait or not self._bridge.pauses))

    def _send(self, wait: bool) -> Steps[Result]:
        while True:
            result = yield from self._scope.execute(
                self._call,
                {"idempotency_key": self._key, "approval_wait": None if wait else 0},
                self._handle if self._native else None,
                self._duplicate,
            )
            if self._raised:
                raise self._raised
            if not (result.replayed and result.proto.error.code == _HANDED_BACK):
                return result
            # The framework now runs again a tool that had asked it to pause. That is a new call.
            self._key = uuid.uuid5(uuid.NAMESPACE_OID, self._key).hex

    def _handle(self, call: CallContext) -> Any:
        assert self._native
        if call.idempotency_key != self._key:  # In an envelope, the framework's own checks have not seen it.
            raise ToolError("it cannot be part of another call. Call it by itself.", code="no_handler")
        try:
            value = self._native(call)
        except self._passes as error:
            raise self._hand_back(error) from None
        return self._finish(value) if inspect.isawaitable(value) else self._keep(value)

    async def _finish(self, pending: Awaitable[Any]) -> str:
        try:
            return self._keep(await pending)
        except self._passes as error:
            raise self._hand_back(error) from None

    def _hand_back(self, error: BaseException) -> ToolError:
        self._raised = error
        # The key keeps these from looking like one outcome in a loop.
        return ToolError(
            f"it raised {type(error).__name__} for its framework ({self._key}).", code=_HANDED_BACK
        )

    def _keep(self, value: Any) -> str:
        text = self._render(value)
        if error := self._caught(value):
            self._failure = value, text
            raise Reworded(text) from error
        self._bridge.outputs.put(self._key, (value, text))
        return text

    def output(self, result: Result) -> tuple[Any, bool] | None:
        """What the framework's tool returned, and whether the sidecar left its text as it was."""
        if self._failure and result.status is Status.FAILED and self._failure[1] in result.text:
            return self._failure[0], True
        kept = self._bridge.outputs.get(self._key) if result.ok else None
        return None if kept is None else (kept[0], kept[1] in ("", result.text))

    def describe(self, result: Result) -> dict[str, str]:
        """What the application needs to know of a call that is paused."""
        escalation = result.proto.escalation
        return {
            "escalation_id": escalation.id,
            "tool": escalation.tool,
            "arguments": escalation.arguments,
            "reason": escalation.reason,
            "preview": escalation.preview,
            "command": self._scope.command(escalation),
        }


class Recent:
    """A map that forgets its oldest entries."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._items: collections.OrderedDict[object, Any] = collections.OrderedDict()

    def put(self, key: object, value: Any) -> None:
        with self._lock:
            self._items[key] = value
            self._items.move_to_end(key)
            if len(self._items) > self._size:
                self._items.popitem(last=False)

    def get(self, key: object) -> Any:
        with self._lock:
            return self._items.get(key)
