"""Sends the tool calls of an OpenAI Agents SDK agent through a sidecar."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from agents import Agent, Handoff, Model, ModelProvider, RunConfig, RunContextWrapper, Tool
from agents.run_internal import run_loop

from .._session import AsyncSession, Session
from ._agents_model import ReviewedModel
from ._agents_tools import Router
from .bridge import Bridge, off_loop

A = TypeVar("A", bound=Agent[Any])


def attach(
    agent: A,
    session: Session | AsyncSession,
    *,
    read_only: Iterable[str] = (),
    needs_approval: Iterable[str] = (),
    pause: bool = True,
    hold_repeats: bool = True,
    text_calls: bool = False,
    provider: ModelProvider | None = None,
) -> A:
    """Route the agent's function tools through the session, give it the session's tools, and return it.

    The tools of its `mcp_servers` are routed too, and it hands off to copies whose tools are.
    `read_only` and `needs_approval` name tools of the agent's. A call that needs approval is one of
    the run's `interruptions`, or without `pause` waits. `provider` finds a model that is given by name.
    With `text_calls`, a message without calls is searched for calls in its text.
    """
    if hasattr(agent, "_sidecar"):
        raise ValueError("the agent is attached already; attach a clone of it to each session")
    family = _Family(Bridge(session, pause, read_only, needs_approval, hold_repeats, text_calls), provider)
    before = agent.__class__, agent.tools, agent.handoffs
    family.attach(agent, agent)
    try:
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

    def __init__(self, bridge: Bridge, provider: ModelProvider | None) -> None:
        self.bridge, self.provider = bridge, provider
        # Each member under the id of its original.
        self._members: dict[int, Any] = {}

    def attach(self, agent: Any, original: Agent[Any]) -> None:
        router = Router(self.bridge, helpers_only=agent is not original)
        unlisted = set(filter(self.bridge.is_helper, self.bridge.offered))
        agent.tools = router.with_session_tools(agent.tools, skip=unlisted)
        attachment = _Attachment(self, router, original, self.bridge.offered.keys() - unlisted)
        # A class of its own is the one thing that Agent.clone carries over beside the fields.
        members = {"_sidecar": attachment, "get_all_tools": _get_all_tools}
        agent.__class__ = type(type(agent).__name__, (type(agent),), members)
        self._members[id(original)] = agent
        agent.handoffs = self.handoffs(agent.handoffs)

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
        natives = [tool for member in members for tool in member._sidecar.router.natives]
        if tools is not None:
            self.bridge.verify(natives, (tool.name for tool in tools))
        elif not any(member.mcp_servers for member in members):
            self.bridge.verify(natives)


async def _get_all_tools(agent: Any, run_context: RunContextWrapper[Any]) -> list[Tool]:
    """The runner calls this at the start of each turn."""
    attachment: _Attachment = agent._sidecar
    agent.handoffs = attachment.family.handoffs(agent.handoffs)
    tools = await super(type(agent), agent).get_all_tools(run_context)
    await off_loop(attachment.family.bridge.refresh)
    removed = attachment.listed - {tool.name for tool in tools}  # The user has taken these out.
    tools = attachment.router.with_session_tools(tools, skip=removed)
    attachment.family.verify(tools)
    return tools


def _get_model(agent: Agent[Any], run_config: RunConfig) -> Model:
    attachment: _Attachment | None = getattr(agent, "_sidecar", None)
    if attachment is None:
        return _sdk_get_model(agent, run_config)
    if provider := attachment.family.provider:
        run_config = replace(run_config, model_provider=provider)
    return ReviewedModel(_sdk_get_model(agent, run_config), attachment.router)


# The SDK has no hook between a model and the runner, and a RunConfig's model replaces the agent's. So the
# runner's choice of a model is wrapped. For an agent that is not attached it stays as it was.
_sdk_get_model = run_loop.get_model
run_loop.get_model = _get_model
