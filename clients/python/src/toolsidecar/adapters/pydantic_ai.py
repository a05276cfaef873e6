"""Sends the tool calls of a Pydantic AI agent through a sidecar."""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import FunctionToolset, RunContext, Tool, ToolDefinition, exceptions
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from .. import _stops
from .._calls import Scope
from .._definitions import parameters
from .._errors import ToolError
from .._failures import Reworded, may_have_acted
from .._functions import CallContext, Handler
from .._messages import fresh_id, qualified
from .._results import CutOffCall, Decision, Status, json_object
from .._session import AsyncSession, Session
from .._threads import off_loop
from ..v1 import sidecar_pb2 as pb
from .bridge import (
    UNKNOWN_TOOL,
    Bridge,
    Recent,
    Review,
    Run,
    call_of,
    hostable,
    review,
    stable_key,
    unreviewed,
)

# Reviews are kept under this key of a response's metadata, and so in the message history. The
# session's own tools have it in theirs.
_NOTES = "toolsidecar"

_FAILURES = (
    exceptions.ModelRetry,
    exceptions.ToolRetryError,
    exceptions.ToolFailed,
    exceptions.ToolFailedError,
)
_PASSES = (
    *_FAILURES,
    exceptions.CallDeferred,
    exceptions.ApprovalRequired,
    exceptions.SkipToolExecution,
    exceptions.AgentRunError,
    exceptions.UserError,
)


