"""Sends the tool calls of a LangChain agent or a LangGraph ToolNode through a sidecar."""

from __future__ import annotations

import json
import uuid
from collections.abc import Awaitable, Callable, Generator, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt
from pydantic import ValidationError

from .._definitions import parameters, safe_name
from .._functions import CallContext
from .._messages import fresh_id, qualified, take_calls
from .._results import CutOffCall, Decision, Result, Status, json_object
from .._session import AsyncSession, Session
from .._threads import await_steps, block_on, off_loop
from ..v1 import sidecar_pb2 as pb
from ._langchain_callbacks import Chunks, Errors
from ._langchain_messages import cut_off_ids, fields_of, reviewed_block, stop_of
from .bridge import UNKNOWN_TOOL, Bridge, Review, Run, hostable, review, stable_key, unreviewed

Answer = ToolMessage | Command[Any]

# Reviews are kept under this key of a message's response_metadata, and so in each checkpoint.
_NOTES = "toolsidecar"
# How often a model is asked again for a message that LangChain could not read.
_REASKS = 3


class SidecarMiddleware(AgentMiddleware[Any, Any]):
    """Routes an agent's tools through the session, and gives it the session's tools.

    Put it last in the list, so that it sees the tools that the model is shown. `read_only` and
    `needs_approval` name tools of the agent's. A call that needs approval interrupts the graph, or
    without `pause` waits. With `text_calls`, a message without calls is searched for calls in its text.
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
        self._offered: dict[str, tuple[pb.Tool, BaseTool]] = {}
        self._registered = {
            n for n in self._bridge.offered if n == "search_tools" or not self._bridge.is_helper(n)
        }
        self.tools = [self._offer(name) for name in self._bridge.offered if name in self._registered]
        self._specs: dict[str, tuple[BaseTool, pb.HostedTool]] = {}

    def _offer(self, name: str) -> BaseTool:
        tool, known = self._bridge.offered[name], self._offered.get(name)
        if known is None or known[0] != tool:
            made = StructuredTool(
                name=name, description=tool.description, args_schema=parameters(tool), func=_never
            )
            known = self._offered[name] = tool, made
        return known[1]

    def _prepare_tools(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], ModelRequest[Any]]:
        """Return the request with all of the agent's tools as they are now, and with those to show."""
        self._bridge.refresh()
        offered = self._bridge.offered
        tools = [
            self._offer(_name_of(t)) if _is_ours(t) else t
            for t in request.tools
            if not _is_ours(t) or _name_of(t) in offered
        ]
        # One that was registered and is missing has been taken out by another middleware.
        known = {*self._registered, *map(_name_of, tools)}
        tools += [self._offer(name) for name in offered if name not in known]
        return request.override(tools=tools), request.override(tools=self.shown(tools))

    def shown(self, tools: Iterable[Any]) -> list[Any]:
        """For a graph of your own: the tools to bind to the model now, without the deferred ones."""
        tools = list(tools)
        routed = {t.name: t for t in tools if isinstance(t, BaseTool) and hostable(t.name)}
        theirs = [t for t in tools if routed.get(_name_of(t)) is not t]
        self._bridge.warn_unrouted(name for name in map(_name_of, theirs) if name not in routed)
        arranged = self._bridge.arrange(routed, self._natives(tools))
        ours = [
            routed[n].model_copy(update={"description": d}) if d else routed[n] for n, d in arranged.items()
        ]
        return [*theirs, *ours]

    def _natives(self, tools: Iterable[Any]) -> list[pb.HostedTool]:
        natives = []
        for tool in tools:
            if isinstance(tool, BaseTool) and not _is_ours(tool) and hostable(tool.name):
                known = self._specs.get(tool.name)
                if known is None or known[0] is not tool:
                    schema = convert_to_openai_tool(tool)["function"].get("parameters", {})
                    known = self._specs[tool.name] = (
                        tool,
                        self._bridge.describe(tool.name, tool.description, schema, _hints(tool)),
                    )
                natives.append(known[1])
        return natives

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        request, asked = self._prepare_tools(request)
        while True:
            chunks = Chunks()
            try:
                return self._review(request, handler(chunks.listen(asked)), chunks)
            except ValidationError as error:
                asked = _reask(request, asked, error)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        request, asked = await off_loop(self._prepare_tools, request)
        while True:
            chunks = Chunks()
            try:
                return await off_loop(self._review, request, await handler(chunks.listen(asked)), chunks)
            except ValidationError as error:
                asked = _reask(request, asked, error)

    def _review(
        self, request: ModelRequest[Any], response: ModelResponse[Any], chunks: Chunks
    ) -> ModelResponse[Any]:
        # A summary of the conversation has the user's role too, and says where it came from.
        users = [
            m
            for m in request.messages
            if isinstance(m, HumanMessage) and "lc_source" not in m.additional_kwargs
        ]
        self._bridge.record_user(m.content for m in users)
        formats = getattr(request.response_format, "schema_specs", ())
        theirs = {spec.name for spec in formats}
        answered = {m.tool_call_id for m in response.result if isinstance(m, ToolMessage)}
        theirs |= {
            c["name"] for m in response.result for c in getattr(m, "tool_calls", ()) if c["id"] in answered
        }
        messages = [
            self._rewrite(m, request.tools, theirs, chunks.arguments()) if isinstance(m, AIMessage) else m
            for m in response.result
        ]
        return replace(response, result=messages)

    def rewrite(self, message: AIMessage, tools: Iterable[Any]) -> AIMessage:
        """For a graph of your own: repair the calls of a message from a model that was shown `tools`."""
        return self._rewrite(message, list(tools), set(), {})

    def _rewrite(
        self, message: AIMessage, tools: list[Any], theirs: set[str], streamed: dict[str, str]
    ) -> AIMessage:
        written: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
        if not written and not self._bridge.text_calls:
            return message
        shown = [tool.name for tool in tools if isinstance(tool, BaseTool) and hostable(tool.name)]
        theirs = theirs | set(map(_name_of, tools)) - set(shown)
        natives = self._natives(tools)
        self._bridge.verify(natives, map(_name_of, tools))
        scope = self._bridge.scope(shown, natives)
        if written:
            cut_off = cut_off_ids(message, written, list(streamed))
        else:
            fields = {"content": message.content}
            found = take_calls(fields, scope.parse_calls)
            if not found:
                return message
            message = message.model_copy(update=fields)
            cut_off = {
                c.call_id for c in found if isinstance(c, CutOffCall) or stop_of(message).cuts(last=False)
            }
            streamed = {c.call_id: str(c.arguments) for c in found}
            for c in found:
                arguments = None if c.call_id in cut_off else json_object(streamed[c.call_id])
                written.append(
                    {"name": c.tool, "args": c.arguments if arguments is None else arguments, "id": c.call_id}
                )
        raw_calls = message.additional_kwargs.get("tool_calls") or ()
        texts = {**{c.get("id"): c.get("function", {}).get("arguments") for c in raw_calls}, **streamed}
        ids = [call["id"] for call in written]
        calls: list[Any] = []
        invalid: list[Any] = []
        reviews = {}
        taken: set[str] = set()
        seen: set[str] = set()
        for call in written:
            name, call_id = call["name"] or "", fresh_id(call["id"] or "", taken)
            if name in theirs:
                (calls if isinstance(call["args"], dict) else invalid).append({**call, "id": call_id})
                continue
            name = qualified(name, fields_of(message, call["id"]))
            raw = texts.get(call["id"]) if ids.count(call["id"]) == 1 else None
            if not isinstance(raw, str):
                raw = json.dumps(call["args"]) if isinstance(call["args"], dict) else call["args"] or ""
            reviewed = review(scope, name, raw, seen, call["id"] in cut_off)
            if not reviewed["name"]:
                reviewed["name"] = UNKNOWN_TOOL if safe_name(name) in {*shown, *theirs} else safe_name(name)
            reviews[call_id] = reviewed
            arguments = json.loads(reviewed["arguments"])
            calls.append(ToolCall(name=reviewed["name"], args=arguments, id=call_id, type="tool_call"))
        content = message.content
        update = {
            "tool_calls": calls,
            "invalid_tool_calls": invalid,
            "content": content if isinstance(content, str) else [reviewed_block(b, reviews) for b in content],
            "additional_kwargs": {k: v for k, v in message.additional_kwargs.items() if k != "tool_calls"},
            "response_metadata": {
                **message.response_metadata,
                _NOTES: {"shown": shown, "theirs": sorted(theirs), "calls": reviews},
            },
        }
        return message.model_copy(update=update)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]
    ) -> Answer:
        if (found := self._prepare(request, handler)) is None:
            return handler(request)
        steps, value = _steps(request.tool_call, *found, self._bridge.pauses), None
        while callable(step := steps.send(value)):
            value = step()
            if isinstance(value, Generator):
                value = block_on(value)
        return cast(Answer, step)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        if (found := self._prepare(request, handler)) is None:
            return await handler(request)
        steps, value = _steps(request.tool_call, *found, self._bridge.pauses), None
        while callable(step := steps.send(value)):
            value = await off_loop(step)
            if isinstance(value, Generator):
                value = await await_steps(value)
        return cast(Answer, step)

    def _prepare(self, request: ToolCallRequest, handler: Callable[..., Any]) -> tuple[Run, Review] | None:
        """Return None for a call that is the framework's."""
        call, tools = request.tool_call, [*request.runtime.tools, request.tool]
        call_id, notes = call["id"] or "", _notes(request.state)
        reviewed = notes.get("calls", {}).get(call_id)
        if reviewed is None and (
            call["name"] in notes.get("theirs", ()) or (request.tool and not hostable(call["name"]))
        ):
            return None
        if reviewed is None or (reviewed["name"], json.loads(reviewed["arguments"])) != (
            call["name"],
            call["args"],
        ):
            reviewed = unreviewed(call["name"], json.dumps(call["args"]), _stable_key(request))
        by_name = {tool.name: tool for tool in tools if tool}
        natives = self._natives(
            [*(tool for tool, _ in self._specs.values() if tool.name not in by_name), *tools]
        )
        scope = self._bridge.scope(notes.get("shown", by_name), natives)

        errors = Errors()

        def native(hosted: CallContext) -> Any:
            repaired: ToolCall = {**call, "name": hosted.tool, "args": json.loads(hosted.arguments)}
            return handler(replace(request, tool_call=repaired, tool=errors.listen(by_name.get(hosted.tool))))

        return Run(
            self._bridge, scope, reviewed, call_id, native, _render, (GraphBubbleUp,), errors.behind
        ), reviewed


