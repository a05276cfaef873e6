"""Routes the function tools of an OpenAI Agents SDK agent."""

from __future__ import annotations

import base64
import contextvars
import copy
import itertools
import json
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import agents
import pydantic_core
from agents import AgentsException, FunctionTool, RunContextWrapper, Tool, ToolOutputImage, ToolOutputText
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from .._errors import ToolError
from .._failures import Reworded
from .._functions import CallContext
from .._results import RUN_SCRIPT, Call, Result, Status, escalations_of, json_object, same_arguments
from .._scope import Scope
from .._threads import await_steps, off_loop
from ..v1 import sidecar_pb2 as pb
from ._history import qualified
from ._run import Asked
from .bridge import (
    UNKNOWN_TOOL,
    Bridge,
    Recent,
    Review,
    Run,
    images_of,
    inside_tool,
    parameters,
    review_message,
    stable_key,
    unreviewed,
)

# A call's review is kept under this key of its provider_data.
_NOTES = "toolsidecar"
# Attributes of a routed tool: its router, whether it is the session's, and the tool that it stands for.
_ROUTER, _OFFERED, _ORIGINAL = "_toolsidecar_router", "_toolsidecar_offered", "_toolsidecar_original"
# The tools that the provider runs.
_HOSTED = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)
# The router whose tool is running. An agent that runs as that tool belongs to its session.
calling: contextvars.ContextVar[Router | None] = contextvars.ContextVar("toolsidecar_router", default=None)


async def _never(context: ToolContext[Any], arguments: str) -> str:
    raise NotImplementedError  # route() replaces it.


def agent_of(tool: Tool) -> Any:
    """The agent that a tool runs, if it is one."""
    return getattr(tool, "_agent_instance", None)


def definition_of(routed: FunctionTool, description: str) -> FunctionTool:
    """The tool as the model is shown it."""
    shown: FunctionTool = getattr(routed, _ORIGINAL)
    if description:
        shown = copy.copy(shown)
        shown.description = description
    return shown