class SidecarCapability(AbstractCapability[Any]):
    """Routes an agent's tools through the session, and gives it the session's tools.

    `read_only` and `needs_approval` name tools of the agent's. A call that needs approval ends the
    run with DeferredToolRequests, which must be among its output types, or without `pause` waits.
    With `text_calls`, a message without calls is searched for calls in its text.
    """

    def __init__(
        self,
        session: Session | AsyncSession,
        *,
        read_only: Iterable[str] = (),
        needs_approval: Iterable[str] = (),
        pause: bool = True,
        hold_repeats: bool = True,
        text_calls: bool = False,
    ) -> None:
        self._bridge = Bridge(session, pause, read_only, needs_approval, hold_repeats, text_calls)
        # The tools that a step has and does not show.
        self._hidden = Recent(1024)

    def get_toolset(self) -> AbstractToolset[Any]:
        return _SessionTools(FunctionToolset(), self._bridge, helpers=False)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Here the agent's other tools are known, whose names the sidecar's helpers must not take."""
        return _SessionTools(toolset, self._bridge, helpers=True)

    def _natives(self, tools: Iterable[ToolDefinition]) -> list[pb.HostedTool]:
        return [
            self._bridge.describe(
                t.name, t.description, t.parameters_json_schema, (t.metadata or {}).get("annotations")
            )
            for t in tools
            if _routed(t) and _NOTES not in (t.metadata or {})
        ]

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if denied := _denied_keys(request_context.messages):
            await off_loop(self._bridge.abandon, denied)
        given = request_context.model_request_parameters
        had = {tool.name: tool for tool in given.function_tools if tool.name != UNKNOWN_TOOL}
        theirs = [name for name, tool in had.items() if not _routed(tool)]
        self._bridge.warn_unrouted(n for n in theirs if had[n].tool_kind is None)
        shown = await off_loop(self._bridge.arrange, had, self._natives(had.values()), theirs)
        self._hidden.put(
            (ctx.run_id, ctx.run_step), [tool for name, tool in had.items() if name not in shown]
        )
        tools = [replace(had[name], description=new) if new else had[name] for name, new in shown.items()]
        return replace(request_context, model_request_parameters=replace(given, function_tools=tools))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await off_loop(self._bridge.record_user, _user_prompts(request_context.messages))
        given = request_context.model_request_parameters
        tools = [tool for tool in given.function_tools if tool.name != UNKNOWN_TOOL]
        tools += self._hidden.get((ctx.run_id, ctx.run_step)) or ()
        theirs = {tool.name for tool in [*given.output_tools, *tools] if not _routed(tool)}
        # A tool that is not loaded yet is the framework's to refuse.
        theirs |= {tool.name for tool in tools if not ctx.is_tool_available(tool)}
        shown = [tool.name for tool in tools if tool.name not in theirs]
        natives = self._natives(tools)
        self._bridge.verify(natives, (tool.name for tool in tools))
        scope = self._bridge.scope(shown, natives)
        parts: list[Any] = list(response.parts)
        stop = max(_stops.of_reason(response.finish_reason), _stops.of_fields(response.provider_details))
        if getattr(response, "state", "complete") in ("incomplete", "interrupted"):
            stop = max(stop, _stops.Stop.CUT_OFF)
        # A stream of OpenAI's chat API may put text after the calls, so the last call counts as last.
        places = [i for i, part in enumerate(parts) if isinstance(part, ToolCallPart)]
        cut_off = {i for i in places if stop.cuts(i == places[-1])}
        if self._bridge.text_calls and not places:
            found, rest = await off_loop(
                scope.parse_calls, "".join(p.content for p in parts if isinstance(p, TextPart))
            )
            if found:
                parts = [part for part in parts if not isinstance(part, TextPart)] + (
                    [TextPart(rest)] if rest else []
                )
            for call in found:
                if isinstance(call, CutOffCall) or stop.cuts(last=False):
                    cut_off.add(len(parts))
                parts.append(ToolCallPart(call.tool, str(call.arguments), call.call_id))
        reviews = {}
        taken: set[str] = set()
        seen: set[str] = set()
        for i, part in enumerate(parts):
            if not isinstance(part, ToolCallPart) or part.tool_name in theirs:
                continue
            name = qualified(part.tool_name, part.provider_details or {})
            reviewed = await off_loop(review, scope, name, _text(part), seen, i in cut_off)
            if not reviewed["name"]:
                reviewed["name"] = UNKNOWN_TOOL
                reviewed["arguments"] = json.dumps({"name": name[:200]})
            call_id = fresh_id(part.tool_call_id, taken)
            reviews[call_id] = reviewed
            parts[i] = replace(
                parts[i], tool_name=reviewed["name"], args=reviewed["arguments"], tool_call_id=call_id
            )
        if not reviews:
            return replace(response, parts=parts)
        metadata = {**(response.metadata or {}), _NOTES: {"shown": shown, "calls": reviews}}
        return replace(response, parts=parts, metadata=metadata)

    def _recall(self, ctx: RunContext[Any], call: ToolCallPart) -> tuple[Scope, Review]:
        last, notes = _last_response(ctx.messages)
        reviewed = notes.get("calls", {}).get(call.tool_call_id)
        if reviewed is None or json_object(reviewed["arguments"]) != json_object(_text(call)):
            key = stable_key(
                last.timestamp if last else uuid.uuid4(), call.tool_call_id, call.tool_name, _text(call)
            )
            reviewed = unreviewed(call.tool_name, _text(call), key)
        tools = (ctx.tool_manager.tools if ctx.tool_manager else None) or {}
        shown = notes.get("shown", [call.tool_name])
        return self._bridge.scope(shown, self._natives(tool.tool_def for tool in tools.values())), reviewed

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if _routed(tool_def):
            scope, reviewed = self._recall(ctx, call)
            # The sidecar's refusal uses up none of the tool's retries, so it cannot end the run.
            if reviewed["status"] == Status.REFUSED:
                checked = await off_loop(scope.check, call_of(reviewed))
                if checked.status is Status.REFUSED:
                    await self._run(ctx, call, None)
        return await handler(args)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if not _routed(tool_def):
            return await handler(args)

        async def native(hosted: CallContext) -> Any:
            if json_object(hosted.arguments) == json_object(_text(call)):
                return await handler(args)
            # An approver has edited the call, so the framework must read its arguments anew.
            assert ctx.tool_manager
            edited = replace(call, args=hosted.arguments)
            validated = await ctx.tool_manager.validate_tool_call(edited, approved=True)
            if not validated.args_valid:
                raise ToolError(
                    f"its arguments are not valid: {validated.validation_error}", code="invalid_arguments"
                )
            return await handler(validated.validated_args)

        return await self._run(ctx, call, native)

    async def _run(self, ctx: RunContext[Any], call: ToolCallPart, native: Handler | None) -> Any:
        scope, reviewed = self._recall(ctx, call)
        answer = Decision(True) if ctx.tool_call_approved else None
        asked = _last_response(ctx.messages)[1].get("calls", {}).get(call.tool_call_id, reviewed)
        if answer and asked is not reviewed and asked["status"] == Status.APPROVAL_REQUIRED:
            reviewed, answer = asked, Decision(True, arguments=call.args_as_dict())  # It has override_args.
        if native and (own := scope.extra.get(call.tool_name)) and not own.read_only:
            native = partial(_write, native)
        run = Run(self._bridge, scope, reviewed, call.tool_call_id, native, _render, _PASSES)
        result = await run.aexecute(answer=answer)
        if result.status is Status.APPROVAL_REQUIRED and self._bridge.pauses:
            raise exceptions.ApprovalRequired(metadata=run.describe(result))
        if not result.ok:
            raise exceptions.ToolFailed(result.text)
        output, intact = run.output(result) or (None, False)
        if isinstance(output, ToolReturn) and not intact:
            return replace(output, return_value=result.text)
        return output if intact else result.text


async def _write(native: Handler, call: CallContext) -> Any:
    """Run a write. If it timed out or lost its connection, the model is not simply told to try again."""
    try:
        return await native(call)
    except _FAILURES as error:
        raised = error.__cause__ if isinstance(error.__cause__, _FAILURES) else error
        # Pydantic AI raises ModelRetry for its own timeout of a tool, with no cause.
        behind = raised.__cause__ or raised.__context__
        if behind and may_have_acted(behind):
            raise Reworded(str(raised)) from behind
        raise


def _last_response(messages: Sequence[ModelMessage]) -> tuple[ModelResponse | None, dict[str, Any]]:
    """Also gives its notes."""
    last = next((m for m in reversed(messages) if isinstance(m, ModelResponse)), None)
    return last, (last.metadata or {}).get(_NOTES, {}) if last else {}


def _denied_keys(messages: Sequence[ModelMessage]) -> list[str]:
    """The keys of the last response's calls that the user has denied."""
    last, notes = _last_response(messages)
    answers = itertools.takewhile(lambda message: message is not last, reversed(messages))
    denied = {
        p.tool_call_id
        for m in answers
        for p in m.parts
        if isinstance(p, ToolReturnPart) and p.outcome == "denied"
    }
    return [reviewed["key"] for call_id, reviewed in notes.get("calls", {}).items() if call_id in denied]