def _reask(first: ModelRequest[Any], last: ModelRequest[Any], error: ValidationError) -> ModelRequest[Any]:
    """Arguments that are JSON but no object make LangChain raise, and the whole message is lost."""
    from_calls = error.title == "AIMessage" and all(e["loc"][:1] == ("tool_calls",) for e in error.errors())
    if not from_calls or len(last.messages) - len(first.messages) >= _REASKS:
        raise error
    words = (
        "Your tool calls could not be read, so none of them ran. Send them again, each with a name and "
        "with arguments that are one JSON object, not a list or a string."
    )
    return last.override(messages=[*last.messages, HumanMessage(words)])


def _steps(call: ToolCall, run: Run, reviewed: Review, pauses: bool) -> Generator[Any, Any, None]:
    """Yield each blocking step as a function, and last the answer, so that both hooks can share this."""
    result, answer = None, None
    # A resumed node runs from its start and must reach the same interrupts, or a tool's own would be
    # given this one's answer. So a call that had to ask asks again, even if it is approved by now.
    if pauses and reviewed["status"] == Status.APPROVAL_REQUIRED:
        if (yield run.needs_approval):
            result = yield run.steps
        if result is None or result.status is Status.APPROVAL_REQUIRED:
            answer = _decision(
                interrupt(run.describe(result) if result else {"tool": call["name"]}), call["name"]
            )
            result = None
    while result is None:
        if answer and not answer.approve:
            if (yield run.needs_approval):
                yield partial(run.steps, answer=answer)
            yield _message(call, f"The call was denied, so it did not run. {answer.reason}".strip(), ok=False)
        result = yield partial(run.steps, answer=answer)
        if pauses and result.status is Status.APPROVAL_REQUIRED:
            answer, result = _decision(interrupt(run.describe(result)), call["name"]), None
    yield _answer(call, run, result)


