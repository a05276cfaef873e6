"""Serves this process's functions to the sidecar, over ServeTools."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import logging
import queue
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import grpc

from . import _functions, _threads
from ._endpoint import MAX_MESSAGE_BYTES
from ._errors import ToolError
from ._failures import Reworded, failure
from ._functions import CallContext, Function, Handler
from .v1 import sidecar_pb2 as pb

log = logging.getLogger("toolsidecar")

Opener = Callable[[Iterator[pb.ServeToolsRequest]], Any]


@dataclass(eq=False)
class Caller:
    """What a function inherits from the code whose call it serves."""

    context: contextvars.Context
    loop: asyncio.AbstractEventLoop | None = None
    # Runs a framework's tool, which has no handler of its own.
    handler: Handler | None = None
    # What a function raised for its caller, as in a test.
    raised: BaseException | None = None


class Host:
    """One tool_host_id. It connects when a call needs it, and again after the stream has ended."""

    def __init__(
        self,
        opener: Opener,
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
        self._opener = opener
        self._lock = threading.RLock()
        self._stream: _Stream | None = None
        self._callers: dict[tuple[str, str], list[Caller]] = {}

    def register(self, current: Callable[[], Mapping[str, Function]], patience: float) -> None:
        """Return once the sidecar has acknowledged the functions. It raises what the stream ended with."""
        with self._lock:
            stream, functions = self._stream, current()
            if stream and stream.ready() and functions is self.functions:
                return
            if stream is None or stream.error or functions is not self.functions:
                if stream is None or stream.error:
                    stream = self._stream = _Stream(self, self._opener)
                self.functions = functions
                specs = {**{name: f.spec for name, f in functions.items()}, **self.extra}
                stream.register(
                    pb.ToolRegistration(tool_host_id=self.id, tools=specs.values(), answers_cancelled=True)
                )
        stream.wait(patience)

    @property
    def stream(self) -> _Stream | None:
        return self._stream

    def add_caller(self, session: str, key: str, caller: Caller) -> None:
        with self._lock:
            self._callers.setdefault((session, key), []).append(caller)

    def remove_caller(self, session: str, key: str, caller: Caller) -> None:
        with self._lock:
            self._callers[session, key].remove(caller)
            if not self._callers[session, key]:
                del self._callers[session, key]

    def caller_of(self, call: pb.HostedCall) -> Caller:
        key = call.idempotency_key
        with self._lock:
            while key:
                if callers := self._callers.get((call.session.id, key)):
                    return callers[0]
                key = key.rpartition("#")[0]  # A call in a batch has the batch's key and its position.
        return Caller(contextvars.Context())

    def close(self) -> None:
        with self._lock:
            stream, self._stream = self._stream, None
        if stream:
            stream.close()


class _Stream:
    def __init__(self, host: Host, opener: Opener) -> None:
        self.error: Exception | None = None
        self._host = host
        self._outbox: queue.SimpleQueue[pb.ServeToolsRequest | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._unacknowledged = 0
        self._running: dict[int, _Run] = {}
        self._rpc = opener(iter(self._outbox.get, None))
        self._reader = threading.Thread(target=self._read, name="sidecar-host", daemon=True)
        self._reader.start()

    def register(self, registration: pb.ToolRegistration) -> None:
        with self._changed:
            self._unacknowledged += 1
        self._outbox.put(pb.ServeToolsRequest(registration=registration))

    def ready(self) -> bool:
        return not (self.error or self._unacknowledged)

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
                    run = self._running[event.call.dispatch_id] = _Run(self._host, event.call)
                    _threads.workers.run(functools.partial(self._serve, run))
                elif event.HasField("registered"):
                    with self._changed:
                        self._unacknowledged -= 1
                        self._changed.notify_all()
                elif cancelled := self._running.get(event.cancel.dispatch_id):
                    cancelled.cancel()
        except (grpc.RpcError, RuntimeError) as ended:  # RuntimeError: no more threads.
            error = ended
        self._rpc.cancel()
        self._outbox.put(None)
        with self._changed:
            self.error = error
            self._changed.notify_all()
        for run in self._running.copy().values():
            run.cancel()

    def _serve(self, run: _Run) -> None:
        result = run.result()
        if (size := result.ByteSize()) > MAX_MESSAGE_BYTES - 1024:
            # Sending it would end the stream, and with it every other call.
            why = f"it ran, but its output has {size} bytes and the limit is 32 MiB."
            result = failure(ToolError(why, category="resource_exhausted", code="output_too_large"))
        result.dispatch_id = run.dispatch_id
        del self._running[run.dispatch_id]
        self._outbox.put(pb.ServeToolsRequest(result=result))


class _Run:
    """One attempt, on a worker thread. An async function goes on from there on its caller's loop."""

    def __init__(self, host: Host, call: pb.HostedCall) -> None:
        self.dispatch_id = call.dispatch_id
        self._host = host
        self._caller = host.caller_of(call)
        self._task: concurrent.futures.Future[Any] | None = None
        self._call = CallContext(
            tool=call.tool,
            arguments=call.arguments,
            session=call.session,
            idempotency_key=call.idempotency_key,
            effect_id=call.effect_id,
            call_id=call.call_id,
            execution_id=call.execution_id,
            attempt=call.attempt,
        )

    def cancel(self) -> None:
        self._call.cancelled.set()
        if self._task:
            self._task.cancel()

    def result(self) -> pb.HostedResult:
        try:
            return self._caller.context.copy().run(self._invoke)
        except BaseException as error:
            log.info("The tool %s raised an exception.", self._call.tool, exc_info=True)
            cause = error.__cause__ if isinstance(error, Reworded) else error
            if isinstance(cause, self._host.reraise):
                self._caller.raised = cause
            return failure(error)

    def _invoke(self) -> pb.HostedResult:
        _threads.origin.set(None)
        _functions.running.set(self._call)
        name = self._call.tool
        handler = self._caller.handler if name in self._host.extra else self._host.functions[name].handler
        if handler is None:
            raise ToolError("it can only be called by itself, through its framework.", code="no_handler")
        value = handler(self._call)
        if inspect.isawaitable(value):
            self._task = self._host.loop.submit(value, self._caller.loop)
            if self._call.cancelled.is_set():
                self._task.cancel()
            value = self._task.result()
        return _functions.success(value)
