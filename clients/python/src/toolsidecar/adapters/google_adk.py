"""Sends the tool calls of an agent of Google's ADK through a sidecar."""

from __future__ import annotations

import copy
import json
import uuid
from typing import Any, TypeVar

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.flows.llm_flows.functions import generate_request_confirmation_event
from google.adk.models import LlmResponse
from google.adk.tools import AgentTool, BaseTool, LongRunningFunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types
from typing_extensions import Unpack

from .._functions import CallContext
from .._results import Decision, Status, new_call
from .._session import AsyncSession, Session
from .._threads import await_steps
from ..v1 import sidecar_pb2 as pb
from ._history import stand_in
from ._run import Asked
from .bridge import (
    Bridge,
    Options,
    Recent,
    Run,
    Scope,
    images_of,
    inside_tool,
    off_loop,
    parameters,
    review_message,
    stable_key,
    unreviewed,
)

A = TypeVar("A", bound=BaseAgent)

# Reviews are kept under this key of an event's custom_metadata, and so in ADK's session.
_NOTES = "toolsidecar"
# These only steer ADK.
_STEERING = (
    "transfer_to_agent",
    "exit_loop",
    "set_model_response",
    "finish_task",
    "adk_request_confirmation",
)


def attach(agent: A, session: Session | AsyncSession, **options: Unpack[Options]) -> A:
    """Route the tools of the agent and its sub-agents through the session, and return the agent.

    The topmost agents that have a model are given the session's tools. A call that pauses asks for
    ADK's confirmation.
    """
    _attach(agent, Bridge(session, **options), False)
    return agent


def _attach(agent: Any, bridge: Bridge, helpers_only: bool) -> None:
    if isinstance(agent, LlmAgent):
        if _is_attached(agent):
            if helpers_only:
                return  # A sub-agent may have been attached with options of its own.
            raise ValueError("the agent is attached already; make one for each session")
        if agent.code_executor:
            hosted = isinstance(agent.code_executor, BuiltInCodeExecutor)
            (bridge.warn_unrouted if hosted else bridge.refuse_unrouted)([f"{agent.name}.code_executor"])
        hooks = _Hooks(bridge)
        names = {getattr(tool, "name", None) or getattr(tool, "__name__", "") for tool in agent.tools}
        # Of two tools with one name, ADK runs the later.
        agent.tools = [
            _SessionTools(bridge, names, helpers_only),
            *(_with_agent(t, bridge) for t in agent.tools),
        ]
        # The first callback that answers ends a list. So the user's own checks come before a tool runs.
        agent.before_model_callback = [*agent.canonical_before_model_callbacks, hooks.before_model]
        agent.after_model_callback = [hooks.after_model, *agent.canonical_after_model_callbacks]
        agent.before_tool_callback = [*agent.canonical_before_tool_callbacks, hooks.before_tool]
        helpers_only = True
    for child in agent.sub_agents:
        _attach(child, bridge, helpers_only)


def _with_agent(tool: Any, bridge: Bridge) -> Any:
    """An agent that is a tool, and no sub-agent, is copied, since it may serve other sessions too."""
    if (
        not isinstance(tool, AgentTool)
        or tool.agent.parent_agent
        or not bridge.guards(tool.name)
        or _is_attached(tool.agent)
    ):
        return tool
    tool = copy.copy(tool)
    tool.agent = tool.agent.clone()
    _attach(tool.agent, bridge, True)
    return tool


def _is_attached(agent: Any) -> bool:
    return any(isinstance(tool, _SessionTools) for tool in getattr(agent, "tools", ()))


class _SessionTool(BaseTool):
    """Only a definition: the hook before a tool answers in its place."""

    def __init__(self, tool: pb.Tool) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self._tool = tool

    def _get_declaration(self) -> Any:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=parameters(self._tool)
        )


class _SessionTools(BaseToolset):
    def __init__(self, bridge: Bridge, taken: set[Any], helpers_only: bool) -> None:
        super().__init__(disable_invocation_cache=True)
        self._bridge, self._taken, self._helpers_only = bridge, taken, helpers_only

    async def get_tools(self, readonly_context: Any = None) -> list[Any]:
        await self._bridge.arefresh()
        return [
            _SessionTool(tool)
            for name, tool in self._bridge.offered.items()
            if name not in self._taken and (self._bridge.is_helper(name) or not self._helpers_only)
        ]