def _marked(tool: FunctionTool) -> FunctionTool:
    """The tool as it is, except that an agent inside it knows that its input is no user's."""

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        token = inside_tool.set(True)
        try:
            return await tool.on_invoke_tool(context, arguments)
        finally:
            inside_tool.reset(token)

    marked = copy.copy(tool)
    marked.on_invoke_tool = invoke
    return marked if agent_of(tool) else tool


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

    def __init__(self, bridge: Bridge, helpers_only: bool, family: Any) -> None:
        self.bridge, self._helpers_only, self.family = bridge, helpers_only, family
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
        """Route the tools that are not routed yet, and raise for those that run here and cannot be."""
        own: list[Tool] = []
        for tool in tools:
            if hasattr(tool, _ROUTER):
                pass
            elif isinstance(tool, FunctionTool) and self.bridge.guards(tool.qualified_name):
                tool = self.route(tool, native=True)
            elif isinstance(tool, _HOSTED) or (isinstance(tool, agents.ShellTool) and tool.executor is None):
                self.bridge.warn_unrouted([tool.name])
            else:
                self.bridge.refuse_unrouted([getattr(tool, "qualified_name", tool.name)])
                tool = _marked(tool) if isinstance(tool, FunctionTool) else tool
            own.append(tool)
        return own

    def with_session_tools(self, tools: Iterable[Tool], skip: Container[str] = ()) -> list[Tool]:
        """Return the agent's own tools, and then the session's as they are now, but for those in `skip`."""
        tools = self.own(t for t in tools if not getattr(t, _OFFERED, False))
        taken = {getattr(tool, "qualified_name", tool.name) for tool in tools}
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

    def review_handoff(
        self, call: ResponseFunctionToolCall, schema: dict[str, Any]
    ) -> ResponseFunctionToolCall:
        """Repair a handoff's input, or have the sidecar refuse it. The SDK would end the run."""
        scope = self.bridge.scope(
            [call.name], [pb.HostedTool(name=call.name, input_schema_json=json.dumps(_relax(schema)))]
        )
        (reviewed,) = review_message(scope, [Call(call.name, call.arguments)])
        if not reviewed["invalid"]:
            return call.model_copy(update={"arguments": reviewed["arguments"]})
        return self.as_reviewed(call, reviewed, scope, None)

    def as_reviewed(
        self, call: ResponseFunctionToolCall, reviewed: Review, scope: Scope, tool: FunctionTool | None
    ) -> ResponseFunctionToolCall:
        arguments = reviewed["arguments"] if tool else json.dumps({"name": reviewed["raw_name"][:200]})
        tool = tool or self._unknown
        self._reviews.put((call.call_id, tool.qualified_name, _digest(arguments)), (reviewed, scope))
        # A saved RunState keeps provider_data, and the SDK sends it to no provider.
        notes = {**(getattr(call, "provider_data", None) or {}), _NOTES: reviewed}
        update: dict[str, Any] = {"name": tool.name, "arguments": arguments, "provider_data": notes}
        namespace = tool.qualified_name.removesuffix(tool.name).removesuffix(".")
        if (namespace := namespace or (tool.name if tool.defer_loading else "")) or call.namespace:
            update["namespace"] = namespace or None
        return call.model_copy(update=update)

    def _recall(self, call_id: str, name: str, arguments: str, item: Any = ()) -> tuple[Review, Scope]:
        """`item` is the call as the run holds it, where the SDK gives it."""
        reviewed, scope = self._reviews.get((call_id, name, _digest(arguments))) or (None, self.scope([name]))
        fields = dict(item or ())
        saved = (fields.get("provider_data") or {}).get(_NOTES)
        if saved and (name == UNKNOWN_TOOL or same_arguments(saved["arguments"], arguments)):
            return saved, scope
        if reviewed and not saved:
            return reviewed, scope
        # The call was edited.
        key = stable_key(saved, fields.get("id"), call_id, name, arguments)
        return unreviewed(name, arguments, key), scope

    async def abandon_rejected(self, history: Any) -> None:
        """The SDK tells no hook of a rejection. It shows as a result that no tool gave."""
        items = [] if isinstance(history, str) else [item for item in history if isinstance(item, dict)]
        results = itertools.takewhile(
            lambda item: item.get("type") == "function_call_output", reversed(items)
        )
        answered = {item.get("call_id") for item in results}
        for item in items:
            if item.get("type") == "function_call" and item.get("call_id") in answered:
                reviewed, _ = self._recall(
                    item["call_id"], qualified(item["name"], item), item["arguments"], item
                )
                asked = reviewed["status"] == Status.APPROVAL_REQUIRED or "shown" in reviewed
                if asked and not self._invoked.get(reviewed["key"]):
                    await off_loop(self.bridge.abandon, [reviewed["key"], _asking_key(reviewed)])

    def route(self, tool: FunctionTool, native: bool) -> FunctionTool:
        name = tool.qualified_name
        if native:
            schema = _relax(tool.params_json_schema) if tool.strict_json_schema else tool.params_json_schema
            self._natives[name] = self.bridge.describe(
                name, tool.description, schema, tool.mcp_annotations, bool(agent_of(tool))
            )
            self.family.adopt(agent_of(tool))
        else:
            self._natives.pop(name, None)
        routed = copy.copy(tool)
        # A copy rebuilds its schema, so this one is made when it is first needed, and kept.
        raising = cache(lambda: set_function_tool_failure_error_function(copy.copy(tool), None))
        routed.on_invoke_tool = partial(self._invoke, tool, raising)
        routed.needs_approval = partial(self._needs_approval, tool)
        # A refusal does not fit an output schema, and the SDK would end the run for it.
        routed.output_json_schema = routed._output_type_adapter = None
        routed.__dict__.update({_ROUTER: self, _OFFERED: not native, _ORIGINAL: tool})
        return routed

    async def _needs_approval(
        self, tool: FunctionTool, context: RunContextWrapper[Any], params: dict[str, Any], call_id: str
    ) -> bool:
        reviewed, scope = self._recall(call_id, tool.qualified_name, json.dumps(params))
        if reviewed["status"] == Status.REFUSED:
            return False
        # Should a grant come just now, the session's tool runs under its key and is replayed. The
        # agent's own cannot run from here, and must keep its key for when it can.
        native = tool.qualified_name in self._natives
        run = Run(
            self.bridge, scope, {**reviewed, "key": _asking_key(reviewed)} if native else reviewed, call_id
        )
        # A script asks only once it runs, and this is the SDK's one place to pause.
        script = tool.name == RUN_SCRIPT and not native
        if self.bridge.pauses and (
            script or (reviewed["status"] != Status.OK and await off_loop(run.needs_approval))
        ):
            # This puts the call in the operator's inbox.
            result = await await_steps(run.in_order(run.steps()) if script else run.steps())
            if result.status is Status.APPROVAL_REQUIRED:
                reviewed["shown"] = [escalation.id for escalation in escalations_of([result.proto])]
        asks = "shown" in reviewed or await _asks_user(tool, context, params, call_id)
        if asks:
            self.bridge.order_of(reviewed).skip(reviewed.get("place", 0))
        return asks

    async def _invoke(
        self,
        tool: FunctionTool,
        raising: Callable[[], FunctionTool],
        context: ToolContext[Any],
        arguments: str,
    ) -> Any:
        call_id, name = context.tool_call_id, tool.qualified_name
        reviewed, scope = self._recall(call_id, name, arguments, context.tool_call)
        approved = context.is_tool_approved(name, call_id)
        # Nobody is asked about a call that would be refused, but a hold or a limit may have ended since.
        unasked = reviewed["status"] == Status.REFUSED and not approved
        if approved and context.is_tool_approved(name, "any other call"):  # The user has said "always".
            is_operator = scope.approvals.is_operator
            always = replace(
                scope.approvals, on_approval=lambda e: True if is_operator and e.tool == name else None
            )
            scope = replace(scope, approvals=always)

        def native(call: CallContext) -> Any:
            return self._run_own(tool, raising(), context, call.arguments, unasked)

        render = _render if tool.output_json_schema is None else _as_json
        run = Run(
            self.bridge, scope, reviewed, call_id, native, render, (Asked,), failures=(AgentsException,)
        )
        self._invoked.put(reviewed["key"], True)
        try:
            result = await run.aexecute(answer=approved or None, wait=True)
        except Asked as asked:
            return asked.output
        return _output(tool, result, run.output(result))

    async def _run_own(
        self,
        tool: FunctionTool,
        raising: FunctionTool,
        context: ToolContext[Any],
        arguments: str,
        unasked: bool,
    ) -> Any:
        """`tool` makes a result of an exception. `raising` lets the sidecar have it, in the SDK's words."""
        if unasked and await _asks_user(tool, context, json.loads(arguments), context.tool_call_id):
            raise ToolError("it needs the user's approval first. Call it again.", code="no_handler")
        calling.set(self)
        try:
            output = await raising.on_invoke_tool(context, arguments)
        except Exception as error:
            words = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if words is None:
                raise
            raise Reworded(words) from error
        if agent_of(tool) and context.tool_call:
            nested = peek_agent_tool_run_result(
                context.tool_call, scope_id=get_agent_tool_state_scope(context)
            )
            if getattr(nested, "interruptions", None):
                raise Asked(output)
        return output


def _as_json(output: Any) -> str:
    return output if isinstance(output, str) else pydantic_core.to_json(output).decode()


def _output(tool: FunctionTool, result: Result, kept: tuple[Any, bool] | None) -> Any:
    if tool.output_json_schema is not None:
        return json.dumps({"error": result.text}) if result.error else result.text
    images = [
        ToolOutputImage(image_url=f"data:{part.mime_type};base64,{base64.b64encode(part.data).decode()}")
        for part in images_of(result)
    ]
    if images:
        return [ToolOutputText(text=result.text), *images]
    return kept[0] if kept and kept[1] else result.text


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
