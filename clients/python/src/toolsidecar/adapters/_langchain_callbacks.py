"""Keeps the streamed arguments that LangChain would lose."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.runnables.config import var_child_runnable_config


def with_handler(callbacks: Callbacks, handler: BaseCallbackHandler) -> Callbacks:
    if not isinstance(callbacks, BaseCallbackManager):
        return [*(callbacks or ()), handler]
    callbacks = callbacks.copy()
    callbacks.add_handler(handler, inherit=False)
    return callbacks


class Chunks(BaseCallbackHandler):
    """Keeps streamed arguments as they came. LangChain completes those that are cut off or malformed."""

    run_inline = True
    # Else LangChain writes the whole history out as text for it.
    ignore_chat_model = True

    def __init__(self) -> None:
        self._calls: dict[object, tuple[list[str], list[str]]] = {}

    @contextlib.contextmanager
    def listening(self) -> Iterator[Chunks]:
        """Hear the model that is called inside, which takes its config from the context."""
        config = var_child_runnable_config.get() or {}
        token = var_child_runnable_config.set(
            {**config, "callbacks": with_handler(config.get("callbacks"), self)}
        )
        try:
            yield self
        finally:
            var_child_runnable_config.reset(token)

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
