"""Says what a tool's exception means: a failure, or an outcome that nobody knows."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from typing import Any

from ._errors import OutcomeUnknown, ToolError
from .v1 import sidecar_pb2 as pb

# A category, and whether a request may have got through.
Meaning = tuple[str, bool]
_UNSENT, _TIMEOUT, _LOST = ("network", False), ("timeout", True), ("network", True)

# By package and class, so that no library need be imported. The nearest base class decides.
_MEANINGS: dict[str, Meaning] = {
    "builtins.FileNotFoundError": ("resource_not_found", False),
    "builtins.PermissionError": ("permission_denied", False),
    "builtins.ConnectionRefusedError": _UNSENT,
    "builtins.ConnectionError": _LOST,
    "builtins.TimeoutError": _TIMEOUT,
    "socket.gaierror": _UNSENT,
    "asyncio.TimeoutError": _TIMEOUT,
    "asyncio.CancelledError": _LOST,
    "asyncio.IncompleteReadError": _LOST,
    "concurrent.TimeoutError": _TIMEOUT,
    "concurrent.CancelledError": _LOST,
    "subprocess.TimeoutExpired": _TIMEOUT,
    "ssl.SSLEOFError": _LOST,
    "http.BadStatusLine": _LOST,
    "http.IncompleteRead": _LOST,
    "httpx.ConnectError": _UNSENT,
    "httpx.ConnectTimeout": _UNSENT,
    "httpx.PoolTimeout": _UNSENT,
    "httpx.TimeoutException": _TIMEOUT,
    "httpx.NetworkError": _LOST,
    "httpx.RemoteProtocolError": _LOST,
    "requests.ConnectTimeout": _UNSENT,
    "requests.Timeout": _TIMEOUT,
    "requests.ConnectionError": _LOST,
    "requests.ChunkedEncodingError": _LOST,
    "urllib3.ConnectTimeoutError": _UNSENT,
    "urllib3.TimeoutError": _TIMEOUT,
    "urllib3.ProtocolError": _LOST,
    "aiohttp.ClientConnectorError": _UNSENT,
    "aiohttp.ConnectionTimeoutError": _UNSENT,
    "aiohttp.ClientConnectionError": _LOST,
    "aiohttp.ClientPayloadError": _LOST,
    "smtplib.SMTPServerDisconnected": _LOST,
    "mcp.RequestTimeoutError": _TIMEOUT,
    "mcp.ConnectionClosedError": _LOST,
}
# gRPC does not say whether an UNAVAILABLE call was sent.
_GRPC = {"DEADLINE_EXCEEDED": _TIMEOUT, "UNAVAILABLE": _LOST, "CANCELLED": _LOST}
# Version 1 of the MCP SDK has one class for all errors, and these codes for its own.
_MCP = {408: _TIMEOUT, -32000: _LOST}
# A gateway gives these statuses when the service behind it has not answered.
_GATEWAY = {502: _LOST, 504: _TIMEOUT}
# Where an exception for an HTTP status keeps it.
_STATUSES = {
    "httpx.HTTPStatusError": "response.status_code",
    "requests.HTTPError": "response.status_code",
    "urllib.HTTPError": "code",
    "aiohttp.ClientResponseError": "status",
}
_MAX_CAUSES = 16
# The packages whose exceptions end an attempt, and the exceptions that no other lies beneath.
_CLIENTS = {"httpx", "httpx2", "requests", "aiohttp", "grpc", "toolsidecar"}
_ROOT_CAUSES = (ConnectionRefusedError, socket.gaierror, FileNotFoundError, PermissionError)


class Reworded(Exception):
    """Stands for its cause, with the words that a framework has found for the model."""


def _own_meaning(error: BaseException) -> Meaning | None:
    if isinstance(error, OutcomeUnknown):
        return "execution_error", True
    for kind in type(error).__mro__:
        package = kind.__module__.partition(".")[0].replace("httpx2", "httpx")
        name = f"{package}.{kind.__name__}"
        if name == "grpc.RpcError" and callable(code := getattr(error, "code", None)):
            return _GRPC.get(code().name)
        if name == "mcp.McpError":
            return _MCP.get(_field(error, "error.code"))
        if name in _STATUSES:
            return _GATEWAY.get(_field(error, _STATUSES[name]))
        if name in _MEANINGS:
            return _MEANINGS[name]
    return None


def _field(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = getattr(value, name, None)
    return value


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The exception, and those that it was made of."""
    queue = [error]
    for _ in range(_MAX_CAUSES):
        if not queue:
            return
        yield (current := queue.pop(0))
        inner = [current.__cause__, getattr(current, "reason", None), *current.args]
        inner += getattr(current, "exceptions", None) or ()
        if not current.__suppress_context__ and _own_meaning(current) is None:
            inner.append(current.__context__)
        queue += [e for e in inner if isinstance(e, BaseException)]


def _meaning(error: BaseException) -> Meaning:
    """What the exception means, unless it came while an attempt that may have got through was handled."""
    last = _last_meaning(error)
    for _ in range(_MAX_CAUSES):
        if last[1] or (earlier := error.__context__) is None:
            break
        # Elsewhere the context may be a part of the same failure, as a timeout is of a ConnectTimeout.
        from_client = type(earlier).__module__.partition(".")[0] in _CLIENTS
        if (from_client or isinstance(error, _ROOT_CAUSES)) and (meaning := _last_meaning(earlier))[1]:
            return meaning
        error = earlier
    return last


def _last_meaning(error: BaseException) -> Meaning:
    meanings = [m for e in _causes(error) if (m := _own_meaning(e))]
    if not meanings:
        return "execution_error", False
    if _own_meaning(error) or not hasattr(error, "exceptions"):
        # requests has one class for a connection that was lost and one that was never made.
        return _UNSENT if meanings[0] is _LOST and _UNSENT in meanings else meanings[0]
    return max(meanings, key=lambda meaning: meaning[1])


def may_have_acted(error: BaseException) -> bool:
    return failure(error).outcome_unknown


def failure(error: BaseException) -> pb.HostedResult:
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, Reworded) and error.__cause__:
        message, error = str(error), error.__cause__
    if isinstance(error, ToolError):
        return pb.HostedResult(error=error.proto)
    category, unknown = _meaning(error)
    proto = ToolError(message, category=category, code="exception").proto
    return pb.HostedResult(error=proto, outcome_unknown=unknown)
