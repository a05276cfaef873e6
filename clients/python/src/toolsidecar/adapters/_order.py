"""Keeps one message's calls in order, where a framework starts them all at once."""

from __future__ import annotations

import asyncio
import collections
import concurrent.futures
import threading
import time
from typing import Any

from .._results import Status
from .._threads import Pause, Steps

# The seconds that a call waits for an earlier one to be started. The framework may never start it.
_GRACE = 2.0


class Recent:
    """A map that forgets its oldest entries."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.RLock()
        self._items: collections.OrderedDict[object, Any] = collections.OrderedDict()

    def put(self, key: object, value: Any) -> None:
        with self._lock:
            self._items[key] = value
            self._items.move_to_end(key)
            if len(self._items) > self._size:
                self._items.popitem(last=False)

    def setdefault(self, key: object, value: Any) -> Any:
        with self._lock:
            self.put(key, self._items.get(key, value))
            return self._items[key]

    def get(self, key: object) -> Any:
        with self._lock:
            return self._items.get(key)


class _Place:
    def __init__(self) -> None:
        self.started: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.paused = True


class Order:
    """The calls of one message. Each has a place, and waits for the places that it names."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._places: dict[int, _Place] = collections.defaultdict(_Place)

    def take(self, place: int, after: list[int], steps: Steps[Any]) -> Steps[Any]:
        """Take a call's steps once the calls in the places `after` have ended."""
        with self._lock:
            if self._places[place].ended.done():  # The run is resumed, and its paused calls come again.
                for again in [p for p, known in self._places.items() if known.paused or p == place]:
                    del self._places[again]
            own, earlier = self._places[place], [self._places[p] for p in after]
            _set(own.started)
        deadline = time.monotonic() + _GRACE
        try:
            for other in earlier:
                yield from _wait(other.started, max(deadline - time.monotonic(), 0))
                if other.started.done():
                    yield from _wait(other.ended, None)
            value = yield from steps
            own.paused = getattr(value, "status", None) is Status.APPROVAL_REQUIRED
            return value
        finally:
            with self._lock:
                _set(own.ended)

    def skip(self, place: int) -> None:
        """Note that the framework has paused a call itself, so that no other waits for it."""
        with self._lock:
            _set(self._places[place].started)
            _set(self._places[place].ended)


def _set(event: concurrent.futures.Future[None]) -> None:
    if not event.done():
        event.set_result(None)


def _wait(event: concurrent.futures.Future[None], seconds: float | None) -> Steps[None]:
    if not event.done():
        yield Pause(
            lambda: concurrent.futures.wait([event], seconds),
            lambda: asyncio.wait([asyncio.wrap_future(event)], timeout=seconds),
        )
