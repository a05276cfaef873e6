"""Makes one session's calls: keys, interrupts and approvals."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import shlex
import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import TypedDict

import grpc
from google.protobuf.duration_pb2 import Duration

from . import _operator, _threads
from ._connection import Connection
from ._endpoint import MAX_MESSAGE_BYTES
from ._errors import SidecarError, encodable
from ._functions import Handler
from ._host import Caller, Host
from ._results import Call, Decision, Result, Status, encode, new_call, refuse
from .v1 import sidecar_pb2 as pb
from .v1.sidecar_pb2_grpc import SidecarServiceStub

Approver = Callable[[pb.Escalation], bool | Decision | Awaitable[bool | Decision | None] | None]

MAX_BATCH = 256
# What is left of a message for the calls, beside the session.
ROOM = MAX_MESSAGE_BYTES - (2 << 20)
LONGEST_WAIT = 3600.0


class CallOptions(TypedDict, total=False):
    # Unique within the session. By default each call has a new one.
    idempotency_key: str | None
    # Seconds for each attempt.
    timeout: float | None
    max_attempts: int | None
    # Seconds to wait for the operator, in place of the session's.
    approval_wait: float | None


def as_list(names: Iterable[str]) -> list[str]:
    # Taken letter by letter, "mcp__*" would allow "*", and "refund" would guard no tool.
    return [names] if isinstance(names, str) else list(names)


def to_duration(seconds: float | None) -> Duration:
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds or 0))
    return duration


@dataclass(frozen=True)
class Scope:
    """A session with the tools that it offers."""

    connection: Connection
    session: pb.Session = field(repr=False)  # It holds the user's credentials.
    # None stands for the process's functions and the MCP tools.
    tools: Sequence[str] | None
    builtins: Sequence[str]
    on_approval: Approver | None
    approval_wait: float
    timeout: float | None
    # Whether calls that a model makes hold repeats, and whether this scope's calls are a model's.
    hold_for_models: bool = True
    from_model: bool = False
    # A framework's tools, which are hosted beside the process's functions.
    extra: Mapping[str, pb.HostedTool] = field(default_factory=dict)
    # The escalations that the person has been told of.
    announced: set[str] = field(default_factory=set)

    def _message(self, host: Host) -> pb.Session:
        session = pb.Session(tool_host_id=host.id)
        session.MergeFrom(self.session)
        session.hold_repeats |= self.from_model and self.hold_for_models
        tools = [*self.connection.functions, "mcp__*"] if self.tools is None else self.tools
        session.allowed_tools.CopyFrom(pb.ToolPatterns(patterns=[*tools, *self.builtins]))
        return session

    def for_model(self, hold_repeats: bool) -> Scope:
        return replace(self, from_model=hold_repeats)

    def record_context(self, text: str, origin: str) -> None:
        request = pb.RecordContextRequest(
            session=self.session,
            text=encodable(text) if origin == "user" else "",  # Untrusted text is not kept.
            origin=pb.ContextOrigin.Value("CONTEXT_ORIGIN_" + origin.upper()),
        )
        self.connection.persist(lambda stub: stub.RecordContext(request, metadata=self.connection.metadata()))

    def list_tools(self, query: str = "") -> list[pb.Tool]:
        tools: list[pb.Tool] = []
        with self.connection.host(self.extra) as host:
            request = pb.ListToolsRequest(session=self._message(host), query=query)
            while True:
                page = self.connection.persist(
                    lambda stub: stub.ListTools(request, metadata=self.connection.metadata()), host
                )
                tools += page.tools
                request.page_token = page.next_page_token
                if not request.page_token:
                    return tools

    def parse_calls(self, text: str) -> tuple[list[Call], str]:
        if not text.strip():
            return [], text
        with self.connection.host(self.extra) as host:
            request = pb.ParseCallsRequest(text=encodable(text), session=self._message(host))
            parsed = self.connection.persist(
                lambda stub: stub.ParseCalls(request, metadata=self.connection.metadata()), host
            )
        return [new_call(c.tool, c.arguments, c.call_id, c.cut_off) for c in parsed.calls], parsed.text

    def check(self, call: Call, duplicate: bool = False) -> Result:
        if isinstance(sent := encode(call, ROOM), Result):
            return sent
        with self.connection.host(self.extra) as host:
            request = pb.CheckToolRequest(
                tool=sent.tool,
                arguments=sent.arguments,
                session=self._message(host),
                duplicate_in_message=duplicate,
                cut_off=sent.cut_off,
            )
            response = self.connection.persist(
                lambda stub: stub.CheckTool(request, metadata=self.connection.metadata()),
                host,
                lambda response: _restarted(response.result, host),
            )
        arguments = None if response.arguments_truncated else response.arguments or None
        return Result(response.result, Call(response.result.tool or sent.tool, arguments))

    def execute(
        self, call: Call, options: CallOptions, handler: Handler | None = None, duplicate: bool = False
    ) -> Result:
        key = options.get("idempotency_key") or uuid.uuid4().hex
        if isinstance(sent := encode(call, ROOM), Result):
            return replace(sent, idempotency_key=key)
        request = pb.ExecuteToolRequest(
            tool=sent.tool,
            arguments=sent.arguments,
            call_id=sent.call_id,
            duplicate_in_message=duplicate,
            cut_off=sent.cut_off,
        )

        def send(stub: SidecarServiceStub) -> list[Result]:
            return [Result(stub.ExecuteTool(request, metadata=self.connection.metadata()).result, call, key)]

        return self._run(request, key, options, send, handler)[0]

    def execute_batch(
        self, calls: Sequence[Call], concurrency: str, options: CallOptions
    ) -> list[list[Result]]:
        """Return the results of each call: several for an envelope."""
        key = options.get("idempotency_key") or uuid.uuid4().hex
        mode = pb.BatchConcurrency.Value("BATCH_CONCURRENCY_" + concurrency.upper())
        request, room = pb.ExecuteBatchRequest(concurrency=mode), ROOM
        groups: list[list[Result]] = [[] for _ in calls]
        for call, group in zip(calls, groups, strict=True):
            sent = encode(call, room)
            if len(request.calls) == MAX_BATCH:
                sent = refuse(call, "too_many_calls", f"one message may make {MAX_BATCH} calls.")
            if isinstance(sent, Result):
                group.append(replace(sent, idempotency_key=key))
            else:
                request.calls.append(sent)
                room -= sent.ByteSize()
        accepted: list[pb.AcceptedCall] = []

        def send(stub: SidecarServiceStub) -> list[Result]:
            first, *rest = stub.ExecuteBatch(request, metadata=self.connection.metadata())
            accepted[:] = first.accepted.calls
            return [
                Result(
                    event.result, Call(a.tool, None if a.arguments_truncated else a.arguments, a.call_id), key
                )
                for a, event in zip(accepted, rest, strict=True)
            ]

        if request.calls:
            results = self._run(request, key, options, send, None)
            waiting = iter([group for group in groups if not group])
            for entry, result in zip(accepted, results, strict=True):
                if entry.parent_call_id in ("", entry.call_id):  # Any other is a later call of an envelope.
                    group = next(waiting, group)
                group.append(result)
        return groups

    def _run(
        self,
        request: pb.ExecuteToolRequest | pb.ExecuteBatchRequest,
        key: str,
        options: CallOptions,
        send: Callable[[SidecarServiceStub], list[Result]],
        handler: Handler | None,
    ) -> list[Result]:
        request.idempotency_key = key
        request.timeout.CopyFrom(to_duration(options.get("timeout") or self.timeout))
        request.retry.max_attempts = options.get("max_attempts") or 0
        wait = options.get("approval_wait")
        deadline = time.monotonic() + (self.approval_wait if wait is None else wait)
        asked: set[str] = set()
        with self._calling(key, handler) as host:
            request.session.CopyFrom(self._message(host))
            while True:
                results = self.connection.persist(
                    send, host, lambda results: any(_restarted(r.proto, host) for r in results)
                )
                pending = [
                    r.escalation for r in results if r.status is Status.APPROVAL_REQUIRED and r.escalation
                ]
                fresh = [e for e in pending if e.id not in asked]
                asked.update(e.id for e in fresh)
                left = deadline - time.monotonic()
                if sum(map(self.ask, fresh)):
                    left = 0
                elif not pending or left <= 0:
                    return results
                else:
                    self.announce(pending)
                request.approval_wait.CopyFrom(to_duration(min(left, LONGEST_WAIT)))

    @contextlib.contextmanager
    def _calling(self, key: str, handler: Handler | None) -> Iterator[Host]:
        """Let functions inherit from this caller, and interrupt the call if the caller is stopped."""
        origin = _threads.origin.get() or _threads.Origin()
        caller = Caller(contextvars.copy_context(), origin.loop, handler)

        def interrupt() -> None:
            with contextlib.suppress(grpc.RpcError, SidecarError):  # Then nothing runs that we could stop.
                request = pb.InterruptRequest(session_id=self.session.id, idempotency_key=key)
                self.connection.stub.Interrupt(request, timeout=5, metadata=self.connection.metadata())

        with self.connection.host(self.extra) as host, host.serving(self.session.id, key, caller):
            origin.interrupt = interrupt
            try:
                yield host
            except (KeyboardInterrupt, SystemExit):
                interrupt()
                raise
            finally:
                origin.interrupt = None

    def ask(self, escalation: pb.Escalation) -> bool:
        """Report whether the session's callback decided."""
        if self.on_approval is None:
            return False
        if escalation.arguments_truncated:
            request = pb.GetEscalationRequest(escalation_id=escalation.id)
            escalation = self.connection.persist(
                lambda stub: stub.GetEscalation(request, metadata=self.connection.metadata())
            ).escalation
        answer = self.on_approval(escalation)
        if inspect.isawaitable(answer):
            loop = (_threads.origin.get() or _threads.Origin()).loop
            answer = self.connection.loop.submit(answer, loop).result()
        if answer is not None:
            self.settle(escalation.id, answer)
        return answer is not None

    def settle(self, escalation_id: str, decision: bool | Decision) -> None:
        """Decide, unless somebody else has done so first."""
        try:
            _operator.decide(self.connection, escalation_id, decision)
        except SidecarError as error:
            if error.code is not grpc.StatusCode.FAILED_PRECONDITION:
                raise

    def withdraw(self, escalation_id: str) -> None:
        """Take an escalation back, unless somebody has decided it first."""
        try:
            _operator.withdraw(self.connection, escalation_id)
        except SidecarError as error:
            if error.code is not grpc.StatusCode.FAILED_PRECONDITION:
                raise

    def abandon(self, key: str) -> None:
        """Close the key of a call that is not wanted, which ends an escalation that only it waited for."""
        request = pb.InterruptRequest(session_id=self.session.id, idempotency_key=key)
        with contextlib.suppress(SidecarError):  # Then the escalation expires in time.
            self.connection.persist(lambda stub: stub.Interrupt(request, metadata=self.connection.metadata()))

    def announce(self, pending: Sequence[pb.Escalation]) -> None:
        for escalation in pending:
            if escalation.id not in self.announced:
                self.announced.add(escalation.id)
                message = (
                    f"{escalation.tool} is waiting for approval. To approve it: {self.command(escalation)}"
                )
                print(message, file=sys.stderr, flush=True)

    def command(self, escalation: pb.Escalation) -> str:
        """The command that approves, from any folder."""
        endpoint = self.connection.endpoint
        where = ["--state-dir", str(endpoint.state_dir)]
        if endpoint.state_dir is None:
            where = ["--address", endpoint.address, "--token-file", "OPERATOR_TOKEN_FILE"]
        return shlex.join(["sidecar", "approve", escalation.id, *where])


def _restarted(result: pb.ToolResult, host: Host) -> bool:
    """Report whether a call did not run only because the sidecar or the host's stream went down."""
    code = result.error.code
    if code == "tool_host_gone":
        return result.status == pb.CALL_STATUS_REFUSED and result.tool in {*host.functions, *host.extra}
    not_run = result.status in (pb.CALL_STATUS_REFUSED, pb.CALL_STATUS_SKIPPED)
    return not_run and code in ("tool_host_unknown", "sidecar_stopping", "sidecar_crashed")


def resolve(
    connection: Connection, execution_id: str, applied: bool, text: str, reason: str, by: str
) -> pb.Call:
    if not isinstance(applied, bool):  # The text "no" is true.
        raise TypeError(f"applied is True or False, not {applied!r}")
    outcome = pb.CALL_OUTCOME_APPLIED if applied else pb.CALL_OUTCOME_NOT_APPLIED
    request = pb.ResolveCallRequest(
        execution_id=execution_id, outcome=outcome, text=text, reason=reason, decided_by=by
    )
    metadata = connection.metadata(operator=True)
    return connection.persist(lambda stub: stub.ResolveCall(request, metadata=metadata)).call
