"""Sends the tool calls of an OpenAI Agents SDK agent through a sidecar."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import json
from collections.abc import AsyncIterator, Iterable
from types import SimpleNamespace
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    Model,
    ModelProvider,
    ModelResponse,
    ModelSettings,
    MultiProvider,
    RunContextWrapper,
    Tool,
)
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseCompletedEvent, ResponseFunctionToolCall, ResponseOutputMessage

from .. import _stops
from .._calls import Scope
from .._failures import Reworded
from .._messages import fresh_id, parameters, take_calls
from .._results import CutOffCall, Status, json_object
from .._session import AsyncSession, Session
from .._threads import off_loop
from ..v1 import sidecar_pb2 as pb
from ._agents_stops import Listener
from ._bridge import (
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

A = TypeVar("A", bound=Agent[Any])

# A call's review is kept under this key of its provider_data.
_NOTES = "toolsidecar"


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

    `read_only` and `needs_approval` name tools of the agent's. A call that needs approval is one of
    the run's `interruptions`, or without `pause` waits. `provider` finds a model that is given by name.
    With `text_calls`, a message without calls is searched for calls in its text.
    """
    if isinstance(agent.model, _Model):
        raise ValueError("the agent is attached already; attach a clone of it to each session")
    router = _Router(Bridge(session, pause, read_only, needs_approval, hold_repeats, text_calls))
    names = {tool.name for tool in agent.tools}
    offered = [
        FunctionTool(name, tool.description, parameters(tool), _never, strict_json_schema=False)
        for name, tool in router.bridge.offered.items()
        if name not in names
    ]
    offered.append(FunctionTool(UNKNOWN_TOOL, "", {"type": "object"}, _never, strict_json_schema=False))
    own = [
        t if not isinstance(t, FunctionTool) else router.route(t, native=True) if _routable(t) else _marked(t)
        for t in agent.tools
    ]
    router.bridge.verify(router.natives)
    agent.tools = [*own, *(router.route(tool, native=False) for tool in offered)]
    # As a copy, the defaults that came with a model's name count as chosen, and stay.
    agent.model_settings = dataclasses.replace(agent.model_settings)
    agent.model = _Model(agent.model, provider, router)
    return agent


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


class _Router:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.routed: set[str] = set()
        self.natives: list[pb.HostedTool] = []
        # The SDK's approval hook is not given the call's item, so reviews are found again by what they wrote.
        self._reviews = Recent(4096)
        # The keys of the calls that the SDK has let run.
        self._invoked = Recent(4096)

    def scope(self, shown: Iterable[str]) -> Scope:
        return self.bridge.scope(self.routed.intersection(shown), self.natives)

    async def rewrite(
        self, call: ResponseFunctionToolCall, scope: Scope, seen: set[str], cut_off: bool
    ) -> ResponseFunctionToolCall:
        reviewed = await off_loop(review, scope, call.name, call.arguments, seen, cut_off)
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
        if tool.name != UNKNOWN_TOOL:
            self.routed.add(tool.name)
        if native:
            schema = _relax(tool.params_json_schema) if tool.strict_json_schema else tool.params_json_schema
            self.natives.append(self.bridge.describe(tool.name, tool.description, schema))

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
            if asks and (await off_loop(run.execute)).status is Status.APPROVAL_REQUIRED:
                return True
            own: Any = tool.needs_approval
            answer = own(context, params, call_id) if callable(own) else own
            return bool(await answer if hasattr(answer, "__await__") else answer)

        async def run_own(context: ToolContext[Any], arguments: str) -> Any:
            """The SDK would turn an exception into a result. The sidecar gets it, in the SDK's words."""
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
            run = Run(
                self.bridge,
                scope,
                reviewed,
                call_id,
                lambda call: run_own(context, call.arguments),
                _render,
                (AgentsException,),
            )
            self._invoked.put(reviewed["key"], True)
            approved = context.is_tool_approved(tool.name, call_id)
            result = await off_loop(run.execute, answer=approved or None, wait=True)
            kept = run.output(result)
            return kept[0] if kept and kept[1] else result.text

        routed = copy.copy(tool)
        routed.on_invoke_tool, routed.needs_approval = invoke, needs_approval
        return routed


def _asking_key(reviewed: Review) -> str:
    return stable_key(reviewed["key"], "asks")


def _digest(arguments: str) -> int:
    return hash(json.dumps(json_object(arguments)))


