"""A session with the tools that it offers, and the RPCs in it that run nothing."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from ._approvals import Approvals
from ._connection import Connection
from ._errors import SidecarError, encodable
from ._host import Host
from ._results import READ_OUTPUT, SEARCH_TOOLS, WAIT_CALL, Call, Result, encode, new_call
from .v1 import sidecar_pb2 as pb

# How many tools are added to what a model is shown. Beyond that the oldest go; they can still be called.
MAX_FOUND = 100
CONFIGURED = ("mcp__*", "api__*")


def as_list(names: Iterable[str]) -> list[str]:
    # Taken letter by letter, "mcp__*" would allow "*", and "refund" would guard no tool.
    return [names] if isinstance(names, str) else list(names)


def to_duration(seconds: float | None) -> Duration:
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds or 0))
    return duration


@dataclass
class Memory:
    """What all scopes of one session remember."""

    # The tools that results have told the model of, in order. It is replaced and never changed.
    found: tuple[str, ...] = ()
    listed: bool = False
    # What the last list warned of.
    warnings: frozenset[str] = frozenset()
    # The key of each message that is paused, so that sending it again repeats nothing.
    paused: dict[bytes, str] = field(default_factory=dict)

    def note(self, result: pb.ToolResult) -> None:
        names = [READ_OUTPUT] if result.truncated else []
        names += [WAIT_CALL] if result.status == pb.CALL_STATUS_RUNNING else []
        if result.tool == SEARCH_TOOLS:
            # A user's tool of that name may give anything.
            with contextlib.suppress(ValueError, LookupError, TypeError):
                names[:0] = [str(match["name"]) for match in json.loads(result.output_json)["tools"]]
        self.add(names)

    def add(self, names: Sequence[str]) -> None:
        if names:
            self.found = tuple(dict.fromkeys([*self.found, *names]))[-MAX_FOUND:]


@dataclass(frozen=True)
class Scope:
    connection: Connection
    session: pb.Session = field(repr=False)  # It holds the user's credentials.
    # None stands for the process's functions, the MCP tools and read_output.
    tools: Sequence[str] | None
    builtins: Sequence[str]
    approvals: Approvals
    approval_wait: float
    timeout: float | None
    yield_after: float | None
    # A framework's tools, which are hosted beside the process's functions.
    extra: Mapping[str, pb.HostedTool] = field(default_factory=dict)
    memory: Memory = field(default_factory=Memory)

    @functools.cached_property
    def _digest(self) -> bytes:
        tools = pb.ToolRegistration(tools=[self.extra[name] for name in sorted(self.extra)])
        return hashlib.sha256(tools.SerializeToString()).digest()

    @contextlib.contextmanager
    def hosting(self, session: pb.Session) -> Iterator[Host]:
        """Hold the host of the scope's tools, and fill in a request's session."""
        host = self.connection.hold(self.extra, self._digest)
        try:
            session.CopyFrom(self.session)
            session.tool_host_id = host.id
            tools = (
                [*self.connection.functions, *CONFIGURED, READ_OUTPUT] if self.tools is None else self.tools
            )
            waits = [WAIT_CALL] if self.yield_after or WAIT_CALL in self.memory.found else []
            session.allowed_tools.patterns.extend([*tools, *self.builtins, *waits])
            session.allowed_tools.SetInParent()  # An empty list means no tools, and a missing one all.
            yield host
        finally:
            self.connection.release(host)

    def ask(
        self, rpc: str, request: Any, results: Callable[[Any], Iterable[pb.ToolResult]] = lambda _: ()
    ) -> Any:
        """Make an RPC that runs nothing. It is made again if `results` show a restart."""
        with self.hosting(request.session) as host:
            return self.connection.ask(rpc, request, host, lambda reply: restarted(results(reply), host))

    def holding(self, hold_repeats: bool | None) -> Scope:
        """None leaves it to the session."""
        if hold_repeats is None:
            return self
        session = copy.deepcopy(self.session)
        session.hold_repeats = hold_repeats
        return replace(self, session=session)

    def record_context(self, text: str, origin: str) -> None:
        request = pb.RecordContextRequest(
            session=self.session,
            text=encodable(text) if origin == "user" else "",  # Untrusted text is not kept.
            origin=pb.ContextOrigin.Value("CONTEXT_ORIGIN_" + origin.upper()),
        )
        self.connection.ask("RecordContext", request)

    def parse_calls(self, text: str) -> tuple[list[Call], str]:
        if not text.strip():
            return [], text
        parsed = self.ask("ParseCalls", pb.ParseCallsRequest(text=encodable(text)))
        return [new_call(c.tool, c.arguments, c.call_id, c.cut_off) for c in parsed.calls], parsed.text

    def check(self, call: Call, duplicate: bool = False) -> Result:
        if isinstance(sent := encode(call), Result):
            return sent
        request = pb.CheckToolRequest(
            tool=sent.tool, arguments=sent.arguments, duplicate_in_message=duplicate, cut_off=sent.cut_off
        )
        response = self.ask("CheckTool", request, lambda reply: [reply.result])
        arguments = None if response.arguments_truncated else response.arguments or None
        return Result(response.result, Call(response.result.tool or sent.tool, arguments))

    def abandon(self, key: str) -> None:
        """Close the key of a call that is not wanted, which ends an escalation that only it waited for."""
        with contextlib.suppress(SidecarError):  # Then nothing runs, and the escalation expires in time.
            self.connection.interrupt(self.session.id, key)


def restarted(results: Iterable[pb.ToolResult], host: Host) -> bool:
    """Report whether a call did not run only because the sidecar or the host's stream went down."""
    return any(_met_restart(result, host) for result in results if result.status != pb.CALL_STATUS_OK)


def _met_restart(result: pb.ToolResult, host: Host) -> bool:
    code = result.error.code
    if code == "tool_host_gone":
        return result.status == pb.CALL_STATUS_REFUSED and result.tool in {*host.functions, *host.extra}
    not_run = result.status in (pb.CALL_STATUS_REFUSED, pb.CALL_STATUS_SKIPPED)
    return not_run and code in ("tool_host_unknown", "sidecar_stopping", "sidecar_crashed")
