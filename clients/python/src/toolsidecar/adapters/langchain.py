"""Sends the tool calls of a LangChain agent or a LangGraph ToolNode through a sidecar."""

from __future__ import annotations

import base64
import json
import uuid
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import ValidationError
from typing_extensions import Unpack

from .._functions import CallContext
from .._results import Call, CutOffCall, Decision, Result, Status, json_object, new_call
from .._session import AsyncSession, Session
from .._threads import Steps, await_steps, block_on, off_loop
from ..v1 import sidecar_pb2 as pb
from ._history import fresh_id, images_of, qualified, stand_in, take_calls
from ._langchain_callbacks import Chunks, with_handler
from ._langchain_messages import calls_of, fields_of, reviewed_block, stop_reasons
from ._langchain_tool import Sentry, Watched
from ._langgraph_questions import Questions
from ._review import put_in_order
from .bridge import (
    Bridge,
    Options,
    Review,
    Run,
    parameters,
    review_message,
    stable_key,
    unreviewed,
)

Answer = ToolMessage | Command[Any]

# Reviews are kept under this key of a message's response_metadata, and so in each checkpoint.
_NOTES = "toolsidecar"
# How often a model is asked again for a message that LangChain could not read.
_REASKS = 3


class SidecarMiddleware(AgentMiddleware[Any, Any]):
    """Routes an agent's tools through the session, and gives it the session's tools.

    Put it last in the list, so that it sees the tools that the model is shown. A call that pauses
    interrupts the graph.
    """

    def __init__(self, session: Session | AsyncSession, **options: Unpack[Options]) -> None:
        self._bridge = Bridge(session, **options)
        self._offered: dict[str, tuple[pb.Tool, BaseTool]] = {}
        self._registered: set[str] = set()
        self._specs: dict[str, tuple[BaseTool, pb.HostedTool]] = {}

    @property
    def tools(self) -> list[BaseTool]:  # type: ignore[override]
        """The session's tools, for the agent or a ToolNode to register. Later ones are added at each step."""
        names = [n for n in self._bridge.offered if n == "search_tools" or not self._bridge.is_helper(n)]
        self._registered.update(names)
        return [self._offer(name) for name in names]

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
        tools = self._current(request.tools)
        return request.override(tools=tools), request.override(tools=self._arrange(tools))

    def _current(self, tools: Iterable[Any]) -> list[Any]:
        offered = self._bridge.offered
        kept = [
            self._offer(_name_of(t)) if _is_ours(t) else t
            for t in tools
            if not _is_ours(t) or _name_of(t) in offered
        ]
        # One that was registered and is missing has been taken out by another middleware.
        known = {*self._registered, *map(_name_of, kept)}
        return [*kept, *(self._offer(name) for name in offered if name not in known)]

    def shown(self, tools: Iterable[Any]) -> list[Any]:
        """For a graph of your own: the tools to bind to the model now, without the deferred ones."""
        self._bridge.refresh()
        return self._arrange(self._current(tools))

    def _routes(self, tool: Any) -> bool:
        return isinstance(tool, BaseTool) and (_is_ours(tool) or self._bridge.guards(tool.name))

    def _arrange(self, tools: list[Any]) -> list[Any]:
        routed = {t.name: t for t in tools if self._routes(t)}
        theirs = [t for t in tools if routed.get(_name_of(t)) is not t]
        self._bridge.refuse_unrouted(
            t.name for t in theirs if isinstance(t, BaseTool) and t.name not in routed
        )
        self._bridge.warn_unrouted(name for name in map(_name_of, theirs) if name not in routed)
        arranged = self._bridge.arrange(routed, self._natives(tools))
        ours = [
            routed[n].model_copy(update={"description": d}) if d else routed[n] for n, d in arranged.items()
        ]
        return [*theirs, *ours]

    def _natives(self, tools: Iterable[Any]) -> list[pb.HostedTool]:
        natives = []
        for tool in tools:
            if self._routes(tool) and not _is_ours(tool):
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
        self._bridge.refresh()
        request, asked = self._prepare_tools(request)
        while True:
            try:
                with Chunks().listening() as chunks:
                    return self._review(request, handler(asked), chunks)
            except ValidationError as error:
                asked = _reask(request, asked, error)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        await self._bridge.arefresh()
        request, asked = await self._bridge.arranging(self._prepare_tools, request)
        while True:
            try:
                with Chunks().listening() as chunks:
                    return await off_loop(self._review, request, await handler(asked), chunks)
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
        self._bridge.refresh()
        return self._rewrite(message, self._current(tools), set(), {})

    def _rewrite(
        self, message: AIMessage, tools: list[Any], theirs: set[str], streamed: dict[str, str]
    ) -> AIMessage:
        (written, unordered), reasons = calls_of(message, list(streamed)), stop_reasons(message)
        if not written and not self._bridge.text_calls:
            return message
        shown = [tool.name for tool in tools if self._routes(tool)]
        theirs = theirs | set(map(_name_of, tools)) - set(shown)
        natives = self._natives(tools)
        self._bridge.verify(natives, map(_name_of, tools))
        scope = self._bridge.scope(shown, natives)
        raw_calls = message.additional_kwargs.get("tool_calls") or ()
        texts = {**{c.get("id"): c.get("function", {}).get("arguments") for c in raw_calls}, **streamed}
        ids, sent = [call["id"] for call in written], []
        for call in written:
            raw = texts.get(call["id"]) if ids.count(call["id"]) == 1 else None
            if not isinstance(raw, str):
                raw = json.dumps(call["args"]) if isinstance(call["args"], dict) else call["args"] or ""
            fields = fields_of(message, call["id"])
            cut_off = fields.get("status") not in (None, "completed")
            sent.append(new_call(qualified(call["name"] or "", fields), raw, call["id"] or "", cut_off))
        if not written:
            fields = {"content": message.content}
            if not (sent := take_calls(fields, scope.parse_calls)):
                return message
            message = message.model_copy(update=fields)
            for c in sent:
                parsed = None if isinstance(c, CutOffCall) else json_object(str(c.arguments))
                written.append(
                    {"name": c.tool, "args": c.arguments if parsed is None else parsed, "id": c.call_id}
                )
        calls: list[Any] = []
        invalid: list[Any] = []
        reviews = {}
        taken: set[str] = set()
        found = review_message(scope, sent, reasons, message.id, theirs)
        if unordered and found[-1]["cut_off"]:
            sent[len(message.tool_calls) - 1] = CutOffCall(*sent[len(message.tool_calls) - 1])
            found = review_message(scope, sent, reasons, message.id, theirs)
        for call, reviewed in zip(written, found, strict=True):
            name, call_id = reviewed["raw_name"], fresh_id(call["id"] or "", taken)
            if name in theirs:
                whole = isinstance(call["args"], dict) and not reviewed["cut_off"]
                (calls if whole else invalid).append(
                    {**call, "id": call_id, **({} if whole else {"args": reviewed["raw_arguments"]})}
                )
                continue
            reviewed["name"] = reviewed["name"] or stand_in(name, {*shown, *theirs})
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
        if self._is_theirs(request):
            return handler(request)
        return cast(Answer, block_on(self._steps(request, handler)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        if self._is_theirs(request):
            return await handler(request)
        return cast(Answer, await await_steps(self._steps(request, handler)))

    def _is_theirs(self, request: ToolCallRequest) -> bool:
        call, notes = request.tool_call, _notes(_last_message(request.state))
        if call["id"] in notes.get("calls", {}) or self._routes(request.tool):
            return False
        self._bridge.refuse_unrouted([request.tool.name] if request.tool else [])
        return bool(request.tool) or call["name"] in notes.get("theirs", ())

    def _steps(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Steps[Any]:
        call, message = request.tool_call, _last_message(request.state)
        by_name = {tool.name: tool for tool in [*request.runtime.tools, request.tool] if tool}
        natives = self._natives(
            [*(t for t, _ in self._specs.values() if t.name not in by_name), *by_name.values()]
        )
        notes = _notes(message)
        saved, shown = notes.get("calls", {}).get(call["id"]), notes.get("shown", by_name)
        reviewed = saved or _unreviewed(request, message, {tool.name for tool in natives if tool.read_only})
        if (reviewed["name"], json_object(reviewed["arguments"])) != (call["name"], call["args"]):
            reviewed = {
                **reviewed,
                **unreviewed(call["name"], json.dumps(call["args"]), _stable_key(request)),
            }
        # A provider may define a tool that runs here, as Anthropic does its shell.
        scope = self._bridge.scope([*shown, *({call["name"]} & {*notes.get("theirs", ())})], natives)
        if message and not notes and (reasons := stop_reasons(message)):
            written = [Call(c["name"], "{}", c["id"] or "") for c in calls_of(message, [])[0]]
            written = written[: len(message.tool_calls)] if calls_of(message, [])[1] else written
            for c, other in zip(written, review_message(scope, written, reasons), strict=True):
                if c.call_id == call["id"]:
                    reviewed["cut_off"], reviewed["stop_note"] = other["cut_off"], other["stop_note"]
        attempts: list[Watched] = []
        config, callbacks = request.runtime.config, request.runtime.config.get("callbacks")

        def native(hosted: CallContext) -> Any:
            repaired: ToolCall = {**call, "name": hosted.tool, "args": json.loads(hosted.arguments)}
            tool = by_name.get(hosted.tool)
            watched: Any = Watched(tool, hosted.tool, hosted.arguments, scope.extra[hosted.tool].read_only)
            attempts.append(watched)
            # The node runs whatever tool it is handed with this very config, which is the call's own.
            config["callbacks"] = with_handler(callbacks, Sentry(watched))
            return handler(replace(request, tool_call=repaired, tool=watched if tool else None))

        def caught(output: Any) -> BaseException | None:
            return attempts[-1].behind(output)

        run = Run(self._bridge, scope, reviewed, call["id"] or "", native, _render, (GraphBubbleUp,), caught)
        questions = Questions.of_node()
        # create_agent sends each call to a node of its own.
        holds_all = (
            "__pregel_pull" in request.runtime.config.get("metadata", {}).get("langgraph_path", ())[:1]
        )
        steps = _converse(call, run, questions, reviewed["key"], self._bridge.pauses)
        return (yield from run.in_order(steps, questions.order if holds_all else None))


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


def _converse(call: ToolCall, run: Run, questions: Questions, key: str, pauses: bool) -> Steps[Any]:
    """A resumed node runs from its start, so the call is taken through each answer that it has had."""
    result = None
    try:
        for question, resumed in questions.answers(key):
            answer = _decision(resumed, call["name"])
            if answer and not answer.approve:
                words = yield from run.deny(answer, question["escalation_ids"])
                return _message(call, words, ok=False)
            result = yield from run.steps(answer, question["escalation_ids"])
        result = result or (yield from run.steps())
        if pauses and result.status is Status.APPROVAL_REQUIRED:
            questions.ask(key, run.describe(result))
        if run.resumed and not result.replayed:
            questions.close(key)
        return _answer(call, run, result)
    except GraphBubbleUp as pause:
        questions.paused = questions.paused or pause
        raise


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
        images = [
            {"type": "image", "base64": base64.b64encode(part.data).decode(), "mime_type": part.mime_type}
            for part in images_of(result)
        ]
        content = [{"type": "text", "text": result.text}, *images] if images else result.text
        return _message(call, content, result.error is None)
    output, intact = kept
    return output if intact else output.model_copy(update={"content": result.text})


def _message(call: ToolCall, content: Any, ok: bool) -> ToolMessage:
    return ToolMessage(
        content, name=call["name"], tool_call_id=call["id"], status="success" if ok else "error"
    )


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


def _last_message(state: Any) -> AIMessage | None:
    messages = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", state)
    return next((m for m in reversed(messages or ()) if isinstance(m, AIMessage)), None)


def _notes(message: AIMessage | None) -> dict[str, Any]:
    return dict(message.response_metadata.get(_NOTES, {})) if message else {}


def _unreviewed(request: ToolCallRequest, message: AIMessage | None, reads: set[str]) -> Review:
    """For a graph that does not pass its messages through `rewrite`."""
    call, calls = request.tool_call, message.tool_calls if message else []
    reviewed = unreviewed(call["name"], json.dumps(call["args"]), _stable_key(request))
    if message and call["id"] in (ids := [c["id"] for c in calls]):
        put_in_order(
            reviewed,
            stable_key(_step(request), ids),
            ids.index(call["id"]),
            [c["name"] in reads for c in calls],
        )
    return reviewed


def _step(request: ToolCallRequest) -> object:
    info = request.runtime.execution_info
    return (info.thread_id, info.checkpoint_id) if info else uuid.uuid4().hex


def _stable_key(request: ToolCallRequest) -> str:
    """A task keeps its id when it is resumed."""
    info = request.runtime.execution_info
    task = (info.thread_id, info.checkpoint_id, info.task_id) if info else uuid.uuid4().hex
    return stable_key(task, request.tool_call)
