"""Makes one session's calls: keys, interrupts and approvals."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import fnmatch
import functools
import hashlib
import inspect
import json
import logging
import os
import shlex
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypedDict, cast

import grpc
from google.protobuf.duration_pb2 import Duration

from . import _operator, _threads
from ._connection import Connection
from ._endpoint import MAX_MESSAGE_BYTES
from ._errors import SidecarError, encodable
from ._functions import Handler
from ._host import Caller, Host
from ._messages import Turn, from_json
from ._results import Call, Decision, Result, encode, escalations_of, new_call, refuse
from ._threads import Pause, Steps
from .v1 import sidecar_pb2 as pb
from .v1.sidecar_pb2_grpc import SidecarServiceStub

Approver = Callable[[pb.Escalation], bool | Decision | Awaitable[bool | Decision | None] | None]

MAX_BATCH = 256
# What is left of a message for the calls, beside the session.
ROOM = MAX_MESSAGE_BYTES - (2 << 20)
LONGEST_WAIT = 3600.0
# The seconds for which a session's first list of tools waits for MCP servers that are starting.
START_PATIENCE = 30.0
# How many tools are added to what a model is shown. Beyond that the oldest go; they can still be called.
MAX_FOUND = 100
SEARCH_TOOLS, READ_OUTPUT, WAIT_CALL, RUN_SCRIPT = "search_tools", "read_output", "wait_call", "run_script"
CONFIGURED = ("mcp__*", "api__*")
# The seconds that the sidecar may take to settle a call by a result that came late.
SETTLE_TIME = 3.0

log = logging.getLogger("toolsidecar")


class CallOptions(TypedDict, total=False):
    # Unique within the session. By default each call has a new one.
    idempotency_key: str | None
    # Seconds for each attempt.
    timeout: float | None
    max_attempts: int | None
    # Seconds to wait for the operator, in place of the session's.
    approval_wait: float | None
    # Seconds after which the result is RUNNING, in place of the session's.
    yield_after: float | None


def as_list(names: Iterable[str]) -> list[str]:
    # Taken letter by letter, "mcp__*" would allow "*", and "refund" would guard no tool.
    return [names] if isinstance(names, str) else list(names)


def new_key() -> str:
    """A UUID of version 7. Keys that sort by time let the journal's index grow at one end."""
    milliseconds, rest = divmod(time.time_ns(), 1_000_000)
    return f"{milliseconds:012x}7{rest * 4096 // 1_000_000:03x}8{os.urandom(8).hex()[1:]}"


def to_duration(seconds: float | None) -> Duration:
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds or 0))
    return duration


@dataclass
class Memory:
    """What all scopes of one session remember."""

    # The tools that results have told the model of, in order. It is replaced and never changed.
    found: tuple[str, ...] = ()
    listed: bool = False
    # What the last list warned of.
    warnings: frozenset[str] = frozenset()
    # The key of each message that is paused, so that sending it again repeats nothing.
    paused: dict[bytes, str] = field(default_factory=dict)

    def note(self, result: pb.ToolResult) -> None:
        names = [READ_OUTPUT] if result.truncated else []
        names += [WAIT_CALL] if result.status == pb.CALL_STATUS_RUNNING else []
        if result.tool == SEARCH_TOOLS:
            # A user's tool of that name may give anything.
            with contextlib.suppress(ValueError, LookupError, TypeError):
                names[:0] = [str(match["name"]) for match in json.loads(result.output_json)["tools"]]
        self.add(names)

    def add(self, names: Sequence[str]) -> None:
        if names:
            self.found = tuple(dict.fromkeys([*self.found, *names]))[-MAX_FOUND:]


@dataclass
class Listing:
    """The pages of ListTools, joined."""

    tools: list[pb.Tool] = field(default_factory=list)
    definitions: list[dict[str, Any]] = field(default_factory=list)
    instructions: str = ""


