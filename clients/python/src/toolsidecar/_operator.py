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

from ._connection import Connection
from ._errors import SidecarError, SidecarUnavailable, require_known
from ._results import Decision, Status
from ._threads import for_asyncio, off_loop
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


def _ask(connection: Connection, rpc: str, request: Any) -> Any:
    return connection.ask(rpc, request, operator=True)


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
    connection.ask("WithdrawEscalation", pb.WithdrawEscalationRequest(escalation_id=escalation_id))


def _escalations(connection: Connection, state: State | None, session: str) -> list[pb.Escalation]:
    name = "ESCALATION_STATE_" + (state or "unspecified").upper()
    request = pb.ListEscalationsRequest(state=pb.EscalationState.Value(name), session_id=session)
    return list(_pages(connection, "ListEscalations", request, "escalations"))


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

    def decide(self, escalation_id: str | Sequence[str], decision: bool | Decision) -> pb.Escalation:
        """Approve or deny, with the operator's token, one escalation or a list. Their calls can then run."""
        return decide(self._connection, escalation_id, decision)

    def resolve(
        self, execution_id: str, *, applied: bool, text: str = "", reason: str = "", decided_by: str = ""
    ) -> pb.Call:
        """Say, with the operator's token, whether a call that may have acted did.

        If it did, a repeat of it gets `text` as its result. If not, a repeat runs.
        """
        if not isinstance(applied, bool):  # The text "no" is true.
            raise TypeError(f"applied is True or False, not {applied!r}")
        outcome = pb.CALL_OUTCOME_APPLIED if applied else pb.CALL_OUTCOME_NOT_APPLIED
        request = pb.ResolveCallRequest(
            execution_id=execution_id, outcome=outcome, text=text, reason=reason, decided_by=decided_by
        )
        call: pb.Call = _ask(self._connection, "ResolveCall", request).call
        return call

    def escalations(self, state: State | None = "pending", *, session: str = "") -> list[pb.Escalation]:
        """List escalations, oldest first. The state None gives all."""
        return _escalations(self._connection, state, session)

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
        denied = _escalations(self._connection, "denied", session)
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
        require_known(only, HistoryFilter)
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

    decide = for_asyncio(Operator.decide)
    resolve = for_asyncio(Operator.resolve)
    escalations = for_asyncio(Operator.escalations)
    withdraw = for_asyncio(Operator.withdraw)
    denials = for_asyncio(Operator.denials)
    lift_denial = for_asyncio(Operator.lift_denial)
    grants = for_asyncio(Operator.grants)
    revoke = for_asyncio(Operator.revoke)
    quotas = for_asyncio(Operator.quotas)
    accept_loss = for_asyncio(Operator.accept_loss)
    undo = for_asyncio(Operator.undo)
    erase = for_asyncio(Operator.erase)
    history = for_asyncio(Operator.history)

    async def watch(self) -> AsyncIterator[pb.Escalation]:
        with contextlib.closing(_Watch(self._connection)) as watch:
            while True:
                yield await off_loop(watch.receive)
