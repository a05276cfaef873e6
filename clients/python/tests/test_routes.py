"""No call of an OpenAI Agents SDK agent goes round the sidecar unnoticed."""

import asyncio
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
    function_tool,
    handoff,
)
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from pydantic import BaseModel
from scripted import ScriptedModel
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


def test_what_cannot_be_routed_is_named(sidecar, billing, caplog):
    attach(Agent(name="a", model="m", tools=[billing.as_tool("ask_billing", "")]), sidecar.session())
    assert "'ask_billing' does not pass the sidecar" in caplog.text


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
