"""What an adapter for a framework is built on. docs/adapters.md shows how.

An adapter has three hooks. Before the model, `Bridge.refresh` and `Bridge.arrange` say which tools
to show. After the model, `review_message` says how each call must be written for the framework
to take it. Where the framework would run the tool, `Run` sends the model's own words to the sidecar,
and the sidecar calls back to run the framework's tool.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, TypeVar

from typing_extensions import Unpack

from .._errors import SidecarError, require_known
from .._functions import running
from .._listing import all_tools, is_empty, is_latent, list_tools
from .._results import RUN_SCRIPT, SEARCH_TOOLS, WAIT_CALL
from .._scope import Scope, as_list, to_duration
from .._session import AsyncSession, Session
from .._threads import off_loop, spawn
from ..v1 import sidecar_pb2 as pb
from ._history import UNKNOWN_TOOL, images_of
from ._order import Order, Recent
from ._review import Review, call_of, review, review_message, stable_key, unreviewed
from ._run import Run

__all__ = [
    "UNKNOWN_TOOL",
    "Bridge",
    "Options",
    "Recent",
    "Review",
    "Run",
    "Scope",
    "call_of",
    "hostable",
    "images_of",
    "inside_tool",
    "off_loop",
    "parameters",
    "review",
    "review_message",
    "stable_key",
    "unreviewed",
]

T = TypeVar("T")

log = logging.getLogger("toolsidecar")

# The seconds for which an event loop may be kept waiting for the first list of tools.
_LOOP_PATIENCE = 0.1
# Set while a tool runs that the sidecar does not, such as an agent that is another's tool.
inside_tool = contextvars.ContextVar("toolsidecar_inside_tool", default=False)


class Options(TypedDict, total=False):
    """What every adapter takes."""

    # Names of the framework's tools: those that change nothing, those whose calls the operator must
    # approve, and those that do not pass the sidecar.
    read_only: Iterable[str]
    needs_approval: Iterable[str]
    unguarded: Iterable[str]
    # A call that needs approval pauses the run in the framework's way. With False it waits.
    pause: bool
    # A message without calls is searched for calls in its text.
    text_calls: bool
    # These replace the session's.
    hold_repeats: bool | None
    yield_after: float | None


class Bridge:
    """One session, as an adapter uses it. Methods that ask the sidecar block: await them with `off_loop`."""

    def __init__(self, session: Session | AsyncSession, **options: Unpack[Options]) -> None:
        require_known(options, Options)
        self.text_calls = options.get("text_calls", False)
        scope = session._scope.holding(options.get("hold_repeats"))
        self._scope = replace(scope, yield_after=options.get("yield_after") or scope.yield_after)
        self._read_only = set(as_list(options.get("read_only", ())))
        self._needs_approval = set(as_list(options.get("needs_approval", ())))
        self._unguarded = set(as_list(options.get("unguarded", ())))
        self._warned: set[str] = set()
        self._recorded, self._orders = Recent(4096), Recent(1024)
        # A callback decides on the spot.
        self.pauses = options.get("pause", True) and self._scope.approvals.on_approval is None
        self.session_id = session.id
        self._listed: list[pb.Tool] | None = None
        self._offered: dict[str, pb.Tool] = {}
        self._first_list: concurrent.futures.Future[None] | None = None
        # What the framework's tools returned, for a step that runs again and is replayed.
        self.outputs: Recent = Recent(256)

    @property
    def offered(self) -> dict[str, pb.Tool]:
        """The session's tools, also those that the model is not shown yet.

        On an event loop it does not wait for a sidecar that is slow, and is then empty until `refresh`.
        """
        if self._listed is None and not _on_loop():
            self.refresh()
        elif self._listed is None and self._first_list is None:
            self._first_list = spawn(self.refresh)  # If it fails, the next refresh raises.
            concurrent.futures.wait([self._first_list], _LOOP_PATIENCE)
        return self._offered

    def refresh(self) -> None:
        """Bring `offered` up to date. Call it before each request to the model."""
        if self._stays_empty() or (self._listed is not None and all_tools(self._scope).tools == self._listed):
            return
        listing, offered = all_tools(self._scope, "openai-responses"), {}
        for tool, definition in zip(listing.tools, listing.definitions, strict=True):
            offered[tool.name] = plain = pb.Tool()
            plain.CopyFrom(tool)
            plain.input_schema_json = json.dumps(definition["parameters"])
        self._offered, self._listed = offered, listing.tools

    async def arefresh(self) -> None:
        """`refresh` for asyncio."""
        if not self._stays_empty():
            await off_loop(self.refresh)

    def _stays_empty(self) -> bool:
        return self._listed == [] and is_empty(self._scope)

    async def arranging(self, function: Callable[..., T], *args: Any) -> T:
        """Call what calls `arrange`, which asks the sidecar only if the session has deferred tools."""
        return await off_loop(function, *args) if self._scope.session.deferred_tools else function(*args)

    def order_of(self, reviewed: Review) -> Order:
        order: Order = self._orders.setdefault(reviewed.get("message_id") or reviewed["key"], Order())
        return order

    def is_helper(self, name: str) -> bool:
        """Report whether the sidecar adds this tool unasked. A framework's tool of that name replaces it."""
        tool = self.offered.get(name)
        return tool is not None and (
            is_latent(self._scope, tool) or (name in (SEARCH_TOOLS, WAIT_CALL) and tool.source == "builtin")
        )

    def arrange(
        self,
        names: Iterable[str],
        natives: Iterable[pb.HostedTool],
        theirs: Iterable[str] = (),
        scripted: Iterable[str] = (),
    ) -> dict[str, str]:
        """Say which of the tools that an agent has are shown to the model, and in what order.

        `theirs` are those that do not pass the sidecar, and `scripted` the natives that a script can call.
        Each name maps to a new description, or to "".
        """
        names, found, kept = list(names), self._scope.memory.found, set(theirs)
        scope = self.scope((name for name in names if name not in kept), natives)
        ours = set(scope.tools or ())
        listed = (
            {tool.name: tool for tool in list_tools(scope).tools} if scope.session.deferred_tools else None
        )
        hidden = set() if listed is None else ours - listed.keys()
        helpers = {name for name in ours - scope.extra.keys() if self.is_helper(name)}
        hidden |= helpers - {SEARCH_TOOLS, WAIT_CALL, *found}
        late = [name for name in found if name in ours and (listed is not None or name in helpers)]
        shown = dict.fromkeys([*(name for name in names if name not in late), *late], "")
        if listed and SEARCH_TOOLS in helpers - hidden:
            shown[SEARCH_TOOLS] = listed[SEARCH_TOOLS].description
        if RUN_SCRIPT in ours - scope.extra.keys() and (
            beyond := sorted({*scope.extra, *kept} - {*scripted})
        ):
            cannot = f"A script cannot call these tools, so call them directly: {', '.join(beyond)}."
            shown[RUN_SCRIPT] = f"{self.offered[RUN_SCRIPT].description}\n{cannot}"
        return {name: description for name, description in shown.items() if name not in hidden}

    def guards(self, name: str) -> bool:
        """Report whether the framework's tool of this name is to pass the sidecar."""
        return hostable(name) and name not in self._unguarded

    def refuse_unrouted(self, names: Iterable[str]) -> None:
        """Raise for a tool that runs here and cannot pass the sidecar, unless it is `unguarded`."""
        if stray := sorted(set(names) - self._unguarded):
            raise ValueError(
                f"the tool {stray[0]!r} cannot pass the sidecar, so no policy or journal would apply to it. "
                f"To run it all the same, pass unguarded={stray!r}."
            )

    def warn_unrouted(self, names: Iterable[str]) -> None:
        """Say, once for each, that these tools run elsewhere, as those that the provider hosts do."""
        for name in set(names) - self._warned - self._unguarded:
            self._warned.add(name)
            log.warning("The tool %r runs outside this process, so it does not pass the sidecar.", name)

    def describe(
        self,
        name: str,
        description: str | None,
        schema: Mapping[str, Any],
        hints: Any = None,
        is_agent: bool = False,
    ) -> pb.HostedTool:
        """Describe a framework's tool. `hints` are its MCP annotations, as an object or a mapping."""
        return pb.HostedTool(
            name=name,
            description=(description or "")[:16000],
            input_schema_json=json.dumps(schema, default=str),
            read_only=self.reads(name, hints),
            needs_approval=name in self._needs_approval,
            timeout=to_duration(24 * 3600) if is_agent else None,  # Its own calls may wait for a person.
        )

    def reads(self, name: str, hints: Any) -> bool:
        """Report whether a framework's tool changes nothing."""
        fields = hints if isinstance(hints, Mapping) else getattr(hints, "__dict__", {})
        return name in self._read_only or any(
            fields.get(k) is True for k in ("readOnlyHint", "read_only_hint")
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
        return replace(self._scope, tools=tools, builtins=(), extra=extra)


def parameters(tool: pb.Tool) -> dict[str, Any]:
    """The schema of a tool of `Bridge.offered`, as providers take it."""
    return dict(json.loads(tool.input_schema_json))


def _on_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _text_of(content: Any) -> str:
    parts = [content] if isinstance(content, str) else content or ()
    texts = (
        p.get("text") if isinstance(p, dict) and p.get("type") in ("text", "input_text") else p for p in parts
    )
    return "\n".join(text for text in texts if isinstance(text, str))


@functools.lru_cache(4096)
def hostable(name: str) -> bool:
    """Report whether the sidecar takes a tool of this name. It keeps its envelopes' names to itself."""
    letters = re.sub(r"[_.-]", "", name.lower()).removeprefix("functions")
    taken = letters in ("toolcall", "multitooluseparallel")
    return not taken and re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", name) is not None
