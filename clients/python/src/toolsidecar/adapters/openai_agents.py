"""Sends the tool calls of an OpenAI Agents SDK agent through a sidecar."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from agents import Agent, Handoff, RunConfig, RunContextWrapper, Tool
from agents.run_internal import run_loop
from typing_extensions import Unpack

from .._session import AsyncSession, Session
from ._agents_model import ReviewedModel
from ._agents_tools import Router, calling
from .bridge import Bridge, Options

A = TypeVar("A", bound=Agent[Any])


def attach(agent: A, session: Session | AsyncSession, **options: Unpack[Options]) -> A:
    """Route the agent's function tools through the session, give it the session's tools, and return it.

    The tools of its `mcp_servers` are routed too, as are those of the agents that are its tools. It
    hands off to copies whose tools are. A call that pauses is one of the run's `interruptions`.
    """
    if getattr(agent, "_sidecar", None):
        raise ValueError("the agent is attached already; attach a clone of it to each session")
    family = _Family(Bridge(session, **options))
    before = agent.__class__, agent.tools, agent.handoffs
    _wrap_choice_of_model()
    try:
        family.attach(agent, agent)
        family.verify()
    except ValueError:
        agent.__class__, agent.tools, agent.handoffs = before
        raise
    return agent


@dataclass
class _Attachment:
    family: _Family
    router: Router
    # The agent that this one is a copy of, or else itself.
    original: Agent[Any]
    # The session's tools that were put among the agent's own.
    listed: set[str]


class _Family:
    """An agent and those that it can hand off to.

    Those are copied, since the originals may serve other sessions too.
    """

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        # Each member under the id of its original.
        self._members: dict[int, Any] = {}
        # The same for the agents that are tools.
        self.guests: dict[int, _Attachment] = {}

    def attach(self, agent: Any, original: Agent[Any]) -> None:
        router = Router(self.bridge, agent is not original, self)
        unlisted = set(filter(self.bridge.is_helper, self.bridge.offered))
        agent.tools = router.with_session_tools(agent.tools, skip=unlisted)
        attachment = _Attachment(self, router, original, self.bridge.offered.keys() - unlisted)
        # A class of its own is the one thing that Agent.clone carries over beside the fields.
        members = {"_sidecar": attachment, "get_all_tools": _get_all_tools}
        agent.__class__ = type(type(agent).__name__, (type(agent),), members)
        self._members[id(original)] = agent
        agent.handoffs = self.handoffs(agent.handoffs)

    def adopt(self, agent: Any) -> None:
        """Take an agent that is a tool. The SDK runs that very object, and other sessions may share it.

        So it keeps its own tools, and is attached only while a routed tool runs it.
        """
        if (
            agent is None
            or id(agent) in self.guests
            or isinstance(getattr(type(agent), "_sidecar", None), _Attachment)
        ):
            return
        if not hasattr(type(agent), "_sidecar"):
            members = {
                "_sidecar": property(_as_guest),
                "get_all_tools": _get_all_tools,
                "handoffs": _GUEST_HANDOFFS,
            }
            agent.__class__ = type(type(agent).__name__, (type(agent),), members)
        self.guests[id(agent)] = attachment = _Attachment(self, Router(self.bridge, True, self), agent, set())
        attachment.router.own(agent.tools)
        self.handoffs(agent.handoffs)

    def handoffs(self, targets: Iterable[Any]) -> list[Any]:
        return [self._handoff(t) if isinstance(t, Handoff) else self._member(t) for t in targets]

    def _member(self, agent: Any) -> Any:
        if attachment := getattr(agent, "_sidecar", None):
            # The user may have attached the original since, with options of its own.
            later = getattr(attachment.original, "_sidecar", None)
            is_copy = attachment.original is not agent and later is not attachment
            same_session = later and later.family.bridge.session_id == self.bridge.session_id
            return attachment.original if is_copy and same_session else agent
        if id(agent) not in self._members:
            self.attach(agent.clone(), agent)
        return self._members[id(agent)]

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        invoke = getattr(handoff, "_sidecar_invoke", handoff.on_invoke_handoff)

        async def to_member(context: RunContextWrapper[Any], arguments: str) -> Any:
            return self._member(await invoke(context, arguments))

        routed: Any = copy.copy(handoff)
        routed.on_invoke_handoff, routed._sidecar_invoke = to_member, invoke
        if target := handoff._agent_ref and handoff._agent_ref():
            routed._agent_ref = weakref.ref(self._member(target))  # A saved run finds its agents by this.
        return routed  # type: ignore[no-any-return]

    def verify(self, tools: Iterable[Tool] | None = None) -> None:
        """The tools of MCP servers are known only in a run, which then gives an agent's `tools`."""
        members = self._members.values()
        attachments = [*(member._sidecar for member in members), *self.guests.values()]
        natives = [tool for attachment in attachments for tool in attachment.router.natives]
        if tools is not None:
            self.bridge.verify(natives, (tool.name for tool in tools))
        elif not any(member.mcp_servers for member in members):
            self.bridge.verify(natives)


def _as_guest(agent: Any) -> _Attachment | None:
    router = calling.get()
    return router.family.guests.get(id(agent)) if router else None


def _guest_handoffs(agent: Any) -> Any:
    own, attachment = agent.__dict__["handoffs"], _as_guest(agent)
    return attachment.family.handoffs(own) if attachment else own


_GUEST_HANDOFFS = property(_guest_handoffs, lambda agent, value: agent.__dict__.update(handoffs=value))


async def _get_all_tools(agent: Any, run_context: RunContextWrapper[Any]) -> list[Tool]:
    """The runner calls this at the start of each turn."""
    attachment: _Attachment | None = agent._sidecar
    theirs: Any = next(kind for kind in type(agent).__mro__ if "_sidecar" not in vars(kind))
    tools: list[Tool] = await theirs.get_all_tools(agent, run_context)
    if attachment is None:
        return tools
    if attachment is not _as_guest(agent):
        agent.handoffs = attachment.family.handoffs(agent.handoffs)
    await attachment.family.bridge.arefresh()
    removed = attachment.listed - {tool.name for tool in tools}  # The user has taken these out.
    tools = attachment.router.with_session_tools(tools, skip=removed)
    attachment.family.verify(tools)
    return tools


@functools.cache
def _wrap_choice_of_model() -> None:
    """The first `attach` wraps the runner's choice of a model. For other agents it stays as it was.

    No public hook will do. `on_llm_end` comes after the runner has raised on a faulty call, and a wrapper
    in `Agent.model` would be replaced by a RunConfig's model and could not see its provider.
    """
    choose = run_loop.get_model

    def get_model(agent: Agent[Any], run_config: RunConfig) -> Any:
        attachment: _Attachment | None = getattr(agent, "_sidecar", None)
        model = choose(agent, run_config)
        return ReviewedModel(model, attachment.router) if attachment else model

    run_loop.get_model = get_model