class _Hooks:
    """The callbacks of one agent."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._natives: dict[str, pb.HostedTool] = {}
        # The scope and the framework's own names, for each request that is under way.
        self._requests = Recent(1024)

    def _routes(self, tool: Any) -> bool:
        """A task that is handed to a sub-agent only steers ADK. That agent's own calls are routed."""
        if tool is None or tool._defers_response or tool.name in _STEERING:
            return False
        return isinstance(tool, _SessionTool) or self._bridge.guards(tool.name)

    def _learn(self, tool: Any) -> None:
        if isinstance(tool, _SessionTool) or not (declaration := tool._get_declaration()):
            return
        schema = declaration.parameters_json_schema or {"type": "object"}
        if declaration.parameters:
            schema = declaration.parameters.json_schema.model_dump(
                mode="json", by_alias=True, exclude_none=True
            )
        hints = getattr(getattr(tool, "raw_mcp_tool", None), "annotations", None)
        self._natives[tool.name] = self._bridge.describe(
            tool.name, tool.description, schema, hints, isinstance(tool, AgentTool)
        )

    async def before_model(self, callback_context: Any, llm_request: Any) -> Any:
        if question := _question_again(callback_context):
            llm_request.tools_dict[_ASKING.name] = _ASKING
            return LlmResponse(content=question.content)
        groups = [group for group in llm_request.config.tools or () if isinstance(group, types.Tool)]
        declared = {d.name: d for group in groups for d in group.function_declarations or ()}
        tools = {name: llm_request.tools_dict.get(name) for name in declared}
        theirs = {name for name, tool in tools.items() if not self._routes(tool)}
        for name in tools.keys() - theirs:
            self._learn(tools[name])
        hosted = {
            key
            for group in groups
            for key in group.model_dump(exclude_none=True, exclude={"function_declarations"})
        }
        unrouted = {
            n for n in theirs if n not in _STEERING and not _is_attached(getattr(tools[n], "agent", None))
        }
        self._bridge.refuse_unrouted(name for name in unrouted if tools[name])
        self._bridge.warn_unrouted(hosted | {name for name in unrouted if not tools[name]})
        natives = list(self._natives.values())
        self._bridge.verify(natives, declared)
        self._requests.put(
            _request_id(callback_context), (self._bridge.scope(tools.keys() - theirs, natives), theirs)
        )
        arranged = await self._bridge.arranging(self._bridge.arrange, declared, natives, theirs)
        shown = [
            declared[n].model_copy(update={"description": d}) if d else declared[n]
            for n, d in arranged.items()
        ]
        for group in groups:
            if group.function_declarations:
                group.function_declarations, shown = shown or None, []
        kept = [g for g in llm_request.config.tools or () if g != types.Tool()]
        llm_request.config.tools = kept or None
        return None

    async def after_model(self, callback_context: Any, llm_response: Any) -> None:
        """Change the response in place, since returning one would skip the user's callbacks."""
        request = self._requests.get(_request_id(callback_context))
        if request and not llm_response.partial and llm_response.content and llm_response.content.parts:
            events = [e for e in callback_context.session.events if e.author == "user" and e.content]
            said = [[part.text for part in event.content.parts or ()] for event in events]
            if self._bridge.text_calls or any(part.function_call for part in llm_response.content.parts):
                await off_loop(self._rewrite, llm_response, said, *request)

    def _rewrite(self, response: Any, said: list[Any], scope: Scope, theirs: set[str]) -> None:
        self._bridge.record_user(said)
        parts = response.content.parts
        calls = [part.function_call for part in parts if part.function_call]
        written = [
            new_call(c.name or "", json.dumps(c.args or {}, default=str), c.id or "", bool(c.will_continue))
            for c in calls
        ]
        if not calls:
            written, rest = scope.parse_calls("".join(part.text or "" for part in parts if not part.thought))
            if written:
                parts[:] = [part for part in parts if part.thought or not part.text]
                parts += [types.Part(text=rest)] if rest else []
            calls = [types.FunctionCall(name=call.tool) for call in written]
            parts += [types.Part(function_call=call) for call in calls]
        reviews: dict[str, Any] = {}
        for made, reviewed in zip(
            calls, review_message(scope, written, [response.finish_reason], "", theirs), strict=True
        ):
            name = made.name or ""
            if name in theirs and not reviewed["cut_off"]:
                continue
            if not made.id or made.id in reviews:
                made.id = f"adk-{uuid.uuid4()}"  # ADK sends no id with this prefix to Gemini.
            reviews[made.id] = reviewed
            reviewed["name"] = reviewed["name"] or stand_in(name, {*theirs, *(scope.tools or ())})
            made.name, made.args = reviewed["name"], json.loads(reviewed["arguments"])
        if reviews:
            notes = {"tools": list(scope.tools or ()), "calls": reviews}
            response.custom_metadata = {**(response.custom_metadata or {}), _NOTES: notes}

    async def before_tool(self, tool: Any, args: dict[str, Any], tool_context: Any) -> Any:
        """Return the call's result, or None to leave the call to ADK."""
        call_id, confirmation = tool_context.function_call_id, tool_context.tool_confirmation
        event = _event_of(tool_context.session.events, call_id)
        notes = (getattr(event, "custom_metadata", None) or {}).get(_NOTES, {})
        reviewed = notes.get("calls", {}).get(call_id)
        if not self._routes(tool):
            inside_tool.set(True)  # Each call has a context of its own.
            return None
        if reviewed is None or (reviewed["name"], json.loads(reviewed["arguments"])) != (tool.name, args):
            key = stable_key(event.id if event else uuid.uuid4(), call_id, tool.name, args)
            reviewed = unreviewed(tool.name, json.dumps(args, default=str), key)
        unconfirmed = not (confirmation and confirmation.confirmed)
        if (
            unconfirmed
            and reviewed["status"] != Status.REFUSED
            and await tool.check_require_confirmation(args, tool_context) is True
        ):
            self._bridge.order_of(reviewed).skip(reviewed.get("place", 0))
            return None  # ADK asks, or rejects. It does not run the tool.
        if tool.name not in self._natives:
            self._learn(tool)  # The run was resumed in another process.

        async def native(call: CallContext) -> Any:
            output = await tool.run_async(args=json.loads(call.arguments), tool_context=tool_context)
            actions = tool_context.actions
            if call_id in actions.requested_tool_confirmations or call_id in actions.requested_auth_configs:
                raise Asked(output)
            return output

        scope = self._bridge.scope(notes.get("tools", [tool.name]), self._natives.values())
        run = Run(self._bridge, scope, reviewed, call_id, native, _render, (Asked,))
        shown = _shown(tool_context.session.events, call_id) if confirmation else []
        if confirmation and not confirmation.confirmed:
            return {"error": await await_steps(run.in_order(run.deny(Decision(False), shown)))}
        try:
            result = await await_steps(run.in_order(run.steps(True if confirmation else None, shown)))
        except Asked as asked:
            return _response(tool, asked.output)
        if result.status is Status.APPROVAL_REQUIRED and self._bridge.pauses:
            about = await off_loop(run.describe, result)
            tool_context.request_confirmation(hint=about["reason"], payload=about)
            tool_context.actions.skip_summarization = not confirmation  # Else before_model asks.
        output, intact = run.output(result) or (None, False)
        if images := [types.Part.from_bytes(data=p.data, mime_type=p.mime_type) for p in images_of(result)]:
            return {"result": result.text, "images": images}
        return _response(tool, output) if intact else {"error" if result.error else "result": result.text}