@dataclass(frozen=True)
class Scope:
    """A session with the tools that it offers."""

    connection: Connection
    session: pb.Session = field(repr=False)  # It holds the user's credentials.
    # None stands for the process's functions, the MCP tools and read_output.
    tools: Sequence[str] | None
    builtins: Sequence[str]
    on_approval: Approver | None
    approval_wait: float
    timeout: float | None
    yield_after: float | None
    # A framework's tools, which are hosted beside the process's functions.
    extra: Mapping[str, pb.HostedTool] = field(default_factory=dict)
    # The escalations that the person has been told of.
    announced: set[str] = field(default_factory=set)
    memory: Memory = field(default_factory=Memory)

    @functools.cached_property
    def _digest(self) -> bytes:
        tools = pb.ToolRegistration(tools=[self.extra[name] for name in sorted(self.extra)])
        return hashlib.sha256(tools.SerializeToString()).digest()

    def _ask(
        self, rpc: str, request: Any, results: Callable[[Any], Iterable[pb.ToolResult]] = lambda _: ()
    ) -> Any:
        """Make an RPC in this scope that runs nothing. It is made again if `results` show a restart."""
        host = self.connection.hold(self.extra, self._digest)
        try:
            self._fill(request.session, host)
            return self.connection.ask(rpc, request, host, lambda reply: _restarted(results(reply), host))
        finally:
            self.connection.release(host)

    def _fill(self, session: pb.Session, host: Host) -> None:
        session.CopyFrom(self.session)
        session.tool_host_id = host.id
        tools = [*self.connection.functions, *CONFIGURED, READ_OUTPUT] if self.tools is None else self.tools
        waits = [WAIT_CALL] if self.yield_after or WAIT_CALL in self.memory.found else []
        session.allowed_tools.patterns.extend([*tools, *self.builtins, *waits])
        session.allowed_tools.SetInParent()  # An empty list means no tools, and a missing one all.

    def is_latent(self, tool: pb.Tool) -> bool:
        """Report whether this is a read_output that nobody asked for, to be shown once it is of use."""
        if tool.name != READ_OUTPUT or tool.source != "builtin" or self.tools is not None:
            return False
        return not any(fnmatch.fnmatchcase(READ_OUTPUT, pattern) for pattern in self.builtins)

    @property
    def is_empty(self) -> bool:
        """Report whether no tool can be in scope, whatever the sidecar has."""
        helpers = self.session.deferred_tools or self.yield_after or self.memory.found
        return self.tools is not None and not (self.tools or self.builtins or helpers)

    def holding(self, hold_repeats: bool | None) -> Scope:
        """None leaves it to the session."""
        if hold_repeats is None:
            return self
        session = copy.deepcopy(self.session)
        session.hold_repeats = hold_repeats
        return replace(self, session=session)

    def record_context(self, text: str, origin: str) -> None:
        request = pb.RecordContextRequest(
            session=self.session,
            text=encodable(text) if origin == "user" else "",  # Untrusted text is not kept.
            origin=pb.ContextOrigin.Value("CONTEXT_ORIGIN_" + origin.upper()),
        )
        self.connection.ask("RecordContext", request)

    def list_tools(self, query: str = "", format: str = "") -> Listing:
        """The tools to show a model, or those that match a query."""
        scope, found = self, self.memory.found
        if self.tools is None and READ_OUTPUT not in found:
            scope = replace(self, tools=[*self.connection.functions, *CONFIGURED])
        return scope._list(pb.ListToolsRequest(query=query, found_tools=found, format=format))

    def all_tools(self, format: str = "") -> Listing:
        """Every tool in scope, deferred or not."""
        scope = self
        if self.session.deferred_tools:
            scope = replace(self, session=copy.deepcopy(self.session))
            scope.session.deferred_tools[:] = [""]  # This matches no tool, and keeps search_tools.
        return scope._list(pb.ListToolsRequest(format=format), warn=False)

    def _list(self, request: pb.ListToolsRequest, warn: bool = True) -> Listing:
        listing = Listing()
        if not self.memory.listed:
            request.wait.CopyFrom(to_duration(START_PATIENCE))
        while True:
            page = self._ask("ListTools", request)
            listing.tools += page.tools
            listing.definitions += json.loads(page.definitions_json or "[]")
            listing.instructions += page.instructions
            request.page_token = page.next_page_token
            request.ClearField("wait")
            if not request.page_token:
                break
        down = "{} is starting or down, so the model may lack its tools until it is up."
        warnings = frozenset([*map(down.format, page.missing_sources), *(page.warnings if warn else ())])
        for warning in sorted(warnings - self.memory.warnings):
            log.warning("%s", warning)
        self.memory.listed, self.memory.warnings = True, warnings
        return listing

    def parse_calls(self, text: str) -> tuple[list[Call], str]:
        if not text.strip():
            return [], text
        parsed = self._ask("ParseCalls", pb.ParseCallsRequest(text=encodable(text)))
        return [new_call(c.tool, c.arguments, c.call_id, c.cut_off) for c in parsed.calls], parsed.text

    def review(self, request: pb.ReviewMessageRequest) -> Any:
        return self._ask("ReviewMessage", request, lambda reply: (call.result for call in reply.calls))

    def check(self, call: Call, duplicate: bool = False) -> Result:
        if isinstance(sent := encode(call, ROOM), Result):
            return sent
        request = pb.CheckToolRequest(
            tool=sent.tool, arguments=sent.arguments, duplicate_in_message=duplicate, cut_off=sent.cut_off
        )
        response = self._ask("CheckTool", request, lambda reply: [reply.result])
        arguments = None if response.arguments_truncated else response.arguments or None
        return Result(response.result, Call(response.result.tool or sent.tool, arguments))

    def execute(
        self,
        call: Call,
        options: CallOptions,
        handler: Handler | None = None,
        duplicate: bool = False,
        message_id: str = "",
    ) -> Steps[Result]:
        key = options.get("idempotency_key") or new_key()
        if isinstance(sent := encode(call, ROOM), Result):
            return replace(sent, idempotency_key=key)
        request = pb.ExecuteToolRequest(
            tool=sent.tool,
            arguments=sent.arguments,
            call_id=sent.call_id,
            duplicate_in_message=duplicate,
            cut_off=sent.cut_off,
            message_id=message_id,
        )
        (result,) = yield from self._run(
            "ExecuteTool", request, key, options, lambda reply: [Result(reply.result, call, key)], handler
        )
        return result

    def execute_batch(
        self, calls: Sequence[Call], concurrency: str, options: CallOptions
    ) -> Steps[list[Result]]:
        key = options.get("idempotency_key") or new_key()
        mode = pb.BatchConcurrency.Value("BATCH_CONCURRENCY_" + concurrency.upper())
        request, room = pb.ExecuteBatchRequest(concurrency=mode), ROOM
        # The results of each call: several for an envelope.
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

        def read(events: Iterable[pb.ExecuteBatchResponse]) -> list[Result]:
            first, *rest = events
            accepted[:] = first.accepted.calls
            return [Result(event.result, _accepted(a), key) for a, event in zip(accepted, rest, strict=True)]

        if request.calls:
            results = yield from self._run("ExecuteBatch", request, key, options, read)
            waiting = iter([group for group in groups if not group])
            for entry, result in zip(accepted, results, strict=True):
                if entry.parent_call_id in ("", entry.call_id):  # Any other is a later call of an envelope.
                    group = next(waiting, group)
                group.append(result)
        return [result for group in groups for result in group]

    def respond(self, request: pb.RespondRequest, options: CallOptions) -> Steps[Turn]:
        digest = hashlib.sha256(request.response_json.encode()).digest()
        key = options.get("idempotency_key") or self.memory.paused.get(digest) or self._key_of(request)
        replies: list[pb.RespondResponse] = []

        def read(reply: pb.RespondResponse) -> list[Result]:
            replies[:] = [reply]
            return [
                Result(r, _accepted(call), key) for r, call in zip(reply.results, reply.calls, strict=True)
            ]

        results = yield from self._run("Respond", request, key, options, read)
        self.memory.paused.pop(digest, None)
        if replies[0].paused:
            self.memory.paused[digest] = key
        return Turn(from_json(replies[0]), results, key)

    def _key_of(self, request: pb.RespondRequest) -> str:
        asking = copy.deepcopy(request)
        asking.key_only = True
        return str(self._ask("Respond", asking).idempotency_key)

    def _run(
        self,
        rpc: str,
        request: pb.ExecuteToolRequest | pb.ExecuteBatchRequest | pb.RespondRequest,
        key: str,
        options: CallOptions,
        read: Callable[[Any], list[Result]],
        handler: Handler | None = None,
    ) -> Steps[list[Result]]:
        """Make an RPC that runs calls, and see them through approval. `read` takes its reply or events."""
        request.idempotency_key = key
        if timeout := options.get("timeout") or self.timeout:
            request.timeout.CopyFrom(to_duration(timeout))
        if attempts := options.get("max_attempts"):
            request.retry.max_attempts = attempts
        if yield_after := options.get("yield_after") or self.yield_after:
            request.yield_after.CopyFrom(to_duration(yield_after))
        patience = options.get("approval_wait")
        deadline = time.monotonic() + (self.approval_wait if patience is None else patience)
        origin, session_id = _threads.origin.get(), self.session.id
        # Functions inherit from this caller.
        caller = Caller(contextvars.copy_context(), origin.loop if origin else None, handler)
        host = self.connection.hold(self.extra, self._digest)
        host.add_caller(session_id, key, caller)

        def restarted(results: list[Result]) -> bool:
            return _restarted((r.proto for r in results), host)

        def send(stub: SidecarServiceStub) -> list[Result]:
            return read(getattr(stub, rpc)(request, metadata=self.connection.metadata()))

        async def wait(stub: Any) -> list[Result]:
            reply = getattr(stub, rpc)(request, metadata=self.connection.metadata())
            return read([event async for event in reply] if rpc == "ExecuteBatch" else await reply)

        def send_now() -> list[Result]:
            results, deadline = self.connection.persist(send, host, restarted), None
            while not yield_after and caller.knows_better(r.proto for r in results):
                if time.monotonic() > (deadline := deadline or time.monotonic() + SETTLE_TIME):
                    break
                time.sleep(0.05)
                results = self.connection.persist(send, host, restarted)
            return results

        try:
            if origin:
                origin.interrupt = functools.partial(self._interrupt, key)
            self._fill(request.session, host)
            results = send_now()
            asked: set[str] = set()
            while pending := escalations_of(r.proto for r in results):
                decided = False
                for question in _questions(results, asked):
                    decided |= yield from self.ask(*question)
                left = deadline - time.monotonic()
                if not decided:
                    if left <= 0:
                        break
                    self.announce(pending)
                    request.approval_wait.CopyFrom(to_duration(min(left, LONGEST_WAIT)))
                    results = yield Pause(send_now, lambda: self.connection.waits.send(wait))
                    request.ClearField("approval_wait")
                if decided or results is None or restarted(results):
                    results = send_now()
        except (KeyboardInterrupt, SystemExit):
            self._interrupt(key)
            raise
        finally:
            if origin:
                origin.interrupt = None
            host.remove_caller(session_id, key, caller)
            self.connection.release(host)
        if caller.raised:
            raise caller.raised
        for result in results:
            self.memory.note(result.proto)
            if result.proto.output_left_out:
                self._fetch_output(result.proto)
        return results

    def _interrupt(self, key: str) -> None:
        """Wait a moment for the sidecar to hear of it. One that is away is told when it is back."""
        told = threading.Event()

        def tell() -> None:
            self.abandon(key)
            told.set()

        _threads.workers.run(functools.partial(contextvars.Context().run, tell))
        told.wait(2)

    def _fetch_output(self, result: pb.ToolResult) -> None:
        """The call has its result, which a failure here must not take away."""
        request = pb.GetOutputRequest(session_id=self.session.id, execution_id=result.execution_id)
        with contextlib.suppress(grpc.RpcError, SidecarError):
            whole = self.connection.stub.GetOutput(request, metadata=self.connection.metadata())
            result.output_json, result.output_left_out = whole.output_json, not whole.output_json
        if result.output_left_out:
            log.warning("The structured output of %s is over 16 MiB or no longer kept.", result.tool)

    def ask(self, *escalations: pb.Escalation) -> Steps[bool]:
        """Put calls of one tool to the session's callback as one question, and report whether it decided."""
        if self.on_approval is None:
            return False
        answer: Any = self.on_approval(as_one([self.whole(escalation) for escalation in escalations]))
        if inspect.isawaitable(answer):
            coming, loop = answer, (_threads.origin.get() or _threads.Origin()).loop
            answer = yield Pause(lambda: self.connection.loop.submit(coming, loop).result(), lambda: coming)
        if answer is not None:
            self.decide([escalation.id for escalation in escalations], answer)
        return answer is not None

    def whole(self, escalation: pb.Escalation) -> pb.Escalation:
        if not escalation.arguments_truncated:
            return escalation
        request = pb.GetEscalationRequest(escalation_id=escalation.id)
        return cast(pb.Escalation, self.connection.ask("GetEscalation", request).escalation)

    def decide(self, ids: Sequence[str], decision: bool | Decision) -> None:
        """Decide those that nobody else has decided first."""
        try:
            _operator.decide(self.connection, ids, decision)
        except SidecarError as error:
            if error.code is not grpc.StatusCode.FAILED_PRECONDITION:
                raise
            for one in ids if len(ids) > 1 else ():
                self.decide([one], decision)

    def withdraw(self, escalation_id: str) -> None:
        """Take an escalation back, unless somebody has decided it first."""
        try:
            _operator.withdraw(self.connection, escalation_id)
        except SidecarError as error:
            if error.code is not grpc.StatusCode.FAILED_PRECONDITION:
                raise

    def abandon(self, key: str) -> None:
        """Close the key of a call that is not wanted, which ends an escalation that only it waited for."""
        with contextlib.suppress(SidecarError):  # Then nothing runs, and the escalation expires in time.
            self.connection.interrupt(self.session.id, key)

    def announce(self, pending: Sequence[pb.Escalation]) -> None:
        if new := [escalation for escalation in pending if escalation.id not in self.announced]:
            self.announced.update(escalation.id for escalation in new)
            tools = ", ".join(dict.fromkeys(escalation.tool for escalation in new))
            what = f"{tools} is" if len(new) == 1 else f"A group of {len(new)} calls of {tools} is"
            # One write, as threads share it.
            print(
                f"{what} waiting for approval. To approve it: {self.command(*new)}\n",
                end="",
                file=sys.stderr,
                flush=True,
            )

    def command(self, *escalations: pb.Escalation) -> str:
        """The command that approves, from any folder."""
        endpoint = self.connection.endpoint
        where = ["--state-dir", str(endpoint.state_dir)]
        if endpoint.state_dir is None:
            where = ["--address", endpoint.address, "--token-file", "OPERATOR_TOKEN_FILE"]
        return shlex.join(["sidecar", "approve", *(escalation.id for escalation in escalations), *where])


