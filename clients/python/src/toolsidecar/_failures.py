"""Says what a tool's exception means: a failure, or an answer that was lost.

It goes by the exception's shape, so that no library need be imported. Only a ToolError says that nothing
happened. Even a connection that was never made may have been a function's second, after the one that paid.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from ._errors import OutcomeUnknown, ToolError
from .v1 import sidecar_pb2 as pb

# A category, and whether a request was on its way.
Meaning = tuple[str, bool]
_UNSENT, _TIMEOUT, _LOST = ("network", False), ("timeout", True), ("network", True)

# By the name of a class. The nearest base class decides, and for it the first pattern.
_NAMES: dict[str, Meaning] = {
    "^FileNotFoundError": ("resource_not_found", False),
    "^PermissionError": ("permission_denied", False),
    "Connect(or)?Error|Connect(ion)?Timeout|PoolTimeout|ConnectionRefused|^gaierror": _UNSENT,
    "Timeout|TimedOut|DeadlineExceeded": _TIMEOUT,
    "Connection(Error|Closed|Lost|Reset)|Disconnected|NetworkError|CancelledError|SSLEOF": _LOST,
    "IncompleteRead|BadStatusLine|^(Remote)?ProtocolError|ChunkedEncoding|PayloadError": _LOST,
    "BrokenExecutor|WorkerLost": ("execution_error", True),
}
# gRPC does not say whether an UNAVAILABLE call was sent.
_GRPC = {"DEADLINE_EXCEEDED": _TIMEOUT, "UNAVAILABLE": _LOST, "CANCELLED": _LOST}
# Where exceptions and responses keep an HTTP status.
_STATUSES = ("status_code", "http_status", "status", "code", "ResponseMetadata.HTTPStatusCode")
# The SQLSTATEs of a connection that has ended.
_CONNECTION_ENDED = ("08000", "08003", "08006", "08007", "08S01", "40003", "57P01", "57P02")
_MAX_CAUSES = 32


class Reworded(Exception):
    """Stands for its cause, with the words that a framework has found for the model."""


def _field(value: Any, path: str) -> Any:
    try:
        for name in path.split("."):
            value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    except Exception:  # A property of a stranger's class may raise anything.
        return None
    return value


def _by_status(holder: Any) -> Meaning | None:
    status = next((s for path in _STATUSES if isinstance(s := _field(holder, path), int)), 0)
    return _TIMEOUT if status in (408, 504) else _LOST if 500 <= status <= 599 else None


def _own_meaning(error: BaseException) -> Meaning | None:
    killed = isinstance(code := _field(error, "returncode"), int) and code < 0
    if killed or isinstance(error, OutcomeUnknown):
        return "execution_error", True
    if (
        meaning := _by_status(error)
        or _by_status(_field(error, "response"))
        or _by_status(_field(error, "resp"))
    ):
        return meaning
    names = [kind.__name__ for kind in type(error).__mro__]
    if "RpcError" in names and callable(code := _field(error, "code")):
        return _GRPC.get(code().name)
    # Version 1 of the MCP SDK has one class for all errors, and these codes for its own.
    if "McpError" in names:
        return {408: _TIMEOUT, -32000: _LOST}.get(_field(error, "error.code"))
    state = _field(error, "sqlstate") or _field(error, "pgcode")
    if state in _CONNECTION_ENDED:
        return _LOST
    if "OperationalError" in names and not state and (hasattr(error, "sqlstate") or hasattr(error, "pgcode")):
        return _UNSENT if _field(error, "pgconn") else _LOST  # The server said nothing.
    return next((m for name in names for pattern, m in _NAMES.items() if re.search(pattern, name)), None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The exception, and those that it was made of or came while handling."""
    queue = [error]
    seen: set[int] = set()
    while queue and len(seen) < _MAX_CAUSES:
        if id(current := queue.pop(0)) not in seen:
            seen.add(id(current))
            yield current
            inner = [current.__cause__, current.__context__, _field(current, "reason"), *current.args]
            inner += group if isinstance(group := _field(current, "exceptions"), list | tuple) else ()
            queue += [e for e in inner if isinstance(e, BaseException)]


def _responses(error: BaseException) -> Iterator[Any]:
    """The responses that the failing code had at hand, as when it read a gateway's error page as JSON."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield from (value for value in list(frame.f_locals.values()) if "Response" in type(value).__name__)


def _never_connected(error: BaseException) -> bool:
    """requests and others have one class for a connection that was lost and one that was never made."""
    beneath = error.__cause__ or error.__context__
    return beneath is not None and _UNSENT in map(_own_meaning, _causes(beneath))


def _meaning(error: BaseException) -> Meaning:
    """Of several attempts, one that may have got through counts."""
    causes = list(_causes(error))
    meanings = [(cause, meaning) for cause in causes if (meaning := _own_meaning(cause))]
    for cause, meaning in meanings:
        wraps = meaning is _LOST and not isinstance(cause, ConnectionError) and not _field(cause, "response")
        if meaning[1] and not (wraps and "Connection" in type(cause).__name__ and _never_connected(cause)):
            return meaning
    by_response = (_by_status(response) for cause in causes for response in _responses(cause))
    return next(filter(None, by_response), (meanings[0][1][0] if meanings else "execution_error", False))


def failure(error: BaseException) -> pb.HostedResult:
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, Reworded) and error.__cause__:
        message, error = str(error), error.__cause__
    if isinstance(error, ToolError):
        return pb.HostedResult(error=error.proto, not_applied=True)
    category, unknown = _meaning(error)
    proto = ToolError(message, category=category, code="exception").proto
    return pb.HostedResult(error=proto, outcome_unknown=unknown)