@dataclass
class _SessionTools(WrapperToolset[Any]):
    """Adds the session's tools as they are at each step: either its helpers, or all others."""

    bridge: Bridge
    helpers: bool

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        others = await self.wrapped.get_tools(ctx)
        tools: list[Tool[Any]] = []
        if not self.helpers:
            await off_loop(self.bridge.refresh)
            tools.append(Tool.from_schema(_never, UNKNOWN_TOOL, "", {"type": "object", "properties": {}}))
        for name, tool in self.bridge.offered.items():
            if self.bridge.is_helper(name) == self.helpers and name not in others:
                tools.append(Tool.from_schema(_never, name, tool.description, parameters(tool)))
        return {**others, **await FunctionToolset(tools, metadata={_NOTES: True}).get_tools(ctx)}


def _routed(tool: ToolDefinition) -> bool:
    """Output tools, external tools and those of the framework's own kinds are the framework's."""
    return tool.kind in ("function", "unapproved") and tool.tool_kind is None and hostable(tool.name)


def _user_prompts(messages: Iterable[ModelMessage]) -> list[Any]:
    """What a tool adds to its result is a user prompt too, so requests with results are left out."""
    own = [m for m in messages if not any(isinstance(part, ToolReturnPart) for part in m.parts)]
    return [part.content for m in own for part in m.parts if isinstance(part, UserPromptPart)]


def _text(call: ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) else json.dumps(call.args or {})


def _render(output: Any) -> str:
    value = output.return_value if isinstance(output, ToolReturn) else output
    return ToolReturnPart("", value).model_response_str()


def _never(**arguments: Any) -> str:
    raise NotImplementedError  # wrap_tool_execute answers in its place.