class _Model(Model):
    """Rewrites each call before the runner can raise on it."""

    def __init__(self, inner: str | Model | None, provider: ModelProvider | None, router: _Router) -> None:
        self._given, self._provider, self._router = inner, provider, router

    @property
    def _inner(self) -> Model:
        if not isinstance(self._given, Model):
            self._given = (self._provider or MultiProvider()).get_model(self._given)
        return self._given

    async def get_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: Any,
        handoffs: list[Any],
        *args: Any,
        **kwargs: Any,
    ) -> ModelResponse:
        await self._router.abandon_rejected(input)
        step = _Step(self._router, input, tools, handoffs)
        response = await step.listener.listen(self._inner, streamed=False).get_response(
            system_instructions, input, model_settings, step.tools, output_schema, handoffs, *args, **kwargs
        )
        response = copy.copy(response)
        response.output = await step.rewrite(response.output)
        return response

    async def stream_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: ModelSettings,
        tools: list[Tool],
        output_schema: Any,
        handoffs: list[Any],
        *args: Any,
        **kwargs: Any,
    ) -> AsyncIterator[Any]:
        await self._router.abandon_rejected(input)
        step = _Step(self._router, input, tools, handoffs)
        events: Any = step.listener.listen(self._inner, streamed=True).stream_response(
            system_instructions, input, model_settings, step.tools, output_schema, handoffs, *args, **kwargs
        )
        # Whether a call is complete is known only at the end, so its last event waits until then.
        held: list[Any] = []
        try:
            async for event in events:
                if event.type == "response.output_item.done" and _identity(event.item):
                    held.append(event)
                    continue
                if event.type in ("response.completed", "response.incomplete"):
                    response = step.listener.hear(event.response)
                    if event.type == "response.completed" or response.status == "completed":
                        for last in await step.finish(held, response, event):
                            yield last
                        if event.type == "response.incomplete":
                            return  # The model would raise next.
                        continue
                yield event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._inner.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._inner.get_retry_advice(request)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._inner._cleanup_on_run_end(owner)

    async def close(self) -> None:
        await self._inner.close()


class _Step:
    """One response of the model."""

    def __init__(self, router: _Router, history: Any, tools: list[Tool], handoffs: list[Any]) -> None:
        self.tools = [tool for tool in tools if tool.name != UNKNOWN_TOOL]
        shown = {tool.name for tool in self.tools}
        self._router, self._scope = router, router.scope(shown)
        self._theirs = (shown - router.routed) | {handoff.tool_name for handoff in handoffs}
        items = [{"role": "user", "content": history}] if isinstance(history, str) else history
        self._users = [
            item.get("content") for item in items if isinstance(item, dict) and item.get("role") == "user"
        ]
        self._ids = {item["call_id"] for item in items if isinstance(item, dict) and "call_id" in item}
        self._seen: set[str] = set()
        self.listener = Listener()
        # The rewritten calls, by what the model wrote.
        self._rewritten: list[tuple[object, Any]] = []

    async def finish(self, held: list[Any], response: Any, end: Any) -> list[Any]:
        """Return the last events of a stream: those of the calls, and the completed response."""
        output = response.output
        if not any(map(_identity, output)):
            output = [*output, *(event.item for event in held)]
        response = response.model_copy(update={"output": await self.rewrite(output)})
        events = []
        for event in held:
            for i, (identity, item) in enumerate(self._rewritten):
                if identity == _identity(event.item):
                    events.append(event.model_copy(update={"item": item}))
                    del self._rewritten[i]
                    break
        fields = {**dict(end), "type": "response.completed", "response": response}
        return [*events, ResponseCompletedEvent.model_construct(**fields)]

    async def rewrite(self, output: list[Any]) -> list[Any]:
        stop = self.listener.stop
        messages = [item for item in output if isinstance(item, ResponseOutputMessage)]
        if any(part.type == "refusal" for message in messages for part in message.content):
            stop = _stops.Stop.REFUSED
        places = [i for i, item in enumerate(output) if _identity(item)]
        if self._router.bridge.text_calls and not places:
            output = [made for item in output for made in await off_loop(self._with_text_calls, item)]
        items = []
        for i, item in enumerate(output):
            if identity := _identity(item):
                cut_off = stop.cuts([i] == places[-1:]) or bool(_stops.of_reason(item.status))
                item = await self._rewrite(item, cut_off)
                self._rewritten.append((identity, item))
            items.append(item)
        return items

    def _with_text_calls(self, item: Any) -> list[Any]:
        if not isinstance(item, ResponseOutputMessage):
            return [item]
        fields = item.model_dump(exclude_unset=True)
        calls = [
            ResponseFunctionToolCall(
                type="function_call",
                call_id=call.call_id,
                name=call.tool,
                arguments=str(call.arguments),
                status="incomplete" if isinstance(call, CutOffCall) else "completed",
            )
            for call in take_calls(fields, self._scope.parse_calls)
        ]
        if not calls:
            return [item]
        return [ResponseOutputMessage.construct(**fields), *calls] if fields["content"] else list(calls)

    async def _rewrite(self, item: Any, cut_off: bool) -> Any:
        if (call_id := fresh_id(item.call_id, self._ids)) != item.call_id:
            item = item.model_copy(update={"call_id": call_id})
        if item.name in self._theirs and not cut_off:
            return item
        if getattr(item, "namespace", None):
            item = item.model_copy(update={"name": f"{item.namespace}.{item.name}", "namespace": None})
        if cut_off:
            item = item.model_copy(update={"status": "completed"})  # It is whole once it is rewritten.
        await off_loop(self._router.bridge.record_user, self._users)
        return await self._router.rewrite(item, self._scope, self._seen, cut_off)


def _identity(item: Any) -> object:
    return (item.call_id, item.name, item.arguments) if isinstance(item, ResponseFunctionToolCall) else None
