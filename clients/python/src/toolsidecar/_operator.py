"""The operator's side of a client: escalations, denials, grants, quotas and history.

It sends the operator's token, in whose place an approver's may stand, and rides out a restart.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import time
from collections.abc import AsyncIterator, Generator, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import grpc

from . import _threads
from ._connection import Connection
from ._errors import SidecarError, SidecarUnavailable
from ._results import Decision, Status
from .v1 import sidecar_pb2 as pb
from .v1.sidecar_pb2_grpc import SidecarServiceStub

if TYPE_CHECKING:
    from typing_extensions import Unpack

State = Literal["pending", "approved", "denied", "expired"]


class HistoryFilter(TypedDict, total=False):
    session: str
    principal: str
    # The idempotency key of a call, or of its batch.
    key: str
    tool: str
    status: Status
    since: datetime
    until: datetime
    # Text anywhere in the arguments or the result.
    query: str
    labels: Mapping[str, str]
    # Only calls whose outcome is unknown and has not been settled.
    unresolved: bool
    newest_first: bool


def _ask(connection: Connection, rpc: str, request: Any, *, operator: bool = True) -> Any:
    metadata = connection.metadata(operator=operator)
    return connection.persist(lambda stub: getattr(stub, rpc)(request, metadata=metadata))


def _pages(connection: Connection, rpc: str, request: Any, field: str) -> Iterator[Any]:
    while True:
        page = _ask(connection, rpc, request)
        yield from getattr(page, field)
        request.page_token = page.next_page_token
        if not request.page_token:
            return


def _merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The patch that turns one object into the other. A value that becomes None is left out instead."""
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, Mapping) and isinstance(old.get(key), Mapping):
            if inner := _merge_patch(old[key], value):
                patch[key] = inner
        elif key not in old or json.dumps(old[key]) != json.dumps(value):  # To Python, 1 equals True.
            patch[key] = value
    return patch


def _patch_of(connection: Connection, escalation_id: str, decision: Decision) -> str:
    patch = decision.arguments_patch
    if decision.arguments is not None:
        if patch is not None:
            raise ValueError("a decision has arguments or arguments_patch, not both")
        asked = _ask(connection, "GetEscalation", pb.GetEscalationRequest(escalation_id=escalation_id))
        patch = _merge_patch(json.loads(asked.escalation.arguments), decision.arguments)
    return json.dumps(patch, sort_keys=True) if patch else ""


def decide(connection: Connection, ids: str | Sequence[str], decision: bool | Decision) -> pb.Escalation:
    escalation_id, *more = [ids] if isinstance(ids, str) else ids
    if isinstance(decision, bool):
        decision = Decision(decision)
    if not isinstance(decision, Decision):  # The text "no" is true.
        raise TypeError(f"a decision is True, False or a Decision, not {decision!r}")
    prefix = decision.command_prefix
    request = pb.ApproveEscalationRequest(
        escalation_id=escalation_id,
        more_escalation_ids=more,
        decision=pb.APPROVAL_DECISION_APPROVE if decision.approve else pb.APPROVAL_DECISION_DENY,
        scope=pb.GrantScope.Value("GRANT_SCOPE_" + decision.scope.upper()),
        reason=decision.reason,
        decided_by=decision.decided_by,
        reach=pb.GrantReach(
            whole_tool=decision.whole_tool,
            command_prefix=prefix.split() if isinstance(prefix, str) else prefix,
            leave_guard=decision.leave_guard,
        ),
        arguments_patch=_patch_of(connection, escalation_id, decision),
    )
    escalation: pb.Escalation = _ask(connection, "ApproveEscalation", request).escalation
    return escalation


def withdraw(connection: Connection, escalation_id: str) -> None:
    _ask(
        connection,
        "WithdrawEscalation",
        pb.WithdrawEscalationRequest(escalation_id=escalation_id),
        operator=False,
    )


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


