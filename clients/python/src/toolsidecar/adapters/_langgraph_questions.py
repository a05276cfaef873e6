"""Ties the answers that resume a LangGraph node to the questions that they were given for.

LangGraph keeps a node's answers in a list, and hands them out in the order in which `interrupt` is called.
A call that is replayed asks nothing, so the next would get its answer. So each question first puts a mark
into that list, and its answer is whatever follows the mark. There is no public way to the list.
"""

from __future__ import annotations

import threading
from typing import Any, NoReturn

from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.types import interrupt

from ._order import Order, Recent

_MARK = "toolsidecar_call"
_current = Recent(1024)


class Questions:
    """Those of one run of a node, which may hold several calls."""

    def __init__(self, scratchpad: Any) -> None:
        self._scratchpad = scratchpad
        self._lock = threading.Lock()
        self._caught_up = False
        # For a node that holds all of its message's calls, since those all start again when it is resumed.
        self.order = Order()
        # What has paused the node. Its later calls then neither run nor ask.
        self.paused: GraphBubbleUp | None = None

    @staticmethod
    def of_node() -> Questions:
        scratchpad = get_config().get("configurable", {}).get("__pregel_scratchpad")
        made = Questions(scratchpad)
        return _current.setdefault(id(scratchpad), made) if scratchpad else made

    def answers(self, key: str) -> list[tuple[dict[str, Any], Any]]:
        """The questions that a call has asked, each with its answer."""
        values = self._scratchpad.resume if self._scratchpad else []
        with self._lock:
            if self.paused:
                raise self.paused
            if not self._caught_up and (marks := list(filter(_is_mark, values))):
                self._skip_to(marks[-1])
                if marks[-1]["question"]:
                    interrupt(marks[-1]["question"])  # This adds the newest answer to the list.
            self._caught_up = True
        pairs = zip(values, values[1:], strict=False)  # noqa: RUF007
        return [(m["question"], v) for m, v in pairs if _is_mark(m) and m[_MARK] == key and m["question"]]

    def ask(self, key: str, question: dict[str, Any]) -> NoReturn:
        with self._lock:
            if self.paused:
                raise self.paused
            self._add({_MARK: key, "question": question})
            self._scratchpad.get_null_resume(True)  # An answer that is still there was for something else.
            interrupt(question)
        raise AssertionError("LangGraph answered a question that it had not shown")

    def close(self, key: str) -> None:
        """Keep the answers that a call's own tool got from the calls after it, for when it is replayed."""
        with self._lock:
            if self._scratchpad and not self.paused:
                self._add({_MARK: key, "question": None})

    def _add(self, mark: dict[str, Any]) -> None:
        self._scratchpad.resume.append(mark)
        self._skip_to(mark)  # This saves it too.

    def _skip_to(self, mark: dict[str, Any]) -> None:
        while interrupt(mark["question"]) is not mark:
            pass


def _is_mark(value: Any) -> bool:
    return isinstance(value, dict) and _MARK in value
