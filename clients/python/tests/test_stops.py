"""Calls that a provider cut off, and calls that arrive as text, in respond() and each framework."""

import asyncio
import itertools

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from scripted import Namespaced, Stopped, history
from toolsidecar.adapters.langchain import SidecarMiddleware
from toolsidecar.adapters.openai_agents import attach
from toolsidecar.adapters.pydantic_ai import SidecarCapability

WHOLE = ("c1", "delete", '{"table": "logs", "where": "id = 1"}')
# What is left of a call whose filter was cut off.
COMPLETED = ("c2", "delete", '{"table": "users"}')
TEXT = "I will.\n<function=delete><parameter=table>7</parameter><parameter=where>x</parameter></function>"


@pytest.fixture
def runs(sidecar):
    runs = []

    @sidecar.tool
    def delete(table: str, where: str = "") -> str:
        """Delete rows."""
        runs.append(table)
        return "deleted"

    return runs


def with_respond(session, api, streamed, **options):
    client, messages = openai.OpenAI(), [{"role": "user", "content": "Go."}]
    while True:
        if api == "chat":
            response = client.chat.completions.create(model="m", messages=messages)
        else:
            response = client.responses.create(model="m", input=messages)
        turn = session.respond(response, **options)
        if not turn.results:
            return
        messages += turn.messages


def with_langchain(session, api, streamed, **options):
    llm = ChatOpenAI(model="m", use_responses_api=api == "responses", streaming=streamed)
    create_agent(llm, middleware=[SidecarMiddleware(session, **options)]).invoke({"messages": ["Go."]})


def with_agents(session, api, streamed, **options):
    async def run():
        llm = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI()) if api == "chat" else "m"
        agent = attach(agents.Agent(name="main", model=llm), session, **options)
        if not streamed:
            return await agents.Runner.run(agent, "Go.")
        async for _ in agents.Runner.run_streamed(agent, "Go.").stream_events():
            pass

    asyncio.run(run())


def with_pydantic(session, api, streamed, **options):
    async def drain(context, events):
        async for _ in events:
            pass

    agent = pydantic_ai.Agent(f"openai-{api}:m", capabilities=[SidecarCapability(session, **options)])
    asyncio.run(agent.run("Go.", event_stream_handler=drain if streamed else None))


WAYS = [
    (with_respond, "chat", False),
    (with_respond, "responses", False),
    *itertools.product((with_langchain, with_agents, with_pydantic), ("chat", "responses"), (False, True)),
]


@pytest.mark.parametrize(("way", "api", "streamed"), WAYS)
def test_only_complete_calls_run(sidecar, model, runs, way, api, streamed):
    model.says(
        Stopped("length", WHOLE, COMPLETED),
        Stopped("content_filter", ("c3", *COMPLETED[1:]), ("c4", *WHOLE[1:])),
        TEXT,
    )
    way(sidecar.session(), api, streamed, text_calls=True)
    assert runs == ["logs", "7"]
    assert all("cut off" in model.results[call_id] for call_id in ("c2", "c3", "c4"))
    assert history(model.requests[-1])[0][-1][1]["name"] == "delete"
    assert "<function" not in str(model.requests[-1])


@pytest.mark.parametrize("way", [with_respond, with_langchain, with_agents, with_pydantic])
def test_text_is_only_read_when_asked(sidecar, model, runs, way):
    model.says(TEXT)
    way(sidecar.session(), "chat", False)
    assert runs == []


@pytest.mark.parametrize(("way", "api", "streamed"), [way for way in WAYS if way[1] == "responses"])
def test_a_call_in_another_namespace_does_not_run(sidecar, model, runs, way, api, streamed):
    model.says(Namespaced([("c1", "delete/delete", WHOLE[2]), ("c2", "crm_drafts/delete", COMPLETED[2])]))
    way(sidecar.session(), api, streamed)
    assert runs == ["logs"]
    assert "crm_drafts.delete" in model.results["c2"]


def claude(stop_reason, *content):
    usage = {"input_tokens": 1, "output_tokens": 1}
    fields = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    return anthropic.types.Message.construct(**fields, content=list(content), stop_reason=stop_reason)


USE = {"type": "tool_use", "id": "toolu_" + "a" * 24, "name": "delete", "input": {"table": "users"}}


def test_anthropic_and_bedrock_stops_are_read(sidecar, runs):
    use = {"toolUse": {"toolUseId": "t", "name": "delete", "input": {"table": "users"}}}
    message = {"role": "assistant", "content": [use]}
    session = sidecar.session()
    turns = [session.respond(claude(reason, USE)) for reason in ("max_tokens", "refusal", None)]
    turns.append(session.respond({"output": {"message": message}, "stopReason": "max_tokens"}))
    turns.append(session.respond(message, stop_reason="guardrail_intervened"))
    assert [turn.results[0].error.code for turn in turns] == ["arguments_truncated"] * 5
    assert runs == []
    assert session.respond(claude("max_tokens", USE, {"type": "text", "text": "And th"})).results[0].ok


def test_call_that_ran_is_replayed_whatever_the_stop_reason(sidecar, runs):
    session = sidecar.session()
    session.respond(claude("tool_use", USE))
    assert session.respond(claude("max_tokens", USE)).results[0].replayed
    assert runs == ["users"]


def test_text_call_becomes_a_block(sidecar, runs):
    said, results = (
        sidecar.session()
        .respond(claude("end_turn", {"type": "text", "text": TEXT}), text_calls=True)
        .messages
    )
    assert [block["type"] for block in said["content"]] == ["text", "tool_use"]
    assert results["content"][0]["tool_use_id"] == said["content"][1]["id"]


@pytest.mark.parametrize(
    "reasons",
    [
        {"finish_reason": "lengthlength"},
        {"finish_reason": "tool_calls", "native_finish_reason": "max_tokens"},
        {"finish_reason": "sensitive"},
    ],
)
def test_reasons_of_gateways_are_read(sidecar, runs, reasons):
    call = {"id": "a", "type": "function", "function": {"name": "delete", "arguments": COMPLETED[2]}}
    response = {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}, **reasons}]}
    assert sidecar.session().respond(response).results[0].error.code == "arguments_truncated"
    assert runs == []


def test_check_hears_of_a_cut(sidecar, runs):
    session = sidecar.session()
    assert session.check(*COMPLETED[1:]).ok
    assert session.check(*COMPLETED[1:], cut_off=True).error.code == "arguments_truncated"