def _decision(resumed: Any, tool: str) -> Decision | None:
    """Anything but a clear yes or no leaves the decision to the operator."""
    if isinstance(resumed, bool):
        return Decision(resumed)
    if isinstance(resumed, dict) and isinstance(resumed.get("approve"), bool):
        return Decision(**resumed)
    # These are the answers that HumanInTheLoopMiddleware takes.
    match resumed:
        case {"decisions": [only]}:
            return _decision(only, tool)
        case {"type": "approve"}:
            return Decision(True)
        case {"type": "reject"}:
            return Decision(False, resumed.get("message") or "")
        case {"type": "edit", "edited_action": {"args": dict(arguments)} as action}:
            if action.get("name", tool) != tool:
                raise ValueError(f"an edit can change the arguments of {tool}, but not the tool")
            return Decision(True, arguments=arguments)
    return None


def _answer(call: ToolCall, run: Run, result: Result) -> Any:
    if (kept := run.output(result)) is None:
        return _message(call, result.text, result.ok)
    output, intact = kept
    return output if intact else output.model_copy(update={"content": result.text})


def _message(call: ToolCall, text: str, ok: bool) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="success" if ok else "error")


def _render(output: Any) -> str:
    return str(output.text) if isinstance(output, ToolMessage) else ""


def _never(**arguments: Any) -> str:
    raise RuntimeError("this tool runs in the sidecar; give the ToolNode SidecarMiddleware.wrap_tool_call")


def _is_ours(tool: Any) -> bool:
    return getattr(tool, "func", None) is _never


def _hints(tool: BaseTool) -> Any:
    """langchain.mcp nests a tool's annotations, and langchain-mcp-adapters has them at the top."""
    match tool.metadata:
        case {"mcp": {"tool": {"annotations": hints}}}:
            return hints
    return tool.metadata


def _name_of(tool: Any) -> str:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name") or tool.get("type"))
    return str(getattr(tool, "name", ""))


def _notes(state: Any) -> dict[str, Any]:
    messages = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", state)
    last = next((m for m in reversed(messages or ()) if isinstance(m, AIMessage)), None)
    return dict(last.response_metadata.get(_NOTES, {})) if last else {}


def _stable_key(request: ToolCallRequest) -> str:
    """A task keeps its id when it is resumed."""
    info = request.runtime.execution_info
    task = (info.thread_id, info.checkpoint_id, info.task_id) if info else uuid.uuid4().hex
    return stable_key(task, request.tool_call)
