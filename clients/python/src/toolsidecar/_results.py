"""What goes into a call and what comes out."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

from ._endpoint import MAX_MESSAGE_BYTES
from ._errors import encodable
from .v1 import sidecar_pb2 as pb

Arguments = str | Mapping[str, Any] | None

SEARCH_TOOLS, READ_OUTPUT, WAIT_CALL, RUN_SCRIPT = "search_tools", "read_output", "wait_call", "run_script"
# What is left of a message for the calls, beside the session.
ROOM = MAX_MESSAGE_BYTES - (2 << 20)

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class Call(NamedTuple):
    """A call as the model wrote it. `arguments` is its raw text, or what a framework parsed of it."""

    tool: str
    arguments: Arguments = None
    call_id: str = ""


class CutOffCall(Call):
    """A call that its provider stopped early. It is refused, however whole its arguments look."""

    __slots__ = ()


def new_call(tool: str, arguments: Arguments, call_id: str = "", cut_off: bool = False) -> Call:
    return (CutOffCall if cut_off else Call)(tool, arguments, call_id)


class Status(str, enum.Enum):
    """How a call ended. The contract's CallStatus describes each."""

    OK = "ok"
    FAILED = "failed"
    REFUSED = "refused"
    APPROVAL_REQUIRED = "approval_required"
    SKIPPED = "skipped"
    OUTCOME_UNKNOWN = "outcome_unknown"
    RUNNING = "running"

    def __str__(self) -> str:
        """The value, in every version of Python."""
        return self.value


_STATUSES = {pb.CallStatus.Value("CALL_STATUS_" + status.name): status for status in Status}


@dataclass(frozen=True)
class Decision:
    """An operator's answer to an escalation. True and False stand for the plain ones."""

    approve: bool
    reason: str = ""
    _: KW_ONLY
    scope: Literal["once", "session", "always"] = "once"
    whole_tool: bool = False
    decided_by: str = ""
    # A standing grant covers the commands that start with these words. With `leave_guard` a widened
    # one also covers calls that leave the sandbox or another guard.
    command_prefix: Sequence[str] = ()
    leave_guard: bool = False
    # An edit, for the scope "once": a JSON merge patch, or else all the arguments as they are to be.
    arguments_patch: Mapping[str, Any] | None = None
    arguments: Mapping[str, Any] | None = None


@dataclass(frozen=True, repr=False)
class Result:
    """The one result of a call. `proto` has the fields that are not repeated here."""

    proto: pb.ToolResult
    # The call as the sidecar took it: one of an envelope's, or from `check` the repaired one.
    call: Call
    # Sending the same call, or the same batch, with this key replays what has run.
    idempotency_key: str = ""

    @property
    def ok(self) -> bool:
        return self.status is Status.OK

    @property
    def status(self) -> Status:
        return _STATUSES[self.proto.status]

    @property
    def text(self) -> str:
        """What to give the model. Never empty."""
        return self.proto.text

    @property
    def tool(self) -> str:
        """The tool that the name resolved to, or ""."""
        return self.proto.tool

    @property
    def call_id(self) -> str:
        return self.proto.call_id

    @property
    def execution_id(self) -> str:
        """The sidecar's id for the call, for `Sidecar.resolve` and the history."""
        return self.proto.execution_id

    @property
    def output(self) -> Any:
        """The tool's structured output, or None."""
        return json.loads(self.proto.output_json) if self.proto.output_json else None

    @property
    def error(self) -> pb.ToolError | None:
        """The contract's message, whose `category` is one of its ERROR_CATEGORY_ constants."""
        return self.proto.error if self.proto.HasField("error") else None

    @property
    def may_have_acted(self) -> bool:
        """The write did not end well, and nothing says that it changed nothing. Its repeat is held."""
        return self.status is Status.OUTCOME_UNKNOWN or self.proto.error.may_have_acted

    @property
    def escalation(self) -> pb.Escalation | None:
        return self.proto.escalation if self.proto.HasField("escalation") else None

    @property
    def repairs(self) -> Sequence[pb.Repair]:
        return self.proto.repairs

    @property
    def attempts(self) -> int:
        return self.proto.attempts

    @property
    def replayed(self) -> bool:
        return self.proto.replayed

    def __repr__(self) -> str:
        return f"Result({self.status.name}, tool={self.tool!r}, text={self.text[:200]!r})"


def escalations_of(results: Iterable[pb.ToolResult]) -> list[pb.Escalation]:
    """All that the calls wait for, each once."""
    waiting = (r for r in results if r.status == pb.CALL_STATUS_APPROVAL_REQUIRED)
    return list({e.id: e for r in waiting for e in r.escalations or [r.escalation] if e.id}.values())


def encode(call: Call, room: int = ROOM) -> pb.BatchCall | Result:
    """Put a call in the contract's form, or refuse it if it cannot be sent in `room` bytes."""
    try:
        arguments = "{}" if call.arguments is None else call.arguments
        if not isinstance(arguments, str):
            plain = dict(arguments) if isinstance(arguments, Mapping) else arguments
            arguments = _ENCODER.encode(plain)
        encoded = pb.BatchCall(tool=call.tool or "", arguments=arguments, call_id=_call_id(call))
        encoded.cut_off = isinstance(call, CutOffCall)
    except (TypeError, ValueError, RecursionError) as error:
        why = f"the call cannot be encoded as JSON in UTF-8 ({type(error).__name__})."
        return refuse(call, "call_not_encodable", why)
    if encoded.ByteSize() > room:
        why = "the call is too large; arguments may have 8 MiB. Split the work into smaller calls."
        return refuse(call, "arguments_too_large", why)
    return encoded


def refuse(call: Call, code: str, why: str) -> Result:
    """The result of a call that never reached the sidecar."""
    text = "The tool did not run: " + why
    category = pb.ERROR_CATEGORY_INVALID_PARAMETERS
    proto = pb.ToolResult(
        call_id=_call_id(call),
        requested_tool=encodable(str(call.tool)[:128]),
        status=pb.CALL_STATUS_REFUSED,
        text=text,
        attempts=1,
        error=pb.ToolError(category=category, code=code, message=text, recoverable=True, stage="client"),
        last_error_category=category,
    )
    return Result(proto, call)


def _call_id(call: Call) -> str:
    return encodable(call.call_id or "").encode()[:65536].decode(errors="ignore")


def json_object(text: str) -> dict[str, Any] | None:
    """Parse text that every provider will take back as a call's arguments, or return None."""
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def same_arguments(one: str, other: str) -> bool:
    return one == other or json_object(one) == json_object(other)