def adk_request_confirmation(**_: Any) -> None:
    """As a long-running tool that gives nothing, it ends the run until the user answers."""


_ASKING = LongRunningFunctionTool(adk_request_confirmation)


def _question_again(context: Any) -> Any:
    """ADK drops the question of a call that it has just resumed, so that is put in the model's place."""
    events, author = context.session.events, (context.agent_name, context.branch)
    last = next((e for e in reversed(events) if e.author == "user" or (e.author, e.branch) == author), None)
    if last is None or last.actions.skip_summarization:
        return None
    for call_id in last.actions.requested_tool_confirmations:
        if _shown([last], call_id):
            calls = _event_of(events, call_id)
            return generate_request_confirmation_event(context.get_invocation_context(), calls, last)
    return None


def _event_of(events: list[Any], call_id: str) -> Any:
    """The event in which the model made a call, or None."""
    return next((e for e in reversed(events) if any(c.id == call_id for c in e.get_function_calls())), None)


def _shown(events: list[Any], call_id: str) -> list[str]:
    """The escalations that the call's last request for a confirmation showed."""
    asked = [c for event in events if (c := event.actions.requested_tool_confirmations.get(call_id))]
    payload = asked[-1].payload if asked and isinstance(asked[-1].payload, dict) else {}
    return list(payload.get("escalation_ids", ()))


def _request_id(context: Any) -> object:
    return context.invocation_id, context.branch


def _response(tool: Any, output: Any) -> Any:
    """None would make ADK run the tool itself. An empty answer of a long-running tool means "later"."""
    if output is None:
        return {} if tool.is_long_running else {"result": None}
    return output


def _render(output: Any) -> str:
    """Media stays out of the journal, and reaches the model as it is."""
    if output is None or isinstance(output, str):
        return output or ""
    return json.dumps(
        output, ensure_ascii=False, default=lambda v: "" if isinstance(v, types.Part | bytes) else str(v)
    )
