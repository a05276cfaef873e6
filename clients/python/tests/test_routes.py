"""No call of an OpenAI Agents SDK agent goes round the sidecar unnoticed."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    ShellTool,
    ToolSearchTool,
    WebSearchTool,
    function_tool,
    handoff,
    tool_namespace,
)
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from pydantic import BaseModel
from scripted import Namespaced, ScriptedModel, history
from toolsidecar.adapters.openai_agents import attach


@pytest.fixture
def billing():
    @function_tool
    def refund() -> str:
        return "refunded"

    return Agent(name="billing", model="m", tools=[refund])


def test_the_agents_own_mcp_server_is_gated_and_keeps_its_hints(model, sidecar):
    async def main():
        script = str(Path(__file__).with_name("slow_server.py"))
        async with MCPServerStdio({"command": sys.executable, "args": [script, "0"]}) as server:
            agent = attach(Agent(name="a", model="m", mcp_servers=[server]), sidecar.session(planning=True))
            await Runner.run(agent.clone(instructions="Plan."), "Go.")

    model.says(("a", "Look", "{}"), ("b", "wipe", "{}"))
    asyncio.run(main())
    assert "it ran" in str(model.results["a"]) and "planning mode" in model.results["b"]


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff], ids=["agent", "handoff"])
def test_an_agent_that_sessions_share_is_gated_by_each(model, sidecar, billing, wrap):
    roots = [
        attach(Agent(name="a", model="m", handoffs=[wrap(billing)]), sidecar.session(planning=planning))
        for planning in (False, True)
    ]
    for root, want in zip(roots, ("refunded", "planning mode"), strict=True):
        model.says(("a", "transfer_to_billing", "{}"), ("b", "refund", "{}"))
        asyncio.run(Runner.run(root, "Go."))
        assert want in model.results["b"]


def test_a_run_that_paused_after_a_handoff_is_resumed(model, sidecar, billing):
    def root():
        agent = Agent(name="a", model="m", handoffs=[handoff(billing)])
        return attach(agent, sidecar.session("s"), needs_approval=["refund"])

    async def main():
        saved, again = (await Runner.run(root(), "Go.")).to_state().to_string(), root()
        state = await RunState.from_string(again, saved)
        state.approve(state.get_interruptions()[0])
        await Runner.run(again, state)

    model.says(("a", "transfer_to_billing", "{}"), ("b", "refund", "{}"))
    asyncio.run(main())
    assert model.results["b"] == "refunded"


def test_what_cannot_be_routed_raises_unless_it_is_named(sidecar, caplog):
    agent = Agent(name="a", model="m", tools=[ShellTool(executor=lambda request: ""), WebSearchTool()])
    with pytest.raises(ValueError, match=r"unguarded=\['shell'\]"):
        attach(agent, sidecar.session())
    attach(agent, sidecar.session(), unguarded=["shell"])
    assert caplog.text.count("does not pass the sidecar") == 1 and "web_search" in caplog.text


def test_an_agent_as_a_tool_is_gated_with_its_own_tools_by_each_session(model, sidecar, billing):
    tool = billing.as_tool("ask_billing", "")
    for disabled, want in [("refund", "not available"), ("none", "refunded"), ("ask_billing", None)]:
        model.says(("a", "ask_billing", '{"input": "Pay."}'), *([("b", "refund", "{}")] if want else []))
        session = sidecar.session(disabled=[disabled])
        asyncio.run(Runner.run(attach(Agent(name="a", model="m", tools=[tool]), session), "Go."))
        assert want in history(model.requests[-2])[1]["b"] if want else "not available" in model.results["a"]


def test_a_pause_inside_an_agent_as_a_tool_is_resumed(model, sidecar, billing):
    def root():
        agent = Agent(name="a", model="m", tools=[billing.as_tool("ask_billing", "")])
        return attach(agent, sidecar.session("s"), needs_approval=["refund"])

    async def main():
        saved, again = (await Runner.run(root(), "Go.")).to_state().to_string(), root()
        state = await RunState.from_string(again, saved)
        state.approve(state.get_interruptions()[0])
        await Runner.run(again, state)

    model.says(("a", "ask_billing", '{"input": "Pay."}'), ("b", "refund", "{}"))
    asyncio.run(main())
    assert model.results == {"a": "done"} and len(sidecar.history(tool="refund", status="ok")) == 1


@pytest.mark.parametrize("planning", [False, True])
def test_a_tool_with_a_namespace_or_an_output_schema_is_gated(model, sidecar, planning):
    class Paid(BaseModel):
        amount: int

    @function_tool(output_type=Paid)
    def pay() -> Paid:
        return Paid(amount=5)

    tools = [
        pay,
        *tool_namespace(
            name="crm", description="CRM.", tools=[function_tool(lambda: "gone", name_override="delete")]
        ),
    ]
    model.says(("a", "pay", "{}"), Namespaced([("b", "crm/delete", "{}")]))
    agent = Agent(name="a", model="m", tools=[*tools, ToolSearchTool()])
    asyncio.run(Runner.run(attach(agent, sidecar.session(planning=planning)), "Go."))
    if planning:
        assert all("planning mode" in model.results[call_id] for call_id in "ab")
    else:
        assert model.results == {"a": '{"amount":5}', "b": "gone"}
    assert "output_schema" in str(model.requests[0]["tools"])


@pytest.mark.parametrize("given", ["model_provider", "model"])
def test_the_run_config_chooses_the_model(model, sidecar, billing, given):
    with ScriptedModel() as gateway:
        client = AsyncOpenAI(base_url=gateway.url)
        choices = {
            "model_provider": OpenAIProvider(openai_client=client),
            "model": OpenAIChatCompletionsModel("m", client),
        }
        gateway.says(("a", "functions.Refund", "{}"))
        config = RunConfig(**{given: choices[given]})
        asyncio.run(Runner.run(attach(billing, sidecar.session()), "Go.", run_config=config))
    assert gateway.results == {"a": "refunded"} and model.requests == []


def test_importing_the_adapter_patches_nothing():
    code = """
from agents.run_internal import run_loop
before = dict(vars(run_loop))
import toolsidecar.adapters.openai_agents
assert vars(run_loop) == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_prompt_cache_key_survives(model, sidecar):
    class Official(OpenAIResponsesModel):
        def _supports_default_prompt_cache_key(self):
            return True

    agent = attach(Agent(name="a", model=Official("m", AsyncOpenAI())), sidecar.session())
    asyncio.run(Runner.run(agent, "Go."))
    assert model.requests[0]["prompt_cache_key"]


def test_faulty_input_of_a_handoff_is_repaired_or_refused(sidecar, model):
    class Case(BaseModel):
        number: int

    cases = []
    to_desk = handoff(
        Agent(name="desk"), on_handoff=lambda _, case: cases.append(case.number), input_type=Case
    )
    model.says(
        ("a", "transfer_to_desk", '{"number":'),
        ("b", "transfer_to_desk", '{"number": "some"}'),
        ("c", "transfer_to_desk", "{'number': '7'}"),
    )
    result = Runner.run_sync(attach(Agent(name="main", handoffs=[to_desk]), sidecar.session()), "Go.")
    assert (result.last_agent.name, cases) == ("desk", [7])
    assert "did not run" in model.results["a"] and "/number" in model.results["b"]
