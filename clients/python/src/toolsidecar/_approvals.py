"""Puts a session's escalations to its callback, or to the person who runs the program."""

from __future__ import annotations

import copy
import inspect
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import grpc

from . import _operator, _threads
from ._connection import Connection
from ._errors import SidecarError
from ._results import RUN_SCRIPT, Decision, Result, escalations_of
from ._threads import Pause, Steps
from .v1 import sidecar_pb2 as pb

Approver = Callable[[pb.Escalation], bool | Decision | Awaitable[bool | Decision | None] | None]


@dataclass(frozen=True)
class Approvals:
    connection: Connection
    on_approval: Approver | None
    # The escalations that the person has been told of.
    announced: set[str] = field(default_factory=set)

    @property
    def is_operator(self) -> bool:
        return bool(self.connection.endpoint.operator_token)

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


def questions(results: Sequence[Result], asked: set[str]) -> list[list[pb.Escalation]]:
    """What has not been asked yet. The calls that a script makes of one tool are one question."""
    groups: dict[object, list[pb.Escalation]] = {}
    for result in sorted(results, key=lambda r: r.tool != RUN_SCRIPT):
        for e in escalations_of([result.proto]):
            if e.id not in asked:
                asked.add(e.id)
                together = result.tool == RUN_SCRIPT and e.parent_execution_id
                groups.setdefault((together or e.id, e.tool), []).append(e)
    return list(groups.values())


def as_one(escalations: Sequence[pb.Escalation]) -> pb.Escalation:
    """Stand for several escalations, with the JSON list of all their arguments."""
    one = copy.deepcopy(escalations[0])
    if len(escalations) > 1:
        one.arguments = "[" + ",".join(e.arguments for e in escalations) + "]"
        one.reason = " ".join(dict.fromkeys(e.reason for e in escalations))
        one.preview = "\n".join(e.preview for e in escalations if e.preview)
        one.leaves_guard = any(e.leaves_guard for e in escalations)
    return one
