"""Keeps the streamed arguments that LangChain would lose."""

from __future__ import annotations

import uuid
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.language_models import BaseChatModel


def _with(callbacks: Callbacks, handler: BaseCallbackHandler) -> Callbacks:
    if not isinstance(callbacks, BaseCallbackManager):
        return [*(callbacks or ()), handler]
    callbacks = callbacks.copy()
    callbacks.add_handler(handler, inherit=False)
    return callbacks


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
