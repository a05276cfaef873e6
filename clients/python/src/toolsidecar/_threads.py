"""Lets one blocking implementation serve asyncio too: each awaited call has a thread of its own.

A pool would cap how many calls can wait for approval at once, and would hold up the exit.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Origin:
    """The task on whose behalf a thread works."""

    loop: asyncio.AbstractEventLoop | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    # Interrupts the call that the thread is making.
    interrupt: Callable[[], None] | None = None


origin: contextvars.ContextVar[Origin | None] = contextvars.ContextVar("toolsidecar_origin", default=None)


def _spawn(function: Callable[[], T], source: Origin | None) -> asyncio.Future[T]:
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        origin.set(source)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return asyncio.wrap_future(future)


async def off_loop(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Await a blocking function. Cancelling the task interrupts the call that it is making."""
    source = Origin(asyncio.get_running_loop())
    try:
        return await _spawn(lambda: function(*args, **kwargs), source)
    except asyncio.CancelledError:
        source.cancelled.set()
        if interrupt := source.interrupt:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.shield(_spawn(interrupt, None))
        raise


class BackgroundLoop:
    """Runs the async functions of a caller that has no event loop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def submit(
        self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None
    ) -> concurrent.futures.Future[T]:
        """Schedule on `loop`, or else on this one, with the current context variables."""

        async def wait() -> T:
            origin.set(None)
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), loop or self._own())

    def _own(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_run, args=(self._loop,), name="sidecar-loop", daemon=True).start()
            return self._loop

    def close(self) -> None:
        with self._lock:
            if loop := self._loop:
                self._loop = None
                loop.call_soon_threadsafe(loop.stop)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()
        tasks: set[asyncio.Task[Any]] = asyncio.all_tasks(loop)
        for task in tasks:
            task.cancel()
        if tasks:
            loop.run_until_complete(asyncio.wait(tasks, timeout=5))
