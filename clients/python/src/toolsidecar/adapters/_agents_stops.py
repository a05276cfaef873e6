"""Gets at the stop reason that the models of the OpenAI Agents SDK drop, or raise on."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from typing import Any

from agents import Model, OpenAIChatCompletionsModel, OpenAIResponsesModel

# These have the same _fetch_response, and are not imported since each needs a package of its own.
_CHAT_MODELS = {OpenAIChatCompletionsModel.__name__, "LitellmModel"}


class Listener:
    """Hears how one response ended."""

    def __init__(self) -> None:
        self.reasons: list[str | None] = []

    def listen(self, model: Model, streamed: bool) -> Model:
        """Return the model to ask. It is a copy, since other runs may share `model`."""
        heard: Any = copy.copy(model)
        if any(kind.__name__ in _CHAT_MODELS for kind in type(model).__mro__):
            heard._fetch_response = self._chat(heard._fetch_response)
        elif type(model) is OpenAIResponsesModel and not streamed:
            client: Any = copy.copy(model._get_client())
            responses: Any = copy.copy(client.responses)
            responses.create = self._responses(responses.create)
            client.responses = responses
            heard._client = client
        else:
            return model
        return heard  # type: ignore[no-any-return]

    def hear(self, response: Any) -> Any:
        """Take a response of the Responses API. One with a call to refuse goes on as completed."""
        reason = getattr(response.incomplete_details, "reason", None)
        self.reasons.append(reason or response.status)
        if response.status == "incomplete" and any(item.type == "function_call" for item in response.output):
            return response.model_copy(update={"status": "completed"})
        return response

    def _responses(self, create: Any) -> Any:
        async def heard(**request: Any) -> Any:
            return self.hear(await create(**request))

        return heard

    def _chat(self, fetch: Any) -> Any:
        async def heard(*args: Any, **kwargs: Any) -> Any:
            fetched = await fetch(*args, **kwargs)
            if isinstance(fetched, tuple):
                return fetched[0], _Stream(fetched[1], self)
            self.hear_choices(fetched)
            return fetched

        return heard

    def hear_choices(self, completion: Any) -> None:
        for choice in (completion.choices or ())[:1]:
            reasons = choice.finish_reason, getattr(choice, "native_finish_reason", None)
            self.reasons += filter(None, reasons)


class _Stream:
    """The provider's stream, which the SDK also closes and reads headers from."""

    def __init__(self, stream: Any, listener: Listener) -> None:
        self._stream, self._listener = stream, listener

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._listener.hear_choices(chunk)
            yield chunk
