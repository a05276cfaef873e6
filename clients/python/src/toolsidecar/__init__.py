"""Run an LLM agent's tool calls through the toolsidecar binary.

The generated stubs are in `toolsidecar.v1`, and the framework adapters in `toolsidecar.adapters`.
"""

from ._approvals import Approver
from ._build import BuildOptions
from ._calls import CallOptions
from ._client import AsyncSidecar, Sidecar
from ._errors import OutcomeUnknown, SidecarError, SidecarUnavailable, ToolError
from ._functions import CallContext, current_call
from ._messages import Format, Turn
from ._results import Call, CutOffCall, Decision, Result, Status
from ._session import AsyncSession, Concurrency, Session
from ._webhook import verify_signature

__all__ = [
    "Approver",
    "AsyncSession",
    "AsyncSidecar",
    "BuildOptions",
    "Call",
    "CallContext",
    "CallOptions",
    "Concurrency",
    "CutOffCall",
    "Decision",
    "Format",
    "OutcomeUnknown",
    "Result",
    "Session",
    "Sidecar",
    "SidecarError",
    "SidecarUnavailable",
    "Status",
    "ToolError",
    "Turn",
    "current_call",
    "verify_signature",
]
