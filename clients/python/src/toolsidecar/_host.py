"""Serves this process's functions to the sidecar, over ServeTools."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import grpc

from . import _functions, _outputs, _threads
from ._errors import ToolError, encodable
from ._failures import Reworded, failure
from ._functions import CallContext, Function, Handler
from .v1 import sidecar_pb2 as pb

log = logging.getLogger("toolsidecar")

Opener = Callable[[Iterator[pb.ServeToolsRequest]], Any]
# A caller keeps this many of its last runs.
_MAX_KEPT = 64
# The codes of a call that is unknown only because the sidecar or the stream went away.
_CUT_SHORT = ("tool_host_gone", "sidecar_crashed", "sidecar_stopping")


@dataclass(eq=False)
class Caller:
    """What a function inherits from the code whose call it serves."""

    context: contextvars.Context
    loop: asyncio.AbstractEventLoop | None = None
    # Runs a framework's tool, which has no handler of its own.
    handler: Handler | None = None
    # What a function raised for its caller, as in a test.
    raised: BaseException | None = None
    # By execution id. They are kept while it waits, since a stream that fails may have lost their results.
    runs: dict[str, _Run] = field(default_factory=dict)

    def knows_better(self, results: Iterable[pb.ToolResult]) -> bool:
        """Wait for functions that have outlived their calls, and report whether one settles its call."""
        unknown = (
            r for r in results if r.status == pb.CALL_STATUS_OUTCOME_UNKNOWN and r.error.code in _CUT_SHORT
        )
        late = [run.wait() for r in unknown if (run := self.runs.get(r.execution_id))]
        return any(r and (r.applied or r.not_applied or not r.HasField("error")) for r in late)


class Host:
    """One tool_host_id. It connects when a call needs it, and again after the stream has ended."""

    def __init__(
        self,
        opener: Opener,
        reconnect: Callable[[Host], None],
        loop: _threads.BackgroundLoop,
        extra: Mapping[str, pb.HostedTool],
        reraise: tuple[type[BaseException], ...],
    ):
        self.reraise = reraise
        self.id = "python-" + uuid.uuid4().hex
        self.extra = extra
        self.functions: Mapping[str, Function] = {}
        self.loop = loop
        # How many calls and lists are under way. The connection guards it.
        self.users = 0
        # The functions that run, and those whose results wait for a stream, with the one that expects it.
        self.runs: dict[_Run, _Stream] = {}
        self._opener, self._reconnect = opener, reconnect
        self._lock = threading.RLock()
        self.stream: _Stream | None = None
        self._callers: dict[tuple[str, str], list[Caller]] = {}

    def register(self, current: Callable[[], Mapping[str, Function]], patience: float) -> None:
        """Return once the sidecar has acknowledged the functions. It raises what the stream ended with."""
        with self._lock:
            stream, functions = self.stream, current()
            if stream is None or stream.error:
                stream = _Stream(self, self._opener)
            if stream is not self.stream or functions is not self.functions:
                self.stream, self.functions = stream, functions
                specs = {**{name: f.spec for name, f in functions.items()}, **self.extra}
                stream.register(
                    pb.ToolRegistration(
                        tool_host_id=self.id,
                        tools=specs.values(),
                        answers_cancelled=True,
                        running_execution_ids=self._adopt(stream),
                    )
                )
        stream.wait(patience)

    def _adopt(self, stream: _Stream) -> list[str]:
        """Make a new stream expect the results of earlier ones."""
        kept = [run for callers in self._callers.values() for c in callers for run in c.runs.values()]
        adopted = [run for run in {*self.runs, *kept} if self.runs.get(run, run.stream) is not stream]
        self.runs.update(dict.fromkeys(adopted, stream))
        return [run.call.execution_id for run in adopted]

    @contextlib.contextmanager
    def serving(self, session: str, key: str, caller: Caller) -> Iterator[None]:
        """Let the functions that are called under a key inherit from `caller`."""
        with self._lock:
            callers = self._callers.setdefault((session, key), [])
            callers.append(caller)
        try:
            yield
        finally:
            with self._lock:
                callers.remove(caller)
                if not callers:
                    del self._callers[session, key]

    def _caller_of(self, call: pb.HostedCall) -> Caller:
        key = call.idempotency_key
        while key:
            if callers := self._callers.get((call.session.id, key)):
                return callers[0]
            key = key.rpartition("#")[0]  # A call in a batch has the batch's key and its position.
        loop = self.loop.application
        return Caller(contextvars.Context(), loop if loop and loop.is_running() else None)

    def start(self, stream: _Stream, call: pb.HostedCall) -> None:
        with self._lock:
            caller = self._caller_of(call)
            run = caller.runs[call.execution_id] = _Run(self, stream, caller, call)
            self.runs[run] = stream
            if len(caller.runs) > _MAX_KEPT:
                del caller.runs[next(iter(caller.runs))]
        _threads.workers.run(run.serve)

    def deliver(self, *runs: _Run) -> None:
        """Send the results that there are, where a stream expects them."""
        with self._lock:
            for run in runs:
                if run.result and (stream := self.runs.get(run)) and stream.serves and not stream.error:
                    del self.runs[run]
                    if stream is not run.stream:
                        run.result.dispatch_id, run.result.execution_id = 0, run.call.execution_id
                    stream.send(pb.ServeToolsRequest(result=run.result))

    def recover(self) -> None:
        """After a stream has ended, let the functions use their time, and hand their results in."""
        orphans = list(self.runs)
        _threads.workers.run(lambda: self._reconnect(self))
        for run in orphans:
            _threads.workers.run(run.wait)

    def interrupt(self, session: str, key: str) -> None:
        for run in list(self.runs):
            sent = run.call.idempotency_key
            if run.call.session.id == session and (key in ("", sent) or sent.startswith(key + "#")):
                run.cancel()

    def close(self) -> None:
        with self._lock:
            stream, self.stream, runs, self.runs = self.stream, None, self.runs, {}
        if stream:
            stream.close()
        for run in runs:
            run.cancel()


class _Stream:
    def __init__(self, host: Host, opener: Opener) -> None:
        self.error: Exception | None = None
        # The sidecar has taken a registration.
        self.serves = False
        self._host = host
        self._outbox: queue.SimpleQueue[pb.ServeToolsRequest | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._unacknowledged = 0
        self._rpc = opener(iter(self._outbox.get, None))
        self._reader = threading.Thread(target=self._read, name="sidecar-host", daemon=True)
        self._reader.start()

    def register(self, registration: pb.ToolRegistration) -> None:
        with self._changed:
            self._unacknowledged += 1
        self.send(pb.ServeToolsRequest(registration=registration))

    def send(self, message: pb.ServeToolsRequest) -> None:
        self._outbox.put(message)

    def ends_within(self, seconds: float) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(lambda: self.error, seconds))

    def wait(self, patience: float) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self.error or not self._unacknowledged, patience):
                raise ConnectionError("the registration of the tools was not acknowledged")
        if self.error:
            raise self.error

    def close(self) -> None:
        # Ending it in order lets gRPC's own threads finish too, which matters before a fork.
        self._outbox.put(None)
        self._reader.join(1)
        self._rpc.cancel()

    def _read(self) -> None:
        error: Exception = ConnectionError("the sidecar ended the stream")
        try:
            for event in self._rpc:
                if event.HasField("call"):
                    self._host.start(self, event.call)
                elif event.HasField("registered"):
                    self.serves = True
                    self._host.deliver(*self._host.runs)
                    with self._changed:
                        self._unacknowledged -= 1
                        self._changed.notify_all()
                else:
                    for run in list(self._host.runs):
                        if run.stream is self and run.dispatch_id == event.cancel.dispatch_id:
                            run.cancel()
        except (grpc.RpcError, RuntimeError) as ended:  # RuntimeError: no more threads.
            error = ended
        self._rpc.cancel()
        self._outbox.put(None)
        with self._changed:
            self.error = error
            self._changed.notify_all()
        if self.serves and self._host.runs:
            self._host.recover()


class _Run:
    """One attempt, on a worker thread. An async function goes on from there on its caller's loop."""

    def __init__(self, host: Host, stream: _Stream, caller: Caller, call: pb.HostedCall) -> None:
        self.stream, self.dispatch_id = stream, call.dispatch_id
        self.result: pb.HostedResult | None = None
        self._host, self._caller = host, caller
        self._task: concurrent.futures.Future[Any] | None = None
        # It has its result, or was cancelled.
        self._over = threading.Event()
        self._timeout = call.timeout.ToNanoseconds() / 1e9
        self._began = self._alive = time.monotonic()
        self.call = CallContext(
            tool=call.tool,
            arguments=call.arguments,
            session=call.session,
            idempotency_key=call.idempotency_key,
            effect_id=call.effect_id,
            call_id=call.call_id,
            execution_id=call.execution_id,
            attempt=call.attempt,
            progress=self._progress,
        )

    def _progress(self, text: str) -> None:
        self._alive = time.monotonic()
        news = pb.HostedProgress(dispatch_id=self.dispatch_id, text=encodable(text)[:1024])
        self.stream.send(pb.ServeToolsRequest(progress=news))

    def cancel(self) -> None:
        self.call.cancelled.set()
        self._over.set()
        if self._task:
            self._task.cancel()

    def wait(self) -> pb.HostedResult | None:
        """Keep the timeout in the sidecar's place. There is no result if it was cancelled."""
        while not self._over.wait(0.1):
            if time.monotonic() > min(self._alive, self._began + 9 * self._timeout) + self._timeout:
                self.cancel()
        return self.result

    def serve(self) -> None:
        result = self._attempt()
        result.dispatch_id, self.result = self.dispatch_id, result
        self._host.deliver(self)
        self._over.set()

    def _attempt(self) -> pb.HostedResult:
        try:
            return self._caller.context.copy().run(self._invoke)
        except BaseException as error:
            log.info("The tool %s raised an exception.", self.call.tool, exc_info=True)
            cause = error.__cause__ if isinstance(error, Reworded) else error
            if isinstance(cause, self._host.reraise):
                self._caller.raised = cause
            return failure(error)

    def _invoke(self) -> pb.HostedResult:
        _threads.origin.set(None)
        _functions.running.set(self.call)
        name = self.call.tool
        handler = self._caller.handler if name in self._host.extra else self._host.functions[name].handler
        if handler is None:
            raise ToolError("it can only be called by itself, through its framework.", code="no_handler")
        value = handler(self.call)
        if inspect.isawaitable(value):
            self._task = self._host.loop.submit(value, self._caller.loop)
            if self.call.cancelled.is_set():
                self._task.cancel()
            value = self._task.result()
        return _outputs.success(value)
