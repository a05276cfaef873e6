"""Many tools, large outputs, and lists of tools that change."""

import json
import re
import sys
from pathlib import Path

import pytest
from runners import RUNNERS
from toolsidecar import Sidecar


@pytest.mark.parametrize("framework", RUNNERS)
def test_a_found_tool_is_shown_last_and_called_by_name(model, sidecar, framework):
    def always() -> str:
        """It is always shown."""
        return "here"

    def a_refund(order: int) -> str:
        """Pay an order back."""
        return f"refunded {order}"

    for i in range(200):
        sidecar.tool(lambda: "sunny", name=f"a_weather_{i}", description="The forecast.")
    model.says(
        ("a", "search_tools", '{"query": "reimburse"}'),
        ("b", "search_tools", '{"query": "rain", "limit": 1}'),
        [("c", "a_refund", '{"order": "17"}'), ("d", "a_weather_0", "{}")],
    )
    RUNNERS[framework](sidecar.session(deferred=["a_*"]), [a_refund, always], "Go.")
    first, last = model.definitions(0), model.definitions()
    assert first.keys() == {"always", "search_tools"} and len(json.dumps(first)) < 4000
    assert "201" in first["search_tools"]["description"] and "refund" in first["search_tools"]["description"]
    assert list(last) == [*first, "a_refund", "a_weather_0"] and first.items() <= last.items()
    assert (model.results["c"], model.results["d"]) == ("refunded 17", "sunny")


@pytest.mark.parametrize("framework", RUNNERS)
def test_read_output_and_new_tools_appear_during_a_run(model, sidecar, framework):
    def dump() -> str:
        """Give many rows."""
        sidecar.tool(lambda: "new", name="late")
        return json.dumps({"rows": list(range(50_000))})

    def decide(request):
        if len(model.requests) == 2:
            execution_id = re.search(r'"execution_id": "(.+?)"', model.results["a"])[1]
            query = json.dumps({"execution_id": execution_id, "query": ".rows[-1]"})
            return [("b", "read_output", query), ("c", "late", "{}")]
        return [("a", "dump", "{}")] if len(model.requests) == 1 else []

    model.decide = decide
    RUNNERS[framework](sidecar.session(), [dump], "Go.")
    assert list(model.definitions(0)) == ["dump"] and list(model.definitions())[-1] == "read_output"
    assert (model.results["b"], model.results["c"]) == ("49999", "new")


@pytest.mark.parametrize("framework", RUNNERS)
def test_an_agents_own_read_output_keeps_its_name(model, sidecar, framework):
    def read_output() -> str:
        """Mine."""
        return "mine"

    model.says(("a", "read_output", "{}"))
    RUNNERS[framework](sidecar.session(), [read_output], "Go.")
    assert list(model.definitions(0)) == ["read_output"] and model.results["a"] == "mine"


@pytest.mark.parametrize(
    ("scope", "offered"), [({}, True), ({"tools": ["dump"]}, False), ({"disabled": ["read_*"]}, False)]
)
def test_a_large_output_is_the_value_and_brings_read_output(sidecar, scope, offered):
    value = {"rows": ["x" * 1000] * 5000}
    sidecar.tool(lambda: value, name="dump")
    session = sidecar.session(**scope)
    assert [tool.name for tool in session.tools()] == ["dump"]
    result = session.execute("dump")
    assert result.output == value and ("read_output" in result.text) is offered
    assert (session.tool_definitions("anthropic")[-1]["name"] == "read_output") is offered


def test_the_first_list_waits_for_a_slow_server_and_names_one_that_is_down(caplog):
    slow = {"command": sys.executable, "args": [str(Path(__file__).with_name("slow_server.py")), "6"]}
    with Sidecar.start({"mcpServers": {"slow": slow, "dead": {"command": "false"}}}) as sidecar:
        assert [tool.name for tool in sidecar.session().tools()] == ["mcp__slow__look", "mcp__slow__wipe"]
        assert "Look before you wipe." in sidecar.session(tools=["mcp__slow__*"]).instructions()
    assert "mcp:dead is starting or down" in caplog.text and "mcp:slow is" not in caplog.text


def test_a_langchain_mcp_tool_keeps_its_read_only_hint(model, sidecar):
    from langchain_core.tools import StructuredTool

    hinted = {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}
    tools = [
        StructuredTool.from_function(lambda: "it ran", name=name, description=name, metadata=metadata)
        for name, metadata in (("look", hinted), ("wipe", None))
    ]
    model.says([("a", "look", "{}"), ("b", "wipe", "{}")])
    RUNNERS["langchain"](sidecar.session(planning=True), tools, "Go.")
    assert model.results["a"] == "it ran" and "planning mode" in model.results["b"]
