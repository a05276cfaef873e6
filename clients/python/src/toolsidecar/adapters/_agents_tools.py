"""Routes the function tools of an OpenAI Agents SDK agent."""

from __future__ import annotations

import copy
import itertools
import json
from collections.abc import Container, Iterable
from types import SimpleNamespace
from typing import Any

from agents import (
    AgentsException,
    FunctionTool,
    RunContextWrapper,
    Tool,
)
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from .._calls import Scope
from .._definitions import parameters
from .._errors import ToolError
from .._failures import Reworded
from .._results import Call, Status, json_object
from .._threads import off_loop
from ..v1 import sidecar_pb2 as pb
from .bridge import (
    UNKNOWN_TOOL,
    Bridge,
    Recent,
    Review,
    Run,
    hostable,
    inside_tool,
    review,
    stable_key,
    unreviewed,
)

# A call's review is kept under this key of its provider_data.
_NOTES = "toolsidecar"
# Attributes of a routed tool: its router, and whether it is the session's.
_ROUTER, _OFFERED = "_toolsidecar_router", "_toolsidecar_offered"


async def _never(context: ToolContext[Any], arguments: str) -> str:
    raise NotImplementedError  # route() replaces it.


def _routable(tool: FunctionTool) -> bool:
    """Agents as tools, and tools that the provider loads or types, are the framework's."""
    special = ("_is_agent_tool", "_is_codex_tool", "defer_loading", "output_json_schema")
    plain = not any(getattr(tool, name, None) for name in special)
    return plain and tool.qualified_name == tool.name and hostable(tool.name)


def _marked(tool: FunctionTool) -> FunctionTool:
    """The tool as it is, except that an agent inside it knows that its input is no user's."""

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        token = inside_tool.set(True)
        try:
            return await tool.on_invoke_tool(context, arguments)
        finally:
            inside_tool.reset(token)

    if not getattr(tool, "_is_agent_tool", False):
        return tool
    marked = copy.copy(tool)
    marked.on_invoke_tool = invoke
    return marked


