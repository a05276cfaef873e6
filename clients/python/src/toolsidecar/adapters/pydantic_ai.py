"""Sends the tool calls of a Pydantic AI agent through a sidecar."""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from pydantic_ai import FunctionToolset, RunContext, ToolDefinition, exceptions
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    BinaryContent,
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
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import Unpack

from .._errors import ToolError
from .._functions import CallContext, Handler, running
from .._results import Call, Decision, Status, same_arguments
from .._scope import Scope
from .._session import AsyncSession, Session
from .._threads import off_loop
from ..v1 import sidecar_pb2 as pb
from ._history import fresh_id, images_of, qualified, reasons_of
from ._run import changed
from .bridge import (
    UNKNOWN_TOOL,
    Bridge,
    Options,
    Recent,
    Review,
    Run,
    call_of,
    parameters,
    review_message,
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
    exceptions.AgentRunError,
    exceptions.UserError,
)
_PASSES = (exceptions.CallDeferred, exceptions.ApprovalRequired, exceptions.SkipToolExecution)
# The kinds of tools that only steer the framework.
_STEERING = ("tool-search", "capability-load")
# The sidecar checks the arguments of the session's tools.
_ANY = SchemaValidator(core_schema.any_schema())


class SidecarCapability(AbstractCapability[Any]):
    """Routes an agent's tools through the session, and gives it the session's tools.

    A call that pauses ends the run with DeferredToolRequests, which must be among its output types.
    """

    def __init__(self, session: Session | AsyncSession, **options: Unpack[Options]) -> None:
        self._bridge = Bridge(session, **options)
        # The tools that a step has and does not show.
        self._hidden = Recent(1024)

    def get_ordering(self) -> CapabilityOrdering:
        """Innermost, its toolset is the last to see a call's arguments."""
        return CapabilityOrdering(position="innermost")

    def _routes(self, tool: ToolDefinition) -> bool:
        return _is_function(tool) and (_NOTES in (tool.metadata or {}) or self._bridge.guards(tool.name))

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
            if self._routes(t) and _NOTES not in (t.metadata or {})
        ]

    def _scripted(self, tools: Iterable[ToolDefinition]) -> list[str]:
        """The tools that a script can call. One that needs the user's approval could not pause it."""
        return [tool.name for tool in tools if self._routes(tool) and tool.kind == "function"]

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if denied := _denied_keys(request_context.messages):
            await off_loop(self._bridge.abandon, denied)
        given = request_context.model_request_parameters
        had = {tool.name: tool for tool in given.function_tools if not _stands_in(tool.name)}
        theirs = [name for name, tool in had.items() if not self._routes(tool)]
        self._bridge.refuse_unrouted(name for name in theirs if _is_function(had[name]))
        self._bridge.warn_unrouted(name for name in theirs if had[name].kind == "external")
        self._bridge.warn_unrouted(tool.kind for tool in given.native_tools)
        natives, scripted = self._natives(had.values()), self._scripted(had.values())
        shown = await self._bridge.arranging(self._bridge.arrange, had, natives, theirs, scripted)
        self._hidden.put(
            (ctx.run_id, ctx.run_step), [tool for name, tool in had.items() if name not in shown]
        )
        tools = [replace(had[name], description=new) if new else had[name] for name, new in shown.items()]
        return replace(request_context, model_request_parameters=replace(given, function_tools=tools))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if not response.tool_calls and not self._bridge.text_calls:
            return response
        return await off_loop(self._rewrite, ctx, request_context, response)

    def _rewrite(
        self, ctx: RunContext[Any], request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._bridge.record_user(_user_prompts(request_context.messages))
        given = request_context.model_request_parameters
        tools = [tool for tool in given.function_tools if not _stands_in(tool.name)]
        tools += self._hidden.get((ctx.run_id, ctx.run_step)) or ()
        theirs = {tool.name for tool in [*given.output_tools, *tools] if not self._routes(tool)}
        # A tool that is not loaded yet is the framework's to refuse.
        theirs |= {tool.name for tool in tools if not ctx.is_tool_available(tool)}
        shown = [tool.name for tool in tools if tool.name not in theirs]
        natives = self._natives(tools)
        self._bridge.verify(natives, (tool.name for tool in tools))
        scope = self._bridge.scope(shown, natives)
        parts: list[Any] = list(response.parts)
        reasons = [response.finish_reason, *reasons_of(response.provider_details)]
        reasons += [response.state] if response.state in ("incomplete", "interrupted") else []
        calls = [
            Call(qualified(part.tool_name, part.provider_details or {}), _text(part), part.tool_call_id)
            for part in response.tool_calls
        ]
        if not calls:
            calls, rest = scope.parse_calls("".join(p.content for p in parts if isinstance(p, TextPart)))
            if calls:
                parts = [part for part in parts if not isinstance(part, TextPart)] + (
                    [TextPart(rest)] if rest else []
                )
            parts += [ToolCallPart(call.tool, str(call.arguments), call.call_id) for call in calls]
        reviews = {}
        taken: set[str] = set()
        places = [i for i, part in enumerate(parts) if isinstance(part, ToolCallPart)]
        for i, reviewed in zip(
            places, review_message(scope, calls, reasons, response.provider_response_id, theirs), strict=True
        ):
            part, name = parts[i], reviewed["raw_name"]
            if part.tool_name in theirs and not reviewed["cut_off"]:
                continue
            reviewed["after"] = []  # The framework keeps the order, since a write's definition is sequential.
            if not reviewed["name"]:
                reviewed["name"] = _stand_ins(ctx.messages)[0]
                reviewed["arguments"] = json.dumps({"name": name[:200]})
            elif reviewed["name"] not in {tool.name for tool in given.function_tools}:
                scope.memory.add([reviewed["name"]])  # A tool that is used and not shown would be withdrawn.
            call_id = fresh_id(part.tool_call_id, taken)
            reviews[call_id] = reviewed
            parts[i] = replace(
                parts[i], tool_name=reviewed["name"], args=reviewed["arguments"], tool_call_id=call_id
            )
        if not reviews:
            return replace(response, parts=parts)
        metadata = {**(response.metadata or {}), _NOTES: {"shown": shown, "calls": reviews}}
        return replace(response, parts=parts, metadata=metadata)

    def _recall(self, ctx: RunContext[Any], call: ToolCallPart) -> Review:
        last, notes = _last_response(ctx.messages)
        reviewed = notes.get("calls", {}).get(call.tool_call_id)
        if reviewed is None or not same_arguments(reviewed["arguments"], _text(call)):
            key = stable_key(
                last.timestamp if last else uuid.uuid4(), call.tool_call_id, call.tool_name, _text(call)
            )
            return unreviewed(call.tool_name, _text(call), key)
        return cast(Review, reviewed)

    def _scope(self, ctx: RunContext[Any], call: ToolCallPart) -> Scope:
        shown = _last_response(ctx.messages)[1].get("shown", [call.tool_name])
        return self._bridge.scope(shown, self._natives(_definitions(ctx)))

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if self._routes(tool_def) and not _gated(call.tool_name, call.tool_call_id):
            reviewed = self._recall(ctx, call)
            # The sidecar's refusal uses up none of the tool's retries, so it cannot end the run.
            if reviewed["status"] == Status.REFUSED:
                checked = await off_loop(self._scope(ctx, call).check, call_of(reviewed))
                if checked.status is Status.REFUSED:
                    await self._run(ctx, call, None)
        return await handler(args)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if not self._routes(tool_def) or _gated(call.tool_name, call.tool_call_id):
            return await handler(args)

        async def native(hosted: CallContext) -> Any:
            if same_arguments(hosted.arguments, _text(call)):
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
        scope, reviewed = self._scope(ctx, call), self._recall(ctx, call)
        answer = Decision(True) if ctx.tool_call_approved else None
        asked = _last_response(ctx.messages)[1].get("calls", {}).get(call.tool_call_id, reviewed)
        if answer and asked is not reviewed and asked["status"] == Status.APPROVAL_REQUIRED:
            reviewed, answer = asked, Decision(True, arguments=call.args_as_dict())  # It has override_args.
        scripted = dict.fromkeys(self._scripted(_definitions(ctx)), partial(_for_script, ctx))
        run = Run(
            self._bridge,
            scope,
            reviewed,
            call.tool_call_id,
            native,
            _render,
            _PASSES,
            failures=_FAILURES,
            scripted=scripted,
        )
        result = await run.aexecute(answer=answer)
        if result.status is Status.APPROVAL_REQUIRED and self._bridge.pauses:
            raise exceptions.ApprovalRequired(metadata=await off_loop(run.describe, result))
        if result.error:
            raise exceptions.ToolFailed(result.text)
        output, intact = run.output(result) or (None, False)
        if isinstance(output, ToolReturn) and not intact:
            return replace(output, return_value=result.text)
        if images := [BinaryContent(part.data, media_type=part.mime_type) for part in images_of(result)]:
            return [result.text, *images]
        return output if intact else result.text


async def _for_script(ctx: RunContext[Any], call: CallContext) -> Any:
    """Take a script's call, which has passed the gate, through the framework's validation and hooks."""
    assert ctx.tool_manager
    part = ToolCallPart(call.tool, call.arguments, call.execution_id)
    try:
        output = await ctx.tool_manager.handle_call(part, wrap_validation_errors=False)
    except (exceptions.ApprovalRequired, exceptions.CallDeferred):
        raise ToolError("it cannot be part of a script. Call it by itself.", code="no_handler") from None
    return output.return_value if isinstance(output, ToolReturn) else output


def _definitions(ctx: RunContext[Any]) -> list[ToolDefinition]:
    tools = ctx.tool_manager.tools if ctx.tool_manager else None
    return [tool.tool_def for tool in (tools or {}).values()]


def _stand_ins(messages: Sequence[ModelMessage]) -> list[str]:
    """The name for calls that mean no tool, and the next one.

    Newer versions withdraw a tool that was used and is not shown, and then refuse its calls themselves.
    """
    gone = {name for m in messages for part in m.parts for name in getattr(part, "tools_removed", ())}
    names = (UNKNOWN_TOOL if n == 1 else f"{UNKNOWN_TOOL}_{n}" for n in itertools.count(1))
    return list(itertools.islice((name for name in names if name not in gone), 2))


def _stands_in(name: str) -> bool:
    return name.rstrip("_0123456789") == UNKNOWN_TOOL


def _gated(tool: str, call_id: str) -> bool:
    """Report whether this is the call that `_for_script` has made."""
    call = running.get(None)
    return call is not None and (call.tool, call.execution_id) == (tool, call_id)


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
        if not self.helpers:
            await self.bridge.arefresh()
            return self._tools(
                ctx, (t for t in self.bridge.offered.values() if not self.bridge.is_helper(t.name))
            )
        others = await self.wrapped.get_tools(ctx)
        helpers = [t for n, t in self.bridge.offered.items() if self.bridge.is_helper(n) and n not in others]
        helpers += [
            pb.Tool(name=name, input_schema_json='{"type": "object"}') for name in _stand_ins(ctx.messages)
        ]
        return {**{name: self._in_order(tool) for name, tool in others.items()}, **self._tools(ctx, helpers)}

    def _tools(self, ctx: RunContext[Any], tools: Iterable[pb.Tool]) -> dict[str, ToolsetTool[Any]]:
        """Only definitions: wrap_tool_execute answers in their place."""
        definitions = (
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=parameters(tool),
                sequential=not tool.read_only,
                metadata={_NOTES: True},
            )
            for tool in tools
        )
        return {
            about.name: ToolsetTool(
                toolset=self, tool_def=about, max_retries=ctx.max_retries, args_validator=_ANY
            )
            for about in definitions
        }

    def _in_order(self, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        """A write runs alone, after the calls before it."""
        about, metadata = tool.tool_def, tool.tool_def.metadata or {}
        if (
            _NOTES in metadata
            or not _is_function(about)
            or self.bridge.reads(about.name, metadata.get("annotations"))
        ):
            return tool
        return replace(tool, tool_def=replace(about, sequential=True))

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Any capability's hook may have changed the arguments since they passed the gate."""
        call = running.get(None)
        if call and call.tool == name and ctx.tool_call_id in (call.call_id, call.execution_id):
            read = partial(tool.args_validator.validate_json, call.arguments, context=ctx.validation_context)
            gated = read()
            # What differs from one reading to the next, such as a random default, is no hook's doing.
            if (differing := _differing(tool_args, gated)) and differing - _differing(gated, read()):
                raise changed(name)
        return await self.wrapped.call_tool(name, tool_args, ctx, tool)


def _differing(one: dict[str, Any], other: dict[str, Any]) -> set[str]:
    return {key for key in {*one, *other} if (one.get(key, ...) == other.get(key, ...)) is not True}


def _is_function(tool: ToolDefinition) -> bool:
    """Output tools, external tools and those that steer it are the framework's."""
    return tool.kind in ("function", "unapproved") and tool.tool_kind not in _STEERING


def _user_prompts(messages: Iterable[ModelMessage]) -> list[Any]:
    """What a tool adds to its result is a user prompt too, so requests with results are left out."""
    own = [m for m in messages if not any(isinstance(part, ToolReturnPart) for part in m.parts)]
    return [part.content for m in own for part in m.parts if isinstance(part, UserPromptPart)]


def _text(call: ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) else json.dumps(call.args or {})


def _render(output: Any) -> str:
    value = output.return_value if isinstance(output, ToolReturn) else output
    return ToolReturnPart("", value).model_response_str()
