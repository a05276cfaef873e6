"""The way to one sidecar: a channel and tool hosts for each process, and retries across a restart."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import grpc

from . import _threads
from ._endpoint import Endpoint
from ._errors import SidecarError, SidecarUnavailable
from ._functions import Function
from ._host import Host
from ._process import Process
from ._waits import Waits
from .v1 import sidecar_pb2 as pb
from .v1.sidecar_pb2_grpc import SidecarServiceStub

T = TypeVar("T")
Metadata = tuple[tuple[str, str], ...]

# Each different set of a framework's tools needs a host. Idle ones beyond this many are closed.
MAX_HOSTS = 32


class Connection:
    def __init__(self, endpoint: Endpoint, reconnect_timeout: float, process: Process | None = None) -> None:
        self.endpoint = endpoint
        # Replaced and never changed, so that a host can tell whether it is up to date.
        self.functions: Mapping[str, Function] = {}
        # A function's exceptions of these types are raised again in its caller.
        self.reraise: tuple[type[BaseException], ...] = ()
        self._patience = reconnect_timeout
        self._process = process
        self._closed = False
        self._reset()
        _open.add(self)

    def _reset(self) -> None:
        self.loop = _threads.BackgroundLoop()
        self.waits = Waits(self.endpoint)
        self._lock = threading.RLock()
        self._link: tuple[grpc.Channel, SidecarServiceStub] | None = None
        self._hosts: dict[bytes, Host] = {}

    def before_fork(self) -> None:
        """gRPC survives a fork only if no thread is inside it. The next call opens the streams again."""
        with self._lock:
            for host in self._hosts.values():
                if not host.users and not host.runs:
                    host.close()

    def after_fork(self) -> None:
        _inherited.append((self._link, self._hosts, self.loop, self.waits))
        self._reset()
        if self._process:
            self._process.after_fork()

    def add(self, function: Function) -> None:
        with self._lock:
            with contextlib.suppress(RuntimeError):  # No loop runs here.
                self.loop.application = asyncio.get_running_loop()
            self.functions = {**self.functions, function.spec.name: function}

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in self.functions:
                raise KeyError(f"this process offers no tool named {name!r}")
            self.functions = {key: f for key, f in self.functions.items() if key != name}

    @property
    def stub(self) -> SidecarServiceStub:
        with self._lock:
            if self._closed:
                raise SidecarError("the Sidecar is closed")
            if self._link is None:
                channel = self.endpoint.open()
                self._link = channel, SidecarServiceStub(channel)
            return self._link[1]

    def metadata(self, *, operator: bool = False) -> Metadata:
        token = (operator and self.endpoint.operator_token) or self.endpoint.token
        headers = {"authorization": "Bearer " + token} if token else {}
        # A program that has not imported OpenTelemetry has no span.
        if "opentelemetry.trace" in sys.modules:
            _propagator().inject(headers)
        return tuple(headers.items())

    def hold(self, extra: Mapping[str, pb.HostedTool], digest: bytes) -> Host:
        """Hold the host that offers the process's functions and `extra`, until `release`."""
        with self._lock:
            known = self._hosts.pop(digest, None)  # To move it to the end.
            host = self._hosts[digest] = known or Host(
                self._serve, self._reconnect, self.loop, extra, self.reraise
            )
            host.users += 1
            if known:
                return host
            idle = [key for key, other in self._hosts.items() if not other.users and not other.runs]
            surplus = [self._hosts.pop(key) for key in idle[:-MAX_HOSTS]]
        for other in surplus:
            other.close()
        return host

    def release(self, host: Host) -> None:
        with self._lock:
            host.users -= 1

    def _serve(self, requests: Iterator[pb.ServeToolsRequest]) -> Any:
        return self.stub.ServeTools(requests, metadata=self.metadata())

    def _reconnect(self, host: Host) -> None:
        """Register a host that owes results, however long the sidecar is away."""
        while host.runs and not self._closed:
            with contextlib.suppress(SidecarError):
                return self.persist(lambda _: None, host)
            time.sleep(1)

    def interrupt(self, session: str, key: str) -> None:
        """Stop a session's calls under a key, or all. Functions stop even while the sidecar is away."""
        request = pb.InterruptRequest(session_id=session, idempotency_key=key)

        def send(stub: SidecarServiceStub) -> None:
            try:
                stub.Interrupt(request, metadata=self.metadata())
            finally:
                for host in list(self._hosts.values()):
                    host.interrupt(session, key)

        self.persist(send)

    def ask(
        self,
        rpc: str,
        request: Any,
        host: Host | None = None,
        again: Callable[[Any], bool] = lambda _: False,
        *,
        operator: bool = False,
    ) -> Any:
        """`persist` with the unary RPC of this name."""
        metadata = self.metadata(operator=operator)
        return self.persist(lambda stub: getattr(stub, rpc)(request, metadata=metadata), host, again)

    def persist(
        self,
        send: Callable[[SidecarServiceStub], T],
        host: Host | None = None,
        again: Callable[[T], bool] = lambda _: False,
    ) -> T:
        """Send until the sidecar answers, registering the host's tools before each try.

        `send` must be safe to repeat. `again` picks out the answers that a restart caused.
        """
        origin = _threads.origin.get()
        if origin and origin.loop:
            self.loop.application = origin.loop
        deadline, delay = None, 0.02
        while not (origin and origin.cancelled.is_set()):
            sent, stream, store_away = None, None, False
            try:
                if host:
                    host.register(lambda: self.functions, max(self._patience, 10))
                    stream = host.stream
                sent = time.monotonic()
                answer = send(self.stub)
                if not again(answer) or (deadline and time.monotonic() > deadline):
                    return answer
                detail = None
            except ConnectionError as error:
                detail = str(error)
            except grpc.RpcError as error:
                detail, store_away = error.details() or "", _store_away(error)
                if self._closed or error.code() is not grpc.StatusCode.UNAVAILABLE:
                    message = "the Sidecar is closed" if self._closed else detail
                    raise SidecarError(message, error.code()) from None
            now = time.monotonic()
            # After a try that lasted, such as a wait for approval, this is a new outage.
            # One that failed slowly has not ended the host's stream.
            lasted = sent is not None and now - sent > 1 and not store_away
            if deadline is None or (lasted and stream and stream.ends_within(0.2)):
                deadline, delay = now + self._patience, 0.02
            if detail is not None and now >= deadline:
                if store_away:
                    message = f"the sidecar runs, but its store is away: {detail}"
                    raise SidecarUnavailable(message, grpc.StatusCode.UNAVAILABLE)
                raise self.endpoint.unavailable(detail)
            if self._process:
                self._process.revive()
            (origin or _threads.Origin()).cancelled.wait(delay)
            delay = min(2 * delay, 0.5)
        raise SidecarError("the call was cancelled", grpc.StatusCode.CANCELLED)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            link, hosts, self._link, self._hosts = self._link, self._hosts, None, {}
        for host in hosts.values():
            host.close()
        if link:
            link[0].close()
        self.waits.close()
        self.loop.close()
        if self._process:
            self._process.stop()
        _open.discard(self)


def _store_away(error: grpc.RpcError) -> bool:
    """Look for the reason in the status's bytes, since its message type is in a package of its own."""
    trailers: Any = error.trailing_metadata() or ()
    return any(key == "grpc-status-details-bin" and b"STORE_UNAVAILABLE" in value for key, value in trailers)


@functools.cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


_open: weakref.WeakSet[Connection] = weakref.WeakSet()
# What a fork copied belongs to the parent. It is kept, so that no finalizer touches it.
_inherited: list[object] = []


def _before_fork() -> None:
    for connection in list(_open):
        connection.before_fork()


def _after_fork() -> None:
    for connection in _open:
        connection.after_fork()


@atexit.register
def _close_all() -> None:
    for connection in list(_open):
        connection.close()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
