"""Asks the sidecar what the calls of a model's message mean, before the framework sees them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container, Iterable, Sequence
from typing import Any

from typing_extensions import NotRequired, TypedDict

from .._calls import MAX_BATCH, new_key
from .._results import ROOM, Call, Result, Status, encode, json_object, new_call
from .._scope import Scope
from ..v1 import sidecar_pb2 as pb
from ._history import UNREADABLE


class Review(TypedDict):
    """A call as the model wrote it and as the framework is to see it. It is plain JSON."""

    raw_name: str
    raw_arguments: str
    # Empty if the name means no tool.
    name: str
    arguments: str
    status: str
    key: str
    # An earlier call of its message was the same.
    duplicate: bool
    # The provider stopped the model before the call was complete, and the words that say why.
    cut_off: bool
    stop_note: NotRequired[str]
    # Its arguments do not fit the tool.
    invalid: NotRequired[bool]
    # Its message, its place there, and the places of the calls that must end before it starts.
    message_id: NotRequired[str]
    place: NotRequired[int]
    after: NotRequired[list[int]]
    # The escalations that a person was last shown for it.
    shown: NotRequired[list[str]]


def review_message(
    scope: Scope,
    calls: Sequence[Call],
    reasons: Iterable[Any] = (),
    message_id: str | None = "",
    theirs: Container[str] = (),
) -> list[Review]:
    """Review all the calls of a message in one round trip, and run nothing.

    `reasons` are the provider's stop reasons. Calls with a name in `theirs` are the framework's to run.
    """
    reason = " ".join(dict.fromkeys(str(getattr(r, "name", r)) for r in reasons if r))[:200]
    message = ""
    replies: list[pb.ReviewedCall] = []
    for start in range(0, len(calls), MAX_BATCH):
        part = [encode(call, ROOM // min(len(calls), MAX_BATCH)) for call in calls[start : start + MAX_BATCH]]
        # What cannot be sent is refused when it is executed.
        sent = [
            pb.BatchCall(tool=c.proto.requested_tool, arguments="{") if isinstance(c, Result) else c
            for c in part
        ]
        request = pb.ReviewMessageRequest(calls=sent, stop_reason=reason, message_id=(message_id or "")[:128])
        reply = scope.ask("ReviewMessage", request, lambda reply: (call.result for call in reply.calls))
        message, replies = message or reply.message_id or new_key(), [*replies, *reply.calls]
    reviews = [_read(scope, call, reply, reason) for call, reply in zip(calls, replies, strict=True)]
    routed = [
        (r, c) for r, c in zip(reviews, replies, strict=True) if r["raw_name"] not in theirs or c.cut_off
    ]
    # A call that will ask is kept apart like a write, so that the questions come in order too.
    reads = [c.read_only and r["status"] != Status.APPROVAL_REQUIRED for r, c in routed]
    for place, (reviewed, _) in enumerate(routed):
        put_in_order(reviewed, message, place, reads)
    return reviews


def put_in_order(reviewed: Review, message_id: str, place: int, reads: Sequence[bool]) -> None:
    """Only reads may overlap."""
    reviewed["message_id"], reviewed["place"] = message_id, place
    reviewed["after"] = [earlier for earlier in range(place) if not (reads[earlier] and reads[place])]


def _read(scope: Scope, call: Call, reply: pb.ReviewedCall, reason: str) -> Review:
    checked, raw = Result(reply.result, call), str(call.arguments)
    arguments = raw
    if any(not repair.kind.startswith("name_") for repair in checked.repairs):
        # The framework's own checks should see what will run. But a review masks secrets and cuts
        # long arguments; then the text stays, if need be in a wrapper that the sidecar removes.
        if reply.arguments and not reply.arguments_truncated and "[REDACTED]" not in reply.arguments:
            arguments = reply.arguments
        elif json_object(raw) is None:
            arguments = json.dumps({"arguments": raw})
    if reply.cut_off or json_object(arguments) is None:  # Even if the review is lost, this does not run.
        arguments = UNREADABLE
    return Review(
        raw_name=call.tool,
        raw_arguments=raw,
        name=checked.tool if checked.tool in (scope.tools or ()) else "",
        arguments=arguments,
        status=checked.status.value,
        key=new_key(),
        duplicate=reply.duplicate_in_message,
        cut_off=reply.cut_off,
        stop_note=f"\nThe provider's stop reason was {json.dumps(reason)}."
        if reply.cut_off and reason
        else "",
        invalid=checked.proto.error.category == pb.ERROR_CATEGORY_INVALID_PARAMETERS,
    )


def review(scope: Scope, name: str, raw: str, seen: set[str], cut_off: bool = False) -> Review:
    """`review_message` for one call at a time. `seen` is shared by the calls of one message, and names it."""
    (reviewed,) = review_message(scope, [new_call(name, raw, cut_off=cut_off)])
    seen.add(next(iter(seen), reviewed["message_id"]))
    (reviewed["message_id"],) = seen
    return reviewed


def call_of(reviewed: Review, call_id: str = "") -> Call:
    """The call as the model wrote it."""
    return new_call(reviewed["raw_name"], reviewed["raw_arguments"], call_id, reviewed["cut_off"])


def stable_key(*parts: object) -> str:
    """A key that is the same whenever a saved run is resumed."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def unreviewed(name: str, arguments: str, key: str) -> Review:
    """For a call whose review is lost, or that somebody has edited since."""
    raw = "<unreadable>" if arguments == UNREADABLE else arguments
    return Review(
        raw_name=name,
        raw_arguments=raw,
        name=name,
        arguments=arguments,
        status="",
        key=key,
        duplicate=False,
        cut_off=False,
    )
