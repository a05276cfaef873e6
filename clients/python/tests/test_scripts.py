"""The calls that a script starts together are one question."""

import asyncio
import json

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from toolsidecar.adapters.langchain import SidecarMiddleware
from toolsidecar.adapters.openai_agents import attach
from toolsidecar.adapters.pydantic_ai import SidecarCapability

CODE = (
    "const orders = await tools.list_orders(); await Promise.all(orders.map(order => tools.refund({order})))"
)
SCRIPT = ("s", "run_script", json.dumps({"code": CODE}))


def shop(sidecar, orders, **options):
    paid = []
    sidecar.tool(lambda: list(range(orders)), name="list_orders", read_only=True)
    sidecar.tool(lambda order: paid.append(order), name="refund", needs_approval=True)
    return sidecar.session(builtins=["run_script"], **options), paid


def test_200_refunds_take_three_turns_and_one_approval(sidecar, model):
    asked = []
    session, paid = shop(sidecar, 200, on_approval=lambda e: not asked.append(json.loads(e.arguments)))
    model.says(("l", "list_orders", "{}"), SCRIPT)
    messages = [{"role": "user", "content": "Refund them all."}]
    with openai.OpenAI() as client:
        while messages[-1]["role"] != "assistant":
            reply = client.chat.completions.create(
                model="m", messages=messages, tools=session.tool_definitions("openai")
            )
            messages += session.respond(reply).messages
    assert len(model.requests) == 3 and paid == list(range(200))
    assert asked == [[{"order": order} for order in paid]]


def with_agents(session, yes):
    async def main():
        agent = attach(agents.Agent(name="a", model="m"), session)
        state = await agents.RunState.from_string(
            agent, (await agents.Runner.run(agent, "Go.")).to_state().to_string()
        )
        (asked,) = state.get_interruptions()
        (state.approve if yes else state.reject)(asked)
        assert not (await agents.Runner.run(agent, state)).interruptions

    asyncio.run(main())


def with_langchain(session, yes):
    agent = create_agent(
        ChatOpenAI(model="m"), middleware=[SidecarMiddleware(session)], checkpointer=InMemorySaver()
    )
    thread = {"configurable": {"thread_id": "t"}}
    (asked,) = agent.invoke({"messages": ["Go."]}, thread)["__interrupt__"]
    assert len(asked.value["calls"]) == 3 and "__interrupt__" not in agent.invoke(Command(resume=yes), thread)


def with_pydantic(session, yes):
    async def main():
        outputs = [str, pydantic_ai.DeferredToolRequests]
        agent = pydantic_ai.Agent(
            "openai-chat:m", capabilities=[SidecarCapability(session)], output_type=outputs
        )
        paused, answers = await agent.run("Go."), pydantic_ai.DeferredToolResults(approvals={"s": yes})
        assert len(paused.output.metadata["s"]["calls"]) == 3
        assert (
            await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)
        ).output == "done"

    asyncio.run(main())


@pytest.mark.parametrize("yes", [True, False])
@pytest.mark.parametrize("way", [with_agents, with_langchain, with_pydantic])
def test_a_framework_pauses_once(sidecar, model, way, yes):
    session, paid = shop(sidecar, 3)
    model.says(SCRIPT)
    way(session, yes)
    assert paid == [0, 1, 2] * yes and sidecar.escalations() == []
