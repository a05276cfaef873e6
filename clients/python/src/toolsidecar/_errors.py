"""The exceptions of the package. Nothing that a model does raises one."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta

import grpc

from .v1 import sidecar_pb2 as pb


class SidecarError(Exception):
    """A mistake of the program or its set-up, such as a wrong token or a reused key."""

    def __init__(self, message: str, code: grpc.StatusCode | None = None) -> None:
        super().__init__(message)
        self.code = code


class SidecarUnavailable(SidecarError):
    """No sidecar could be started or reached."""


class ToolError(Exception):
    """Raise this in a tool that has changed nothing, to tell the model what went wrong.

    `category` is one of the contract's ErrorCategory: in lower case, such as "rate_limit", or the
    constant that a result's `error.category` holds.
    `retryable` is the tool's word that repeating the call is safe; `retry_after` is in seconds.
    """

    def __init__(
        self,
        message: str,
        *,
        category: str | pb.ErrorCategory.ValueType = "execution_error",
        code: str = "tool_error",
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        if isinstance(category, str):
            category = pb.ErrorCategory.Value("ERROR_CATEGORY_" + category.upper())
        self.proto = pb.ToolError(
            category=category,
            code=code,
            message=encodable(message)[:8192],
            retryable=retryable,
        )
        if retry_after is not None:
            self.proto.retry_after.FromTimedelta(timedelta(seconds=retry_after))


class OutcomeUnknown(Exception):
    """Raise this in a tool that may have acted and cannot tell. Its call is then not repeated.

    A timeout, a lost connection or an HTTP status of 408 or 5xx means the same without it.
    """


def encodable(text: str) -> str:
    """Replace the lone surrogates that a str may hold and UTF-8 may not."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def require_known(options: Mapping[str, object], kind: type) -> None:
    """Check keywords against their TypedDict. A misspelled idempotency_key must not pass unnoticed."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; there are {sorted(kind.__annotations__)}")