def _relax(schema: Any) -> Any:
    """Strict mode lists every key as required, though the function takes a call without the optional ones."""
    if isinstance(schema, list):
        return [_relax(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    relaxed = {key: _relax(value) for key, value in schema.items()}
    if isinstance(required := schema.get("required"), list):
        fields = schema.get("properties", {})
        relaxed["required"] = [
            key
            for key in required
            if not isinstance(field := fields.get(key), dict)
            or ("default" not in field and {"type": "null"} not in field.get("anyOf", ()))
        ]
    return relaxed


def _render(output: Any) -> str:
    """Images and files stay out of the journal, and reach the model as they are."""
    parts = output if isinstance(output, list | tuple) else [output]
    kinds = (p.get("type") if isinstance(p, dict) else getattr(p, "type", None) for p in parts)
    return "" if any(kind in ("image", "file") for kind in kinds) else str(output)


class Router:
    """The tools of one agent. With `helpers_only` it is given none of the session's but the helpers."""

    def __init__(self, bridge: Bridge, helpers_only: bool) -> None:
        self.bridge, self._helpers_only = bridge, helpers_only
        self._natives: dict[str, pb.HostedTool] = {}
        self._offered: dict[str, tuple[pb.Tool, FunctionTool]] = {}
        # The SDK's approval hook is not given the call's item, so reviews are found again by what they wrote.
        self._reviews = Recent(4096)
        # The keys of the calls that the SDK has let run.
        self._invoked = Recent(4096)

        unknown = FunctionTool(UNKNOWN_TOOL, "", {"type": "object"}, _never, strict_json_schema=False)
        self._unknown = self.route(unknown, native=False)

    @property
    def natives(self) -> list[pb.HostedTool]:
        return list(self._natives.values())

    def routes(self, tool: Tool) -> bool:
        return getattr(tool, _ROUTER, None) is self

    def scope(self, names: Iterable[str]) -> Scope:
        return self.bridge.scope(names, self.natives)

    def own(self, tools: Iterable[Tool]) -> list[Tool]:
        """Route the tools that are not routed yet, and warn of those that cannot be."""
        own: list[Tool] = []
        for tool in tools:
            if not isinstance(tool, FunctionTool):
                self.bridge.warn_unrouted([tool.name])
            elif _routable(tool):
                tool = tool if hasattr(tool, _ROUTER) else self.route(tool, native=True)
            else:
                if not hasattr(getattr(tool, "_agent_instance", None), "_sidecar"):
                    self.bridge.warn_unrouted([tool.qualified_name])
                tool = _marked(tool)
            own.append(tool)
        return own

    def with_session_tools(self, tools: Iterable[Tool], skip: Container[str] = ()) -> list[Tool]:
        """Return the agent's own tools, and then the session's as they are now, but for those in `skip`."""
        tools = self.own(t for t in tools if not getattr(t, _OFFERED, False))
        taken = {tool.name for tool in tools}
        for name, tool in self.bridge.offered.items():
            if name in taken or name in skip or (self._helpers_only and not self.bridge.is_helper(name)):
                continue
            if name not in self._offered or self._offered[name][0] != tool:
                made = FunctionTool(
                    name, tool.description, parameters(tool), _never, strict_json_schema=False
                )
                self._offered[name] = tool, self.route(made, native=False)
            tools.append(self._offered[name][1])
        return [*tools, self._unknown]

    async def rewrite(
        self, call: ResponseFunctionToolCall, scope: Scope, seen: set[str], cut_off: bool
    ) -> ResponseFunctionToolCall:
        reviewed = await off_loop(review, scope, call.name, call.arguments, seen, cut_off)
        return self._as_reviewed(call, reviewed, scope)

    async def review_handoff(
        self, call: ResponseFunctionToolCall, schema: dict[str, Any]
    ) -> ResponseFunctionToolCall:
        """Repair a handoff's input, or have the sidecar refuse it. The SDK would end the run."""
        scope = self.bridge.scope(
            [call.name], [pb.HostedTool(name=call.name, input_schema_json=json.dumps(_relax(schema)))]
        )
        checked = await off_loop(scope.check, Call(call.name, call.arguments))
        reviewed = await off_loop(review, scope, call.name, call.arguments, set())
        if checked.proto.error.category != pb.ERROR_CATEGORY_INVALID_PARAMETERS:
            return call.model_copy(update={"arguments": reviewed["arguments"]})
        return self._as_reviewed(call, {**reviewed, "name": ""}, scope)

    def _as_reviewed(
        self, call: ResponseFunctionToolCall, reviewed: Review, scope: Scope
    ) -> ResponseFunctionToolCall:
        name, arguments = reviewed["name"], reviewed["arguments"]
        if not name:
            name, arguments = UNKNOWN_TOOL, json.dumps({"name": call.name[:200]})
        self._reviews.put((call.call_id, name, _digest(arguments)), (reviewed, scope))
        # A saved RunState keeps provider_data, and the SDK sends it to no provider.
        notes = {**(getattr(call, "provider_data", None) or {}), _NOTES: reviewed}
        return call.model_copy(update={"name": name, "arguments": arguments, "provider_data": notes})

    def _recall(self, call_id: str, name: str, arguments: str, item: object = None) -> tuple[Review, Scope]:
        """`item` is the call as the run holds it, where the SDK gives it."""
        reviewed, scope = self._reviews.get((call_id, name, _digest(arguments))) or (None, self.scope([name]))
        saved = (getattr(item, "provider_data", None) or {}).get(_NOTES)
        if saved and (name == UNKNOWN_TOOL or _digest(saved["arguments"]) == _digest(arguments)):
            return saved, scope
        if reviewed and not saved:
            return reviewed, scope
        # The call was edited, or saved by 0.1.0.
        return unreviewed(
            name, arguments, stable_key(saved, getattr(item, "id", None), call_id, name, arguments)
        ), scope

    async def abandon_rejected(self, history: Any) -> None:
        """The SDK tells no hook of a rejection. It shows as a result that no tool gave."""
        items = [] if isinstance(history, str) else [item for item in history if isinstance(item, dict)]
        results = itertools.takewhile(
            lambda item: item.get("type") == "function_call_output", reversed(items)
        )
        answered = {item.get("call_id") for item in results}
        for item in items:
            if item.get("type") == "function_call" and item.get("call_id") in answered:
                saved = SimpleNamespace(id=item.get("id"), provider_data=item.get("provider_data"))
                reviewed, _ = self._recall(item["call_id"], item["name"], item["arguments"], saved)
                if reviewed["status"] == Status.APPROVAL_REQUIRED and not self._invoked.get(reviewed["key"]):
                    await off_loop(self.bridge.abandon, [reviewed["key"], _asking_key(reviewed)])

    def route(self, tool: FunctionTool, native: bool) -> FunctionTool:
        bare = set_function_tool_failure_error_function(copy.copy(tool), None)
        if native:
            schema = _relax(tool.params_json_schema) if tool.strict_json_schema else tool.params_json_schema
            hints = getattr(tool, "_mcp_annotations", None)
            self._natives[tool.name] = self.bridge.describe(tool.name, tool.description, schema, hints)
        else:
            self._natives.pop(tool.name, None)

        async def needs_approval(
            context: RunContextWrapper[Any], params: dict[str, Any], call_id: str
        ) -> bool:
            reviewed, scope = self._recall(call_id, tool.name, json.dumps(params))
            if reviewed["status"] == Status.REFUSED:
                return False
            # Should a grant come just now, the session's tool runs under its key and is replayed. The
            # agent's own cannot run from here, and must keep its key for when it can.
            run = Run(
                self.bridge,
                scope,
                {**reviewed, "key": _asking_key(reviewed)} if native else reviewed,
                call_id,
            )
            asks = (
                self.bridge.pauses and reviewed["status"] != Status.OK and await off_loop(run.needs_approval)
            )
            # This puts the call in the operator's inbox.
            if asks and (await run.aexecute()).status is Status.APPROVAL_REQUIRED:
                return True
            return await _asks_user(tool, context, params, call_id)

        async def run_own(context: ToolContext[Any], arguments: str, unasked: bool) -> Any:
            """The SDK would turn an exception into a result. The sidecar gets it, in the SDK's words."""
            if unasked and await _asks_user(tool, context, json.loads(arguments), context.tool_call_id):
                raise ToolError("it needs the user's approval first. Call it again.", code="no_handler")
            try:
                return await bare.on_invoke_tool(context, arguments)
            except Exception as error:
                words = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=tool, context=context, error=error
                )
                if words is None:
                    raise
                raise Reworded(words) from error

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            call_id = context.tool_call_id
            reviewed, scope = self._recall(call_id, tool.name, arguments, context.tool_call)
            approved = context.is_tool_approved(tool.name, call_id)
            # Nobody is asked about a call that would be refused, but a hold or a limit may have ended since.
            unasked = reviewed["status"] == Status.REFUSED and not approved
            run = Run(
                self.bridge,
                scope,
                reviewed,
                call_id,
                lambda call: run_own(context, call.arguments, unasked),
                _render,
                (AgentsException,),
            )
            self._invoked.put(reviewed["key"], True)
            result = await run.aexecute(answer=approved or None, wait=True)
            kept = run.output(result)
            return kept[0] if kept and kept[1] else result.text

        routed = copy.copy(tool)
        routed.on_invoke_tool, routed.needs_approval = invoke, needs_approval
        setattr(routed, _ROUTER, self)
        setattr(routed, _OFFERED, not native)
        return routed


async def _asks_user(
    tool: FunctionTool, context: RunContextWrapper[Any], params: dict[str, Any], call_id: str
) -> bool:
    """The tool's own `needs_approval`."""
    own: Any = tool.needs_approval
    answer = own(context, params, call_id) if callable(own) else own
    return bool(await answer if hasattr(answer, "__await__") else answer)


def _asking_key(reviewed: Review) -> str:
    return stable_key(reviewed["key"], "asks")


def _digest(arguments: str) -> int:
    return hash(json.dumps(json_object(arguments)))
