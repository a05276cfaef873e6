"""Makes the RPCs that wait for approval under asyncio, where they need no thread."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc

from ._endpoint import Endpoint
from .v1.sidecar_pb2_grpc import SidecarServiceStub

T = TypeVar("T")


@dataclass
class _Link:
    channel: Any
    stub: Any
    tasks: set[asyncio.Future[Any]] = field(default_factory=set)


class Waits:
    """Has a channel for each event loop, for as long as a call waits on that loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._links: dict[asyncio.AbstractEventLoop, _Link] = {}
        self._closed = False

    async def send(self, rpc: Callable[[Any], Awaitable[T]]) -> T | None:
        """Try once. None means that it failed, and leaves it to a blocking try to recover or say why."""
        if self._closed:
            return None
        loop = asyncio.get_running_loop()
        if loop not in self._links:
            channel = self._endpoint.open(grpc.aio)
            self._links[loop] = _Link(channel, SidecarServiceStub(channel))
        link = self._links[loop]
        task = asyncio.ensure_future(rpc(link.stub))
        link.tasks.add(task)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            link.tasks.remove(task)
            if not link.tasks:
                del self._links[loop]
                await link.channel.close()
        if task.cancelled() or isinstance(task.exception(), grpc.RpcError):
            await asyncio.sleep(0.1)  # A failure that lasts must not make a busy loop.
            return None
        return task.result()

    async def stream(self, rpc: Callable[[Any], Any]) -> AsyncGenerator[Any, None]:
        """`send` for a streaming RPC. It ends where the RPC ends or fails."""
        inbox: asyncio.Queue[Any] = asyncio.Queue()

        async def read(stub: Any) -> None:
            async for message in rpc(stub):
                inbox.put_nowait(message)

        reader = asyncio.ensure_future(self.send(read))
        reader.add_done_callback(lambda _: inbox.put_nowait(None))
        try:
            while (message := await inbox.get()) is not None:
                yield message
        finally:
            reader.cancel()
            await asyncio.wait([reader])

    def close(self) -> None:
        self._closed = True
        for loop, link in self._links.copy().items():
            for task in link.tasks.copy():
                with contextlib.suppress(RuntimeError):  # Its loop is closed.
                    loop.call_soon_threadsafe(task.cancel)
