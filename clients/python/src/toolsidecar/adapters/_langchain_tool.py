"""Stands between a LangChain tool and the middleware that comes after the sidecar's."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException

from .._failures import Reworded, failure
from ._run import changed


class Watched:
    """A tool for one attempt. It runs only with the arguments that passed the gate, and a write only once.

    It keeps the tool's exception, which `handle_tool_error` or a middleware may turn into a message.
    """

    def __init__(self, tool: Any, name: str, arguments: str, read_only: bool) -> None:
        """`tool` is None if the node has none of that name."""
        self._tool, self._name = tool, name
        self._arguments, self._read_only = json.loads(arguments), read_only
        self._raised: BaseException | None = None
        self._returned: list[Any] = []
        self._running = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._tool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def invoke(self, call: Any, config: Any = None, **options: Any) -> Any:
        with self._watching():
            tool = self._admit(call)
            return self._keep(tool.invoke(call, config, **options)) if tool else self._returned[0]

    async def ainvoke(self, call: Any, config: Any = None, **options: Any) -> Any:
        with self._watching():
            tool = self._admit(call)
            return self._keep(await tool.ainvoke(call, config, **options)) if tool else self._returned[0]

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        self._running = True
        try:
            yield
        except Exception as error:
            self._raised = error
            raise
        finally:
            self._running = False

    def refuse_stranger(self) -> None:
        """Raise if the tool that is starting is not this one."""
        if not self._running:
            self._raised = self._refusal(changed(self._name, "the tool"))
            raise self._raised

    def _refusal(self, error: Exception) -> BaseException:
        """After an earlier try, the call must not count as one that did nothing."""
        if self._raised or not self._returned:
            return self._raised or error
        return RuntimeError("it ran once, and the program then tried to run something else in its place.")

    def _admit(self, call: Any) -> BaseTool | None:
        """Return the tool to run, or None if it has run. What LangGraph injects does not count."""
        given = {k: v for k, v in call["args"].items() if k in self._arguments or k in self._tool.args}
        if given != self._arguments:
            raise self._refusal(changed(self._name))
        declined = self._raised is not None and failure(self._raised).not_applied
        if not self._read_only and not declined:
            if self._returned:
                return None
            if self._raised:
                raise self._raised
        self._raised, self._returned = None, []
        tool: BaseTool = self._tool
        flag = tool.handle_tool_error
        if not flag:
            return tool

        def handle(error: ToolException) -> Any:
            self._raised = error
            return flag(error) if callable(flag) else flag if isinstance(flag, str) else str(error)

        # Other calls may share the tool. The copy runs the original's own method, since that may keep state.
        tool = copy.copy(tool)
        tool.__dict__.update(handle_tool_error=handle, _run=self._tool._run, _arun=self._tool._arun)
        return tool

    def _keep(self, output: Any) -> Any:
        self._returned.append(output)
        return output

    def behind(self, output: Any) -> BaseException | None:
        """The exception that an output stands for. A tool may also return an error that it never raised."""
        if isinstance(output, ToolMessage) and output.status == "error":
            return self._raised or Reworded(str(output.text))
        return self._raised


class Sentry(BaseCallbackHandler):
    """Stops a tool that a middleware has put in the place of the watched one, before it starts."""

    raise_error = run_inline = True

    def __init__(self, watched: Watched) -> None:
        self._watched = watched

    def on_tool_start(self, *_: Any, tool_call_id: str | None = None, **__: Any) -> None:
        if tool_call_id is not None:  # A tool that a middleware uses for itself answers no call.
            self._watched.refuse_stranger()
