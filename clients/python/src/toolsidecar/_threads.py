"""Lets one blocking implementation serve asyncio too.

Blocking work runs on a worker thread. Where it would wait for a person, it yields a Pause instead,
which asyncio awaits without a thread.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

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


class Workers:
    """Threads that are used again. Their number has no cap, since a tool may wait for another call."""

    # How many are kept when there is no work.
    MAX_IDLE = 8

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callable[[], object]]] = []

    def run(self, work: Callable[[], object]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="sidecar-worker", daemon=True).start()
        inbox.put(work)

    def _serve(self, inbox: queue.SimpleQueue[Callable[[], object]]) -> None:
        while True:
            inbox.get()()
            if len(self._idle) >= self.MAX_IDLE:
                return
            self._idle.append(inbox)

    def forget(self) -> None:
        self._idle = []


workers = Workers()
os.register_at_fork(after_in_child=workers.forget)


def spawn(function: Callable[[], T], source: Origin | None = None) -> concurrent.futures.Future[T]:
    """Start a function on a worker, with the current context variables."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        origin.set(source)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    workers.run(functools.partial(contextvars.copy_context().run, work))
    return future


@contextlib.contextmanager
def interruptible(interrupt: Callable[[], None]) -> Iterator[None]:
    """Call `interrupt` if Ctrl-C comes inside, or if the task that the thread works for is cancelled."""
    source = origin.get() or Origin()
    source.interrupt = interrupt
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        interrupt()
        raise
    finally:
        source.interrupt = None


@contextlib.asynccontextmanager
async def _on_behalf() -> AsyncIterator[Origin]:
    source = Origin(asyncio.get_running_loop())
    try:
        yield source
    except asyncio.CancelledError:
        source.cancelled.set()
        if interrupt := source.interrupt:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.shield(asyncio.wrap_future(spawn(interrupt)))
        raise


async def off_loop(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Await a blocking function. Cancelling the task interrupts the call that it is making."""
    async with _on_behalf() as source:
        return await asyncio.wrap_future(spawn(lambda: function(*args, **kwargs), source))


@dataclass(frozen=True)
class Pause:
    """A long wait, in two forms that give the same."""

    blocking: Callable[[], Any]
    awaiting: Callable[[], Awaitable[Any]]


# Blocking work that yields its long waits, and is sent what each gave.
Steps = Generator[Pause, Any, T]


def block_on(steps: Steps[T]) -> T:
    value = None
    try:
        while True:
            pause = steps.send(value)
            try:
                value = pause.blocking()
            except BaseException as error:
                steps.throw(error)
                raise
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def await_steps(steps: Steps[T]) -> T:
    """`off_loop` for steps. It holds no thread during their pauses."""

    def advance() -> Pause | tuple[T]:
        try:
            return steps.send(value)
        except StopIteration as end:
            return (end.value,)  # A future cannot carry StopIteration.

    value: Any = None
    with contextlib.ExitStack() as paused:
        async with _on_behalf() as source:
            while isinstance(step := await asyncio.wrap_future(spawn(advance, source)), Pause):
                paused.callback(steps.close)
                value = await step.awaiting()
                paused.pop_all()  # Steps that a worker is running cannot be closed.
    return step[0]


def blocking(steps: Callable[P, Steps[T]]) -> Callable[P, T]:
    """Make a plain method of one that is written as steps."""

    @functools.wraps(steps)
    def method(*args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(steps(*args, **kwargs))

    return method


def for_asyncio(
    plain: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Make the twin of a blocking method, for a class that has the attributes which it uses."""
    steps: Callable[..., Steps[T]] | None = getattr(plain, "__wrapped__", None)

    @functools.wraps(plain)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if steps:
            return await await_steps(steps(self, *args, **kwargs))
        return await off_loop(plain, self, *args, **kwargs)

    return method


class BackgroundLoop:
    """Runs the async functions of a caller that has no event loop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        # The loop that the application last used. It gets calls that nobody here made, as a verifier's.
        self.application: asyncio.AbstractEventLoop | None = None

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
