"""Sessions, for blocking code and for asyncio."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import grpc

from . import _messages
from ._build import Build, BuildOptions
from ._calls import CallOptions, Scope
from ._errors import SidecarError
from ._messages import Format, Turn
from ._results import Arguments, Call, CutOffCall, Result, new_call
from ._threads import Steps, await_steps, block_on, off_loop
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

    def execute(
        self,
        tool: str,
        arguments: Arguments = None,
        *,
        call_id: str = "",
        cut_off: bool = False,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Run one call as the model wrote it. Ctrl-C interrupts it.

        `cut_off` says that the provider stopped the model before the call was complete.
        """
        return block_on(self._scope.execute(new_call(tool, arguments, call_id, cut_off), _known(options)))

    def execute_batch(
        self, calls: Calls, *, concurrency: Concurrency = "sequential", **options: Unpack[CallOptions]
    ) -> list[Result]:
        """Run the calls of one model message. An envelope gives a result for each call in it."""
        return block_on(self._execute_batch(calls, concurrency, options))

    def _execute_batch(
        self, calls: Calls, concurrency: Concurrency, options: CallOptions
    ) -> Steps[list[Result]]:
        groups = yield from self._scope.execute_batch(list(map(_call, calls)), concurrency, _known(options))
        return [result for group in groups for result in group]

    def respond(
        self,
        message: Any,
        *,
        concurrency: Concurrency = "sequential",
        hold_repeats: bool | None = None,
        stop_reason: str | None = None,
        text_calls: bool | Format = False,
        **options: Unpack[CallOptions],
    ) -> Turn:
        """Run the calls of an assistant message, and return the messages to append.

        `message` is a dict or an SDK's object in the shape of OpenAI's chat API, Anthropic, Bedrock
        or Gemini, or the output of OpenAI's Responses API. It is not changed. Give the whole response, or
        else its `stop_reason`, so that a call which the token limit cut off is refused.

        With `text_calls`, a message without calls is searched for calls in its text. They are answered
        in the message's format. Where that does not show, name the format in place of True.

        A response that is sent again replays, unless its ids are mere counters such as "call_0". For
        such a one, save an `idempotency_key` with it.
        """
        return block_on(self._respond(message, concurrency, hold_repeats, stop_reason, text_calls, options))

    def _respond(
        self,
        message: Any,
        concurrency: Concurrency,
        hold_repeats: bool | None,
        stop_reason: str | None,
        text_calls: bool | Format,
        options: CallOptions,
    ) -> Steps[Turn]:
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
            return (yield from self._scope.holding(hold_repeats).respond(request, _known(options)))

    def parse_calls(self, text: str) -> tuple[list[Call], str]:
        """Find the calls that a model wrote as text, for `execute_batch`, and the text that remains."""
        return self._scope.parse_calls(text)

    def check(self, tool: str, arguments: Arguments = None, *, cut_off: bool = False) -> Result:
        """Say what `execute` would do, and change nothing. The result's `call` is the repaired one."""
        return self._scope.check(new_call(tool, arguments, cut_off=cut_off))

    def tools(self, query: str = "") -> list[pb.Tool]:
        """List the tools to show the model, or those in scope that match `query`, best first."""
        return self._scope.list_tools(query).tools

    def instructions(self) -> str:
        """What the MCP servers in scope say of how to use their tools, for the system prompt."""
        return self._scope.list_tools().instructions

    def tool_definitions(self, format: Format, query: str = "") -> list[dict[str, Any]]:
        """List the tools in the shape that a provider's API takes.

        Call it before each request: found tools, and read_output after a truncated result, are added last.
        """
        with _bad_values():
            return self._scope.list_tools(query, format or "none").definitions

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
        request = pb.CloseSessionRequest(session_id=self.id)
        connection = self._scope.connection
        connection.persist(lambda stub: stub.CloseSession(request, metadata=connection.metadata()))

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


def _known(options: CallOptions) -> CallOptions:
    """A misspelled idempotency_key must not pass unnoticed."""
    if unknown := options.keys() - CallOptions.__optional_keys__:
        raise TypeError(f"unknown option {min(unknown)!r}; there are {sorted(CallOptions.__optional_keys__)}")
    return options


class AsyncSession(_Base):
    """`Session` for asyncio. Cancelling a task interrupts its call, and async tools run on its loop."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._sync = Session(scope)

    async def execute(
        self,
        tool: str,
        arguments: Arguments = None,
        *,
        call_id: str = "",
        cut_off: bool = False,
        **options: Unpack[CallOptions],
    ) -> Result:
        return await await_steps(
            self._scope.execute(new_call(tool, arguments, call_id, cut_off), _known(options))
        )

    async def execute_batch(
        self, calls: Calls, *, concurrency: Concurrency = "sequential", **options: Unpack[CallOptions]
    ) -> list[Result]:
        return await await_steps(self._sync._execute_batch(calls, concurrency, options))

    async def respond(
        self,
        message: Any,
        *,
        concurrency: Concurrency = "sequential",
        hold_repeats: bool | None = None,
        stop_reason: str | None = None,
        text_calls: bool | Format = False,
        **options: Unpack[CallOptions],
    ) -> Turn:
        steps = self._sync._respond(message, concurrency, hold_repeats, stop_reason, text_calls, options)
        return await await_steps(steps)

    async def parse_calls(self, text: str) -> tuple[list[Call], str]:
        return await off_loop(self._sync.parse_calls, text)

    async def check(self, tool: str, arguments: Arguments = None, *, cut_off: bool = False) -> Result:
        return await off_loop(lambda: self._sync.check(tool, arguments, cut_off=cut_off))

    async def tools(self, query: str = "") -> list[pb.Tool]:
        return await off_loop(self._sync.tools, query)

    async def instructions(self) -> str:
        return await off_loop(self._sync.instructions)

    async def tool_definitions(self, format: Format, query: str = "") -> list[dict[str, Any]]:
        return await off_loop(self._sync.tool_definitions, format, query)

    def build(
        self, description: str | None = None, **options: Unpack[BuildOptions]
    ) -> AsyncGenerator[pb.StreamBuildResponse, None]:
        return Build(self._scope, description, options).async_events()

    async def record_context(self, text: str, origin: Literal["user", "untrusted"]) -> None:
        await off_loop(self._sync.record_context, text, origin)

    async def interrupt(self, idempotency_key: str = "") -> None:
        await off_loop(self._sync.interrupt, idempotency_key)

    async def close(self) -> None:
        await off_loop(self._sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
