"""Lists a scope's tools."""

from __future__ import annotations

import copy
import fnmatch
import json
import logging
from dataclasses import dataclass, field, replace
from typing import Any

from ._results import READ_OUTPUT
from ._scope import CONFIGURED, Scope, to_duration
from .v1 import sidecar_pb2 as pb

# The seconds for which a session's first list of tools waits for MCP servers that are starting.
START_PATIENCE = 30.0

log = logging.getLogger("toolsidecar")


@dataclass
class Listing:
    """The pages of ListTools, joined."""

    tools: list[pb.Tool] = field(default_factory=list)
    definitions: list[dict[str, Any]] = field(default_factory=list)
    instructions: str = ""


def list_tools(scope: Scope, query: str = "", format: str = "") -> Listing:
    """The tools to show a model, or those that match a query."""
    found = scope.memory.found
    if scope.tools is None and READ_OUTPUT not in found:
        scope = replace(scope, tools=[*scope.connection.functions, *CONFIGURED])
    return _list(scope, pb.ListToolsRequest(query=query, found_tools=found, format=format))


def all_tools(scope: Scope, format: str = "") -> Listing:
    """Every tool in scope, deferred or not."""
    if scope.session.deferred_tools:
        scope = replace(scope, session=copy.deepcopy(scope.session))
        scope.session.deferred_tools[:] = [""]  # This matches no tool, and keeps search_tools.
    return _list(scope, pb.ListToolsRequest(format=format), warn=False)


def _list(scope: Scope, request: pb.ListToolsRequest, warn: bool = True) -> Listing:
    listing = Listing()
    if not scope.memory.listed:
        request.wait.CopyFrom(to_duration(START_PATIENCE))
    while True:
        page = scope.ask("ListTools", request)
        listing.tools += page.tools
        listing.definitions += json.loads(page.definitions_json or "[]")
        listing.instructions += page.instructions
        request.page_token = page.next_page_token
        request.ClearField("wait")
        if not request.page_token:
            break
    down = "{} is starting or down, so the model may lack its tools until it is up."
    warnings = frozenset([*map(down.format, page.missing_sources), *(page.warnings if warn else ())])
    for warning in sorted(warnings - scope.memory.warnings):
        log.warning("%s", warning)
    scope.memory.listed, scope.memory.warnings = True, warnings
    return listing


def is_latent(scope: Scope, tool: pb.Tool) -> bool:
    """Report whether this is a read_output that nobody asked for, to be shown once it is of use."""
    if tool.name != READ_OUTPUT or tool.source != "builtin" or scope.tools is not None:
        return False
    return not any(fnmatch.fnmatchcase(READ_OUTPUT, pattern) for pattern in scope.builtins)


def is_empty(scope: Scope) -> bool:
    """Report whether no tool can be in scope, whatever the sidecar has."""
    helpers = scope.session.deferred_tools or scope.yield_after or scope.memory.found
    return scope.tools is not None and not (scope.tools or scope.builtins or helpers)
