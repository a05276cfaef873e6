"""Stands between the runner of the OpenAI Agents SDK and a model."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import AsyncIterator
from typing import Any

from agents import FunctionTool, Model, ModelResponse, Tool
from openai.types.responses import ResponseCompletedEvent, ResponseFunctionToolCall, ResponseOutputMessage

from .._results import CutOffCall, new_call
from .._threads import off_loop
from ._agents_stops import Listener
from ._agents_tools import Router, definition_of
from ._history import fresh_id, qualified, take_calls
from .bridge import UNKNOWN_TOOL, Review, hostable, review_message

_REQUEST = inspect.signature(functools.partial(Model.get_response, None))  # type: ignore[arg-type]


class ReviewedModel:
    """Rewrites each call before the runner can raise on it. In all else it passes for the model."""

    def __init__(self, inner: Model, router: Router) -> None:
        self._inner, self._router = inner, router

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The runner has checks for some classes of models."""
        return type(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def _reports_dispatch(self, *, stream: bool) -> bool:
        """The runner would wait for a report from this object, and not from the model inside."""
        return False

    async def _step(self, request: inspect.BoundArguments) -> _Step:
        """It puts the tools to show into the request."""
        history, tools, handoffs = (request.arguments[name] for name in ("input", "tools", "handoffs"))
        await self._router.abandon_rejected(history)
        step = await self._router.bridge.arranging(_Step, self._router, history, tools, handoffs)
        request.arguments["tools"] = step.tools
        return step

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        request = _REQUEST.bind(*args, **kwargs)
        step = await self._step(request)
        model = step.listener.listen(self._inner, streamed=False)
        response = copy.copy(await model.get_response(*request.args, **request.kwargs))
        response.output = await step.rewrite(response.output, response.response_id)
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        request = _REQUEST.bind(*args, **kwargs)
        step = await self._step(request)
        model = step.listener.listen(self._inner, streamed=True)
        events: Any = model.stream_response(*request.args, **request.kwargs)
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


class _Step:
    """One response of the model."""

    def __init__(self, router: Router, history: Any, tools: list[Tool], handoffs: list[Any]) -> None:
        tools = [tool for tool in tools if tool.name != UNKNOWN_TOOL]
        routed = {t.qualified_name: t for t in tools if isinstance(t, FunctionTool) and router.routes(t)}
        theirs = [tool for tool in tools if not router.routes(tool)]
        shown = router.bridge.arrange(routed, router.natives)
        self.tools = [*theirs, *(definition_of(routed[name], new) for name, new in shown.items())]
        self._router, self._scope = router, router.scope(routed)
        self._theirs = {getattr(tool, "qualified_name", tool.name) for tool in theirs}
        self._theirs |= {handoff.tool_name for handoff in handoffs}
        self._inputs = {
            handoff.tool_name: handoff.input_json_schema
            for handoff in handoffs
            if handoff.input_json_schema.get("properties") and hostable(handoff.tool_name)
        }
        items = [{"role": "user", "content": history}] if isinstance(history, str) else history
        self._users = [
            item.get("content") for item in items if isinstance(item, dict) and item.get("role") == "user"
        ]
        self._ids = {item["call_id"] for item in items if isinstance(item, dict) and "call_id" in item}
        self._routed = routed
        self.listener = Listener()
        # The rewritten calls, by what the model wrote.
        self._rewritten: list[tuple[object, Any]] = []

    async def finish(self, held: list[Any], response: Any, end: Any) -> list[Any]:
        """Return the last events of a stream: those of the calls, and the completed response."""
        output = response.output
        if not any(map(_identity, output)):
            output = [*output, *(event.item for event in held)]
        response = response.model_copy(update={"output": await self.rewrite(output, response.id)})
        events = []
        for event in held:
            for i, (identity, item) in enumerate(self._rewritten):
                if identity == _identity(event.item):
                    events.append(event.model_copy(update={"item": item}))
                    del self._rewritten[i]
                    break
        if end.type == "response.completed":  # A copy keeps what the SDK has noted on it, such as end_turn.
            return [*events, end.model_copy(update={"response": response})]
        fields = {**dict(end), "type": "response.completed", "response": response}
        return [*events, ResponseCompletedEvent.model_construct(**fields)]

    async def rewrite(self, output: list[Any], response_id: str | None) -> list[Any]:
        if not self._router.bridge.text_calls and not any(map(_identity, output)):
            return output
        return await off_loop(self._rewrite_all, output, response_id)

    def _rewrite_all(self, output: list[Any], response_id: str | None) -> list[Any]:
        self._router.bridge.record_user(self._users)
        parts = [part for item in output if isinstance(item, ResponseOutputMessage) for part in item.content]
        reasons = [*self.listener.reasons, *("refusal" for part in parts if part.type == "refusal")]
        if not any(map(_identity, output)):
            output = [made for item in output for made in self._with_text_calls(item)]
        calls = [
            new_call(qualified(c.name, dict(c)), c.arguments, c.call_id, c.status not in (None, "completed"))
            for c in filter(_identity, output)
        ]
        # The SDK gives all responses of the chat API one id, which is no provider's.
        own_id = response_id if response_id != "__fake_id__" else ""
        reviews, items = iter(review_message(self._scope, calls, reasons, own_id, self._theirs)), []
        for item in output:
            if identity := _identity(item):
                item = self._rewrite(item, next(reviews))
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

    def _rewrite(self, item: Any, reviewed: Review) -> Any:
        item, name = (
            item.model_copy(update={"call_id": fresh_id(item.call_id, self._ids)}),
            reviewed["raw_name"],
        )
        if name in self._inputs and not reviewed["cut_off"]:
            return self._router.review_handoff(item, self._inputs[name])
        if name in self._theirs and not reviewed["cut_off"]:
            return item
        if reviewed["cut_off"]:
            item.status = "completed"  # It is whole once it is rewritten.
        return self._router.as_reviewed(item, reviewed, self._scope, self._routed.get(reviewed["name"]))


def _identity(item: Any) -> object:
    return (item.call_id, item.name, item.arguments) if isinstance(item, ResponseFunctionToolCall) else None
