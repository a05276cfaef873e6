"""Follows one build's stream of events, across a lost connection."""

from __future__ import annotations

import contextlib
import json
import time
import uuid
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from typing import Any, TypedDict

import grpc

from . import _threads
from ._calls import LONGEST_WAIT
from ._endpoint import StrPath
from ._errors import SidecarError, require_known
from ._scope import Scope, to_duration
from ._threads import Pause, Steps
from .v1 import sidecar_pb2 as pb
from .v1.sidecar_pb2_grpc import SidecarServiceStub

Event = pb.StreamBuildResponse


class BuildOptions(TypedDict, total=False):
    # In place of a description: the contract's BuildRequirement, or a dict of its fields.
    requirement: Mapping[str, Any] | pb.BuildRequirement
    # Or a project in the workspace.
    source_dir: StrPath
    # Or the id of an earlier build, with what is wrong with it.
    repair: str
    error: str
    name: str
    # Such as "wasm_tool" and "go".
    type: str
    language: str
    # What the result must answer: the contract's BuildExample, or dicts of its fields. An input or output
    # that is no str is sent as JSON.
    examples: Sequence[Mapping[str, Any] | pb.BuildExample]
    idempotency_key: str | None
    approval_wait: float | None


def _enum(kind: type[pb.SoftwareType | pb.Language], prefix: str, name: str | int | None) -> Any:
    if not isinstance(name, str) or not name:
        return name or 0
    known = {key.removeprefix(prefix).lower(): value for key, value in kind.items() if value}
    if (value := known.get(name.lower().removeprefix(prefix.lower()))) is None:
        raise ValueError(f"{name!r} is none of {', '.join(known)}")
    return value


def _requirement(given: Mapping[str, Any] | pb.BuildRequirement) -> pb.BuildRequirement:
    if isinstance(given, pb.BuildRequirement):
        return given
    fields = dict(given)
    fields["software_type"] = _enum(pb.SoftwareType, "SOFTWARE_TYPE_", fields.get("software_type"))
    fields["language"] = _enum(pb.Language, "LANGUAGE_", fields.get("language"))
    if isinstance(fields.get("capabilities"), Mapping):
        fields["capabilities"] = json.dumps(fields["capabilities"])
    return pb.BuildRequirement(**fields)


def _example(given: Mapping[str, Any] | pb.BuildExample) -> pb.BuildExample:
    if isinstance(given, pb.BuildExample):
        return given
    fields = dict(given)
    if isinstance(fields.get("args"), str):
        raise TypeError(f"an example's args is a list, such as {fields['args'].split()!r}")
    fields["args"] = [str(arg) for arg in fields.get("args", ())]
    for name in fields.keys() & {"input", "output"}:
        if not isinstance(fields[name], str):
            fields[name] = json.dumps(fields[name])
    return pb.BuildExample(**fields)


def _request(description: str | None, options: BuildOptions) -> pb.StreamBuildRequest:
    require_known(options, BuildOptions)
    inputs = options.keys() & {"requirement", "source_dir", "repair"}
    if len(inputs) + (description is not None) != 1 or ("error" in options and "repair" not in options):
        raise TypeError("give one of description, requirement, source_dir and repair; error goes with repair")
    request = pb.StreamBuildRequest(
        name=options.get("name", ""),
        software_type=_enum(pb.SoftwareType, "SOFTWARE_TYPE_", options.get("type")),
        language=_enum(pb.Language, "LANGUAGE_", options.get("language")),
        idempotency_key=options.get("idempotency_key") or uuid.uuid4().hex,
        examples=[_example(example) for example in options.get("examples", ())],
    )
    if description is not None:
        request.description = description
    elif "requirement" in options:
        request.requirement.CopyFrom(_requirement(options["requirement"]))
    elif "source_dir" in options:
        request.source_dir = str(options["source_dir"])
    else:
        request.repair.CopyFrom(pb.BuildRepair(build_id=options["repair"], error=options.get("error", "")))
    return request


class Build:
    def __init__(self, scope: Scope, description: str | None, options: BuildOptions) -> None:
        self._scope, self._request = scope, _request(description, options)
        self._request.session.CopyFrom(scope.session)
        self._detached = bool(options.get("idempotency_key"))
        wait = options.get("approval_wait")
        self._wait = scope.approval_wait if wait is None else wait
        self._request.approval_wait.CopyFrom(to_duration(min(self._wait, LONGEST_WAIT)))
        self._stream: Any = None
        self._async_stream: AsyncGenerator[Event, None] | None = None
        self._seen = 0
        self._asked: set[str] = set()
        self._ended = False

    def events(self) -> Generator[Event, None, None]:
        try:
            while not self._ended:
                yield _threads.block_on(self._next())
        finally:
            self._leave()

    async def async_events(self) -> AsyncGenerator[Event, None]:
        try:
            while not self._ended:
                yield await _threads.await_steps(self._next())
        finally:
            await self._close_async_stream()
            await _threads.off_loop(self._leave)

    def _open(self, stub: SidecarServiceStub) -> Any:
        return stub.StreamBuild(self._request, metadata=self._scope.connection.metadata())

    async def _await_event(self) -> Event | None:
        """None leaves it to the blocking stream, which takes over from one that has failed."""
        if self._stream is not None:
            return None
        self._async_stream = self._async_stream or self._scope.connection.waits.stream(self._open)
        event = await anext(self._async_stream, None)
        if event is None or event.HasField("result"):
            await self._close_async_stream()
        return event

    async def _close_async_stream(self) -> None:
        if stream := self._async_stream:
            self._async_stream = None
            await stream.aclose()

    def _receive(self, stub: SidecarServiceStub) -> Event:
        if self._stream is None:
            self._stream = self._open(stub)
        try:
            event: Event = next(self._stream)
        except grpc.RpcError:
            self._stream = None
            raise
        return event

    def _next(self) -> Steps[Event]:
        deadline = time.monotonic() + self._wait
        while True:
            event: Event | None = yield Pause(lambda: None, self._await_event)
            try:
                event = event or self._scope.connection.persist(self._receive)
            except SidecarError:
                self._ended = True  # The key may be another request's, which must not be interrupted.
                raise
            if event.HasField("result"):
                result = event.result
                unstarted = result.status == pb.CALL_STATUS_APPROVAL_REQUIRED and not result.build_id
                if unstarted and (
                    (yield from self._ask(result.escalation)) or time.monotonic() + 1 < deadline
                ):
                    self._stream = None
                    continue
                self._ended = True
            elif 0 < event.sequence <= self._seen:
                continue
            elif event.HasField("escalation"):
                yield from self._ask(event.escalation)
            self._seen = max(self._seen, event.sequence)
            return event

    def _ask(self, escalation: pb.Escalation) -> Steps[bool]:
        """Report whether the session's callback decided. It is asked once."""
        if escalation.id in self._asked:
            return False
        self._asked.add(escalation.id)
        decided = yield from self._scope.approvals.ask(escalation)
        if not decided and self._wait > 0:
            self._scope.approvals.announce([escalation])
        return decided

    def _leave(self) -> None:
        if stream := self._stream:
            stream.cancel()
        if not self._ended and not self._detached:
            connection = self._scope.connection
            request = pb.InterruptRequest(
                session_id=self._request.session.id, idempotency_key=self._request.idempotency_key
            )
            with contextlib.suppress(grpc.RpcError, SidecarError):  # Then nothing runs that we could stop.
                connection.stub.Interrupt(request, timeout=5, metadata=connection.metadata())
