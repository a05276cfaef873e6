"""For tests of your tools and agents. Installing the package makes its fixture known to pytest."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import json
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ._calls import new_key
from ._client import Sidecar
from ._endpoint import StrPath
from ._functions import CallContext, make_function, running
from .v1 import sidecar_pb2 as pb


@contextlib.contextmanager
def temporary_sidecar(
    config: StrPath | Mapping[str, Any] | None = None,
    *,
    workspace: StrPath | None = None,
    reraise: tuple[type[BaseException], ...] = (AssertionError,),
) -> Iterator[Sidecar]:
    """Start a sidecar with a state folder of its own, and by default an empty workspace.

    An exception of a tool that is one of `reraise` is raised again by the call, and so fails the test.
    """
    with tempfile.TemporaryDirectory(prefix="sc", ignore_cleanup_errors=True) as folder:
        if workspace is None:
            workspace = Path(folder, "workspace")
            workspace.mkdir()
        with Sidecar.start(config, workspace=workspace, state_dir=Path(folder, "state")) as sidecar:
            sidecar._connection.reraise = reraise
            yield sidecar


def call_tool(
    function: Callable[..., Any], arguments: Mapping[str, Any] | None = None, **context: Any
) -> Any:
    """Call a function with no sidecar, as one would: with typed arguments and a CallContext.

    `context` sets fields of the CallContext, such as `attempt=2`. Await the result of an async function.
    """
    tool = make_function(function, pb.HostedTool(name="tool"), None, sys._getframe(1).f_locals)
    key = new_key()
    defaults: dict[str, Any] = {
        "tool": getattr(function, "__name__", "tool"),
        "arguments": json.dumps(dict(arguments or {})),
        "session": pb.Session(id="test"),
        "idempotency_key": key,
        "effect_id": key,
        "call_id": "call_0",
        "execution_id": key,
        "attempt": 1,
    }
    call = CallContext(**defaults | context)
    inside = contextvars.copy_context()
    inside.run(running.set, call)
    value = inside.run(tool.handler, call)
    return _serve(call, value) if inspect.isawaitable(value) else value


async def _serve(call: CallContext, pending: Awaitable[Any]) -> Any:
    token = running.set(call)
    try:
        return await pending
    finally:
        running.reset(token)
