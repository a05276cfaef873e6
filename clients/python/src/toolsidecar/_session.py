"""Sessions, for blocking code and for asyncio."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import grpc

from . import _calls, _listing, _messages
from ._build import Build, BuildOptions
from ._calls import CallOptions
from ._errors import SidecarError, require_known
from ._messages import Format, Turn
from ._results import Arguments, Call, CutOffCall, Result, new_call
from ._scope import Scope
from ._threads import Steps, blocking, for_asyncio
from .v1 import sidecar_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Concurrency = Literal["sequential", "reads", "all"]
Calls = Iterable[Call | tuple[str, Arguments] | tuple[str, Arguments, str]]


class _Base:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def id(self) -> str:
        return self._scope.session.id

    def new_turn(self, turn_id: str | None = None) -> None:
        """Start a turn of the conversation. The per-turn limit counts only once this was called."""
        self._scope.session.turn_id = turn_id or uuid.uuid4().hex


class Session(_Base):
    """One conversation's calls, budgets, keys and approvals. Get one from `Sidecar.session`."""

    @blocking
    def execute(
        self,
        tool: str,
        arguments: Arguments = None,
        *,
        call_id: str = "",
        cut_off: bool = False,
        **options: Unpack[CallOptions],
    ) -> Steps[Result]:
        """Run one call as the model wrote it. Ctrl-C interrupts it.

        `cut_off` says that the provider stopped the model before the call was complete.
        """
        require_known(options, CallOptions)
        return (yield from _calls.execute(self._scope, new_call(tool, arguments, call_id, cut_off), options))

    @blocking
    def execute_batch(
        self, calls: Calls, *, concurrency: Concurrency = "sequential", **options: Unpack[CallOptions]
    ) -> Steps[list[Result]]:
        """Run the calls of one model message. An envelope gives a result for each call in it."""
        require_known(options, CallOptions)
        return (yield from _calls.execute_batch(self._scope, list(map(_call, calls)), concurrency, options))

    @blocking
    def respond(
        self,
        message: Any,
        *,
        concurrency: Concurrency = "sequential",
        hold_repeats: bool | None = None,
        stop_reason: str | None = None,
        text_calls: bool | Format = False,
        **options: Unpack[CallOptions],
    ) -> Steps[Turn]:
        """Run the calls of an assistant message, and return the messages to append.

        `message` is a dict or an SDK's object in the shape of OpenAI's chat API, Anthropic, Bedrock
        or Gemini, or the output of OpenAI's Responses API. It is not changed. Give the whole response, or
        else its `stop_reason`, so that a call which the token limit cut off is refused.

        With `text_calls`, a message without calls is searched for calls in its text. They are answered
        in the message's format. Where that does not show, name the format in place of True.

        A response that is sent again replays, unless its ids are mere counters such as "call_0". For
        such a one, save an `idempotency_key` with it.
        """
        require_known(options, CallOptions)
        if not stop_reason:
            _messages.require_stop_reason(message)
        request = pb.RespondRequest(
            response_json=_messages.to_json(message),
            format=text_calls if isinstance(text_calls, str) else "",
            stop_reason=str(getattr(stop_reason, "name", stop_reason or "")),
            text_calls=bool(text_calls),
            concurrency=pb.BatchConcurrency.Value("BATCH_CONCURRENCY_" + concurrency.upper()),
        )
        with _bad_values():
            return (yield from _calls.respond(self._scope.holding(hold_repeats), request, options))

    def parse_calls(self, text: str) -> tuple[list[Call], str]:
        """Find the calls that a model wrote as text, for `execute_batch`, and the text that remains."""
        return self._scope.parse_calls(text)

    def check(self, tool: str, arguments: Arguments = None, *, cut_off: bool = False) -> Result:
        """Say what `execute` would do, and change nothing. The result's `call` is the repaired one."""
        return self._scope.check(new_call(tool, arguments, cut_off=cut_off))

    def tools(self, query: str = "") -> list[pb.Tool]:
        """List the tools to show the model, or those in scope that match `query`, best first."""
        return _listing.list_tools(self._scope, query).tools

    def instructions(self) -> str:
        """What the MCP servers in scope say of how to use their tools, for the system prompt."""
        return _listing.list_tools(self._scope).instructions

    def tool_definitions(self, format: Format, query: str = "") -> list[dict[str, Any]]:
        """List the tools in the shape that a provider's API takes.

        Call it before each request: found tools, and read_output after a truncated result, are added last.
        """
        with _bad_values():
            return _listing.list_tools(self._scope, query, format or "none").definitions

    def build(
        self, description: str | None = None, **options: Unpack[BuildOptions]
    ) -> Generator[pb.StreamBuildResponse, None, None]:
        """Build software, and iterate over the events. The last one holds the `result`.

        Closing the iterator early stops the build, unless it was given an `idempotency_key`.
        """
        return Build(self._scope, description, options).events()

    def record_context(self, text: str, origin: Literal["user", "untrusted"]) -> None:
        """Tell the gate of text that the model is given and that no tool wrote, for `flow.mode`.

        The user's own words vouch for the addresses in them. Untrusted text exposes the session.
        """
        self._scope.record_context(text, origin)

    def interrupt(self, idempotency_key: str = "") -> None:
        """Stop the call with this key, or all of the session's calls."""
        self._scope.connection.interrupt(self.id, idempotency_key)

    def close(self) -> None:
        """End the session's calls, processes, pending escalations and grants."""
        self._scope.connection.ask("CloseSession", pb.CloseSessionRequest(session_id=self.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _BadValue(SidecarError, ValueError):
    """A format or a message that the sidecar cannot read."""


@contextlib.contextmanager
def _bad_values() -> Iterator[None]:
    try:
        yield
    except SidecarError as error:
        if error.code is grpc.StatusCode.INVALID_ARGUMENT:
            raise _BadValue(str(error), error.code) from None
        raise


def _call(call: Any) -> Call:
    """A dict or a str would unpack too, into a call that nobody made."""
    if not isinstance(call, tuple | list):
        raise TypeError(f"a call is a Call or (tool, arguments, call_id), not a {type(call).__name__}")
    return call if isinstance(call, CutOffCall) else Call(*call)


class AsyncSession(_Base):
    """`Session` for asyncio. Cancelling a task interrupts its call, and async tools run on its loop."""

    execute = for_asyncio(Session.execute)
    execute_batch = for_asyncio(Session.execute_batch)
    respond = for_asyncio(Session.respond)
    parse_calls = for_asyncio(Session.parse_calls)
    check = for_asyncio(Session.check)
    tools = for_asyncio(Session.tools)
    instructions = for_asyncio(Session.instructions)
    tool_definitions = for_asyncio(Session.tool_definitions)
    record_context = for_asyncio(Session.record_context)
    interrupt = for_asyncio(Session.interrupt)
    close = for_asyncio(Session.close)

    def build(
        self, description: str | None = None, **options: Unpack[BuildOptions]
    ) -> AsyncGenerator[pb.StreamBuildResponse, None]:
        return Build(self._scope, description, options).async_events()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