class _Watch:
    """One watch, over as many streams as it takes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._token = ""
        self._stream: Any = None
        self._closed = False

    def receive(self) -> pb.Escalation:
        while True:
            with contextlib.suppress(SidecarUnavailable):  # A watch outlasts any outage.
                return self._connection.persist(self._receive)

    def _receive(self, stub: SidecarServiceStub) -> pb.Escalation:
        try:
            if self._stream is None:
                request = pb.WatchEscalationsRequest(resume_token=self._token)
                self._stream = stub.WatchEscalations(
                    request, metadata=self._connection.metadata(operator=True)
                )
                if self._closed:
                    self._stream.cancel()
                self._token = dict(self._stream.initial_metadata() or ()).get("resume-token", self._token)
            event: pb.WatchEscalationsResponse = next(self._stream)
        except grpc.RpcError:
            self._stream = None
            raise
        self._token = event.resume_token
        return event.escalation

    def close(self) -> None:
        self._closed = True
        if (stream := self._stream) is not None:
            stream.cancel()


class Operator:
    """The blocking methods."""

    _connection: Connection

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def escalations(self, state: State | None = "pending", *, session: str = "") -> list[pb.Escalation]:
        """List escalations, oldest first. The state None gives all."""
        name = "ESCALATION_STATE_" + (state or "unspecified").upper()
        request = pb.ListEscalationsRequest(state=pb.EscalationState.Value(name), session_id=session)
        return list(_pages(self._connection, "ListEscalations", request, "escalations"))

    def watch(self) -> Generator[pb.Escalation, None, None]:
        """Yield the pending escalations and then each change, with no gap or duplicate across a restart."""
        with contextlib.closing(_Watch(self._connection)) as watch:
            while True:
                yield watch.receive()

    def withdraw(self, escalation_id: str) -> None:
        """Take back an escalation whose call is no longer wanted. The agent's role is enough."""
        withdraw(self._connection, escalation_id)

    def denials(self, *, session: str = "") -> list[pb.Escalation]:
        """List the denials that still refuse their calls."""
        denied = self.escalations("denied", session=session)
        return [e for e in denied if e.expire_time.ToNanoseconds() > time.time_ns()]

    def lift_denial(self, escalation_id: str) -> None:
        """End a denial, so that its call can ask again."""
        _ask(self._connection, "LiftDenial", pb.LiftDenialRequest(escalation_id=escalation_id))

    def grants(self, *, session: str = "") -> list[pb.Grant]:
        """List the grants that calls can still run on."""
        return list(
            _pages(self._connection, "ListGrants", pb.ListGrantsRequest(session_id=session), "grants")
        )

    def revoke(self, grant_id: str) -> None:
        _ask(self._connection, "RevokeGrant", pb.RevokeGrantRequest(grant_id=grant_id))

    def quotas(self) -> list[pb.QuotaUse]:
        """List what each quota's pools have used: of one quota, the 1,000 that were used last."""
        return list(_ask(self._connection, "ListQuotas", pb.ListQuotasRequest()).uses)

    def accept_loss(self) -> bool:
        """Let writes run again after the journal has lost records. It returns whether it had."""
        return bool(_ask(self._connection, "AcceptJournalLoss", pb.AcceptJournalLossRequest()).was_damaged)

    def undo(
        self, execution_id: str = "", *, session: str = "", turn: str = "", dry_run: bool = False
    ) -> pb.UndoCallResponse:
        """Take back what a call, a turn or a session changed in the workspace; by default, the last call."""
        request = pb.UndoCallRequest(
            execution_id=execution_id, session_id=session, turn_id=turn, dry_run=dry_run
        )
        metadata = self._connection.metadata(operator=True)
        try:  # It is sent once, since a second request could take back a second call.
            response: pb.UndoCallResponse = self._connection.stub.UndoCall(request, metadata=metadata)
        except grpc.RpcError as error:
            raise SidecarError(error.details() or "", error.code()) from None
        return response

    def erase(
        self, *, principal: str = "", session: str = "", dry_run: bool = False, erased_by: str = ""
    ) -> int:
        """Remove all that is stored of a principal or a session, and return the number of calls."""
        request = pb.EraseCallsRequest(
            principal=principal, session_id=session, dry_run=dry_run, erased_by=erased_by
        )
        return int(_ask(self._connection, "EraseCalls", request).calls)

    def history(self, *, limit: int | None = None, **only: Unpack[HistoryFilter]) -> list[pb.Call]:
        """List recorded calls, oldest first. The agent's role is enough."""
        if unknown := only.keys() - HistoryFilter.__annotations__.keys():
            raise TypeError(f"history has no filter {min(unknown)!r}")
        request = pb.ListCallsRequest(
            session_id=only.get("session", ""),
            principal=only.get("principal", ""),
            idempotency_key=only.get("key", ""),
            tool=only.get("tool", ""),
            query=only.get("query", ""),
            labels=only.get("labels"),
            unresolved=only.get("unresolved", False),
            newest_first=only.get("newest_first", False),
            page_size=min(limit or 1000, 1000),
        )
        if "status" in only:
            request.status = pb.CallStatus.Value("CALL_STATUS_" + Status(only["status"]).name)
        if "since" in only:
            request.since_time.FromDatetime(only["since"].astimezone())
        if "until" in only:
            request.until_time.FromDatetime(only["until"].astimezone())
        return list(itertools.islice(_pages(self._connection, "ListCalls", request, "calls"), limit))


class AsyncOperator:
    """`Operator` for asyncio."""

    _connection: Connection

    async def escalations(self, state: State | None = "pending", *, session: str = "") -> list[pb.Escalation]:
        return await _threads.off_loop(Operator(self._connection).escalations, state, session=session)

    async def watch(self) -> AsyncIterator[pb.Escalation]:
        with contextlib.closing(_Watch(self._connection)) as watch:
            while True:
                yield await _threads.off_loop(watch.receive)

    async def withdraw(self, escalation_id: str) -> None:
        await _threads.off_loop(withdraw, self._connection, escalation_id)

    async def denials(self, *, session: str = "") -> list[pb.Escalation]:
        return await _threads.off_loop(Operator(self._connection).denials, session=session)

    async def lift_denial(self, escalation_id: str) -> None:
        await _threads.off_loop(Operator(self._connection).lift_denial, escalation_id)

    async def grants(self, *, session: str = "") -> list[pb.Grant]:
        return await _threads.off_loop(Operator(self._connection).grants, session=session)

    async def revoke(self, grant_id: str) -> None:
        await _threads.off_loop(Operator(self._connection).revoke, grant_id)

    async def quotas(self) -> list[pb.QuotaUse]:
        return await _threads.off_loop(Operator(self._connection).quotas)

    async def accept_loss(self) -> bool:
        return await _threads.off_loop(Operator(self._connection).accept_loss)

    async def undo(
        self, execution_id: str = "", *, session: str = "", turn: str = "", dry_run: bool = False
    ) -> pb.UndoCallResponse:
        undo = Operator(self._connection).undo
        return await _threads.off_loop(undo, execution_id, session=session, turn=turn, dry_run=dry_run)

    async def erase(
        self, *, principal: str = "", session: str = "", dry_run: bool = False, erased_by: str = ""
    ) -> int:
        erase = Operator(self._connection).erase
        return await _threads.off_loop(
            erase, principal=principal, session=session, dry_run=dry_run, erased_by=erased_by
        )

    async def history(self, *, limit: int | None = None, **only: Unpack[HistoryFilter]) -> list[pb.Call]:
        return await _threads.off_loop(Operator(self._connection).history, limit=limit, **only)
