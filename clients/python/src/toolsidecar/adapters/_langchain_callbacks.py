"""Callbacks that keep what LangChain would lose."""

from __future__ import annotations

import uuid
from functools import partial
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException

from .._failures import may_have_acted


def _with(callbacks: Callbacks, handler: BaseCallbackHandler) -> Callbacks:
    if not isinstance(callbacks, BaseCallbackManager):
        return [*(callbacks or ()), handler]
    callbacks = callbacks.copy()
    callbacks.add_handler(handler, inherit=False)
    return callbacks


class Errors(BaseCallbackHandler):
    """Keeps a tool's exceptions, which `handle_tool_error` and `handle_tool_errors` turn into a message."""

    run_inline = True

    def __init__(self) -> None:
        self._raised: list[BaseException] = []

    def listen(self, tool: BaseTool | None) -> BaseTool | None:
        """Return the tool to run. One of a class of its own is not copied, since it may keep state."""
        self._raised = []
        if tool is None or type(tool) not in (StructuredTool, Tool):
            return tool
        update: dict[str, Any] = {"callbacks": _with(tool.callbacks, self)}
        if tool.handle_tool_error:
            update["handle_tool_error"] = partial(self._handle, tool.handle_tool_error)
        return tool.model_copy(update=update)

    def _handle(self, flag: Any, error: ToolException) -> Any:
        self._raised.append(error)
        if callable(flag):
            return flag(error)
        return flag if isinstance(flag, str) else str(error)

    def on_tool_error(self, error: BaseException, **_: Any) -> None:
        self._raised.append(error)

    def behind(self, output: Any) -> BaseException | None:
        """Of several tries, one that may have got through counts."""
        if not isinstance(output, ToolMessage) or output.status != "error":
            return None
        return max(self._raised, key=may_have_acted, default=None)


class Chunks(BaseCallbackHandler):
    """Keeps streamed arguments as they came. LangChain completes those that are cut off or malformed."""

    run_inline = True

    def __init__(self) -> None:
        self._calls: dict[object, tuple[list[str], list[str]]] = {}

    def listen(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        model = request.model
        if not isinstance(model, BaseChatModel):
            return request
        return request.override(model=model.model_copy(update={"callbacks": _with(model.callbacks, self)}))

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: uuid.UUID, **_: Any) -> None:
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            index = piece.get("index")
            ids, texts = self._calls.setdefault(
                (run_id, piece.get("id") if index is None else index), ([], [])
            )
            ids += [piece["id"]] if piece.get("id") else []
            texts.append(piece.get("args") or "")

    def arguments(self) -> dict[str, str]:
        return {ids[0]: "".join(texts) for ids, texts in self._calls.values() if len(set(ids)) == 1}
