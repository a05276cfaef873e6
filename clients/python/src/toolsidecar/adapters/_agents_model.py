"""Stands between the runner of the OpenAI Agents SDK and a model."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from typing import Any

from agents import (
    Model,
    ModelResponse,
    ModelSettings,
    Tool,
)
from openai.types.responses import ResponseCompletedEvent, ResponseFunctionToolCall, ResponseOutputMessage

from .. import _stops
from .._messages import fresh_id, qualified, take_calls
from .._results import CutOffCall
from .._threads import off_loop
from ._agents_stops import Listener
from ._agents_tools import Router
from .bridge import (
    UNKNOWN_TOOL,
    hostable,
)


class ReviewedModel(Model):
    """Rewrites each call before the runner can raise on it."""

    def __init__(self, inner: Model, router: Router) -> None:
        self._inner, self._router = inner, router

    def __getattr__(self, name: str) -> Any:
        """The runner asks a model about more than its interface has, such as prompt_cache_key."""
        return getattr(object.__getattribute__(self, "_inner"), name)

    def _get_request_settings(self, settings: ModelSettings, **request: Any) -> ModelSettings:
        return self._inner._get_request_settings(settings, **request)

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
        step = await off_loop(_Step, self._router, input, tools, handoffs)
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
        step = await off_loop(_Step, self._router, input, tools, handoffs)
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

    def __init__(self, router: Router, history: Any, tools: list[Tool], handoffs: list[Any]) -> None:
        tools = [tool for tool in tools if tool.name != UNKNOWN_TOOL]
        routed = {tool.name: tool for tool in tools if router.routes(tool)}
        theirs = [tool for tool in tools if not router.routes(tool)]
        shown = router.bridge.arrange(routed, router.natives)
        self.tools = [*theirs, *(_described(routed[name], new) for name, new in shown.items())]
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
        name = qualified(item.name, dict(item))
        if name in self._inputs and not cut_off:
            return await self._router.review_handoff(item, self._inputs[name])
        if name in self._theirs and not cut_off:
            return item
        if getattr(item, "namespace", None):
            item = item.model_copy(update={"name": name, "namespace": None})
        if cut_off:
            item = item.model_copy(update={"status": "completed"})  # It is whole once it is rewritten.
        await off_loop(self._router.bridge.record_user, self._users)
        return await self._router.rewrite(item, self._scope, self._seen, cut_off)


def _described(tool: Any, description: str) -> Any:
    if description:
        tool = copy.copy(tool)
        tool.description = description
    return tool


def _identity(item: Any) -> object:
    return (item.call_id, item.name, item.arguments) if isinstance(item, ResponseFunctionToolCall) else None
