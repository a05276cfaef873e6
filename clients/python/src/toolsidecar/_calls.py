"""Runs a session's calls under their keys, and sees them through restarts and approvals."""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import copy
import functools
import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import grpc

from . import _threads
from ._approvals import questions
from ._errors import SidecarError
from ._functions import Handler
from ._host import Caller
from ._messages import Turn, from_json
from ._results import ROOM, Call, Result, encode, escalations_of, refuse
from ._scope import Scope, restarted, to_duration
from ._threads import Pause, Steps
from .v1 import sidecar_pb2 as pb
from .v1.sidecar_pb2_grpc import SidecarServiceStub

MAX_BATCH = 256
LONGEST_WAIT = 3600.0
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


def new_key() -> str:
    """A UUID of version 7. Keys that sort by time let the journal's index grow at one end."""
    milliseconds, rest = divmod(time.time_ns(), 1_000_000)
    return f"{milliseconds:012x}7{rest * 4096 // 1_000_000:03x}8{os.urandom(8).hex()[1:]}"


def execute(
    scope: Scope,
    call: Call,
    options: CallOptions,
    handler: Handler | None = None,
    duplicate: bool = False,
    message_id: str = "",
) -> Steps[Result]:
    key = options.get("idempotency_key") or new_key()
    if isinstance(sent := encode(call), Result):
        return replace(sent, idempotency_key=key)
    request = pb.ExecuteToolRequest(
        tool=sent.tool,
        arguments=sent.arguments,
        call_id=sent.call_id,
        duplicate_in_message=duplicate,
        cut_off=sent.cut_off,
        message_id=message_id,
    )
    (result,) = yield from _run(
        scope, "ExecuteTool", request, key, options, lambda reply: [Result(reply.result, call, key)], handler
    )
    return result


def execute_batch(
    scope: Scope, calls: Sequence[Call], concurrency: str, options: CallOptions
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
        results = yield from _run(scope, "ExecuteBatch", request, key, options, read)
        waiting = iter([group for group in groups if not group])
        for entry, result in zip(accepted, results, strict=True):
            if entry.parent_call_id in ("", entry.call_id):  # Any other is a later call of an envelope.
                group = next(waiting, group)
            group.append(result)
    return [result for group in groups for result in group]


def respond(scope: Scope, request: pb.RespondRequest, options: CallOptions) -> Steps[Turn]:
    digest = hashlib.sha256(request.response_json.encode()).digest()
    key = options.get("idempotency_key") or scope.memory.paused.get(digest) or _key_of(scope, request)
    replies: list[pb.RespondResponse] = []

    def read(reply: pb.RespondResponse) -> list[Result]:
        replies[:] = [reply]
        return [Result(r, _accepted(call), key) for r, call in zip(reply.results, reply.calls, strict=True)]

    results = yield from _run(scope, "Respond", request, key, options, read)
    scope.memory.paused.pop(digest, None)
    if replies[0].paused:
        scope.memory.paused[digest] = key
    return Turn(from_json(replies[0]), results, key)


def _key_of(scope: Scope, request: pb.RespondRequest) -> str:
    asking = copy.deepcopy(request)
    asking.key_only = True
    return str(scope.ask("Respond", asking).idempotency_key)


def _run(
    scope: Scope,
    rpc: str,
    request: pb.ExecuteToolRequest | pb.ExecuteBatchRequest | pb.RespondRequest,
    key: str,
    options: CallOptions,
    read: Callable[[Any], list[Result]],
    handler: Handler | None = None,
) -> Steps[list[Result]]:
    """Make an RPC that runs calls, and see them through approval. `read` takes its reply or events."""
    request.idempotency_key = key
    if timeout := options.get("timeout") or scope.timeout:
        request.timeout.CopyFrom(to_duration(timeout))
    if attempts := options.get("max_attempts"):
        request.retry.max_attempts = attempts
    if yield_after := options.get("yield_after") or scope.yield_after:
        request.yield_after.CopyFrom(to_duration(yield_after))
    patience = options.get("approval_wait")
    deadline = time.monotonic() + (scope.approval_wait if patience is None else patience)
    origin, connection = _threads.origin.get(), scope.connection
    # Functions inherit from this caller.
    caller = Caller(contextvars.copy_context(), origin.loop if origin else None, handler)

    def met_restart(results: list[Result]) -> bool:
        return restarted((r.proto for r in results), host)

    def send(stub: SidecarServiceStub) -> list[Result]:
        return read(getattr(stub, rpc)(request, metadata=connection.metadata()))

    async def wait(stub: Any) -> list[Result]:
        reply = getattr(stub, rpc)(request, metadata=connection.metadata())
        return read([event async for event in reply] if rpc == "ExecuteBatch" else await reply)

    def send_now() -> list[Result]:
        results, deadline = connection.persist(send, host, met_restart), None
        while not yield_after and caller.knows_better(r.proto for r in results):
            if time.monotonic() > (deadline := deadline or time.monotonic() + SETTLE_TIME):
                break
            time.sleep(0.05)
            results = connection.persist(send, host, met_restart)
        return results

    with (
        scope.hosting(request.session) as host,
        host.serving(scope.session.id, key, caller),
        _threads.interruptible(functools.partial(_interrupt, scope, key)),
    ):
        results = send_now()
        asked: set[str] = set()
        while pending := escalations_of(r.proto for r in results):
            decided = False
            for question in questions(results, asked):
                decided |= yield from scope.approvals.ask(*question)
            left = deadline - time.monotonic()
            if not decided:
                if left <= 0:
                    break
                scope.approvals.announce(pending)
                request.approval_wait.CopyFrom(to_duration(min(left, LONGEST_WAIT)))
                results = yield Pause(send_now, lambda: connection.waits.send(wait))
                request.ClearField("approval_wait")
            if decided or results is None or met_restart(results):
                results = send_now()
    if caller.raised:
        raise caller.raised
    for result in results:
        scope.memory.note(result.proto)
        if result.proto.output_left_out:
            _fetch_output(scope, result.proto)
    return results


def _interrupt(scope: Scope, key: str) -> None:
    """Wait a moment for the sidecar to hear of it. One that is away is told when it is back."""
    concurrent.futures.wait([_threads.spawn(lambda: scope.abandon(key))], 2)


def _fetch_output(scope: Scope, result: pb.ToolResult) -> None:
    """The call has its result, which a failure here must not take away."""
    request = pb.GetOutputRequest(session_id=scope.session.id, execution_id=result.execution_id)
    with contextlib.suppress(grpc.RpcError, SidecarError):
        whole = scope.connection.stub.GetOutput(request, metadata=scope.connection.metadata())
        result.output_json, result.output_left_out = whole.output_json, not whole.output_json
    if result.output_left_out:
        log.warning("The structured output of %s is over 16 MiB or no longer kept.", result.tool)


def _accepted(call: pb.AcceptedCall) -> Call:
    return Call(call.tool, None if call.arguments_truncated else call.arguments, call.call_id)