def _accepted(call: pb.AcceptedCall) -> Call:
    return Call(call.tool, None if call.arguments_truncated else call.arguments, call.call_id)


def _questions(results: Sequence[Result], asked: set[str]) -> list[list[pb.Escalation]]:
    """What has not been asked yet. The calls that a script makes of one tool are one question."""
    questions: dict[object, list[pb.Escalation]] = {}
    for result in sorted(results, key=lambda r: r.tool != RUN_SCRIPT):
        for e in escalations_of([result.proto]):
            if e.id not in asked:
                asked.add(e.id)
                together = result.tool == RUN_SCRIPT and e.parent_execution_id
                questions.setdefault((together or e.id, e.tool), []).append(e)
    return list(questions.values())


def as_one(escalations: Sequence[pb.Escalation]) -> pb.Escalation:
    """Stand for several escalations, with the JSON list of all their arguments."""
    one = copy.deepcopy(escalations[0])
    if len(escalations) > 1:
        one.arguments = "[" + ",".join(e.arguments for e in escalations) + "]"
        one.reason = " ".join(dict.fromkeys(e.reason for e in escalations))
        one.preview = "\n".join(e.preview for e in escalations if e.preview)
        one.leaves_guard = any(e.leaves_guard for e in escalations)
    return one


def _restarted(results: Iterable[pb.ToolResult], host: Host) -> bool:
    """Report whether a call did not run only because the sidecar or the host's stream went down."""
    return any(_met_restart(result, host) for result in results if result.status != pb.CALL_STATUS_OK)


def _met_restart(result: pb.ToolResult, host: Host) -> bool:
    code = result.error.code
    if code == "tool_host_gone":
        return result.status == pb.CALL_STATUS_REFUSED and result.tool in {*host.functions, *host.extra}
    not_run = result.status in (pb.CALL_STATUS_REFUSED, pb.CALL_STATUS_SKIPPED)
    return not_run and code in ("tool_host_unknown", "sidecar_stopping", "sidecar_crashed")
