"""Takes one call of a framework through the sidecar."""

from __future__ import annotations

import contextlib
import inspect
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _calls, _operator
from .._approvals import as_one
from .._errors import SidecarError, ToolError
from .._failures import Reworded
from .._functions import CallContext, Handler
from .._results import RUN_SCRIPT, Decision, Result, Status, escalations_of, new_call
from .._scope import Scope
from .._threads import Steps, await_steps, block_on
from ._order import Order
from ._review import Review, call_of, stable_key

if TYPE_CHECKING:
    from .bridge import Bridge

T = TypeVar("T")
Answer = bool | Decision | None
_HANDED_BACK = "handed_to_framework"


def changed(tool: str, what: str = "the arguments") -> ToolError:
    """For a call that is no longer the one which the gate has seen."""
    why = f"it did not run, since the program changed {what} after the call of {tool} had been checked."
    return ToolError(why, category="policy_violation", code="arguments_changed")


class Asked(Exception):
    """A tool has asked its framework for an answer, and will be run again. Give it as one of `passes`."""

    def __init__(self, output: Any) -> None:
        super().__init__()
        self.output = output


class Run:
    """One call on its way through the sidecar."""

    def __init__(
        self,
        bridge: Bridge,
        scope: Scope,
        reviewed: Review,
        call_id: str,
        native: Handler | None = None,
        render: Callable[[Any], str] = str,
        passes: tuple[type[BaseException], ...] = (),
        caught: Callable[[Any], BaseException | None] = lambda output: None,
        failures: tuple[type[BaseException], ...] = (),
        scripted: Mapping[str, Handler] | None = None,
    ) -> None:
        """`native` runs the framework's tool. `passes` are the exceptions with which that pauses.

        `failures` are those that the framework has its own use for. They are recorded, and raised again.
        `caught` gives the exception that the framework has turned into an output, if there is one.
        `scripted` runs those of the framework's tools whose own checks can run for a script's call too.
        """
        self._scripted: Mapping[str, Handler] = {}
        if reviewed["name"] == RUN_SCRIPT and RUN_SCRIPT not in scope.extra:
            self._scripted = scripted or {}
            scope = replace(
                scope, tools=[n for n in scope.tools or () if n not in scope.extra or n in self._scripted]
            )
        self._bridge, self._scope, self._reviewed, self._key = bridge, scope, reviewed, reviewed["key"]
        self._approvals = scope.approvals
        self._call = call_of(reviewed, call_id)
        self._native, self._render, self._caught = native, render, caught
        self._passes, self._failures = passes, failures
        # The output that the framework made of an exception, and its text.
        self._failure: tuple[Any, str] | None = None
        self._raised: BaseException | None = None
        self._edit_note = ""
        # The tool had paused by itself, and was run again.
        self.resumed = False

    def needs_approval(self) -> bool:
        return self._check().status is Status.APPROVAL_REQUIRED

    def _check(self) -> Result:
        return self._scope.check(self._call, self._reviewed["duplicate"])

    def execute(self, *, answer: Answer = None, wait: bool = False) -> Result:
        """`answer` is what a person said to `describe`. It counts if the process is the operator."""
        return block_on(self.in_order(self.steps(answer, self._reviewed.get("shown"), wait)))

    async def aexecute(self, *, answer: Answer = None, wait: bool = False) -> Result:
        """`execute` for asyncio. It holds no thread while it waits."""
        return await await_steps(self.in_order(self.steps(answer, self._reviewed.get("shown"), wait)))

    def in_order(self, steps: Steps[T], order: Order | None = None) -> Steps[T]:
        """Take the steps once the calls that come first in the message have ended."""
        order = order or self._bridge.order_of(self._reviewed)
        return order.take(self._reviewed.get("place", 0), self._reviewed.get("after", []), steps)

    def steps(
        self, answer: Answer = None, shown: Sequence[str] | None = None, wait: bool = False
    ) -> Steps[Result]:
        """The answer counts for the escalations in `shown`, or else for one that is pending already."""
        decision = Decision(answer) if isinstance(answer, bool) else answer
        if decision and shown is None:
            shown = [e.id for e in escalations_of([self._check().proto])]
        if decision and decision.approve and decision.arguments is not None:
            yield from self._edit(decision, decision.arguments, shown or ())
            decision = replace(decision, arguments=None)
        result = yield from self._execute(decision, shown or (), wait)
        if self._edit_note:
            result.proto.text = f"{self._edit_note}\n\n{result.text}"
        if result.proto.error.code == "arguments_truncated":
            result.proto.text += self._reviewed.get("stop_note", "")
        return result

    def deny(self, answer: Decision, shown: Sequence[str]) -> Steps[str]:
        """Take a no, and give the words for the model. A script's say what it had done before it asked."""
        if not self._approvals.is_operator:
            for escalation_id in shown:
                self._approvals.withdraw(escalation_id)
        else:
            if shown:
                self._approvals.decide(shown, answer)
            if self._reviewed["name"] == RUN_SCRIPT:
                result = yield from self._send(wait=False)
                if result.status is not Status.APPROVAL_REQUIRED:
                    return result.text
        return f"The call was denied, so it did not run. {answer.reason}".strip()

    def _edit(self, answer: Decision, arguments: Mapping[str, Any], shown: Sequence[str]) -> Steps[None]:
        """Approve the call with other arguments. Failing that, they become a call of their own."""
        if self.needs_approval():
            result = yield from self._send(wait=False)
            if result.replayed:
                return
            if result.status is Status.APPROVAL_REQUIRED:
                if self._approvals.is_operator and result.proto.escalation.id in shown:
                    with contextlib.suppress(SidecarError):  # The call of its own is told what is wrong.
                        _operator.decide(self._scope.connection, result.proto.escalation.id, answer)
                        return
                self._approvals.withdraw(result.proto.escalation.id)
        edited = json.dumps(arguments, separators=(",", ":"), ensure_ascii=False)
        self._call, self._key = (
            new_call(self._call.tool, edited, self._call.call_id),
            stable_key(self._key, edited),
        )
        self._edit_note = (
            f"The user edited this call. In place of your arguments, it was sent with: {edited[:4096]}"
        )

    def _execute(self, answer: Decision | None, shown: Sequence[str], wait: bool) -> Steps[Result]:
        result = yield from self._send(wait=False)
        if result.status is not Status.APPROVAL_REQUIRED:
            return result
        answered = [e.id for e in escalations_of([result.proto]) if e.id in shown]
        if answer and answered and self._approvals.is_operator:
            self._approvals.decide(answered, answer)
            return (yield from self._send(wait=not self._bridge.pauses))
        if answer and not answer.approve:
            for escalation in escalations_of([result.proto]):
                self._approvals.withdraw(escalation.id)
            return result
        # Where the person is the operator and was shown another question, nobody else would answer this one.
        if self._bridge.pauses and (not wait or (answer and self._approvals.is_operator)):
            return result
        return (yield from self._send(wait=True))

    def _send(self, wait: bool) -> Steps[Result]:
        while True:
            result = yield from _calls.execute(
                self._scope,
                self._call,
                {"idempotency_key": self._key, "approval_wait": None if wait else 0},
                self._handle if self._native else None,
                self._reviewed["duplicate"],
                self._reviewed.get("message_id", ""),
            )
            if self._raised and result.status is Status.FAILED:
                raise self._raised
            if not (result.replayed and result.proto.error.code == _HANDED_BACK):
                return result
            # The framework now runs again a tool that had asked it to pause. That is a new call.
            self._key, self.resumed = uuid.uuid5(uuid.NAMESPACE_OID, self._key).hex, True

    def _handle(self, call: CallContext) -> Any:
        assert self._native
        if call.tool in self._scripted:
            return self._scripted[call.tool](call)
        if call.idempotency_key != self._key:  # In an envelope, the framework's own checks have not seen it.
            raise ToolError("it cannot be part of another call. Call it by itself.", code="no_handler")
        self._raised = self._failure = None
        try:
            value = self._native(call)
        except (*self._passes, *self._failures) as error:
            raise self._hand_back(error)  # noqa: B904
        return self._finish(value) if inspect.isawaitable(value) else self._keep(value)

    async def _finish(self, pending: Awaitable[Any]) -> str:
        try:
            value = await pending
        except (*self._passes, *self._failures) as error:
            raise self._hand_back(error)  # noqa: B904
        return self._keep(value)

    def _hand_back(self, error: BaseException) -> Exception:
        self._raised = error
        if isinstance(error, self._passes):
            # The key keeps these from looking like one outcome in a loop.
            return ToolError(
                f"it raised {type(error).__name__} for its framework ({self._key}).", code=_HANDED_BACK
            )
        failed = Reworded(str(error))
        failed.__cause__ = error.__cause__ if isinstance(error.__cause__, ToolError) else error
        return failed

    def _keep(self, value: Any) -> str:
        text = self._render(value)
        if error := self._caught(value):
            self._failure = value, text
            raise Reworded(text) from error
        content = getattr(value, "content", value)
        if isinstance(content, str) and not content.strip() and not getattr(value, "artifact", None):
            return ""  # Providers refuse a blank result, so the model gets the sidecar's words.
        self._bridge.outputs.put(self._key, (value, text))
        return text

    def output(self, result: Result) -> tuple[Any, bool] | None:
        """What the framework's tool returned, and whether the sidecar left its text as it was."""
        if self._failure and result.status is Status.FAILED and self._failure[1] in result.text:
            return self._failure[0], True
        kept = self._bridge.outputs.get(self._key) if result.ok else None
        return None if kept is None else (kept[0], kept[1] in ("", result.text))

    def describe(self, result: Result) -> dict[str, Any]:
        """The question to put to a person. It notes in the review what that is, so save the review again."""
        group = [self._approvals.whole(escalation) for escalation in escalations_of([result.proto])]
        one, self._reviewed["shown"] = as_one(group), [escalation.id for escalation in group]
        return {
            "escalation_id": one.id,
            "escalation_ids": self._reviewed["shown"],
            "tool": ", ".join(dict.fromkeys(escalation.tool for escalation in group)),
            "arguments": one.arguments,
            "calls": [{"tool": escalation.tool, "arguments": escalation.arguments} for escalation in group],
            "reason": one.reason,
            "preview": one.preview,
            "command": self._approvals.command(*group),
        }
